// Draws the three kinds of plot with uPlot: bands, student against teacher, and the KL curve.

import { h } from "./dom.js";
import { DAY_SECONDS, date, digitsFor, number, shown } from "./format.js";

const FONT = "12px system-ui, sans-serif";
const LABEL_CHARACTERS = 40;
const SIDE_LABEL_CHARACTERS = 30;
const LEVEL_CHARACTERS = 18;
// These two are upper estimates, in pixels.
const CHARACTER_WIDTH = 7;
const SIDE_AXIS_WIDTH = 90;
const DARK = matchMedia("screen and (prefers-color-scheme: dark)");
const LARGEST_ON_LOG = 1e20; // uPlot draws no logarithmic axis beyond about 1e22.

const colour = (name) => () => getComputedStyle(document.body).getPropertyValue(`--${name}`);
const cut = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);
const isNumber = (value) => value !== null;

/**
 * Plot teacher and student along one input, as lines in bands, or as error bars for levels.
 * With `isLog`, `slice` holds the output's logarithms.
 */
export function bandsPlot(slice, input, output, likelihood) {
  const isLog = likelihood.type === "log_normal";
  const drawable = (value) => !isLog || (1 / LARGEST_ON_LOG < value && value < LARGEST_ON_LOG);
  const curves = [slice.teacher, slice.student]
    .flatMap((band) => [band.median, band.high, band.low])
    .map((curve) => curve.map((value) => (drawable(value) ? value : null)));
  const unit = input.isDate ? DAY_SECONDS : 1;
  // A single noisy measurement outside the latent band would look like an error, so it is hidden.
  const measured = slice.measured.filter(isNumber).length > 1 ? slice.measured : [];
  const data = [
    slice.x.map((x) => x * unit),
    ...curves,
    slice.x.map((_, i) => measured[i] ?? null),
    ...(slice.noisy ? [slice.noisy.high, slice.noisy.low] : []),
  ];
  const separate = Boolean(input.levels) || slice.x.length === 1;
  const line = (name, options) => ({
    stroke: colour(name),
    points: { show: false },
    ...options,
    ...(separate && { paths: () => null }),
  });
  const logX = input.isLog && spansDecades(slice.x);
  const logY = isLog && spansDecades(data.slice(1).flat());
  const xAxis = axis(input.name, logX);
  if (input.isDate) {
    xAxis.space = 150;
    xAxis.values = (_, ticks) => ticks.map((tick) => date(tick / unit));
  }
  if (separate) {
    const texts = slice.x.map((value) => cut(shown(input, value), LEVEL_CHARACTERS));
    const longest = CHARACTER_WIDTH * Math.max(...texts.map((text) => text.length));
    const isCrowded = (plot) => (plot.width - SIDE_AXIS_WIDTH) / (texts.length + 0.2) < longest + 8;
    xAxis.splits = () => data[0];
    xAxis.values = () => texts;
    xAxis.space = 1;
    xAxis.rotate = (plot) => (isCrowded(plot) ? -90 : 0);
    xAxis.size = (plot) => (isCrowded(plot) ? longest + 14 : 28);
  }
  const [first, last] = [data[0][0], data[0].at(-1)];
  const margin = !separate ? 0 : input.levels ? 0.6 : Math.abs(first) || 1;
  const readout = (i) => {
    const at = ({ median, low, high }) => {
      const reach = (high[i] - low[i]) / 2;
      const precise = (value) => number(value, digitsFor(value, reach / 20));
      return likelihood.type === "gaussian"
        ? `${precise(median[i])} ± ${number(reach, 2)}`
        : `${precise(median[i])} (${precise(low[i])} to ${precise(high[i])})`;
    };
    const where = `${input.name} = ${shown(input, slice.x[i])}`;
    return `${where}: teacher ${at(slice.teacher)}, student ${at(slice.student)}`;
  };
  const keys = [key("teacher", "Teacher: the GP"), key("student", "Student: this model")];
  if (measured.length)
    keys.push(key("measured", slice.averaged ? "Average of the rows there" : "Measured"));
  if (slice.noisy) keys.push(key("noisy", "A new measurement"));
  const noisy = line("text", { width: 1, dash: dashes(1, 3) });
  return figure(`${output} along ${input.name}, teacher and student`, data, keys, readout, {
    height: 320,
    tzDate: (seconds) => uPlot.tzDate(new Date(seconds * 1000), "Etc/UTC"),
    scales: {
      x: {
        time: input.isDate && !separate,
        range: [first - margin, last + margin],
        ...(logX && { distr: 3 }),
      },
      y: logY ? logScale(data.slice(1).flat()) : { range: padded(data.slice(1).flat()) },
    },
    axes: [xAxis, sideAxis(output, logY)],
    series: [
      {},
      line("teacher", { width: 3.5 }),
      line("teacher", { width: 0 }),
      line("teacher", { width: 0 }),
      line("student", { width: 2, dash: dashes(7, 5) }),
      line("student", { width: 1, dash: dashes(4, 3) }),
      line("student", { width: 1, dash: dashes(4, 3) }),
      dots("text", 5),
      ...(slice.noisy ? [noisy, { ...noisy }] : []),
    ],
    bands: separate ? [] : [{ series: [2, 3], fill: colour("band") }],
    hooks: separate ? { draw: [drawErrorBars] } : {},
  });
}

