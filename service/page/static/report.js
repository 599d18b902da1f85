// Builds the text and figures of a model's report, for both its page and the standalone file.

import { card, h, warnings } from "./dom.js";
import {
  condition,
  counted,
  date,
  inputsOf,
  listed,
  number,
  scaled,
  span,
  TYPED_DIGITS,
  wasTyped,
} from "./format.js";
import { inPageWords, inPlainWords } from "./wording.js";

const MARKS = { yes: "✓", caution: "!", no: "✕", plain: "…" };
// A GP of this many rows answers at once, so the speed and the size of its student hardly matter.
const FEW_ROWS = 200;
const LEVELS_LISTED = 30;
const ABOUT_SPEED = /^The student is not quicker/;
const ABOUT_NO_ROWS = /distilled without rows|there are no rows|kept whole|since it was measured/;

export function purpose(model) {
  return `${listed(model.outputs)} from ${listed(model.inputs)}`;
}

/** Build the verdict, tiles and warnings. Advice names the loop's cards only if it `hasCards`. */
export function overview(model, hasCards = true) {
  const { fidelity } = model;
  const worded = (text) => (hasCards ? inPageWords : inPlainWords)(withIds(text, model));
  const isSmall = fidelity.outputs.every(
    ({ features, teacher }) =>
      features === "kernel" && teacher.kind === "exact" && teacher.size <= FEW_ROWS,
  );
  const isPrior = fidelity.outputs.every(({ teacher }) => teacher.rows === 0);
  const isShown = (text) =>
    !(isSmall && ABOUT_SPEED.test(text)) && !(isPrior && ABOUT_NO_ROWS.test(text));
  const verdict = isPrior ? verdictOnPrior(model, hasCards) : model.verdict;
  const said = verdict.reasons.join(" ").toLowerCase();
  const bare = (text) => (model.outputs.length > 1 ? text : text.replace(/^output .*?['"]: /, ""));
  const unsaid = fidelity.warnings.map(bare).filter((text) => !said.includes(text.toLowerCase()));
  return [
    h(
      `section.verdict.${verdict.trust}`,
      { "aria-label": "Verdict" },
      h("span.mark", { "aria-hidden": "true" }, MARKS[verdict.trust]),
      h(
        "div",
        h("h2", verdict.headline),
        verdict.reasons.filter(isShown).map((reason) => h("p", worded(reason))),
        !isSmall && h("p.payoff", verdict.payoff),
      ),
    ),
    !isPrior && h("dl.tiles", isSmall ? tilesOfTheFit(model) : tilesOfTheStudent(model)),
    warnings(unsaid.filter(isShown).map(worded)),
  ];
}

/** Name outliers by the ids that the page lists, since the report counts them in other ways. */
function withIds(text, { outlier_names: names }) {
  const [name, ids] = names.find(([name]) => text.includes(`outlying: ${name}. `)) ?? [];
  if (!ids?.length) return text;
  const rows = `the ${ids.length > 1 ? "rows with the ids" : "row with the id"} ${listed(ids, 20)}`;
  const inFile = / \((\D[^)]*)\)/.exec(name);
  return text.replace(name, inFile ? `${rows} (${inFile[1]} of the file)` : rows);
}

/** A model that was distilled without rows is not to be trusted, but nothing has gone wrong. */
function verdictOnPrior({ verdict, results, fewest_to_fit: fewest }, hasCards) {
  const next =
    results < fewest
      ? `It can be fitted once there are ${fewest}. Until then, suggestions spread over the bounds.`
      : `There are enough to fit it${hasCards ? ", which Refit and bounds does" : ""}.`;
  const state = results
    ? `The model has ${counted(results, "result")} and no fitted kernel, so its predictions are guesses.`
    : "The model has no results, so its predictions mean nothing yet.";
  return {
    trust: "plain",
    headline: results ? "Too early to trust its predictions" : "Waiting for the first results",
    reasons: [`${state} ${next}`, ...verdict.reasons],
  };
}

function tilesOfTheStudent({ verdict, fidelity }) {
  const [student, teacher] = [fidelity.student_latency_us, fidelity.teacher_latency_us];
  const time = (us) => scaled(us, ["µs", "ms", "s"]);
  const bytes = (count) => scaled(count, ["B", "kB", "MB", "GB"]);
  const compared = (label, ours, theirs, unit) =>
    tile(label, unit(ours), `The teacher: ${unit(theirs)}`);
  return [
    klTile(fidelity),
    compared("One point", student.one_point, teacher.one_point, time),
    compared("1,000 points", student.thousand_points, teacher.thousand_points, time),
    compared("Memory", verdict.memory.student, verdict.memory.teacher, bytes),
  ];
}

/** Build the tiles that say how well the teacher predicts its worst output's held-out rows. */
function tilesOfTheFit({ fidelity, results, observations_since_fit: added }) {
  const isScored = ({ teacher }) => teacher.held_out && teacher.fitted !== false;
  const r2 = ({ teacher }) => teacher.held_out.r2 ?? 1;
  const [worst] = fidelity.outputs.filter(isScored).sort((a, b) => r2(a) - r2(b));
  const score = worst?.teacher.held_out;
  const subject = worst && `${worst.log ? "the logarithm of " : ""}${worst.name}`;
  const about = worst ? `Of ${subject}, in held-out rows` : "Not known yet";
  const share = Math.min(Math.max(score?.r2 ?? NaN, 0), 0.999);
  return [
    tile(
      "Results",
      number(results),
      added > 0 && `${counted(added, "new row")} since these figures`,
    ),
    tile(
      "Variance explained",
      share >= 0 ? `${number(100 * share, share < 0.01 ? 1 : 3)}%` : "–",
      about,
    ),
    tile("Typical error", number(score?.rmse, 2), about),
    klTile(fidelity),
  ];
}

function klTile(fidelity) {
  const kl = Math.max(fidelity.kl_data, fidelity.kl_domain);
  const target = `The target: ${number(fidelity.target_kl)}`;
  return tile("KL from the teacher", kl < 1e-9 ? "0" : number(kl, 2), target);
}

function tile(label, value, beside) {
  return h("div.card", h("dt", label), h("dd.value", value), h("dd", beside));
}

/** Build the cards with the model's bounds and with every figure of its report. */
export function allFigures(model) {
  const sections = model.tables.map(([title, rows], i) => {
    const terms = rows.map(([label, text]) => [h("dt", label), h("dd", inPlainWords(text))]);
    const open = i === 0 && !(model.began_empty && model.results < model.fewest_to_fit);
    return h("details", { open }, h("summary", title), h("dl.figures", terms));
  });
  return [domainCard(model), card("All figures", sections)];
}

function domainCard(model) {
  const terms = inputsOf(model).map((input) => [input.name, rangeOf(input)]);
  model.likelihoods.forEach(({ type, low, high }, j) => {
    const sum = { [model.outputs[j]]: 1 };
    if (type === "bounded") terms.push(["Output", condition({ sum, min: low, max: high })]);
  });
  for (const one of model.input_constraints)
    terms.push([one.found ? "Found in the rows" : "Constraint", condition(one)]);
  return card(
    "Where the model holds",
    h(
      "dl.figures.inputs",
      terms.map(([term, text]) => [h("dt", term), h("dd", text)]),
    ),
    h("p.note", "The verdict and the figures say nothing of points outside these bounds."),
  );
}

function rangeOf({ levels, bounds, step, isDate, isLog, isWhole }) {
  if (levels) return listed(levels, LEVELS_LISTED);
  // A bound that was typed is shown whole, and one with the default margin is rounded.
  const isTyped = bounds.every(wasTyped);
  const days = [Math.ceil(bounds[0]), Math.floor(bounds[1])];
  const range =
    isDate && days[1] - days[0] > 10
      ? days.map(date).join(" to ")
      : span(bounds, isDate, isTyped ? TYPED_DIGITS : undefined);
  const notes = [
    step ? `in steps of ${number(step, 10)}` : isWhole && "whole numbers",
    isLog && "on a logarithmic scale",
  ];
  return [range, ...notes].filter(Boolean).join(", ");
}
