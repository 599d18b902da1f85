// The controls for how a file's cells are read, and the wording of the advice that names them. They
// belong under a heading "More settings".

import { bound } from "./bound.js";
import { field, h } from "./dom.js";

const SETTINGS = {
  sheet: ["Sheet", "The one to read, in a workbook."],
  encoding: ["Encoding", "That of a text file, such as cp1250."],
  skip_rows: ["Skip rows", "The lines above the table."],
  decimal: ["Decimal mark", "A point or a comma."],
  missing: ["Missing", "Other values that mean missing, with ; between."],
  keep: ["Keep", "Columns in which even a code such as -999 is real, with ; between."],
};
const LISTS = ["missing", "keep"];
const NAMES = Object.keys(SETTINGS).join("|");
// A setting is named in backticks, or before a colon at the start of a message about it.
const NAMED = new RegExp(`\`(${NAMES})\`|(?<=^|: )(${NAMES})(?=: )`, "g");

/**
 * Build the `fields`, which keep their text in `values` and call `reread` once it has changed.
 * `pairs()` gives the `[field, value]` pairs of a form.
 */
export function readingFields(values, reread) {
  // Enter reads the file again. It must not also send the form before the user has seen the result.
  const onkeydown = (event) => event.key === "Enter" && (event.preventDefault(), reread());
  const fields = Object.entries(SETTINGS).map(([key, [label, hint]]) =>
    field(label, bound(h("input", { onchange: reread, onkeydown }), values, key), hint),
  );
  const pairs = () =>
    Object.keys(SETTINGS).flatMap((key) => {
      const texts = LISTS.includes(key) ? (values[key] ?? "").split(";") : [values[key] ?? ""];
      return texts.filter((text) => text.trim()).map((text) => [key, text.trim()]);
    });
  return { fields, pairs };
}

export function inReadingWords(message) {
  const control = (_, quoted, bare) => `${SETTINGS[quoted ?? bare][0]} (under More settings)`;
  return message.replace(NAMED, control);
}
