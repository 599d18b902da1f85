// The form that starts a campaign without data: its factors, their constraints, and its outputs.
// The goal travels in the job, which stores it with the model, so leaving the page cannot lose it.

import { inCampaignWords } from "./advice.js";
import { freshKey } from "./api.js";
import { bound, endsIn, entryList, menu, nameFields, numberOf, refuse } from "./bound.js";
import { constraintList } from "./constraints.js";
import { field, h } from "./dom.js";
import { numberControl } from "./numerals.js";
import { draftForm, nameField, startJob } from "./starting.js";

const FACTOR_TYPES = [
  ["number", "Number"],
  ["whole", "Whole number"],
  ["levels", "Levels"],
];
const OUTPUT_TYPES = [
  ["number", "Number"],
  ["binary", "Pass/fail"],
];
const AIMS = [
  ["", "Choose…"],
  ["minimize", "Minimise"],
  ["maximize", "Maximise"],
  ["target", "Hit a target"],
  ["none", "No aim"],
];

// A table's headings and levels are read like this, so a sheet of results will match them.
const tidy = (text = "") => text.normalize("NFC").trim().replace(/\s+/g, " ");

export function campaignForm(draft) {
  const { values } = draft;
  values.factors ??= [{}];
  values.constraints ??= [];
  values.outputs ??= [{}];
  const numeric = () =>
    values.factors
      .map(({ id, name, type }, i) => ({ id, type, name: tidy(name) || `Factor ${i + 1}` }))
      .filter(({ type }) => type !== "levels");
  const factors = entryList(values.factors, "factor", factorFields);
  const constraints = constraintList(values.constraints, numeric, "factor");
  const outputs = entryList(values.outputs, "output", outputFields);
  const name = nameField(
    draft,
    "Its goal would be replaced too, and open trials stay if they fit the new factors.",
  );

  async function submit() {
    const [inputs, results] = [entriesOf(factors, "factor"), entriesOf(outputs, "output")];
    requireDistinct([...inputs, ...results]);
    const named = (all, test) => all.filter(test).map((one) => one.name);
    const byName = (all, key) =>
      Object.fromEntries(all.filter((one) => key in one).map((one) => [one.name, one[key]]));
    const logs = named(inputs, (one) => one.log);
    const dataset = {
      x: [],
      y: [],
      input_names: inputs.map((one) => one.name),
      output_names: results.map((one) => one.name),
      categories: byName(inputs, "levels"),
      steps: byName(inputs, "step"),
      integer: named(inputs, (one) => one.whole),
      log: logs.length ? logs : null,
      binary: named(results, (one) => one.binary),
      input_constraints: constraints.read(),
    };
    if (results.every(({ aim }) => aim === "none")) {
      refuse(results[0].aimControl, "at least one output needs an objective.");
    }
    const goal = {
      minimize: named(results, ({ aim }) => aim === "minimize"),
      maximize: named(results, ({ aim }) => aim === "maximize"),
      target: byName(results, "target"),
      constraints: byName(results, "limits"),
    };
    const body = JSON.stringify({ dataset, bounds: byName(inputs, "range"), goal, ...name.read() });
    await startJob(draft, body, body);
  }

  const part = (title, note, list) => [h("h3", title), h("p.note", note), list.element];
  const form = draftForm(
    draft,
    { button: h("button.primary", "Create the campaign"), name, submit, reword: inCampaignWords },
    part("Factors", "What you set for each run.", factors),
    part("Constraints", "Optional. Every run that is suggested will meet them.", constraints),
    part("Outputs", "What you measure. Several objectives give a trade-off between them.", outputs),
    h("div.fields", name.field),
    name.notice,
  );
  form.addEventListener("input", () => [factors, constraints, outputs].map((one) => one.update()));
  return form;
}

function entriesOf(list, noun) {
  const entries = list.read();
  if (entries.length) return entries;
  list.add.focus();
  throw new Error(`A campaign needs at least one ${noun}. Press ${list.add.textContent}.`);
}

function requireDistinct(entries) {
  const seen = new Set();
  for (const { name, nameControl } of entries) {
    if (seen.has(name)) refuse(nameControl, `another factor or output is named ${name} too.`);
    seen.add(name);
  }
}

/**
 * Complete a factor or an output, whose `fields` follow its name. `visible()` lists those that
 * apply, and `read()` gives what they state.
 */
