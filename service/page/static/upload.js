// The card "New model": it previews a file's columns, takes their roles, and starts a job.

import { inFormWords } from "./advice.js";
import { call, freshKey, requireUnchanged } from "./api.js";
import { columnFields, columnTable, fixedTable, missingChoice } from "./columns.js";
import { attempt, dropZone } from "./controls.js";
import { card, choice, field, fill, h, keepingFocus, problem, waiting, warnings } from "./dom.js";
import { lastDraft, saveDraft, startDraft } from "./draft.js";
import { exampleFile } from "./example.js";
import { counted, listed } from "./format.js";

const LISTS = ["missing", "keep"];
const EFFORTS = ["fast", "balanced", "thorough"];

export async function uploadCard(signal) {
  const { draft, file } = await lastDraft();
  const lost = draft && h("p.note", `Choose ${draft.file} again, to go on with your choices.`);
  const place = h("div", file ? formOf({ draft, file }) : lost);
  const take = (chosen) => fill(place, formOf(startDraft(chosen)));
  const words = {
    label: "A table or a GP spec",
    invitation: "Drop a table or a GP spec here, or choose a file",
    kinds: "CSV, Excel, Parquet or JSON",
  };
  const onclick = () => take(exampleFile());
  const example = h("button.link", { type: "button", onclick }, "Try an example");
  const note = h("p.note", "No data at hand? ", example);
  return card("New model", dropZone(words, take, signal), note, place);
}

