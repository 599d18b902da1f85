// Takes a dropped table of results. It shows what would be added and skipped, and then asks.

import { call, requireUnchanged } from "./api.js";
import { action, attempt, dropZone } from "./controls.js";
import { fill, h, warnings } from "./dom.js";
import { counted } from "./format.js";
import { outbox, receipt } from "./outbox.js";
import { inReadingWords, readingFields } from "./reading.js";
import { inLoopWords } from "./refusals.js";
import { columnsOf, rowTable } from "./row_table.js";

const WORDS = {
  label: "A table of results",
  invitation: "Drop a table of results here, or choose a file",
  kinds: "CSV, Excel, Parquet or JSON. Nothing is stored until you have seen its rows.",
};
const NOTE =
  "Columns are matched by their names. Leave empty what was not measured, and write failed for a " +
  "run that gave no result.";

export function resultsFile(view) {
  const [place, errorArea, answer] = [h("div.stack"), h("div"), h("div")];
  const box = outbox(view, "file");
  const fields = h("div.fields");
  const again = h("input", { type: "checkbox", oninput: () => read() });
  const settings = h(
    "details",
    { hidden: true },
    h("summary", "More settings"),
    fields,
  );
  const said = (message, code) => inReadingWords(inLoopWords({ message, code }, view));
  let [state, file, reading, latest] = [];

  async function preview() {
    await requireUnchanged(file);
    const body = new FormData();
    body.append("model", view.name);
    body.append("repeats", again.checked ? "keep" : "skip");
    for (const pair of reading.pairs()) body.append(...pair);
    body.append("file", file);
    return call("page/results", { method: "POST", body }).catch((error) => {
      throw new Error(said(error.message, error.code));
    });
  }

  // A file or a setting that comes while another is read takes its place.
  function read() {
    fill(place);
    zone.ariaBusy = null;
    return attempt(zone, errorArea, async () => {
      const request = (latest = settle().then(preview));
      const found = await request.catch((error) =>
        request === latest ? Promise.reject(error) : null,
      );
      if (request === latest) draw(found);
    });
  }

  async function settle() {
    const answers = await box.settle();
    if (answers.length) await finish(answers);
    return answers.length > 0;
  }

  async function finish(answers) {
    fill(answer, receipt(answers));
    await view.changed();
  }

  function close() {
    [file, latest, settings.hidden] = [null, null, true];
    fill(place);
  }

  /** Store the rows of the preview `shown`, and nothing else. */
  async function store(shown) {
    if (await settle()) return close();
    // Another version, such as a refit, may have taken over. The same rows may then still be added.
    const found = await preview();
    const rowsOf = ({ added }) => JSON.stringify(added.map(({ x, y, trial }) => [x, y, trial]));
    if (rowsOf(found) !== rowsOf(shown)) {
      draw(found);
      throw new Error("The model has changed, and so has what this file adds. Check it again.");
    }
    const rows = found.added.map((row, k) => ({ ...row, label: `Added row ${k + 1}` }));
    const answers = await box.send(rows, found.version);
    close();
    await finish(answers);
  }

  function list(rows, remark) {
    const listed = rowTable([...columnsOf(view), { heading: "Note", cell: remark }]);
    listed.show(rows);
    return listed.element;
  }

  /** Say what might be wrong with a row that is to be added, as far as the page can tell. */
  function doubts({ x, y, trial, surprising }) {
    const planned = state.campaign?.trials.find(({ id }) => id === trial)?.x;
    const differs = ({ name, levels }, i) =>
      levels ? x[i] !== planned[name] : Math.abs(x[i] - planned[name]) > 1e-8 * Math.abs(x[i]);
    const moved = planned ? view.inputs.filter(differs).map(({ name }) => name) : [];
    const equals = (a, b) => a.every((value, i) => value === b[i]);
    const twin = !trial && state.rows.find((row) => equals(row.x, x) && equals(row.y, y));
    const cautions = [
      surprising && "surprising",
      moved.length > 0 && `not the trial's ${moved.join(", ")}`,
      twin && `equals row ${twin.id}`,
    ];
    const badges = cautions.filter(Boolean).map((text) => h("span.badge.caution", text));
    return h("div.actions", trial && h("span", `closes trial ${trial}`), badges);
  }

  function draw(found) {
    const { added, skipped, warnings: notes } = found;
    const why = ({ trial }) => (trial ? `trial ${trial} has a result` : "the model has it");
    const hasRepeats = again.checked || skipped.some(({ trial }) => !trial);
    const add = action(`Add ${counted(added.length, "row")}`, errorArea, () => store(found));
    add.classList.add("primary");
    const cancel = action(added.length ? "Cancel" : "Close", errorArea, close);
    fill(
      place,
      h(
        "h3",
        file.name,
        h("span", `: ${counted(added.length, "row")} to add, ${skipped.length} to skip`),
      ),
      list(added, doubts),
      skipped.length > 0 && h("details", h("summary", "The rows to skip"), list(skipped, why)),
      hasRepeats &&
        h("label.check", again, "Every row is a new run, even if it repeats earlier ones"),
      warnings(notes.map((note) => said(note))),
      h("div.actions", added.length > 0 && add, cancel),
    );
    place.scrollIntoView({ block: "nearest" });
  }

  function take(chosen) {
    if (!state.campaign) return;
    if (chosen.name !== file?.name) fill(fields, (reading = readingFields({}, read)).fields);
    [file, again.checked, settings.hidden] = [chosen, false, false];
    fill(answer);
    read();
  }

  const zone = dropZone(WORDS, take, view.signal);
  const element = h("div.stack", zone, h("p.note", NOTE), place, errorArea, settings, answer);
  return { element, show: (given) => (state = given) };
}
