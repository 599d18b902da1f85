// The controls for a point's values. Each accepts any value that its hint shows.

import { choice, h, labelOf } from "./dom.js";
import { date, DAY_SECONDS, daysIn, number, span } from "./format.js";
import { numberControl, numberIn } from "./numerals.js";

/** Build the control for `input`. Without a `value` it is blank. */
export function controlFor(input, value) {
  if (input.levels) return choice(input.levels, input.levels.indexOf(value));
  if (!input.isDate) return numberControl(value);
  return h("input", { value: written(input, value) ?? "", placeholder: "YYYY-MM-DD" });
}

/** Return a control's value as the service takes it, or null if it is blank. */
export function valueOf(input, control) {
  if (input.levels) return input.levels[control.selectedIndex] ?? null;
  if (!input.isDate) return truthIn(control) ?? numberIn(control);
  const text = control.value.trim();
  if (text && Number.isNaN(daysIn(text))) {
    throw new Error(`${labelOf(control)}: type a date, such as 2025-04-03 or 2025-04-03 14:30.`);
  }
  return text || null;
}

/** Return 1 for true and 0 for false, since a column of those is a numeric input, or else null. */
export function truthIn(control) {
  const index = ["false", "true"].indexOf(control.value.trim().toLowerCase());
  return index < 0 ? null : index;
}

/** Return a value of `input` as `predict` takes it, with a date as text. */
export function written(input, value) {
  return input.isDate && typeof value === "number" ? date(value) : value;
}

/** Return a hint with the input's bounds, rounded inwards so that both ends are inside them. */
export function hintFor({ bounds, isDate, isLog, step }) {
  if (!bounds) return null;
  const [low, high] = bounds;
  if (low === high) return String(isDate ? date(low) : low);
  if (step && !isDate) return `${span(bounds, false, 15)}, in steps of ${number(step, 15)}`;
  const tenth = (size) => 10 ** Math.floor(Math.log10(size) - 2);
  const days = high - low > 10 ? 1 : 1 / DAY_SECONDS;
  const [fine, coarse] = isDate
    ? [days, days]
    : [tenth(isLog ? low : high - low), tenth(high - low)];
  const ends = [Math.ceil(low / fine - 1e-7) * fine, Math.floor(high / coarse + 1e-7) * coarse];
  return span(ends, isDate, 15);
}
