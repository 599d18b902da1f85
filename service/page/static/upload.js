// From a file to a job: see how its columns were read, choose their roles, and start.

import { call } from "./api.js";
import { attempt } from "./controls.js";
import { card, choice, field, fill, h, problem, table, waiting, warnings } from "./dom.js";
import { exampleFile } from "./example.js";
import { counted, span } from "./format.js";

// But for `input`, these are fields of POST /distill.
const ROLES = {
  input: "Input",
  categorical: "Categorical input",
  target: "Target",
  noise_variance: "Noise variance",
  ignore: "Ignored",
};
const LISTS = ["missing", "keep"];
const EFFORTS = ["fast", "balanced", "thorough"];

// It outlives the view, so that a job that failed can be started again with other choices.
let draft = null;

export function uploadCard(signal) {
  const place = h("div", draft);
  const take = (file) => file && fill(place, (draft = draftOf(file)));
  const picker = h("input", { type: "file", "aria-label": "A table or a GP spec" });
  picker.addEventListener("change", () => {
    take(picker.files[0]);
    picker.value = ""; // Or the same file could not be chosen again once it is mended.
  });
  const zone = h(
    "label.drop",
    picker,
    h("strong", "Drop a table or a GP spec here, or choose a file"),
    h("span", "CSV, Excel, Parquet or JSON"),
  );
  for (const type of ["dragover", "dragleave", "drop"]) {
    const listener = (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      zone.classList.toggle("over", type === "dragover");
      if (type === "drop") take(event.dataTransfer.files[0]);
    };
    addEventListener(type, listener, { signal });
  }
  const onclick = () => take(exampleFile());
  const example = h("button.link", { type: "button", onclick }, "Try an example");
  return card("New model", zone, h("p.note", "No data at hand? ", example), place);
}

export function forgetDraft(jobId) {
  if (draft?.dataset.job === jobId) draft = null;
}

function draftOf(file) {
  const chosen = new Map(); // A column's field. The service decides for all others.
  const [status, columns, trouble] = [h("div"), h("div"), h("div")];
  const reading = {
    sheet: h("input", { onchange: () => read(chosen.clear()) }),
    encoding: h("input", { onchange: () => read(chosen.clear()) }),
    decimal: h("input", { onchange: read, maxlength: 1 }),
    missing: h("input", { onchange: read }),
    keep: h("input", { onchange: read }),
  };
  const name = h("input", { required: true, maxlength: 128, value: nameOf(file) });
  const effort = choice(EFFORTS, EFFORTS.indexOf("balanced"));
  const bounds = h("input", { placeholder: '{"load": [0, 5]}' });
  const options = h("input", { placeholder: '{"robust": true}' });
  const start = h("button.primary", "Start distilling");
  let busy = false;
  let changed = false;

  function form() {
    const body = new FormData();
    for (const [column, role] of chosen) body.append(role, column);
    for (const [key, input] of Object.entries(reading)) {
      for (const value of LISTS.includes(key) ? input.value.split(";") : [input.value]) {
        if (value.trim()) body.append(key, value.trim());
      }
    }
    body.append("file", file);
    return body;
  }

  // One reading at a time: choices made meanwhile are sent together after it.
  async function read() {
    changed = true;
    if (busy) return;
    busy = true;
    columns.ariaBusy = "true";
    fill(status, waiting(`Reading ${file.name}…`));
    let answer;
    while (changed) {
      changed = false;
      answer = await call("page/columns", { method: "POST", body: form() }).catch((error) => ({
        error: error.message + (error.status ? "" : " If the file has changed, choose it again."),
        passing: error.status !== 422,
      }));
    }
    busy = false;
    columns.ariaBusy = null;
    show(answer);
  }

  function show({ kind, fixed, rows, columns: found = [], warnings: notes, error, passing }) {
    const what =
      kind === "spec" ? `a GP spec on ${counted(rows, "point")}` : counted(rows ?? 0, "row");
    fill(status, h("h3", file.name, !error && h("span", `: ${what}`)));
    const focused = [...columns.querySelectorAll("select")].indexOf(document.activeElement);
    const lines = found.map((column) => [
      h("strong", column.name),
      fixed ? ROLES[column.role] : roleChoice(column),
      readAs(column),
      ...(fixed ? [] : [h("span.note", column.examples.join(" · "))]),
    ]);
    const headings = ["Column", "Role", "Read as", ...(fixed ? [] : ["First cells"])];
    const hint = "Until you choose one or more targets, the last column is the target.";
    fill(
      columns,
      error &&
        problem(error, passing && h("button", { type: "button", onclick: read }, "Try again")),
      lines.length > 0 && [table(headings, lines), !fixed && h("p.note", hint)],
      warnings(notes),
    );
    columns.querySelectorAll("select")[focused]?.focus();
    start.disabled = Boolean(error);
  }

  function roleChoice(column) {
    const roles = Object.keys(ROLES);
    const asked = chosen.get(column.name);
    const leftOut = asked === "keep" || (!asked && column.role === "ignore");
    const onchange = ({ target }) => {
      const role = roles[target.selectedIndex];
      chosen.delete(column.name);
      if (role !== "input" || leftOut) chosen.set(column.name, role === "input" ? "keep" : role);
      read();
    };
    const current = Math.max(roles.indexOf(column.role ?? asked), 0);
    return choice(Object.values(ROLES), current, {
      onchange,
      "aria-label": `Role of ${column.name}`,
    });
  }

  async function submit() {
    const body = form();
    body.append("name", name.value.trim());
    body.append("bounds", bounds.value.trim());
    const all = { effort: EFFORTS[effort.selectedIndex], ...optionsIn(options.value) };
    body.append("options", JSON.stringify(all));
    const job = await call("distill", { method: "POST", body });
    element.dataset.job = job.id;
    location.hash = `#/jobs/${job.id}`;
  }

  const onsubmit = (event) => {
    event.preventDefault();
    attempt(start, trouble, submit);
  };
  const element = h(
    "form.stack.draft",
    { onsubmit },
    status,
    columns,
    h(
      "div.fields",
      field("Model name", name, "A name that exists gets a new version."),
      field("Effort", effort, "How long a network may train."),
    ),
    h(
      "details",
      h("summary", "More settings"),
      h(
        "div.fields",
        field("Bounds", bounds, "As JSON. By default from the data."),
        field("Options", options, "As JSON."),
        field("Sheet", reading.sheet, "Of a workbook."),
        field("Encoding", reading.encoding, "Of a text file, such as cp1250."),
        field("Decimal mark", reading.decimal, "A point or a comma."),
        field("Missing", reading.missing, "Further values that mean it, with ; between."),
        field("Keep", reading.keep, "Columns to take just as they are, with ; between."),
      ),
    ),
    trouble,
    h("div.actions", start),
  );
  start.disabled = true;
  read();
  return element;
}

function readAs({ role, levels, range, date }) {
  if (role === "categorical") return counted(levels, "level");
  return range ? `${date ? "dates" : "numbers"}, ${span(range, date)}` : "";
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
    // Refused below, like any other JSON that is no object.
  }
  throw new Error('Options: expected a JSON object, such as {"robust": true}.');
}
