// A plot's axes. Each maps its values to the range from 0 to 1 and chooses its own ticks, since
// uPlot's scales have none for very large, very small or very close values.
//
// An axis has a `label`, `place(value)`, which is null for what it cannot show, and
// `ticks(pixels, isUpright)`, which returns their `values`, their `texts`, and `isTurned`.

import { DAY_SECONDS, date, digitsFor, number, shortened } from "./format.js";

export const CHARACTER_WIDTH = 7; // This is an upper estimate, in pixels.
const UPRIGHT_ROOM = 34;
const LEVEL_CHARACTERS = 20;
const MINUTES = [1 / 60, 5 / 60, 15 / 60, 1, 5, 15, 30, 60, 180, 360, 720];
const DAYS = [...MINUTES.map((minutes) => (60 * minutes) / DAY_SECONDS), 1, 2, 7, 14];
const MONTH_DAYS = 30.4;

/**
 * Return an axis that spans `values`, and `margin` times their range more on each side. With
 * `isLog` it is logarithmic if they span over a decade. An input of `inputsOf` serves as options.
 */
export function numberAxis(label, values, { isLog, isWhole, isDate, margin = 0.06 } = {}) {
  const canShow = (value) => Number.isFinite(value) && (!isLog || value > 0);
  const known = values.filter(canShow);
  const [least, most] = [Math.min, Math.max].map((pick) =>
    known.reduce((a, b) => pick(a, b), known[0] ?? 0),
  );
  const logarithmic = isLog && most > 10 * least;
  const scale = logarithmic ? Math.log10 : (value) => value;
  const [low, high] = padded(scale(least), scale(most), margin, isWhole || isDate);
  const place = (value) => (canShow(value) ? (scale(value) - low) / (high - low) : null);

  function ticks(pixels, isUpright) {
    const fits = ({ values, texts }) => {
      const longest = Math.max(0, ...texts.map((text) => text.length));
      const room = isUpright ? UPRIGHT_ROOM : Math.max(60, 16 + CHARACTER_WIDTH * longest);
      return values.every((v, i) => !i || pixels * (place(v) - place(values[i - 1])) >= room);
    };
    const choices = (logarithmic ? logTicks : isDate ? dateTicks : evenTicks)(low, high, isWhole);
    let finer;
    for (const choice of choices) {
      // Two crowded ticks still give the scale, which one does not.
      if (fits(choice)) return choice.values.length < 2 && finer ? outermost(finer) : choice;
      finer = choice;
    }
  }

  return { label, place, ticks };
}

/** Return an axis on which each of `names` stands at its index. */
export function levelAxis(label, names) {
  function ticks(pixels) {
    const room = Math.floor((pixels / (names.length + 0.2) - 8) / CHARACTER_WIDTH);
    const longest = Math.max(...names.map((name) => name.length));
    const isTurned = room < Math.min(longest, LEVEL_CHARACTERS);
    const texts = shortened(names, isTurned ? LEVEL_CHARACTERS : room);
    return { values: [...names.keys()], texts, isTurned };
  }
  return { label, place: (index) => (index + 0.6) / (names.length + 0.2), ticks };
}

/** Widen a range by a `share` of it, and also if its ends differ only by rounding. */
function padded(low, high, share, isCounted) {
  const size = Math.max(-low, high);
  if (high - low > 1e-13 * size) return [low - share * (high - low), high + share * (high - low)];
  const room = isCounted ? 1 : 0.01 * size || 1;
  return [low - room, high + room];
}

function outermost({ values, texts }) {
  return { values: [values[0], values.at(-1)], texts: [texts[0], texts.at(-1)] };
}

/** Yield 1, 2 and 5 times the powers of 10, from `least` on. */
function* roundSteps(least) {
  for (let power = Math.floor(Math.log10(least)); ; power++)
    yield* [1, 2, 5].map((digit) => Number(`${digit}e${power}`)).filter((step) => step >= least);
}

function multiples(step, low, high) {
  const [first, last] = [Math.ceil(low / step - 1e-9), Math.floor(high / step + 1e-9)];
  return Array.from({ length: last - first + 1 }, (_, i) => (first + i) * step);
}

// Each of these three yields ever sparser ticks.

function* evenTicks(low, high, isWhole) {
  for (const step of roundSteps(Math.max((high - low) / 14, isWhole ? 1 : 1e-320))) {
    const values = multiples(step, low, high);
    const digits = digitsFor(Math.max(-low, high), step);
    yield { values, texts: values.map((value) => number(value, digits)) };
  }
}

/** `low` and `high` are exponents of 10. */
function* logTicks(low, high) {
  const of = (digits, step) => {
    const values = multiples(step, low - 1, high)
      .flatMap((power) => digits.map((digit) => Number(`${digit}e${power}`)))
      .filter((value) => low - 1e-9 <= Math.log10(value) && Math.log10(value) <= high + 1e-9);
    return { values, texts: values.map((value) => number(value, 1)) };
  };
  if (high - low < 3) yield* [of([1, 2, 5], 1), of([1, 3], 1)];
  for (const step of roundSteps(Math.max((high - low) / 14, 1))) yield of([1], step);
}

function* dateTicks(low, high) {
  const of = (values) => ({ values, texts: values.map((value) => date(value)) });
  const least = (high - low) / 14;
  // A range of several days is never labelled with hours.
  for (const step of DAYS.filter((days) => days >= (high - low < 2 ? least : Math.max(least, 1))))
    yield of(multiples(step, low, high));
  const dayOf = (month) => Date.UTC(1970, month) / (1000 * DAY_SECONDS);
  const inMonths = (step) => {
    const ends = [low, high].map((end) => end / (365.2425 / 12));
    const days = multiples(step, ends[0] - 1, ends[1] + 1).map(dayOf);
    return of(days.filter((day) => low <= day && day <= high));
  };
  yield* [1, 2, 3, 6].filter((months) => months * MONTH_DAYS >= least).map(inMonths);
  for (const years of roundSteps(Math.max(least / 365, 1))) yield inMonths(12 * years);
}