/** Return whether the values span over two decades. A shorter log axis might have no label. */
function spansDecades(values) {
  const known = values.filter(isNumber);
  const [least, most] = [Math.min(...known), Math.max(...known)];
  return least > 1e-21 && most < 1e21 && most > 100 * least;
}

function logScale(values) {
  const known = values.filter(isNumber);
  return { distr: 3, range: [Math.min(...known) / 1.3, Math.max(...known) * 1.3] };
}

/** Plot the student's `quantity` against the teacher's. A perfect student is on the diagonal. */
export function diagonalPlot(scattered, quantity) {
  const pairs = scattered.teacher[quantity]
    .map((value, i) => [value, scattered.student[quantity][i]])
    .filter((pair) => pair.every(isNumber))
    .sort((a, b) => a[0] - b[0]);
  const [teacher, student] = [0, 1].map((side) => pairs.map((pair) => pair[side]));
  const all = pairs.flat();
  const [least, most] = [Math.min(...all), Math.max(...all)];
  const wide = quantity === "std" && spansDecades(all);
  const scale = wide ? logScale(all) : { range: padded(all) };
  const readout = (i) => {
    const digits = Math.max(digitsFor(teacher[i], (most - least) / 100), 3);
    return `Teacher ${number(teacher[i], digits)}, student ${number(student[i], digits)}`;
  };
  const label = `The student's ${quantity} against the teacher's`;
  return figure(label, [teacher, teacher, student], [], readout, {
    scales: { x: { time: false, ...scale }, y: { ...scale } },
    axes: [axis("Teacher", wide), sideAxis("Student", wide)],
    series: [{}, { stroke: colour("teacher"), points: { show: false } }, dots("student", 4)],
  });
}

/** Plot the KL during training. `curve` has `[x, KL]` pairs, and `target` may be null. */
export function klPlot(curve, xLabel, target) {
  const drawable = (kl) => Math.min(Math.max(kl, 1e-12), 1e12);
  const [x, kls] = [curve.map(([at]) => at), curve.map(([, kl]) => drawable(kl))];
  const goal = target ? drawable(target) : null;
  const all = [...kls, goal].filter(isNumber);
  const [low, high] = [Math.min(...all), Math.max(...all)].map(Math.log10);
  const readout = (i) => `${xLabel} ${number(x[i])}: KL ${number(curve[i][1], 2)}`;
  const keys = goal ? [key("target", `Target, ${number(target)}`)] : [];
  return figure("The KL during training", [x, x.map(() => goal), kls], keys, readout, {
    scales: {
      x: { time: false, range: padded([0, ...x], 0.02) },
      y: { distr: 3, range: [10 ** Math.floor(low - 0.05), 10 ** Math.ceil(high + 0.05)] },
    },
    axes: [axis(xLabel), sideAxis("KL", true)],
    series: [
      {},
      { stroke: colour("yes"), dash: dashes(4, 3), points: { show: false } },
      { ...dots("student", x.length > 30 ? 0.1 : 4), paths: uPlot.paths.linear(), width: 2 },
    ],
  });
}

