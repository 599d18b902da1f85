// The card "New results", for runs that were no trial: typed in rows, or dropped as a file.

import { action } from "./controls.js";
import { card, h } from "./dom.js";
import { entryForm, entryLine } from "./entry.js";
import { resultsFile } from "./results_file.js";
import { memory } from "./typed.js";

export function resultsCard(view) {
  const store = memory(`${view.name} results`);
  const lineOf = (source) => entryLine(view, { source, label: `Result ${source}` });
  let lines = (store.get("lines") ?? []).map(lineOf);

  function setLines(others) {
    lines = others;
    store.set(
      "lines",
      lines.map(({ source }) => source),
    );
  }

  const drop = (gone) => setLines(lines.filter(({ source }) => source !== gone));

  function add() {
    const line = lineOf((lines.at(-1)?.source ?? 0) + 1);
    setLines([...lines, line]);
    form.draw();
    line.settings[0].focus();
  }

  function cells({ source, label, settings, store: typed }, results) {
    const remove = () => (typed.clear(), drop(source), form.draw());
    const button = action("Remove", form.errorArea, remove, { "aria-label": `Remove ${label}` });
    return [h("strong", label), ...settings, ...results, button];
  }

  const form = entryForm(view, {
    id: "results",
    lines: () => lines,
    headings: (results) => ["Result", ...view.inputs.map(({ name }) => name), ...results, ""],
    cells,
    drop,
    buttons: (errorArea) => action("Add a row", errorArea, add),
  });
  const element = card("New results", form.element, resultsFile(view));

  function show({ campaign }) {
    element.hidden = !campaign;
    form.show();
  }

  return { element, show };
}
