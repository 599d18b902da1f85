// The controls for a point's values. Each accepts any value that its hint shows.

import { choice, h } from "./dom.js";
import { date, DAY_SECONDS, digitsFor, span } from "./format.js";

const NUMERAL = /^[+-]?((\d+|[1-9]\d{0,2}(,\d{3})+)\.?\d*|\.\d+)(e[+-]?\d+)?$/i;
const TRUTHS = new Map([
  ["false", 0],
  ["true", 1],
]);

export function controlFor(input, value = input.levels?.[0] ?? middle(input)) {
  if (input.levels) return choice(input.levels, input.levels.indexOf(value));
  return h("input", { required: true, value: written(input, value) });
}

export function valueOf(input, control) {
  return input.levels ? input.levels[control.selectedIndex] : numberIn(control.value);
}

/** Parse a number. Other text is returned as it is, for the service to read as a date or refuse. */
export function numberIn(typed) {
  const text = typed.trim();
  const value = NUMERAL.test(text)
    ? Number(text.replaceAll(",", ""))
    : TRUTHS.get(text.toLowerCase());
  return Number.isFinite(value) ? value : text;
}

/** Return a value of `input` as `predict` takes it, with a date as text. */
export function written(input, value) {
  return input.isDate && typeof value === "number" ? date(value) : value;
}

/** Return a hint with the input's bounds, rounded inwards so that both ends are inside them. */
export function hintFor({ bounds, isDate, isLog }) {
  if (!bounds) return null;
  const [low, high] = bounds;
  if (low === high) return String(isDate ? date(low) : low);
  const tenth = (size) => 10 ** Math.floor(Math.log10(size) - 2);
  const days = high - low > 10 ? 1 : 1 / DAY_SECONDS;
  const [fine, coarse] = isDate
    ? [days, days]
    : [tenth(isLog ? low : high - low), tenth(high - low)];
  const ends = [Math.ceil(low / fine - 1e-7) * fine, Math.floor(high / coarse + 1e-7) * coarse];
  return span(ends, isDate, 15);
}

function middle({ bounds: [low, high], isDate, isLog, isWhole, step }) {
  const value = isLog ? Math.sqrt(low * high) : (low + high) / 2;
  if (step) return Number((low + step * Math.floor((value - low) / step)).toPrecision(12));
  if (isWhole || (isDate && high - low > 2)) return Math.round(value);
  if (isDate || low === high) return value;
  return Number(value.toPrecision(digitsFor(value, ((isLog ? value : high) - low) / 3)));
}
