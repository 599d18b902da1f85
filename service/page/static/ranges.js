// The controls for the bounds, steps and constraints of a file's columns.

import { bound, endsIn, numberOf, refuse } from "./bound.js";
import { constraintList } from "./constraints.js";
import { fill, h, keepingFocus, table } from "./dom.js";
import { numberControl } from "./numerals.js";

const HEADINGS = { low: "Lowest", high: "Highest", step: "Step" };

/**
 * Build the section, which keeps what is typed in `values`. `show(preview)` fits it to the columns
 * as they were read, and `read()` gives the `[field, JSON]` pairs of POST /distill.
 */
export function rangeSettings(values) {
  values.ranges ??= [];
  values.constraints ??= [];
  let [rows, inputs, drawn] = [[], [], null];
  const place = h("div");
  const constraints = constraintList(values.constraints, () => inputs, "input");
  const isUsed = values.ranges.some((one) => one.low || one.high || one.step);
  const element = h(
    "details",
    { open: isUsed || values.constraints.length > 0, hidden: true, oninput: constraints.update },
    h("summary", "Bounds, steps and constraints"),
    h("div.stack", place, constraints.element),
  );

  function show({ kind, fixed, columns = [] }) {
    const ranged = ({ role }) => role === "input" || (role === "target" && kind !== "spec");
    const shown = columns.filter((one) => one.range && ranged(one));
    element.hidden = !shown.length;
    constraints.element.hidden = fixed;
    const state = JSON.stringify(shown.map(({ name, role, date }) => [name, role, date]));
    if (state === drawn || !shown.length) return;
    drawn = state;
    rows = shown.map((column) => rowOf(column, entryOf(column), !fixed));
    inputs = rows.filter(({ step }) => step).map(({ name }) => ({ id: name, name }));
    const lines = rows.map(({ name, low, high, step }) => [h("strong", name), low, high, step]);
    const note =
      "An input's empty end is taken from the data. Give a target an end only if it can never " +
      "pass it, as a yield stays within 0 and 100.";
    const content = [table(["Column", ...Object.values(HEADINGS)], lines), h("p.note", note)];
    keepingFocus(place, () => fill(place, content));
    constraints.update();
  }

  // A range that was typed for an input must not come to censor that column as a target.
  function entryOf({ name, role, date }) {
    const id = JSON.stringify([name, role, Boolean(date)]);
    if (!values.ranges.some((one) => one.id === id)) values.ranges.push({ id });
    return values.ranges.find((one) => one.id === id);
  }

  function read() {
    if (element.hidden) return [];
    const bounds = rows.map((row) => [row.name, row.ends()]);
    const steps = rows.map(({ name, step }) => [name, step && spacingIn(step)]);
    const stated = {
      bounds: Object.fromEntries(bounds.filter(([, ends]) => ends.some((end) => end !== null))),
      steps: Object.fromEntries(steps.filter(([, step]) => step)),
      input_constraints: constraints.element.hidden ? [] : constraints.read(),
    };
    const given = Object.entries(stated).filter(([, value]) => Object.keys(value).length);
    return given.map(([key, value]) => [key, JSON.stringify(value)]);
  }

  return { element, show, read };
}

function rowOf({ name, role, date }, entry, mayStep) {
  const [low, high, step] = Object.entries(HEADINGS).map(([key, heading]) => {
    const label = { "aria-label": `${name}, ${heading}` };
    return bound(
      date ? h("input", { type: "date", ...label }) : numberControl("", label),
      entry,
      key,
    );
  });
  const dateIn = (control) =>
    control.validity.badInput ? refuse(control, "complete the date.") : control.value || null;
  const ends = () => (date ? [low, high].map(dateIn) : endsIn(low, high));
  return { name, low, high, ends, step: mayStep && role === "input" && !date && step };
}

function spacingIn(control) {
  const step = numberOf(control);
  if (step !== null && step <= 0) refuse(control, "it must be above 0, or empty.");
  return step;
}
