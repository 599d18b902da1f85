// The card "What should I try next?", which shows suggestions to download or to fill in.

import { call, save } from "./api.js";
import { action, attempt } from "./controls.js";
import { card, choice, field, fill, h, table, warnings } from "./dom.js";
import { condition, digitsFor, inputsOf, number, shown } from "./format.js";
import { numberIn } from "./numerals.js";
import { written } from "./values.js";

const AIMS = { "": "No aim", minimize: "Minimise", maximize: "Maximise" };
const SEARCHES = {
  ei: "Seek an improvement",
  mean: "The best as far as is known",
  variance: "Learn the function",
};
// This matches text that a spreadsheet would run as a formula, or turn into a number, a date or a
// boolean.
const NOT_KEPT_AS_TEXT = /^\s*(?:[=+\-@']|\.?\d[\d\s.,:/%e+-]*$|(?:true|false)$)/i;

/** Build the card. `enter(points)` opens the suggested points in the form for results. */
export function nextCard(model, { name, version }, enter) {
  const inputs = inputsOf(model);
  const outputs = model.outputs.map((output, i) => ({
    output,
    aim: choice(Object.values(AIMS), i ? 0 : 1, { "aria-label": `Aim for ${output}` }),
    ends: ["least", "most"].map((end) => h("input", { "aria-label": `${output} at ${end}` })),
  }));
  const search = choice(Object.values(SEARCHES), 0);
  const count = h("input", { type: "number", required: true, min: 1, value: 1 });
  const [answer, errorArea] = [h("div.stack", { "aria-live": "polite" }), h("div")];
  let edits = 0;

  async function suggest() {
    const aimed = (key) =>
      outputs
        .filter(({ aim }) => Object.keys(AIMS)[aim.selectedIndex] === key)
        .map(({ output }) => output);
    const limits = outputs
      .map(({ output, ends }) => [
        output,
        ends.map(numberIn),
      ])
      .filter(([, ends]) => ends.some((end) => end !== null));
    const body = JSON.stringify({
      model: name,
      version,
      minimize: aimed("minimize"),
      maximize: aimed("maximize"),
      constraints: Object.fromEntries(limits),
      acquisition: Object.keys(SEARCHES)[search.selectedIndex],
      count: count.valueAsNumber,
    });
    const before = edits;
    const found = await call("suggest", { method: "POST", body });
    if (edits !== before) return suggest();
    const points = found.x.map((point) => inputs.map((input) => point[input.name]));
    const download = () => save(new Blob([asCsv(model, points, found)]), `${name}-next.csv`);
    const buttons = h(
      "div.actions",
      action("Download as CSV", errorArea, download),
      enter && action("Enter their results", errorArea, () => enter(points)),
    );
    const listed = asTable(model, points, found, limits.length > 0);
    fill(answer, listed, warnings(found.warnings.map(countedFromOne)), buttons);
  }

  const submit = h("button.primary", "Suggest");
  const onsubmit = (event) => {
    event.preventDefault();
    attempt(submit, errorArea, suggest);
  };
  const oninput = () => {
    edits += 1;
    fill(answer); // The answer no longer matches the form.
  };
  const form = h(
    "form.stack",
    { onsubmit, oninput },
    table(
      ["Output", "Objective", "At least", "At most"],
      outputs.map(({ output, aim, ends }) => [h("strong", output), aim, ...ends]),
    ),
    h("div.fields", field("How many", count), field("Kind of search", search)),
    boundsNote(inputs, model.input_constraints),
    h("div.actions", submit),
  );
  return card("What should I try next?", form, errorArea, answer);
}

/**
 * Build a note with the bounds of the search. Default bounds reach past the rows, perhaps to values
 * that cannot be tried.
 */
function boundsNote(inputs, constraints) {
  const ranges = inputs
    .filter((input) => !input.levels)
    .map((input) => {
      const ends = input.bounds.map((end) => shown(input, end)).join(" to ");
      return `${input.name} ${ends}${input.step ? ` in steps of ${number(input.step, 12)}` : ""}`;
    });
  const text = `It searches the model's bounds: ${ranges.join(", ")}.`;
  const kept = constraints.map((one) => ` It keeps ${condition(one)}.`);
  return ranges.length > 0 && h("p.note", text, " To change them, distil with Bounds set.", kept);
}

/** Name the points in a warning as people count them. The service counts from 0. */
function countedFromOne(warning) {
  return warning.replace(/\bx\[(\d+)\]/g, (_, position) => `Point ${Number(position) + 1}`);
}

/** Format a suggested value. Rounding it as a plot does could leave its steps or constraints. */
function setting(input, value) {
  if (input.levels) return String(value);
  if (input.isDate || !(input.step || input.isConstrained)) return shown(input, value);
  return number(value, input.step ? 12 : 6);
}

function asTable(model, points, { mean, variance, feasibility }, constrained) {
  const inputs = inputsOf(model);
  const percents = feasibility.map((chance) => Math.round(100 * chance));
  const hasChance = constrained || percents.some((percent) => percent < 100);
  const lines = points.map((point, k) => [
    ...point.map((value, i) => setting(inputs[i], value)),
    ...mean[k].map((centre, j) => {
      const std = Math.sqrt(variance[k][j]);
      return `${number(centre, Math.max(digitsFor(centre, std), 3))} ± ${number(std, 2)}`;
    }),
    ...(hasChance ? [`${percents[k]}%`] : []),
  ]);
  const expected = model.outputs.map((output) => `${output}, mean ± std`);
  const chance = constrained ? "Within the limits" : "Gives a result";
  return table([...model.inputs, ...expected, ...(hasChance ? [chance] : [])], lines);
}

/**
 * Return the points as CSV, with an empty column for each output, so that the same file can bring
 * the results back.
 */
function asCsv(model, points, { mean, variance, feasibility }) {
  const inputs = inputsOf(model);
  const moments = model.outputs.flatMap((output) => [`${output}_mean`, `${output}_variance`]);
  const lines = points.map((point, k) => [
    ...point.map((value, i) => (inputs[i].levels ? asText(value) : written(inputs[i], value))),
    ...model.outputs.map(() => ""),
    ...mean[k].flatMap((centre, j) => [centre, variance[k][j]]),
    feasibility[k],
  ]);
  const cell = (value) =>
    typeof value === "string" && value ? `"${value.replaceAll('"', '""')}"` : value;
  const all = [[...model.inputs, ...model.outputs, ...moments, "feasibility"].map(asText), ...lines];
  return `\ufeff${all.map((line) => line.map(cell).join(",")).join("\r\n")}\r\n`;
}

/**
 * Add a leading apostrophe where a spreadsheet would otherwise change a name or a level. The
 * service removes it when it reads the file.
 */
function asText(value) {
  return typeof value === "string" && NOT_KEPT_AS_TEXT.test(value) ? `'${value}` : value;
}
