// The card "Rows", which lists a version's rows, surprising ones first, to forget or confirm.

import { call, freshKey } from "./api.js";
import { action, paged } from "./controls.js";
import { card, fill, h, problem, table, waiting } from "./dom.js";
import { counted, inputsOf, number } from "./format.js";
import { written } from "./values.js";

const AT_A_TIME = 10;

export function rowsCard(model, { name, version, serving }, signal) {
  const [inputs, surprising] = [inputsOf(model), new Set(model.surprising)];
  const [place, errorArea] = [h("div", waiting("Loading…")), h("div")];
  const cell = (value) => (typeof value === "string" ? value : number(value, 6));

  async function redistill(order) {
    const body = JSON.stringify(order);
    const job = await call(`models/${name}/redistill`, { method: "POST", body, key: freshKey() });
    location.hash = `#/jobs/${job.id}`;
  }

  function button(label, field, id) {
    const run = () => redistill({ [field]: [id] });
    return action(label, errorArea, run, { "aria-label": `${label} row ${id}` });
  }

  function show({ id: ids, x, y, failed }) {
    if (!ids.length) return h("p.empty", "It keeps no rows.");
    const isSurprising = (k) => surprising.has(ids[k]);
    const order = [...ids.keys()].sort((a, b) => isSurprising(b) - isSurprising(a) || b - a);
    const line = (k) => [
      [
        String(ids[k]),
        isSurprising(k) && [" ", h("span.badge.caution", "surprising")],
        failed[k] && [" ", h("span.badge.plain", "failed")],
      ],
      ...x[k].map((value, i) => cell(written(inputs[i], value))),
      ...y[k].map(cell),
      version === serving && [
        button("Forget", "forget", ids[k]),
        isSurprising(k) && [" ", button("Confirm", "confirm", ids[k])],
      ],
    ];
    const from = (start) => ({
      rows: order.slice(start, start + AT_A_TIME),
      next: start + AT_A_TIME < order.length ? start + AT_A_TIME : null,
    });
    const draw = (rows) =>
      table(["Id", ...model.inputs, ...model.outputs, "Mistaken?"], rows.map(line));
    const note = `${counted(ids.length, "row")}, the newest first. Rolling back brings a forgotten one back.`;
    return [h("p.note", note), paged(from(0), "rows", from, draw)];
  }

  call(`models/${name}/rows`, { query: { version }, signal }).then(
    (rows) => fill(place, show(rows)),
    (error) => fill(place, problem(error.message)),
  );
  return card("Rows", place, errorArea);
}
