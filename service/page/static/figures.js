// Builds the report's cards with plots, which show one output at a time.

import { card, choice, field, fill, h, keepingFocus, problem, waiting } from "./dom.js";
import { condition, counted, inputsOf, listed, shown } from "./format.js";
import { bandsPlot, diagonalPlot, klPlot } from "./plots.js";
import { inPlainWords } from "./wording.js";

const INPUTS_RANKED = 10;
const SLOW_ROWS = 4000;
const SCALES = {
  log_normal: "its logarithm",
  bounded: "its value before the bounds cut it off",
  bernoulli: "the probit of the probability",
};

/**
 * Build the cards. `load(output, through)` fetches the data that compare teacher and student.
 * Returns their `element`, and `slice(through, inside)`, which redraws them through another point
 * and is null if there are no plots.
 */
export function figures(model, load) {
  if (model.began_empty && !model.results) {
    const text = "There is nothing to plot until there are results.";
    return { element: card("Teacher and student", h("p.empty", text)), slice: null };
  }
  const inputs = inputsOf(model);
  const reports = model.fidelity.outputs;
  const [along, means, stds, curve, relevance] = Array.from({ length: 5 }, () => h("div"));
  const outputChoice = choice(model.outputs, 0, { onchange: () => show() });
  const mostRelevant = model.inputs.indexOf(ranked(reports[0])[0]?.[0]);
  const inputChoice = choice(model.inputs, Math.max(mostRelevant, 0), { onchange: drawAlong });
  const subjects = Array.from({ length: 4 }, () => h("p.subject"));
  // A campaign's student is its teacher until there are many rows, so there is nothing to compare.
  const compares = !(model.began_empty && reports.every(isItsTeacher));
  let comparison, through, latest, isOutside;

  async function show() {
    const output = outputChoice.selectedIndex;
    const report = reports[output];
    for (const subject of subjects)
      fill(subject, `Of ${report.log ? "the logarithm of " : ""}${report.name}`);
    fill(curve, trainingCurve(report, model.fidelity.target_kl));
    fill(relevance, waiting("Varying the inputs…"));
    const { size } = report.teacher;
    const slow = size > SLOW_ROWS ? ` With ${counted(size, "row")}, that can take a minute.` : "";
    keepingFocus(along, () => fill(along, waiting(`Asking the teacher…${slow}`)));
    for (const place of [means, stds]) fill(place, waiting("Asking the teacher…"));
    comparison = null;
    const request = (latest = load(output, through));
    showSensitivity(output, through ? load(output) : request);
    const loaded = await request.catch((error) => ({ error: error.message, transient: true }));
    if (request !== latest) return;
    if (loaded.error) {
      const again = loaded.transient && h("button", { type: "button", onclick: show }, "Try again");
      fill(along, problem(`The teacher cannot be plotted: ${inPlainWords(loaded.error)}`, again));
      for (const place of [means, stds]) fill(place, h("p.empty", "This needs the teacher too."));
      return;
    }
    comparison = loaded;
    drawAlong();
    if (!compares) return;
    fill(means, diagonalPlot(loaded.scattered, "mean"));
    fill(stds, diagonalPlot(loaded.scattered, "std"));
  }

  async function showSensitivity(output, request) {
    const { sensitivity } = await request.catch(() => ({}));
    if (output !== outputChoice.selectedIndex) return;
    const report = reports[output];
    if (report.teacher.fitted === false) {
      fill(
        relevance,
        h("p.empty", "This is not known until the kernel has been fitted to results."),
      );
      return;
    }
    // The indices are of the output itself, and the report's relevance is of its logarithm.
    if (sensitivity) fill(subjects[3], `Of ${report.name}`);
    fill(relevance, sensitivity ? sobolBars(sensitivity, model.inputs) : relevanceBars(report));
  }

  function drawAlong() {
    if (!comparison) return;
    const i = inputChoice.selectedIndex;
    const slice = comparison.slices[i];
    const likelihood = likelihoodOf(model, outputChoice.selectedIndex);
    const isLinked = likelihood.type !== "gaussian";
    const settings = inputs.map(
      (input, k) => `${input.name} = ${shown(input, comparison.through[k])}`,
    );
    const moved = [i, ...slice.followers.map(({ position }) => position)];
    const held = settings.filter((_, k) => !moved.includes(k));
    const row = comparison.through_a_row ? "a central row" : "the middle of the bounds";
    const origin = through ? "your point" : row;
    const notes = [
      `The ${isLinked ? "median" : "mean"} and its 95% interval, without the noise.`,
      slice.noisy && "The dotted lines include the noise, which varies.",
      isLinked &&
        compares &&
        `The mean and the standard deviation below are those of ${SCALES[likelihood.type]}.`,
      ...constraintNotes(
        model,
        slice,
        moved,
        `${origin} (${listed(moved.map((k) => settings[k]))})`,
      ),
      held.length > 0 && `Held at ${origin}: ${listed(held, 12)}.`,
      inputs[i].levels?.length > slice.x.length && `These are its first ${slice.x.length} levels.`,
      model.observations_since_fit > 0 && "Both have seen the observations.",
    ];
    const plot = bandsPlot(slice, inputs, i, model.outputs[outputChoice.selectedIndex], likelihood);
    const outside = `Your point is outside the bounds${model.input_constraints.length ? " or breaks a constraint" : ""}, where fidelity was not measured.`;
    fill(
      along,
      plot,
      h("p.note", notes.filter(Boolean).join(" ")),
      isOutside && h("div.notice.caution", h("p", outside)),
    );
  }

  const choices = h(
    "div.choices",
    model.outputs.length > 1 && field("Output", outputChoice),
    inputs.length > 1 && field("Along", inputChoice),
  );
  const element = h(
    "div.stack",
    card("Teacher and student", choices, along),
    h(
      "div.pairs",
      compares && [
        card(
          "Mean",
          subjects[0],
          means,
          h("p.note", "At points near the data and across the bounds."),
        ),
        card(
          "Standard deviation",
          subjects[1],
          stds,
          h("p.note", "Below the line, the student is overconfident."),
        ),
        card("Training curve", subjects[2], curve),
      ],
      card("Relevance of the inputs", subjects[3], relevance),
    ),
  );
  show();

  function slice(point, inside) {
    [through, isOutside] = [point, !inside];
    show();
    element.querySelector("h2").focus({ preventScroll: true });
    element.scrollIntoView();
  }

  return { element, slice };
}

