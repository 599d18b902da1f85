// Draws any plot with uPlot: in the page's colours, as wide as its container on screen and on
// paper, and with a readout for the mouse and the arrow keys.

import { CHARACTER_WIDTH } from "./axes.js";
import { h } from "./dom.js";
import { shortened } from "./format.js";

const FONT = "12px system-ui, sans-serif";
const LABEL_CHARACTERS = { x: 40, y: 30 };
const DARK = matchMedia("screen and (prefers-color-scheme: dark)");
const PRINT = matchMedia("print");

/** Return a function that gives one of the style sheet's colours as it is now. */
export const colour = (name) => () => getComputedStyle(document.body).getPropertyValue(`--${name}`);

/** Return a series that joins its `values`, with gaps at null. `dash` holds lengths in pixels. */
export function lineOf(values, name, { width = 2, dash = [] } = {}) {
  const lengths = dash.map((length) => length * devicePixelRatio);
  return {
    values,
    stroke: colour(name),
    width,
    dash: lengths,
    pxAlign: false,
    points: { show: false },
  };
}

/** Return a series that holds each of its `values` until the next. */
export function stepsOf(values, name, options) {
  const paths = uPlot.paths.stepped({ align: 1 });
  return { ...lineOf(values, name, options), paths, spanGaps: true };
}

/** Return a series with a dot at each of its `values` that is not null. */
export function dotsOf(values, name, size = 5) {
  const stroke = colour(name);
  return {
    values,
    stroke,
    paths: () => null,
    points: { show: true, size, width: 0, fill: stroke },
  };
}

/** Build an entry of a plot's legend. The style sheet draws a mark for each `kind`. */
export function plotKey(kind, text) {
  return h(`span.key.${kind}`, text);
}

/**
 * Build a plot, on the axes `x` and `y` of axes.js. `at` holds the points' x in any order, and each
 * of `series` has a value for each point. `readout(i)` describes the point at index `i` of them.
 *
 * With `isScatter`, the mouse selects the nearest point, and not the one above or below it.
 * `bands` and `draw` are uPlot's option and hook, whose data are places on the axes.
 */
export function chart({ label, x, y, at, series, readout, keys, height = 230, ...more }) {
  const order = [...at.keys()].filter((i) => x.place(at[i]) !== null).sort((a, b) => at[a] - at[b]);
  const data = [
    order.map((i) => x.place(at[i])),
    ...series.map(({ values }) => order.map((i) => y.place(values[i]))),
  ];
  const caption = h("span.readout", { "aria-live": "polite" });
  let plot, index;
  const select = (i) => {
    index = i;
    caption.textContent = i === null ? "" : readout(order[i]);
  };
  const onkeydown = (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity }[event.key];
    if (!step || !order.length) return;
    event.preventDefault();
    const i = Math.min(Math.max((index ?? -1) + step, 0), order.length - 1);
    plot.setCursor({ left: plot.valToPos(data[0][i], "x"), top: 0 });
    select(i);
  };
  const onCursor = ({ cursor: { idx = null } }) =>
    select(idx !== null && more.isScatter ? nearestToCursor(plot) : idx);
  const area = h("div.plot", { role: "img", "aria-label": label, tabindex: 0, onkeydown });
  area.style.height = `${height}px`;
  const options = {
    height,
    scales: { x: { time: false, range: () => [0, 1] }, y: { range: () => [0, 1] } },
    axes: [axisOptions(x, false), axisOptions(y, true)],
    series: [{}, ...series.map(({ values: _, ...style }) => style)],
    bands: more.bands ?? [],
    cursor: { y: false, drag: { x: false }, points: { show: false } },
    hooks: { draw: more.draw ? [more.draw] : [], setCursor: [onCursor] },
    legend: { show: false },
    padding: [8, () => overhang(x, area.clientWidth), 0, 0],
  };
  // The paper is laid out without telling a ResizeObserver, so printing is listened for too.
  const repaint = () => {
    const width = area.clientWidth;
    if (plot && width) plot.batch(() => plot.setSize({ width, height }));
    else if (width) plot = new uPlot({ ...options, width }, data, area);
  };
  for (const medium of [DARK, PRINT]) medium.addEventListener("change", repaint);
  const observer = new ResizeObserver(() => {
    if (area.isConnected) return repaint();
    observer.disconnect();
    for (const medium of [DARK, PRINT]) medium.removeEventListener("change", repaint);
    plot?.destroy();
  });
  observer.observe(area);
  return h("figure", area, h("figcaption", keys, caption));
}

function axisOptions(axis, isUpright) {
  let ticks = { values: [], texts: [] };
  const textWidth = () => CHARACTER_WIDTH * Math.max(2, ...ticks.texts.map((text) => text.length));
  return {
    label: shortened([axis.label], LABEL_CHARACTERS[isUpright ? "y" : "x"])[0],
    labelFont: FONT,
    labelSize: 18,
    font: FONT,
    stroke: colour("muted"),
    grid: { stroke: colour("grid"), width: 1 },
    ticks: { show: false },
    space: 1,
    splits: (_, __, ___, ____, step, pixels) => {
      ticks = axis.ticks(pixels / step, isUpright);
      return ticks.values.map(axis.place);
    },
    values: () => ticks.texts,
    rotate: () => (ticks.isTurned ? -90 : 0),
    size: () => (isUpright || ticks.isTurned ? 14 + textWidth() : 28),
  };
}

/** Return the margin that the last label needs, since a part of it would read as another number. */
function overhang(axis, width) {
  const { texts, isTurned } = axis.ticks(width, false);
  return isTurned
    ? 16
    : Math.min(Math.max(16, (CHARACTER_WIDTH * texts.at(-1)?.length) / 2 || 0), 60);
}

function nearestToCursor(plot) {
  const [[xs, ...series], { left, top }] = [plot.data, plot.cursor];
  let [nearest, least] = [null, Infinity];
  for (const ys of series) {
    ys.forEach((y, i) => {
      const distance = Math.hypot(plot.valToPos(xs[i], "x") - left, plot.valToPos(y, "y") - top);
      if (y !== null && distance < least) [nearest, least] = [i, distance];
    });
  }
  return nearest;
}
