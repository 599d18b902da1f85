// The card "Open trials": the runs that were suggested and have no result yet, with a form for it.

import { call, download } from "./api.js";
import { action, confirming } from "./controls.js";
import { card, fill, h } from "./dom.js";
import { entryForm, entryLine } from "./entry.js";
import { digitsFor, number } from "./format.js";
import { LOCAL_MARK } from "./numerals.js";
import { worded } from "./refusals.js";
import { settingText } from "./row_table.js";
import { memory, stateOf } from "./typed.js";
import { onChange } from "./watch.js";

export function trialsCard(view) {
  const { name, inputs, outputs, signal, update } = view;
  // This holds in words what was typed for each trial, so that it can be shown if the trial closes.
  const begun = memory(`${name} trials`);
  const [empty, closedElsewhere] = [h("p.note", "None is open. Suggest opens some."), h("div")];
  let [lines, forecast, hasLimits] = [[], null, false];

  // A new database gives out the same ids again, so a line is known by its point too.
  function lineOf({ id, x }) {
    const source = JSON.stringify([id, x]);
    const known = lines.find((line) => line.source === source);
    if (known) return known;
    const point = inputs.map((input) => x[input.name]);
    const line = entryLine(view, { source, label: `Trial ${id}`, trial: id, x: point });
    for (const control of [...line.results, line.failed]) {
      control.addEventListener("input", () =>
        begun.set(source, line.isFilled() ? typedFor(line, point) : undefined),
      );
    }
    const isChanged = line.store.keys().some((key) => key.startsWith("x "));
    return { ...line, id, point, isChanged, expected: h("span.note") };
  }

  function typedFor({ label, results, failed }, point) {
    const at = inputs.map((input, i) => `${input.name} ${settingText(input, point[i], 17)}`);
    const typed = results.flatMap((one, j) =>
      stateOf(one) ? `${outputs[j]} ${stateOf(one)}` : [],
    );
    return [
      `${label} (${at.join(", ")})`,
      [...typed, ...(failed.checked ? ["failed"] : [])].join(", "),
    ];
  }

  function forget(source) {
    lines = lines.filter((line) => line.source !== source);
    memory(`${name} line ${source}`).clear();
    begun.set(source);
  }

  async function abandon({ id, source }) {
    await worded(
      call(`models/${name}/trials/${id}`, { method: "DELETE" }).then(() => forget(source)),
    ).finally(update);
  }

  function cells(line, results) {
    const { id, label, point, settings, isChanged } = line;
    const change = () => ((line.isChanged = true), form.draw(), settings[0].focus());
    const question =
      `Abandon trial ${id}? Its point may be suggested again. ` +
      "If it was run and gave no result, tick Failed instead.";
    const ways = h(
      "div.actions",
      !isChanged &&
        action("Change", form.errorArea, change, {
          "aria-label": `Change the settings of trial ${id}`,
          title: "If it was run at other settings",
        }),
      action(
        "Abandon",
        form.errorArea,
        confirming(question, "Abandon it", () => abandon(line)),
        {
          "aria-label": `Abandon trial ${id}`,
        },
      ),
    );
    const shown = isChanged ? settings : point.map((value, i) => settingText(inputs[i], value, 17));
    return [h("strong", label), ...shown, ...results, line.expected, ways];
  }

  const sheet = () => worded(download(`page/models/${name}/trials.csv`, { decimal: LOCAL_MARK }));
  let save;
  const form = entryForm(view, {
    id: "trials",
    lines: () => lines,
    headings: (results) => [
      "Trial",
      ...inputs.map((input) => input.name),
      ...results,
      "Expected",
      "",
    ],
    cells,
    drop: forget,
    buttons: (errorArea) => (save = action("Download as CSV", errorArea, sheet)),
  });

  /** Show what the model expects of each trial. The card works without that, so errors pass. */
  const showForecast = onChange(async (ids) => {
    const request = (forecast =
      ids.length && call(`page/models/${name}/forecast`, { signal }).catch(() => null));
    const found = await request;
    if (request !== forecast) return;
    for (const line of lines) {
      const k = found?.ids?.indexOf(line.id) ?? -1;
      fill(line.expected, k >= 0 && expectation(outputs, found, k, hasLimits));
    }
  });

  /** Show what was typed for trials that someone else has closed, until the user dismisses it. */
  function showClosed() {
    const isGone = (source) =>
      !lines.some((line) => line.source === source) && !form.unsettled().includes(source);
    drawClosed(begun.keys().filter(isGone));
  }

  const drawClosed = onChange((sources) => {
    const notices = sources.map((source) => {
      const [trial, typed] = begun.get(source);
      const said =
        `${trial} is no longer open, so what you typed is not stored: ${typed}. ` +
        "If Rows lacks it, add it under New results.";
      const dismiss = action("Dismiss", form.errorArea, () => (forget(source), showClosed()));
      return h("div.notice.caution", { role: "status" }, h("p", said), dismiss);
    });
    fill(closedElsewhere, notices);
  });

  const drawLines = onChange((trials) => {
    lines = trials.map(lineOf);
    form.draw();
  });
  const element = card("Open trials", empty, form.element, closedElsewhere);

  function show({ version, campaign, model }) {
    element.hidden = !campaign;
    if (!campaign) return;
    const { trials, goal } = campaign;
    hasLimits = Object.keys(goal?.constraints ?? {}).length > 0;
    [empty.hidden, save.hidden] = [trials.length > 0, !trials.length];
    drawLines(trials);
    form.show();
    showClosed();
    // Until its kernel is fitted, a model's expectations are guesses.
    const isFitted = model.fidelity.outputs.every(({ teacher }) => teacher.fitted !== false);
    showForecast(isFitted ? trials.map(({ id }) => id) : [], version, goal);
  }

  return { element, show };
}

function expectation(outputs, { mean, variance, feasibility }, k, hasLimits) {
  const moments = mean[k].map((centre, j) => {
    const std = Math.sqrt(variance[k][j]);
    const text = `${number(centre, Math.max(digitsFor(centre, std), 3))} ± ${number(std, 2)}`;
    return outputs.length > 1 ? `${outputs[j]} ${text}` : text;
  });
  const percent = Math.round(100 * feasibility[k]);
  const chance = `${percent}% ${hasLimits ? "within the limits" : "gives a result"}`;
  return [...moments, (hasLimits || percent < 100) && chance].map((text) => text && h("div", text));
}