function isItsTeacher({ features, size, teacher }) {
  return features === "kernel" && size >= teacher.size;
}

/** Say how constraints shape a slice. It runs along the first of the inputs `moved`. */
function constraintNotes(model, slice, moved, origin) {
  const [name, ...others] = moved.map((k) => model.inputs[k]);
  const kept = model.input_constraints.filter(({ sum }) => Object.hasOwn(sum, name)).map(condition);
  const how = `${others.length > 1 ? "change" : "changes"}${slice.in_proportion ? " in proportion" : " with it"}`;
  return [
    others.length > 0 && `As ${name} varies, ${listed(others)} ${how}, to keep ${kept.join("; ")}.`,
    others.length > 0 && `The line passes through ${origin}.`,
    slice.is_cut && "The plot ends where the constraints and the bounds allow no more.",
  ];
}

/** Return an output's likelihood. A description that an earlier release stored lists only `log`. */
function likelihoodOf(model, output) {
  const type = model.fidelity.outputs[output].log ? "log_normal" : "gaussian";
  return model.likelihoods?.[output] ?? { type };
}

function ranked(report) {
  return Object.entries(report.relevance).sort((a, b) => b[1] - a[1]);
}

function trainingCurve(report, target) {
  if (report.curve.length) return klPlot(report.curve, "Step", target);
  const why =
    report.features === "kernel" ? "Kernel features are solved, not trained" : "None was kept";
  return h("p.empty", `${why}, so there is no curve.`);
}

function relevanceBars(report) {
  const all = ranked(report);
  if (!all[0]?.[1]) return h("p.empty", "No input changes the mean.");
  const rest = all.splice(all.length > INPUTS_RANKED ? INPUTS_RANKED - 1 : all.length);
  if (rest.length) all.push([`${rest.length} others`, rest.reduce((sum, [, s]) => sum + s, 0)]);
  const bars = all.map(([name, share]) =>
    barRow(name, barOf("span.bar", 0, share), percent(share)),
  );
  return [h("ul.bars", bars), h("p.note", "Each input's share of the variation of the mean.")];
}

function sobolBars({ first, total, total_interval: intervals }, names) {
  if (!total.some(Boolean)) return h("p.empty", "No input changes the mean.");
  const order = names.map((_, i) => i).sort((a, b) => total[b] - total[a]);
  const bars = order.slice(0, INPUTS_RANKED).map((i) => {
    const marks = [
      barOf("span.bar.total", 0, total[i]),
      barOf("span.bar", 0, first[i]),
      barOf("span.interval", ...intervals[i]),
    ];
    const range = intervals[i].map((end) => Math.round(100 * end)).join("–");
    return barRow(names[i], marks, `${percent(total[i])} (${range})`);
  });
  const left = order.length - bars.length;
  const notes = [
    "Sobol indices, for inputs that are uniform in their bounds.",
    "The dark bar is an input's effect alone, and the light one adds its interactions.",
    "The figures and the line are that total and its 95% interval.",
    left > 0 && `This leaves out ${counted(left, "input")} with less effect.`,
  ];
  return [h("ul.bars", bars), h("p.note", notes.filter(Boolean).join(" "))];
}

function barRow(name, marks, text) {
  return h("li", h("span", name), h("span.track", marks), h("span", text));
}

/** Build a mark that covers its track from one share of the width to another. */
function barOf(selector, from, to) {
  const mark = h(selector);
  mark.style.left = `${100 * from}%`;
  mark.style.width = `${100 * (to - from)}%`;
  return mark;
}

function percent(share) {
  return share > 0 && share < 0.005 ? "<1%" : `${Math.round(100 * share)}%`;
}