function formOf({ draft, file }) {
  const chosen = new Map(draft.columns);
  const [status, columns, existing, errorArea] = Array.from({ length: 4 }, () => h("div"));
  // Enter reads the file again. It must not also start a job before the user has seen the result.
  const onkeydown = (event) => event.key === "Enter" && (event.preventDefault(), read());
  const reading = Object.fromEntries(
    ["sheet", "encoding", "skip_rows", "decimal", ...LISTS].map((key) => [
      key,
      h("input", { onchange: read, onkeydown }),
    ]),
  );
  const name = h("input", {
    required: true,
    maxlength: 128,
    value: nameOf(file),
    oninput: checkName,
  });
  const effort = choice(EFFORTS, EFFORTS.indexOf("balanced"));
  const bounds = h("input", { placeholder: '{"load": [0, 5]}' });
  const options = h("input", { placeholder: '{"robust": false}' });
  const logs = choice(["Chosen from the data", "Only the marked columns"], 0);
  const controls = { ...reading, name, effort, bounds, options, logs };
  for (const [key, value] of Object.entries(draft.fields)) controls[key].value = value;
  const start = h("button.primary", "Start distilling");
  const replace = h("input", { type: "checkbox", checked: draft.replace ?? false });
  let [latest, changed, dropped] = [null, false, []];

  // Each change gets a new idempotency key. An unchanged form that is sent twice makes one job.
  function save() {
    const values = Object.entries(controls).map(([key, control]) => [key, control.value]);
    const fields = Object.fromEntries(values);
    const now = { columns: [...chosen], fields, replace: replace.checked };
    const same = (key) => JSON.stringify(now[key]) === JSON.stringify(draft[key]);
    if (Object.keys(now).every(same)) return;
    saveDraft(Object.assign(draft, structuredClone(now), { key: freshKey() }));
  }

  async function form() {
    await requireUnchanged(file);
    const body = new FormData();
    for (const pair of columnFields(chosen)) body.append(...pair);
    if (logs.selectedIndex) body.append("log", ""); // A blank stands for the empty list.
    for (const [key, input] of Object.entries(reading)) {
      for (const value of LISTS.includes(key) ? input.value.split(";") : [input.value]) {
        if (value.trim()) body.append(key, value.trim());
      }
    }
    body.append("file", file);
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
    let answer;
    for (dropped = []; changed; dropAbsentColumns(answer.columns)) {
      changed = false;
      save();
      answer = await form()
        .then((body) => call("page/columns", { method: "POST", body }))
        .catch((error) => ({
          error: error.message,
          transient: error.status >= 500 || error.status === 0,
        }));
    }
    columns.ariaBusy = null;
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
    const fault = missingChoice(chosen, found) ?? error;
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
    start.disabled = Boolean(fault);
  }

  /** Return whether a model of the typed name exists, and if so ask whether to replace it. */
  async function checkName(event) {
    if (event) replace.checked = false;
    const asked = name.value.trim();
    const model = await call(`models/${encodeURIComponent(asked)}`).catch(() => null);
    if (asked !== name.value.trim()) return false;
    const exists = model?.name === asked;
    const agree = h("label.check", replace, `Replace ${asked} with a new version`);
    const lost = model?.observations
      ? `, without its ${counted(model.observations, "observation")}`
      : "";
    const said = h(
      "p",
      `A model named ${asked} exists. Its versions are kept, but this one would serve${lost}.`,
    );
    fill(existing, exists && h("div.notice.caution", said, agree));
    return exists;
  }

  async function submit() {
    await latest;
    if (start.disabled) return;
    save();
    if (!replace.checked && draft.sent !== draft.key && (await checkName())) {
      throw new Error("Choose another name, or tick the box to replace that model.");
    }
    const body = await form();
    body.append("name", name.value.trim());
    body.append("replace", replace.checked);
    body.append("bounds", bounds.value.trim());
    const all = { effort: EFFORTS[effort.selectedIndex], ...optionsIn(options.value) };
    body.append("options", JSON.stringify(all));
    saveDraft(Object.assign(draft, { sent: draft.key }));
    const job = await call("distill", { method: "POST", body, key: draft.key });
    if (job.id === draft.job && ["failed", "cancelled"].includes(job.state)) {
      // The user has seen that job fail or be cancelled, so this is a new attempt.
      draft.key = freshKey();
      return submit();
    }
    saveDraft(Object.assign(draft, { job: job.id }));
    location.hash = `#/jobs/${job.id}`;
  }

  const onsubmit = (event) => {
    event.preventDefault();
    attempt(start, errorArea, () =>
      submit().catch((error) => Promise.reject(new Error(inFormWords(error.message)))),
    );
  };
  start.disabled = true;
  read();
  checkName();
  return h(
    "form.stack.draft",
    { onsubmit, oninput: save },
    status,
    columns,
    h(
      "div.fields",
      field("Model name", name),
      field("Effort", effort, "How long a network may train."),
    ),
    existing,
    h(
      "details",
      { open: [...Object.values(reading), bounds, options].some((control) => control.value) },
      h("summary", "More settings"),
      h(
        "div.fields",
        field("Bounds", bounds, "As JSON. By default from the data."),
        field("Options", options, "As JSON."),
        field("Logarithms", logs, "Marking any column as Log also ends the choice."),
        field("Sheet", reading.sheet, "The sheet of a workbook to read."),
        field("Encoding", reading.encoding, "The encoding of a text file, such as cp1250."),
        field("Skip rows", reading.skip_rows, "The lines above the table."),
        field("Decimal mark", reading.decimal, "A point or a comma."),
        field("Missing", reading.missing, "Other values that mean missing, with ; between."),
        field("Keep", reading.keep, "Columns to take just as they are, with ; between."),
      ),
    ),
    errorArea,
    h("div.actions", start),
  );
}

function nameOf(file) {
  const stem = file.name.replace(/(\.[a-z]+)?(\.gz)?$/i, "").normalize("NFKD");
  const plain = stem.replace(/\p{M}/gu, "").replace(/[^\w.-]+/g, "-");
  return plain.replace(/^[_.-]+|-+$/g, "").slice(0, 128) || "model";
}

function optionsIn(text) {
  try {
    const value = JSON.parse(text.trim() || "{}");
    if (Object.getPrototypeOf(value) === Object.prototype) return value;
  } catch {
    // Invalid JSON gets the same error as JSON that is not an object.
  }
  throw new Error('Options: expected a JSON object, such as {"robust": false}.');
}
