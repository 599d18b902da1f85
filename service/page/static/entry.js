// The form in which results are typed, one line for each run. Open trials and New results share it.

import { formFor, Question } from "./controls.js";
import { choice, fill, h, keepingFocus, table } from "./dom.js";
import { doubtsAbout } from "./doubts.js";
import { listed } from "./format.js";
import { numberControl, numberIn } from "./numerals.js";
import { outbox, receipt } from "./outbox.js";
import { memory, remembered, stateOf } from "./typed.js";
import { controlFor, valueOf } from "./values.js";
import { onChange } from "./watch.js";

const OUTCOMES = { "": null, Pass: 1, Fail: 0 };

/**
 * Return the controls of one run, which keep what is typed under the name `source`. A trial's line
 * starts from its point `x`, and any other is blank.
 */
export function entryLine({ name, inputs, outputs, binary }, { source, label, trial, x = [] }) {
  const store = memory(`${name} line ${source}`);
  const kept = (control, kind, column) => {
    control.ariaLabel = `${label}: ${column}`;
    return remembered(control, store, `${kind} ${column}`);
  };
  const settings = inputs.map((input, i) => kept(controlFor(input, x[i]), "x", input.name));
  const results = outputs.map((output) =>
    kept(binary.includes(output) ? choice(Object.keys(OUTCOMES), 0) : numberControl(), "y", output),
  );
  const errors = outputs.map(
    (output) =>
      !binary.includes(output) && kept(numberControl(), "y", `standard error of ${output}`),
  );
  const failed = kept(h("input", { type: "checkbox" }), "run", "failed");
  const isTyped = (control) => Boolean(control && stateOf(control)?.trim());
  const saysFailed = (control) => /^\s*failed\s*$/i.test(control.value);

  function setting(input, i) {
    const value = valueOf(input, settings[i]);
    if (value !== null) return value;
    settings[i].focus();
    throw new Error(`${label}: ${input.name} is empty. A result needs all of its inputs.`);
  }

  function result(control) {
    if (control.options) return Object.values(OUTCOMES)[control.selectedIndex];
    return saysFailed(control) ? null : numberIn(control);
  }

  function variance(control, j) {
    const std = control ? numberIn(control) : null;
    if (std < 0) throw new Error(`${label}: the standard error of ${outputs[j]} is negative.`);
    return std === null ? null : std ** 2;
  }

  /** Return the row for an outbox, or throw an error that names the faulty control. */
  function read() {
    const row = { source, label, trial, x: inputs.map(setting), y: results.map(result) };
    const hasFailed = failed.checked || results.some(saysFailed);
    if (hasFailed && !row.y.includes(null)) {
      throw new Error(`${label} is ticked as Failed, but has a result. Remove one or the other.`);
    }
    return { ...row, failed: hasFailed, noise_variance: errors.map(variance) };
  }

  return {
    source,
    label,
    settings,
    results,
    errors,
    failed,
    store,
    read,
    isFilled: () => failed.checked || results.some(isTyped),
    hasErrors: () => errors.some(isTyped),
  };
}

/**
 * Build the form. `lines()` gives the present lines. `cells(line, results)` gives a line's row of
 * the table around its cells for results, and `headings(results)` does so for the head. `drop` is
 * called with the source of each stored line. `buttons(errorArea)` gives any further buttons.
 */
export function entryForm(view, { id, lines, headings, cells, drop, buttons }) {
  const [list, doubt, errorArea, answer] = Array.from({ length: 4 }, () => h("div"));
  const withErrors = h("input", { type: "checkbox", oninput: () => draw() });
  const option = h("label.check", withErrors, "Give each result's standard error");
  const submit = h("button.primary", "Record the results");
  const box = outbox(view, id, (sources) => {
    for (const source of sources) memory(`${view.name} line ${source}`).clear();
    sources.forEach(drop);
    draw();
  });
  let [isSending, agreed, drawn] = [false, null, []];

  // Building the table moves the lines' controls out of the old one, which takes their focus.
  const draw = () => keepingFocus(list, build);

  function build() {
    const [all, { sources: unsettled, labels }] = [lines(), box.pending()];
    withErrors.checked ||= all.some((line) => line.hasErrors());
    // The last receipt must not seem to be about lines that came after it.
    if (all.some((line) => !drawn.includes(line))) answer.querySelector(".yes")?.remove();
    drawn = all;
    const beside = (values, errors) =>
      values.flatMap((value, j) => (withErrors.checked ? [value, errors[j]] : [value]));
    const errorHeadings = view.outputs.map((output) => `± ${output}`);
    const rows = all.map((line) =>
      cells(line, [...beside(line.results, line.errors), h("label.check", line.failed)]),
    );
    const content = table(headings([...beside(view.outputs, errorHeadings), "Failed"]), rows);
    content.classList.add("entries");
    // A line that may have been stored cannot be edited, since it can only be sent as it was.
    const locked = all.filter(({ source }) => unsettled.includes(source));
    content.querySelectorAll("tbody tr").forEach((row, k) => {
      for (const control of row.querySelectorAll("input, select, button")) {
        control.disabled = locked.includes(all[k]);
      }
    });
    fill(list, all.length > 0 && content);
    // A request must be settled even if its trials have closed since, and so have no lines.
    const said =
      `It is not known whether the service stored ${listed(labels)}. ` +
      "Press Record the results to settle that.";
    fill(doubt, labels.length > 0 && !isSending && h("div.notice.caution", h("p", said)));
    option.hidden = !all.length;
    submit.hidden = !all.length && !labels.length;
  }

  /** Ask about doubtful values, and about outputs that may only not be typed yet. */
  function requireConsent(rows) {
    const sentences = rows.flatMap((row) => {
      const lacking = view.outputs.filter((_, j) => !row.failed && row.y[j] === null);
      const gap = lacking.length > 0 && `nothing is typed for ${listed(lacking)}`;
      if (gap && view.state().model.options.shared_kernel) {
        throw new Error(`${row.label}: ${gap}. This model needs all outputs of a run.`);
      }
      const doubts = [...doubtsAbout(row, view), gap].filter(Boolean);
      return doubts.length ? `${row.label}: ${doubts.join("; ")}.` : [];
    });
    const question = `${sentences.join(" ")} Correct that, or else:`;
    if (!sentences.length || question === agreed) return;
    throw new Question(question, [["Record it as it is", () => (agreed = question)]]);
  }

  async function record() {
    const answers = [];
    fill(answer);
    isSending = true;
    try {
      answers.push(...(await box.settle()));
      const rows = lines()
        .filter((line) => line.isFilled())
        .map((line) => line.read());
      if (!rows.length && !answers.length) {
        throw new Error("Type a result, or tick Failed, in at least one row.");
      }
      requireConsent(rows);
      if (rows.length) {
        const sending = box.send(rows);
        draw();
        answers.push(...(await sending));
      }
    } finally {
      [isSending, agreed] = [false, null];
      fill(answer, answers.length > 0 && receipt(answers));
      await (answers.length ? view.changed() : view.update());
      draw();
    }
  }

  const actions = h("div.actions", submit, buttons(errorArea), option);
  const element = h(
    "div.stack",
    formFor(submit, errorArea, record, list, doubt, actions),
    errorArea,
    answer,
  );
  const unsettled = () => box.pending().sources;
  // A request can be given up while no line changes, which unlocks its lines.
  const drawLocks = onChange(draw);
  return { element, draw, errorArea, unsettled, show: () => drawLocks(unsettled()) };
}
