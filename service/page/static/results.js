// The card "New results", which adds typed or uploaded measurements to the serving version.

import { call, freshKey, requireUnchanged } from "./api.js";
import { action, attempt, dropZone } from "./controls.js";
import { card, fill, h, table } from "./dom.js";
import { inputsOf } from "./format.js";
import { numberIn } from "./numerals.js";
import { controlFor, valueOf } from "./values.js";

/**
 * Build the card. Returns its `element`, and `enter(points)`, which adds a row for each point.
 * `observed` is called with the service's answer.
 */
export function resultsCard(model, name, observed, signal) {
  const inputs = inputsOf(model);
  const [list, errorArea] = [h("div"), h("div")];
  let [lines, key] = [[], freshKey()];
  const again = h("input", { type: "checkbox", oninput: () => (key = freshKey()) });
  const repeats = () => (again.checked ? "keep" : "skip");

  function add(point = []) {
    const x = inputs.map((input, i) => controlFor(input, point[i]));
    const cells = [...x, ...model.outputs.map(() => h("input"))];
    const names = [...model.inputs, ...model.outputs];
    cells.forEach((cell, i) => (cell.ariaLabel = `Result ${lines.length + 1}: ${names[i]}`));
    lines.push(cells);
    fill(list, table(names, lines));
    submit.hidden = false;
    return cells[point.length];
  }

  const isMeasured = (cells) => cells.slice(inputs.length).some(({ value }) => value.trim());

  async function record() {
    const done = lines.filter(isMeasured);
    if (!done.length) throw new Error("Enter a measured value in at least one row.");
    const x = done.map((cells) => inputs.map((input, i) => valueOf(input, cells[i])));
    const y = done.map((cells) =>
      cells.slice(inputs.length).map(numberIn),
    );
    const body = JSON.stringify({ model: name, x, y, repeats: repeats() });
    observed(await call("observe", { method: "POST", body, key }));
  }

  async function send(file) {
    await requireUnchanged(file);
    const body = new FormData();
    body.append("model", name);
    body.append("repeats", repeats());
    body.append("file", file);
    observed(await call("observe", { method: "POST", body, key: freshKey() }));
  }

  function enter(points) {
    lines = lines.filter(isMeasured);
    points.map(add)[0].focus();
  }

  const submit = h("button.primary", { hidden: true }, "Record the results");
  const onsubmit = (event) => {
    event.preventDefault();
    attempt(submit, errorArea, record);
  };
  const more = action("Add a row", errorArea, () => add().focus());
  const oninput = () => (key = freshKey());
  const form = h("form.stack", { onsubmit, oninput }, list, h("div.actions", submit, more));
  const words = {
    label: "A table of results",
    invitation: "Drop a table of results here, or choose a file",
    kinds: "CSV, Excel, Parquet or JSON",
  };
  const zone = dropZone(words, (file) => attempt(zone, errorArea, () => send(file)), signal);
  const note =
    "Columns are matched by their names. Leave empty what was not measured, and write failed " +
    "for a run that gave no result.";
  const keep = h("label.check", again, "Every row is a new run, even if it repeats earlier ones");
  return { element: card("New results", form, zone, h("p.note", note), keep, errorArea), enter };
}
