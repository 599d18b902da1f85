// The section "More settings" of the form for a file: how the file is read, and the options.

import { bound, menu, refuse } from "./bound.js";
import { field, h } from "./dom.js";
import { readingFields } from "./reading.js";

const AUTO = ["", "Chosen from the data"];
const MENUS = {
  logs: [
    "Logarithms",
    [
      ["", "From the data, if none is marked"],
      ["marked", "Only the marked columns"],
    ],
  ],
  noise: [
    "Noise",
    [AUTO, ["constant", "The same everywhere"], ["varying", "Varies with the inputs"]],
  ],
  robust: ["Outliers", [AUTO, [true, "Set them aside"], [false, "Keep every row"]]],
};

/** Build the section. It calls `reread` when a setting of the reader has changed. */
export function moreSettings(values, reread) {
  const reading = readingFields(values, reread);
  const menus = Object.entries(MENUS).map(([key, [label, pairs]]) =>
    field(label, menu(pairs, values, key)),
  );
  const others = bound(h("input"), values, "options");
  const isSet = (key) => (values[key] ?? "") !== "";
  const isUsed = reading.pairs().length > 0 || [...Object.keys(MENUS), "options"].some(isSet);
  const hint = 'Any others, as JSON, such as {"kernel": "rbf"}.';
  const element = h(
    "details",
    { open: isUsed },
    h("summary", "More settings"),
    h("div.fields", reading.fields, menus, field("Options", others, hint)),
  );
  // A GP spec has its own likelihood and transforms, and a JSON dataset states its logarithms.
  const applies = (key) => !menus[Object.keys(MENUS).indexOf(key)].hidden && isSet(key);

  return {
    element,
    show({ kind, fixed }) {
      menus.forEach((one, i) => (one.hidden = kind === "spec" || Boolean(fixed && i === 0)));
    },
    reading: reading.pairs,
    // A blank stands for the empty list.
    logs: () => (applies("logs") ? [["log", ""]] : []),
    options: () => ({
      ...Object.fromEntries(["noise", "robust"].filter(applies).map((key) => [key, values[key]])),
      ...objectIn(others),
    }),
  };
}

function objectIn(control) {
  try {
    const value = JSON.parse(control.value.trim() || "{}");
    if (Object.getPrototypeOf(value) === Object.prototype) return value;
  } catch {
    // Invalid JSON gets the same error as JSON that is not an object.
  }
  return refuse(control, 'expected a JSON object, such as {"kernel": "rbf"}.');
}