/**
 * Build a plot as wide as its container. `readout(i)` describes the point that the mouse or the
 * arrow keys select.
 */
function figure(label, data, keys, readout, options) {
  const caption = h("span.readout", { "aria-live": "polite" });
  const height = options.height ?? 230;
  let plot, index;
  const showReadout = (i) => {
    index = i;
    caption.textContent = i === null ? "" : readout(i);
  };
  const onkeydown = (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!step || !data[0].length) return;
    event.preventDefault();
    const i = Math.min(Math.max((index ?? -1) + step, 0), data[0].length - 1);
    plot.setCursor({ left: plot.valToPos(data[0][i], "x"), top: 0 });
    showReadout(i);
  };
  const canvas = h("div.plot", { role: "img", "aria-label": label, tabindex: 0, onkeydown });
  canvas.style.height = `${height}px`;
  const cursor = { y: false, drag: { x: false }, points: { show: false } };
  const hooks = { ...options.hooks, setCursor: [({ cursor }) => showReadout(cursor.idx ?? null)] };
  const all = {
    ...options,
    height,
    cursor,
    hooks,
    legend: { show: false },
    padding: [8, 16, 0, 0],
  };
  const repaint = () => plot?.redraw();
  DARK.addEventListener("change", repaint);
  const observer = new ResizeObserver(([{ contentRect }]) => {
    const { width } = contentRect;
    if (!canvas.isConnected) {
      observer.disconnect();
      DARK.removeEventListener("change", repaint);
      plot?.destroy();
    } else if (plot) plot.setSize({ width, height });
    else if (width) plot = new uPlot({ ...all, width }, data, canvas);
  });
  observer.observe(canvas);
  return h("figure", canvas, h("figcaption", keys, caption));
}

function axis(label, logarithmic = false) {
  const grid = { stroke: colour("grid"), width: 1 };
  const values = (_, ticks) => {
    const digits = logarithmic
      ? 1
      : digitsFor(Math.max(-ticks[0], ticks.at(-1)), ticks[1] - ticks[0]);
    return ticks.map((tick) => (tick === null ? "" : number(tick, digits + 1)));
  };
  const isDecade = (tick) => Math.abs(Math.log10(tick) - Math.round(Math.log10(tick))) < 1e-9;
  const decades = { filter: (_, ticks) => ticks.map((tick) => (isDecade(tick) ? tick : null)) };
  return {
    label: cut(label, LABEL_CHARACTERS),
    labelFont: FONT,
    labelSize: 18,
    font: FONT,
    stroke: colour("muted"),
    size: 28,
    // Ticks are spaced for the longest label that this range can need.
    space: (_, __, low, high) => {
      const texts = logarithmic
        ? []
        : [low, high].map((end) => number(end, digitsFor(end, (high - low) / 10) + 1));
      return Math.max(70, ...texts.map((text) => 16 + CHARACTER_WIDTH * text.length));
    },
    grid: logarithmic ? { ...grid, ...decades } : grid,
    ticks: { show: false },
    values,
    ...(logarithmic && decades),
  };
}

function sideAxis(label, logarithmic) {
  const size = (_, texts) =>
    14 + CHARACTER_WIDTH * Math.max(2, ...(texts ?? []).map((text) => text.length));
  return { ...axis(cut(label, SIDE_LABEL_CHARACTERS), logarithmic), space: 36, size };
}

/** Return the range of `values` with a margin, even if they differ only by rounding. */
function padded(values, share = 0.06) {
  const known = values.filter(isNumber);
  const [low, high] = known.length ? [Math.min(...known), Math.max(...known)] : [0, 0];
  const size = Math.max(-low, high);
  const room = high - low > 1e-10 * size ? share * (high - low) : 0.01 * size || 1;
  return [low - room, high + room];
}

function dots(name, size) {
  const stroke = colour(name);
  return { stroke, paths: () => null, points: { show: true, size, width: 0, fill: stroke } };
}

function dashes(...lengths) {
  return lengths.map((length) => length * devicePixelRatio);
}

function key(kind, text) {
  return h(`span.key.${kind}`, text);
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
