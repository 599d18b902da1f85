// Reads the numbers that people type, by the rules that distill/tables/numerals.py has for files.
// A test holds the two to the same results.

import { Question } from "./controls.js";
import { h, labelOf } from "./dom.js";
import { listed } from "./format.js";

const MARKS = { ".": "point", ",": "comma" };
const SPACES = "[ '\u00a0\u202f\u2009\u2019]";
const NOTATIONS = [
  [/[０-９．，＋－]/g, (wide) => wide.normalize("NFKC")],
  [/^="(.*)"$|^'([^']*)'?$/, "$1$2"], // Spreadsheets keep a number as text like this.
  [/[−–]/g, "-"],
  [/^\(([^()+-]*\d[^()+-]*)\)$/, "-$1"], // Accountants write -2.5 as (2.5), or as 2.5-.
  [/^(\d[\d.,]*)-$/, "-$1"],
  [/^([+-]?\d*\.\d*)d([+-]?\d+)$/i, "$1e$2"], // Fortran's exponent is a D.
];

const markOf = (language) => ((1.5).toLocaleString(language).includes(",") ? "," : ".");
/** The decimal mark of the browser's first language. */
export const LOCAL_MARK = markOf(navigator.language);
const MAY_GROUP_WITH_POINTS = navigator.languages.some((language) => markOf(language) === ",");

/** Return `text` as a number whose decimal mark is `mark`, or NaN. */
export function readWith(mark, text) {
  const plain = NOTATIONS.reduce((so, notation) => so.replace(...notation), text.trim());
  const other = mark === "." ? "," : "\\.";
  const groups = [other, SPACES].map((spacer) => `[1-9]\\d{0,2}(${spacer}\\d{3})+`);
  if (mark === ".") groups.push("[1-9]\\d?(,\\d{2})+,\\d{3}"); // This is the Indian grouping.
  const digits = `(\\d+|${groups.join("|")})([${mark}]\\d*)?|[${mark}]\\d+`;
  if (!new RegExp(`^[+-]?(${digits})(e[+-]?\\d+)?$`, "i").test(plain)) return NaN;
  return Number(plain.replace(new RegExp(`${other}|${SPACES}`, "g"), "").replace(",", "."));
}

/**
 * Return the numbers that `text` can mean: none, one, or two as for "2,125". "2.125" has two only
 * in a browser with a language that groups digits with points.
 */
function readings(text) {
  const [point, comma] = Object.keys(MARKS).map((mark) => readWith(mark, text));
  if (Number.isFinite(point) && !text.normalize("NFKC").includes(",") && !MAY_GROUP_WITH_POINTS) {
    return [point];
  }
  return [...new Set([point, comma].filter(Number.isFinite))];
}

export const isNumeral = (text) => readings(text).length > 0;

/** Write a number so that it has one reading. Where "2.125" has two, a 0 is added. */
function numeral(value) {
  const text = String(value ?? "");
  return readings(text).length > 1 ? text.replace(/\.\d+/, "$&0") : text;
}

/** Build a field for a number. `type=number` would let the browser drop a comma unasked. */
export function numberControl(value, attributes = {}) {
  return h("input.number", { value: numeral(value), autocomplete: "off", ...attributes });
}

/**
 * Return the number in a `numberControl`, or null if it is empty. Throw an error that names the
 * control if it holds other text, and a `Question` for `attempt` to ask if it has two readings.
 */
export function numberIn(control) {
  const text = control.value.trim();
  const found = readings(text);
  if (!text || found.length === 1) return found[0] ?? null;
  if (found.length) throw whichMark(control);
  control.focus();
  const remedy = /±|\+\/?-/.test(text)
    ? "Type the value alone, without its uncertainty."
    : "Type one number, such as 12.5 or 12,5, without a unit.";
  throw new Error(`${labelOf(control)}: "${text}" is not a number. ${remedy}`);
}

/** Ask about the mark in `control`, and in the form's other numbers that have the same doubt. */
function whichMark(control) {
  const markIn = ({ value }) => (value.normalize("NFKC").includes(",") ? "," : ".");
  const mark = markIn(control);
  const all = control.form ? [...control.form.querySelectorAll("input.number")] : [control];
  const alike = all.filter((one) => readings(one.value).length > 1 && markIn(one) === mark);
  const other = mark === "." ? "," : ".";
  const settle = (decimal) => () => {
    for (const one of alike) one.value = numeral(readWith(decimal, one.value));
    for (const one of alike) one.dispatchEvent(new Event("input", { bubbles: true }));
  };
  const typed = listed(alike.map((one) => `${one.value.trim()} (${labelOf(one)})`));
  return new Question(`What does the ${MARKS[mark]} mean in ${typed}?`, [
    [`A decimal mark: about ${Math.round(readWith(mark, control.value))}`, settle(mark)],
    [`Thousands: ${readWith(other, control.value)}`, settle(other)],
  ]);
}
