// Formats numbers, dates and a model's inputs for people.

export const DAY_SECONDS = 86400;
export const TYPED_DIGITS = 13;

/** Format a number. A narrow space sets off thousands, since a comma may be a decimal mark. */
export function number(value, digits = 3) {
  if (!Number.isFinite(value)) return "–";
  const size = Math.abs(value);
  if (size === 0) return "0";
  if (size < 1e-4 || size >= 1e9) {
    return Number(value.toPrecision(digits)).toExponential().replace("e+", "e");
  }
  const maximumSignificantDigits = Math.max(digits, Math.ceil(Math.log10(size)));
  return value.toLocaleString("en", { maximumSignificantDigits }).replaceAll(",", "\u202f");
}

/** Return whether `value` has few enough digits to have been typed, and not computed. */
export const wasTyped = (value) => Number(value.toPrecision(TYPED_DIGITS)) === value;

/** Return how many significant digits tell apart values near `size` that differ by `step`. */
export function digitsFor(size, step) {
  const digits = Math.ceil(Math.log10(Math.abs(size) / step)) + 1;
  return Number.isFinite(digits) ? Math.min(Math.max(digits, 2), 15) : 6;
}

/** Format days since 1970 in ISO 8601, or as a number outside the years 1 to 9999. */
export function date(days) {
  if (!(days > -719162 && days < 2932896)) return String(days);
  const text = new Date(Math.round(days * DAY_SECONDS) * 1000).toISOString();
  return text.replace(/(T00:00)?(:00)?\.000Z$/, "");
}

/** Return the days since 1970 of a date in ISO 8601, or NaN. A time without a zone is in UTC. */
export function daysIn(text) {
  const [, day, time = "00:00", zone = "Z"] =
    /^(\d{4}-\d\d-\d\d)(?:[T ]([\d:.]+)(Z|[+-][\d:]+)?)?$/.exec(text) ?? [];
  return day ? Date.parse(`${day}T${time}${zone}`) / (1000 * DAY_SECONDS) : NaN;
}

export function span(
  [low, high],
  isDate = false,
  digits = digitsFor(Math.max(-low, high), (high - low) / 10) + 1,
) {
  const [from, to] = [low, high].map((end) => (isDate ? date(end) : number(end, digits)));
  return low === high ? from : `${from} to ${to}`;
}

export function scaled(value, units) {
  const step = Math.min(Math.max(Math.floor(Math.log10(value) / 3), 0), units.length - 1);
  return `${number(value / 1000 ** step, 2)} ${units[step]}`;
}

export function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

export function listed(names, most = 6) {
  const more = names.length > most ? ` and ${names.length - most} more` : "";
  return names.slice(0, most).join(", ") + more;
}

/** Cut `texts` to `most` characters each, and keep in each what tells it from the others. */
export function shortened(texts, most) {
  const cut = (text) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);
  const shared = (a, b) => a.split("").findIndex((letter, i) => letter !== b[i]);
  // The part that is kept starts with the word in which a text first differs from its likest.
  const around = (text) => {
    const others = texts.filter((other) => other !== text);
    const at = Math.max(0, ...others.map((other) => shared(`${text}\0`, other)));
    if (text.length <= most || at < most - 1) return cut(text);
    const word = text.slice(0, at).search(/[\p{L}\p{N}]*$/u);
    return cut(`…${text.slice(Math.min(Math.max(word, at - most + 6), text.length - most + 1))}`);
  };
  const short = texts.map(around);
  const isDistinct = new Set(short).size === new Set(texts).size;
  return isDistinct ? short : short.map((text, i) => `${i + 1}: ${text}`);
}

export function moment(text) {
  return new Date(text).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
}

/** Return one record for each input: its name, its levels or its bounds, and its kind. */
export function inputsOf(model) {
  const levels = new Map(Object.entries(model.categories));
  const steps = new Map(Object.entries(model.steps));
  const tied = new Set(model.input_constraints.flatMap(({ sum }) => Object.keys(sum)));
  return model.inputs.map((name, i) => ({
    name,
    levels: levels.get(name),
    bounds: model.bounds[i],
    step: steps.get(name),
    isConstrained: tied.has(name),
    isDate: model.dates.includes(name),
    isLog: model.log.includes(name),
    isWhole: model.integer.includes(name),
  }));
}

/** Write a constraint on the inputs as it is written by hand, such as "a − 2 b ≤ 3". */
export function condition({ sum, min, max }) {
  const terms = Object.entries(sum).map(([name, weight]) => {
    const factor = Math.abs(weight) === 1 ? "" : `${number(Math.abs(weight), 6)} `;
    return `${weight < 0 ? "−" : "+"} ${factor}${name}`;
  });
  const total = terms.join(" ").replace(/^\+ /, "");
  const [low, high] = [min, max].map((end) => number(end, 10));
  if (min === max) return `${total} = ${high}`;
  if (max === null) return `${total} ≥ ${low}`;
  return min === null ? `${total} ≤ ${high}` : `${low} ≤ ${total} ≤ ${high}`;
}

/** Format an encoded `value` of `input`, in which a level is given by its index. */
export function shown(input, value) {
  if (input.levels) return String(input.levels[value]);
  if (input.isDate) return date(value);
  const [low, high] = input.bounds;
  const step = Math.min((input.isLog ? value : high - low) / 100, (input.step ?? Infinity) / 100);
  const isCount = input.isWhole && Number.isInteger(value);
  return number(value, isCount ? 15 : digitsFor(value, step));
}
