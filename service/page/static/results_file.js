// Takes a dropped table of results. It shows what would be added and skipped, and then asks.

import { call, requireUnchanged } from "./api.js";
import { action, attempt, dropZone } from "./controls.js";
import { fill, h, warnings } from "./dom.js";
import { areSame, doubtsAbout, isSame } from "./doubts.js";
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
  const settings = h("details", { hidden: true }, h("summary", "More settings"), fields);
  const said = (message, code) => inReadingWords(inLoopWords({ message, code }, view));
  let [file, reading, latest] = [];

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
    box.discard();
    zone.ariaBusy = null;
    return attempt(zone, errorArea, async () => {
      const request = (latest = preview());
      const found = await request.catch((error) =>
        request === latest ? Promise.reject(error) : null,
      );
      if (request === latest) draw(found);
    });
  }

  async function finish(answers) {
    close();
    fill(answer, receipt(answers));
    await view.changed();
  }

  function close() {
    [file, latest, settings.hidden] = [null, null, true];
    fill(place);
  }

  /** Store the rows that `pick` takes from the preview `shown`, and nothing else. */
  async function store(shown, pick) {
    const earlier = await box.settle();
    if (earlier.length) return finish(earlier);
    // Another version, such as a refit, may have taken over. The same rows may then still be added.
    await view.update();
    const found = await preview();
    const text = (rows) => JSON.stringify(rows.map(({ x, y, trial }) => [x, y, trial]));
    if (text(pick(found)) !== text(shown)) {
      draw(found);
      throw new Error("The model has changed, and so has what this file adds. Check it again.");
    }
    const rows = shown.map((row, k) => ({ ...row, label: `Added row ${k + 1}` }));
    await finish(await box.send(rows, found.version));
  }

  /**
   * Return the results that the sheet has for closed trials, and that the model lacks. They were
   * corrected or added in the sheet, or the model has forgotten them or was rolled back.
   */
  function lacking({ skipped }) {
    return skipped.flatMap(({ trial, ...row }) => {
      if (!trial) return [];
      const known = view.state().rows.filter(({ x }) => areSame(x, row.x));
      const y = row.y.map((value, j) =>
        known.some((one) => isSame(value, one.y[j])) ? null : value,
      );
      const failed = row.failed && !known.some((one) => one.failed);
      return failed || y.some((value) => value !== null) ? { ...row, y, failed, was: trial } : [];
    });
  }

  function lackingNotice(rows) {
    const said =
      "These trials are closed, so their rows are skipped, but the model lacks these results. If " +
      "one corrects an earlier result, add it, and forget the wrong row under Rows.";
    const add = action("Add these as new runs", errorArea, () => store(rows, lacking));
    return h(
      "div.notice.caution",
      h("p", said),
      list(rows, ({ was }) => `trial ${was}`),
      add,
    );
  }

  function list(rows, remark) {
    const listed = rowTable([...columnsOf(view), { heading: "Note", cell: remark }]);
    listed.show(rows);
    return listed.element;
  }

  function remarks(row) {
    const { x, trial, surprising } = row;
    const planned = view.state().campaign?.trials.find(({ id }) => id === trial)?.x;
    const isMoved = ({ name }, i) => planned && !isSame(x[i], planned[name]);
    const moved = view.inputs.filter(isMoved).map(({ name }) => name);
    const cautions = [
      surprising && "surprising",
      moved.length > 0 && `not the trial's ${moved.join(", ")}`,
      ...doubtsAbout(row, view),
    ];
    const notes = cautions.filter(Boolean).map((text) => h("span.doubt", text));
    return h("div.actions", trial && h("span", `closes trial ${trial}`), notes);
  }

  function draw(found) {
    const { added, skipped, warnings: notes } = found;
    const why = ({ trial }) => (trial ? `trial ${trial} is closed` : "the model has it");
    const hasRepeats = again.checked || skipped.some(({ trial }) => !trial);
    const add = action(`Add ${counted(added.length, "row")}`, errorArea, () =>
      store(added, (one) => one.added),
    );
    const missed = lacking(found);
    add.classList.add("primary");
    const cancel = action(added.length ? "Cancel" : "Close", errorArea, close);
    fill(
      place,
      h(
        "h3",
        file.name,
        h("span", `: ${counted(added.length, "row")} to add, ${skipped.length} to skip`),
      ),
      list(added, remarks),
      missed.length > 0 && lackingNotice(missed),
      skipped.length > 0 && h("details", h("summary", "The rows to skip"), list(skipped, why)),
      hasRepeats &&
        h("label.check", again, "Every row is a new run, even if it repeats earlier ones"),
      warnings(notes.map((note) => said(note))),
      h("div.actions", added.length > 0 && add, cancel),
    );
    place.scrollIntoView({ block: "nearest" });
  }

  function take(chosen) {
    if (!view.state().campaign) return;
    if (chosen.name !== file?.name) fill(fields, (reading = readingFields({}, read)).fields);
    [file, again.checked, settings.hidden] = [chosen, false, false];
    fill(answer);
    read();
  }

  const zone = dropZone(WORDS, take, view.signal);
  return h("div.stack", zone, h("p.note", NOTE), place, errorArea, settings, answer);
}
