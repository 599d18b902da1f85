// Builds the text and figures of a model's report, for both its page and the standalone file.

import { card, h, warnings } from "./dom.js";
import { listed, number, scaled } from "./format.js";
import { inPageWords } from "./wording.js";

const MARKS = { yes: "✓", caution: "!", no: "✕" };

export function purpose(model) {
  return `${listed(model.outputs)} from ${listed(model.inputs)}`;
}

export function overview({ verdict, fidelity }) {
  const [student, teacher] = [fidelity.student_latency_us, fidelity.teacher_latency_us];
  const time = (us) => scaled(us, ["µs", "ms", "s"]);
  const bytes = (count) => scaled(count, ["B", "kB", "MB", "GB"]);
  const compared = (label, ours, theirs, unit) =>
    tile(label, unit(ours), `The teacher: ${unit(theirs)}`);
  const kl = Math.max(fidelity.kl_data, fidelity.kl_domain);
  return [
    h(
      `section.verdict.${verdict.trust}`,
      { "aria-label": "Verdict" },
      h("span.mark", { "aria-hidden": "true" }, MARKS[verdict.trust]),
      h(
        "div",
        h("h2", verdict.headline),
        verdict.reasons.map((reason) => h("p", inPageWords(reason))),
        h("p.payoff", verdict.payoff),
      ),
    ),
    h(
      "dl.tiles",
      tile(
        "KL from the teacher",
        kl < 1e-9 ? "0" : number(kl, 2),
        `The target: ${number(fidelity.target_kl)}`,
      ),
      compared("One point", student.one_point, teacher.one_point, time),
      compared("1,000 points", student.thousand_points, teacher.thousand_points, time),
      compared("Memory", verdict.memory.student, verdict.memory.teacher, bytes),
    ),
    warnings(fidelity.warnings.map(inPageWords)),
  ];
}

export function allFigures(model) {
  const sections = model.tables.map(([title, rows], i) => {
    const terms = rows.map(([label, text]) => [h("dt", label), h("dd", inPageWords(text))]);
    return h("details", { open: i === 0 }, h("summary", title), h("dl.figures", terms));
  });
  return card("All figures", sections);
}

function tile(label, value, beside) {
  return h("div.card", h("dt", label), h("dd.value", value), h("dd", beside));
}
