// The form for a table or a GP spec: it previews the columns, takes their roles, and starts a job.

import { inFormWords } from "./advice.js";
import { call, requireUnchanged } from "./api.js";
import { menu } from "./bound.js";
import { columnFields, columnTable, fixedTable, missingChoice, roleOf } from "./columns.js";
import { field, fill, h, keepingFocus, problem, waiting, warnings } from "./dom.js";
import { saveDraft } from "./draft.js";
import { counted, listed } from "./format.js";
import { rangeSettings } from "./ranges.js";
import { moreSettings } from "./settings.js";
import { draftForm, nameField, nameFor, startJob } from "./starting.js";

const EFFORTS = ["fast", "balanced", "thorough"].map((effort) => [effort, effort]);

export function tableForm(draft, file) {
  const { values } = draft;
  values.name ??= nameFor(file);
  values.effort ??= "balanced";
  const chosen = new Map(values.columns);
  const [status, columns] = [h("div"), h("div")];
  const name = nameField(draft);
  const ranges = rangeSettings(values);
  const settings = moreSettings(values, read);
  let [latest, changed, dropped] = [null, false, []];
  // The columns on the screen, and the reader's settings that gave them.
  let shown = { columns: [], reading: [] };

  // Pressing the button takes the focus from a field, which reads the file again. So what the user
  // has seen is noted as the press begins.
  let seenAtPress = null;
  const seen = () =>
    JSON.stringify([shown.reading, shown.columns.map((one) => [one.name, roleOf(one, chosen)])]);
  const start = h(
    "button.primary",
    { disabled: true, onpointerdown: () => (seenAtPress = seen()) },
    "Start distilling",
  );

  async function bodyOf(fields) {
    await requireUnchanged(file);
    const body = new FormData();
    for (const pair of [...fields, ["file", file]]) body.append(...pair);
    return body;
  }

  // Only one preview runs at a time. Choices that are made meanwhile are sent together after it.
  function read() {
    changed = true;
    latest ??= readUntilSettled().finally(() => (latest = null));
  }

  async function readUntilSettled() {
    columns.ariaBusy = "true";
    fill(status, waiting(`Reading ${file.name}…`));
    let answer, reading;
    for (dropped = []; changed; dropAbsentColumns(answer.columns)) {
      changed = false;
      values.columns = [...chosen];
      saveDraft(draft);
      reading = settings.reading();
      answer = await bodyOf([...columnFields(chosen), ...reading])
        .then((body) => call("page/columns", { method: "POST", body }))
        .catch((error) => ({
          error: error.message,
          transient: error.status >= 500 || error.status === 0,
        }));
    }
    columns.ariaBusy = null;
    shown = { columns: answer.columns ?? [], reading };
    keepingFocus(columns, () => show(answer));
  }

  // Another sheet or encoding may have other columns. Choices for the columns that are gone are
  // dropped, and the rest are kept.
  function dropAbsentColumns(found) {
    for (const column of found ? [...chosen.keys()] : []) {
      if (found.some((one) => one.name === column)) continue;
      chosen.delete(column);
      dropped.push(column);
      changed = true;
    }
  }

  function show(answer) {
    const { kind, fixed, rows, columns: found = [], warnings: notes = [] } = answer;
    const { error, transient } = answer;
    const what =
      kind === "spec" ? `a GP spec on ${counted(rows, "point")}` : counted(rows ?? 0, "row");
    fill(status, h("h3", file.name, !error && h("span", `: ${what}`)));
    const fault = missingChoice(chosen) ?? error;
    const again = transient && h("button", { type: "button", onclick: read }, "Try again");
    const gone = dropped.length
      ? [`The choices for ${listed(dropped)} were dropped, since no such column is read now.`]
      : [];
    fill(
      columns,
      fault && problem(inFormWords(fault), again),
      found.length > 0 && (fixed ? fixedTable(found) : columnTable(found, chosen, read)),
      warnings([...gone, ...notes.map(inFormWords)]),
    );
    ranges.show(answer);
    settings.show(answer);
    start.disabled = Boolean(fault);
  }

  async function submit() {
    const before = seenAtPress ?? seen();
    seenAtPress = null;
    if (String(settings.reading()) !== String(shown.reading)) read();
    await latest;
    if (start.disabled) return;
    if (seen() !== before) {
      throw new Error("The file was read again. Check its columns above, and then start.");
    }
    const options = JSON.stringify({ effort: values.effort, ...settings.options() });
    const fields = [
      ...columnFields(chosen),
      ...shown.reading,
      ...settings.logs(),
      ...ranges.read(),
      ...Object.entries({ ...name.read(), options }),
    ];
    await startJob(draft, await bodyOf(fields), JSON.stringify(fields));
  }

  read();
  const effort = field("Effort", menu(EFFORTS, values, "effort"), "How long a network may train.");
  return draftForm(
    draft,
    { button: start, name, submit, reword: inFormWords },
    status,
    columns,
    h("div.fields", name.field, effort),
    name.notice,
    ranges.element,
    settings.element,
  );
}
