// The report's three kinds of plot: bands, student against teacher, and the KL curve.

import { levelAxis, numberAxis } from "./axes.js";
import { chart, colour, dotsOf, lineOf, plotKey } from "./chart.js";
import { digitsFor, listed, number, shown } from "./format.js";

/** Plot teacher and student along the input `i`, as lines in bands, or as error bars for levels. */
export function bandsPlot(slice, inputs, i, output, likelihood) {
  const { teacher, student, noisy, x: at } = slice;
  const input = inputs[i];
  // A single noisy measurement outside the latent band would look like an error, so it is hidden.
  const measured = slice.measured.filter(Number.isFinite).length > 1 ? slice.measured : [];
  const separate = Boolean(input.levels) || at.length === 1;
  const line = (...style) => ({ ...lineOf(...style), ...(separate && { paths: () => null }) });
  const edges = (band, ...style) => [band.high, band.low].map((edge) => line(edge, ...style));
  const series = [
    line(teacher.median, "teacher", { width: 3.5 }),
    ...edges(teacher, "teacher", { width: 0 }),
    line(student.median, "student", { dash: [7, 5] }),
    ...edges(student, "student", { width: 1, dash: [4, 3] }),
    dotsOf(measured, "text"),
    ...(noisy ? edges(noisy, "text", { width: 1, dash: [1, 3] }) : []),
  ];
  const readout = (k) => {
    const setting = (j, value) => `${inputs[j].name} = ${shown(inputs[j], value)}`;
    const others = slice.followers.map(({ position, x }) => setting(position, x[k]));
    const where = setting(i, at[k]) + (others.length ? ` (${listed(others)})` : "");
    const [theirs, ours] = [teacher, student].map((band) => bandAt(band, k, likelihood));
    return `${where}: teacher ${theirs}, student ${ours}`;
  };
  const names = () => at.map((value) => shown(input, value));
  const heights = series.flatMap(({ values }) => values);
  return chart({
    label: `${output} along ${input.name}, teacher and student`,
    x: separate
      ? levelAxis(input.name, names())
      : numberAxis(input.name, at, { ...input, margin: 0 }),
    y: numberAxis(output, heights, { isLog: likelihood.type === "log_normal" }),
    at: separate ? [...at.keys()] : at,
    series,
    readout,
    keys: [
      plotKey("teacher", "Teacher: the GP"),
      plotKey("student", "Student: this model"),
      measured.length > 0 &&
        plotKey("measured", slice.averaged ? "Average of the rows there" : "Measured"),
      noisy && plotKey("noisy", "A new measurement"),
    ],
    height: 320,
    ...(separate ? { draw: drawErrorBars } : { bands: [{ series: [2, 3], fill: colour("band") }] }),
  });
}

/** Describe a band at index `k`, with enough digits to tell its ends from its median. */
function bandAt(band, k, { type }) {
  const [median, low, high] = [band.median[k], band.low[k], band.high[k]];
  const precise = (value, gap) =>
    value === null || (type === "log_normal" && value === 0)
      ? `too ${value === null ? "large" : "small"} to compute`
      : number(value, digitsFor(value, gap / 20));
  const reach = (high - low) / 2;
  if (type === "gaussian") return `${precise(median, reach)} ± ${number(reach, 2)}`;
  const [below, above] = [median - low, Math.abs(high - median)];
  const gap = Math.min(below || above, above || below);
  return `${precise(median, gap)} (${precise(low, below)} to ${precise(high, above)})`;
}

/** Plot the student's `quantity` against the teacher's. A perfect student is on the diagonal. */
export function diagonalPlot(scattered, quantity) {
  const [teacher, student] = [scattered.teacher[quantity], scattered.student[quantity]];
  const all = [...teacher, ...student].filter(Number.isFinite);
  const [least, most] = [Math.min(...all), Math.max(...all)];
  const isLog = quantity === "std" && least > 0 && most > 100 * least;
  const readout = (i) => {
    const step = (isLog ? teacher[i] : most - least) / 100;
    const digits = Math.max(digitsFor(teacher[i], step), 3);
    return `Teacher ${number(teacher[i], digits)}, student ${number(student[i], digits)}`;
  };
  return chart({
    label: `The student's ${quantity} against the teacher's`,
    x: numberAxis("Teacher", all, { isLog }),
    y: numberAxis("Student", all, { isLog }),
    at: teacher,
    series: [lineOf(teacher, "teacher", { width: 1 }), dotsOf(student, "student", 4)],
    readout,
    isScatter: true,
  });
}

/** Plot the KL during training. `curve` has `[x, KL]` pairs, and `target` may be null. */
export function klPlot(curve, xLabel, target) {
  const drawable = (kl) => Math.min(Math.max(kl, 1e-12), 1e12);
  const [at, kls] = [curve.map(([x]) => x), curve.map(([, kl]) => drawable(kl))];
  const goal = at.map(() => (target ? drawable(target) : null));
  const decades = [...kls, ...goal].filter(Number.isFinite).map(Math.log10);
  const ends = [Math.floor(Math.min(...decades)), Math.ceil(Math.max(...decades) + 0.05)];
  const heights = [0.9 * 10 ** ends[0], 10 ** ends[1]];
  return chart({
    label: "The KL during training",
    x: numberAxis(xLabel, [0, ...at], { margin: 0.02 }),
    y: numberAxis("KL", heights, { isLog: true, margin: 0 }),
    at,
    series: [
      lineOf(goal, "yes", { width: 1, dash: [4, 3] }),
      lineOf(kls, "student"),
      dotsOf(at.length > 30 ? [] : kls, "student", 4),
    ],
    readout: (i) => `${xLabel} ${number(at[i])}: KL ${number(curve[i][1], 2)}`,
    keys: target ? plotKey("target", `Target, ${number(target)}`) : null,
  });
}

function drawErrorBars(plot) {
  const { ctx, data } = plot;
  const unit = devicePixelRatio * Math.min(8, plot.width / data[0].length / 6);
  ctx.save();
  ctx.setLineDash([]);
  ctx.lineWidth = 2 * devicePixelRatio;
  for (const [name, first, side] of [
    ["teacher", 1, -1],
    ["student", 4, 1],
  ]) {
    ctx.strokeStyle = ctx.fillStyle = colour(name)();
    data[0].forEach((value, i) => {
      const x = plot.valToPos(value, "x", true) + side * unit;
      const [mean, top, bottom] = [0, 1, 2].map((k) =>
        plot.valToPos(data[first + k][i], "y", true),
      );
      if ([0, 1, 2].some((k) => data[first + k][i] === null)) return;
      ctx.beginPath();
      ctx.moveTo(x, top);
      ctx.lineTo(x, bottom);
      ctx.stroke();
      ctx.beginPath();
      ctx.arc(x, mean, unit / 2, 0, 2 * Math.PI);
      ctx.fill();
    });
  }
  ctx.restore();
}
