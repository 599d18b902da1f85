// Tables of a model's rows, which can be sorted by any column.

import { paged } from "./controls.js";
import { fill, h, keepingFocus, table } from "./dom.js";
import { number, TYPED_DIGITS, wasTyped } from "./format.js";
import { written } from "./values.js";

const AT_A_TIME = 10;

function valueText(value, digits) {
  if (value === null) return "–";
  return number(value, wasTyped(value) ? TYPED_DIGITS : digits);
}

/** Write an input's value. One that was typed keeps all its digits, and any other `digits`. */
export function settingText(input, value, digits = 6) {
  return input.levels || input.isDate ? String(written(input, value)) : valueText(value, digits);
}

function resultText({ outputs, binary }, { y, failed, noise_variance: noise }, j) {
  if (y[j] === null) return failed ? "failed" : "–";
  if (binary.includes(outputs[j])) return y[j] ? "Pass" : "Fail";
  return valueText(y[j], 6) + (noise?.[j] ? ` ± ${number(Math.sqrt(noise[j]))}` : "");
}

/** Describe a row in a sentence, as in "load 2.5, sag 0.31". */
export function rowText(view, row) {
  return columnsOf(view)
    .map(({ heading, cell }) => `${heading} ${cell(row)}`)
    .join(", ");
}

/** Return a column for each input and output: its `heading`, a row's `cell`, and its sort `key`. */
export function columnsOf(view) {
  return [
    ...view.inputs.map((input, i) => ({
      heading: input.name,
      cell: ({ x }) => settingText(input, x[i]),
      key: ({ x }) => x[i],
    })),
    ...view.outputs.map((output, j) => ({
      heading: output,
      cell: (row) => resultText(view, row, j),
      key: ({ y }) => y[j],
    })),
  ];
}

/**
 * Build a table that the user can sort by each of the `columns` that has a `key`. Returns its
 * `element`, and `show(rows)`, which keeps that choice. Until then, the rows keep their order.
 */
export function rowTable(columns) {
  const element = h("div");
  let [rows, sorted, sign, listed] = [[], null, 1, AT_A_TIME];

  // Rows without a value come last in either direction.
  function compare(one, other) {
    const [a, b] = [one, other].map(sorted.key);
    if (a === null || b === null) return (a === null) - (b === null);
    const areNumbers = typeof a === "number" && typeof b === "number";
    return sign * (areNumbers ? a - b : String(a).localeCompare(b, undefined, { numeric: true }));
  }

  function draw(some) {
    listed = Math.max(listed, some.length);
    const content = table(
      columns.map(({ heading }) => heading),
      some.map((row) => columns.map(({ cell }) => cell(row))),
    );
    content.querySelectorAll("th").forEach((cell, i) => {
      const column = columns[i];
      if (!column.key || rows.length < 2) return;
      const onclick = () => {
        [sign, sorted] = [sorted === column ? -sign : 1, column];
        show(rows);
      };
      if (sorted === column) cell.ariaSort = sign > 0 ? "ascending" : "descending";
      const label = `Sort by ${column.heading}`;
      fill(
        cell,
        h("button.sort", { type: "button", onclick, "aria-label": label }, column.heading),
      );
    });
    return content;
  }

  function show(given) {
    rows = given;
    const ordered = sorted ? rows.toSorted(compare) : rows;
    const from = (start, count = Math.max(AT_A_TIME, start)) => ({
      rows: ordered.slice(start, start + count),
      next: start + count < ordered.length ? start + count : null,
    });
    keepingFocus(element, () =>
      fill(element, rows.length > 0 && paged(from(0, listed), "rows", from, draw)),
    );
  }

  return { element, show };
}
