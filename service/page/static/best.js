// The card "Best so far": the best measured run and the progress, or the front of a trade-off.

import { call } from "./api.js";
import { numberAxis } from "./axes.js";
import { chart, dotsOf, plotKey, stepsOf } from "./chart.js";
import { card, choice, field, fill, h, keepingFocus, problem } from "./dom.js";
import { doubtedRows } from "./doubts.js";
import { counted } from "./format.js";
import { partsOf } from "./goal.js";
import { inLoopWords } from "./refusals.js";
import { columnsOf, rowTable, rowText } from "./row_table.js";
import { onChange } from "./watch.js";

export function bestCard(view) {
  const { name, outputs, signal } = view;
  const [said, plot] = [h("div"), h("div.stack")];
  const id = { heading: "Id", cell: (row) => String(row.id), key: (row) => row.id };
  const listed = rowTable([id, ...columnsOf(view)]);
  const element = card("Best so far", said, listed.element, plot);
  const axes = [0, 1]; // These are the positions of the two objectives that a trade-off shows.
  let [state, latest] = [];

  const draw = onChange(async (version, goal) => {
    const { rows, model } = state;
    const body = JSON.stringify({ model: name, version, ...goal });
    const request = (latest = call("best", { method: "POST", body, signal }));
    const found = await request.catch((error) => error);
    if (request !== latest) return;
    if (found instanceof Error) draw.again();
    const chosen = new Set(found.ids);
    const parts = partsOf(goal, outputs).map((part, j) => ({ ...part, j }));
    const objectives = parts
      .filter(({ aim }) => aim)
      .map((part) => ({ ...part, isLog: model.log.includes(part.output) }));
    const doubted = doubtedRows(model);
    const runs = rows
      .map((row) => ({ ...row, kind: kindOf(row, parts, chosen, doubted) }))
      .filter((row) => objectives.every(({ j }) => row.y[j] !== null));
    const best = runs.filter((row) => chosen.has(row.id));
    listed.show(best);
    fill(
      said,
      found instanceof Error ? problem(inLoopWords(found)) : summary(runs, best, objectives),
    );
    if (found instanceof Error || runs.length < 2) fill(plot);
    else if (objectives.length === 1) fill(plot, progress(view, runs, objectives[0]));
    else showTradeOff(runs, objectives);
  });

  function showTradeOff(runs, objectives) {
    const names = objectives.map(({ output }) => output);
    if (Math.max(...axes) >= names.length) axes.splice(0, 2, 0, 1);
    const pickers = ["Across", "Up"].map((label, side) => {
      const onchange = () => ((axes[side] = picker.selectedIndex), showTradeOff(runs, objectives));
      const picker = choice(names, axes[side], { onchange, "aria-label": label });
      return field(label, picker);
    });
    const drawn = tradeOff(view, runs, ...axes.map((position) => objectives[position]));
    keepingFocus(plot, () => fill(plot, names.length > 2 && h("div.choices", pickers), drawn));
  }

  function show(given) {
    state = given;
    element.hidden = !state.campaign?.goal;
    if (!element.hidden) draw(state.version, state.campaign.goal);
  }

  return { element, show };
}

/** Return "best", or "excluded" for a row outside the limits or in doubt, or else "measured". */
function kindOf({ id, y, failed }, parts, best, doubted) {
  if (best.has(id)) return "best";
  const meets = ({ j, limits: [low, high] }) =>
    (low === null && high === null) ||
    (y[j] !== null && y[j] >= (low ?? y[j]) && y[j] <= (high ?? y[j]));
  return failed || doubted.has(id) || !parts.every(meets) ? "excluded" : "measured";
}

function lossOf({ aim, target, j }, { y }) {
  return { minimize: y[j], maximize: -y[j], target: Math.abs(y[j] - target) }[aim];
}

function summary(runs, best, objectives) {
  if (!runs.length) return h("p.note", "No run has a result for the goal yet.");
  const among = `of ${counted(runs.length, "run")} with a result`;
  if (!best.length) return h("p", `None ${among} is within the limits yet.`);
  if (objectives.length > 1) {
    return h(
      "p",
      `The front has ${best.length} ${among}. `,
      "Noise aside, no other run beats one of these in every objective.",
    );
  }
  if (runs.every((row) => lossOf(objectives[0], row) === lossOf(objectives[0], best[0]))) {
    return h(
      "p",
      runs.length > 1
        ? `All ${runs.length} runs have had the same result.`
        : "One run has a result.",
    );
  }
  const loss = (row) => lossOf(objectives[0], row);
  const isBeaten = runs.some((row) => row.kind === "measured" && loss(row) < loss(best[0]));
  const why = " Another run measured better, but the model puts that down to noise.";
  return h("p", `Row ${best[0].id} is the best ${among}.`, isBeaten && why);
}

/** Return the dots of each kind of run, with their legend. */
function dots(runs, { j }, bestLabel) {
  const kinds = [
    ["excluded", "muted", 4, "Outside the limits, or in doubt"],
    ["measured", "teacher", 6, "Measured"],
    ["best", "student", 10, bestLabel],
  ].filter(([kind]) => runs.some((row) => row.kind === kind));
  const values = (kind) => runs.map((row) => (row.kind === kind ? row.y[j] : null));
  return {
    series: kinds.map(([kind, colour, size]) => dotsOf(values(kind), colour, size)),
    keys: kinds.map(([kind, , , text]) => plotKey(`run-${kind}`, text)),
  };
}

const axisOf = (runs, { output, j, isLog }) =>
  numberAxis(
    output,
    runs.map(({ y }) => y[j]),
    { isLog },
  );

function progress(view, runs, objective) {
  let leader = null;
  const leading = runs.map((row) => {
    const isBetter = !leader || lossOf(objective, row) < lossOf(objective, leader);
    if (row.kind !== "excluded" && isBetter) leader = row;
    return leader && leader.y[objective.j];
  });
  const { series, keys } = dots(runs, objective, "The best run");
  const at = runs.map(({ id }) => id);
  return chart({
    label: `Progress of ${objective.output}`,
    x: numberAxis("Row", at, { isWhole: true, margin: 0.03 }),
    y: axisOf(runs, objective),
    at,
    series: [stepsOf(leading, "student"), ...series],
    keys: [plotKey("run-leading", "The best measured until then"), ...keys],
    readout: (k) => `Row ${runs[k].id}: ${rowText(view, runs[k])}`,
  });
}

function tradeOff(view, runs, across, up) {
  return chart({
    label: `Trade-off of ${across.output} and ${up.output}`,
    x: axisOf(runs, across),
    y: axisOf(runs, up),
    at: runs.map(({ y }) => y[across.j]),
    ...dots(runs, up, "On the front"),
    readout: (k) =>
      `Row ${runs[k].id}${runs[k].kind === "best" ? ", on the front" : ""}: ${rowText(view, runs[k])}`,
    isScatter: true,
    height: 300,
  });
}