function namedEntry(entry, title, { fields, visible, read }) {
  const nameControl = bound(h("input", { autocomplete: "off" }), entry, "name");
  const nameLabel = field("Name", nameControl);
  const element = h("div.fields.small", nameLabel, Object.values(fields));
  return {
    element,
    update() {
      for (const [key, one] of Object.entries(fields)) one.hidden = !visible().includes(key);
      nameFields(element, tidy(entry.name) || title());
      nameControl.ariaLabel = `${title()}, Name`;
    },
    read() {
      const name = tidy(entry.name) || refuse(nameControl, "type a name, or remove it.");
      return { name, nameControl, ...read() };
    },
  };
}

function factorFields(entry, title) {
  entry.id ??= freshKey();
  const [low, high, step] = ["low", "high", "step"].map((key) =>
    bound(numberControl(), entry, key),
  );
  const log = bound(h("input", { type: "checkbox" }), entry, "log");
  const levels = bound(h("textarea", { rows: 3 }), entry, "levels");
  const fields = {
    type: field("Type", menu(FACTOR_TYPES, entry, "type")),
    low: field("Lowest", low),
    high: field("Highest", high),
    step: field("Step", step, "Optional"),
    log: h("label.check", log, "Logarithmic scale"),
    levels: field("Levels", levels, "One on each line"),
  };
  const visible = () =>
    entry.type === "levels" ? ["type", "levels"] : ["type", "low", "high", "step", "log"];

  function read() {
    if (entry.type === "levels") return { levels: levelsIn(levels) };
    const range = endsIn(low, high, "type that end of its range.");
    const spacing = numberOf(step);
    const whole = entry.type === "whole";
    for (const control of whole ? [low, high, step] : []) {
      if (numberOf(control) % 1) refuse(control, "type a whole number, or change the Type.");
    }
    if (log.checked && range[0] <= 0) refuse(low, "a logarithmic scale must start above 0.");
    if (spacing === null) return { range, whole, log: log.checked };
    // The slack is for rounding, by which 0.3 − 0.2 is under 0.1.
    if (spacing <= 0 || spacing > (range[1] - range[0]) * (1 + 1e-9)) {
      refuse(step, "it must be above 0, and fit between Lowest and Highest.");
    }
    return { range, whole, log: log.checked, step: spacing };
  }

  return namedEntry(entry, title, { fields, visible, read });
}

/** Return the levels as they were typed, and as numbers if that changes none of them. */
function levelsIn(control) {
  const levels = control.value.split("\n").map(tidy).filter(Boolean);
  if (levels.length < 2) refuse(control, "type at least two levels, one on each line.");
  const twice = levels.find((level, i) => levels.indexOf(level) !== i);
  if (twice) refuse(control, `${twice} is there twice.`);
  const isPlain = (level) => Number.isFinite(Number(level)) && String(Number(level)) === level;
  return levels.every(isPlain) ? levels.map(Number) : levels;
}

function outputFields(entry, title) {
  const aimControl = menu(AIMS, entry, "aim");
  const [target, low, high] = ["target", "low", "high"].map((key) =>
    bound(numberControl(), entry, key),
  );
  const fields = {
    type: field("Type", menu(OUTPUT_TYPES, entry, "type")),
    aim: field("Objective", aimControl),
    target: field("Target", target),
    low: field("At least", low, "Optional"),
    high: field("At most", high, "Optional"),
    chance: h(
      "p.note",
      "The objective and the limits are for the probability of a pass, from 0 to 1.",
    ),
  };
  const visible = () => [
    ...["type", "aim", "low", "high"],
    entry.aim === "target" && "target",
    entry.type === "binary" && "chance",
  ];

  function read() {
    const aim = entry.aim || refuse(aimControl, "choose one.");
    const stated = { aim, aimControl, binary: entry.type === "binary" };
    if (aim === "target") stated.target = numberOf(target, "type the value.");
    const limits = endsIn(low, high);
    for (const control of stated.binary ? [low, high, ...(aim === "target" ? [target] : [])] : []) {
      const value = numberOf(control);
      if (value < 0 || value > 1) refuse(control, "type a probability, from 0 to 1.");
    }
    if (stated.target < (limits[0] ?? -Infinity) || stated.target > (limits[1] ?? Infinity)) {
      refuse(target, "it lies outside the limits, At least and At most.");
    }
    return limits.some((end) => end !== null) ? { ...stated, limits } : stated;
  }

  return namedEntry(entry, title, { fields, visible, read });
}
