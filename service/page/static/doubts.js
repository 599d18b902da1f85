// Finds what may be wrong with a row, so that the user can be asked.

import { daysIn } from "./format.js";
import { settingText } from "./row_table.js";

// Loggers write these for a missing value.
const CODE = /^(-9{2,}|9{3,})(\.9+)?$/;

/** Return whether two values are equal, but for the digits that a spreadsheet drops. */
export function isSame(a, b) {
  const areNumbers = typeof a === "number" && typeof b === "number";
  return areNumbers ? Math.abs(a - b) <= 1e-9 * Math.abs(a) : a === b;
}

export const areSame = (one, other) => one.every((value, i) => isSame(value, other[i]));

/** Map the id of each stored row that the model doubts to the word for that doubt. */
export function doubtedRows({ surprising, choices }) {
  const marked = (ids, word) => ids.map((id) => [id, word]);
  return new Map([...marked(choices.set_aside, "set aside"), ...marked(surprising, "surprising")]);
}

/** Return a phrase for each doubt about `row`, which has `x`, `y`, `failed` and any `trial`. */
export function doubtsAbout({ x: given, y, failed, trial }, { inputs, outputs, binary, state }) {
  const x = given.map((value, i) =>
    inputs[i].isDate && typeof value === "string" ? daysIn(value) : value,
  );
  const { model, rows, campaign } = state();
  const pointOf = (one) => inputs.map(({ name }) => one.x[name]);
  const planned = campaign?.trials.find(({ id }) => id === trial);
  const isAsPlanned = (i) => planned && isSame(x[i], pointOf(planned)[i]);

  const ofInputs = inputs.flatMap((input, i) => {
    if (input.levels || isAsPlanned(i)) return [];
    const [low, high] = model.bounds[i];
    const said = `${input.name} ${settingText(input, x[i])}`;
    if (x[i] < low || x[i] > high) return `${said} is outside the bounds`;
    return input.isWhole && !Number.isInteger(x[i]) ? `${said} is not a whole number` : [];
  });
  const ofOutputs = outputs.flatMap((output, j) => {
    if (failed && y[j] === null && binary.includes(output)) {
      return `failed means that ${output} has no result, which is not the result Fail`;
    }
    const isNear = (row) => row.y[j] / y[j] > 0.2 && row.y[j] / y[j] < 5;
    const isCode = CODE.test(y[j]) && !rows.some(isNear);
    return isCode ? `${output} ${y[j]} looks like a code for a missing value` : [];
  });
  const twin = !trial && rows.find((row) => areSame(row.x, x) && areSame(row.y, y));
  const open = !trial && campaign?.trials.find((one) => areSame(pointOf(one), x));
  return [
    ...ofInputs,
    ...ofOutputs,
    twin && `it equals row ${twin.id}`,
    open && `it has the settings of trial ${open.id}, which stays open`,
  ].filter(Boolean);
}
