// The card "Refit and bounds", which distils the model again and keeps all its results.

import { action, confirming, formFor } from "./controls.js";
import { card, fill, h, table } from "./dom.js";
import { number } from "./format.js";
import { redistill } from "./redistilling.js";
import { settingText } from "./row_table.js";
import { memory, remembered } from "./typed.js";
import { controlFor, valueOf } from "./values.js";
import { onChange } from "./watch.js";

const ENDS = ["lowest", "highest"];

export function refitCard(view) {
  const store = memory(`${view.name} bounds`);
  const [errorArea, answer] = [h("div"), h("div", { role: "status" })];
  const lines = view.inputs.flatMap((input, i) => {
    const controls = ENDS.map((end) => {
      const control = controlFor(input);
      control.ariaLabel = `New ${end} ${input.name}`;
      return remembered(control, store, control.ariaLabel);
    });
    return input.levels ? [] : [{ input, i, controls, now: h("span") }];
  });

  async function run(order, done) {
    fill(answer);
    await redistill(view, order);
    fill(
      answer,
      h("div.notice.yes", h("p", `${done} All results, the goal and the open trials are kept.`)),
    );
  }

  async function changeBounds() {
    const changed = lines
      .map(({ input, controls }) => [input.name, controls.map((one) => endIn(input, one))])
      .filter(([, ends]) => ends.some((end) => end !== null));
    if (!changed.length) throw new Error("Type a new lowest or highest value for an input.");
    await run({ bounds: Object.fromEntries(changed) }, "The bounds are changed.");
    store.clear();
    form.reset();
  }

  const teachers = () => view.state().model.fidelity.outputs.map(({ teacher }) => teacher);
  const fit = () => run({ refit: true }, "The model is refitted.");
  const question =
    "This GP was given with its own hyperparameters. A refit replaces them with ones that are " +
    "fitted to its rows, which changes its means and variances.";
  const fitGiven = confirming(question, "Replace them", fit);
  const isGiven = () => teachers().some(({ fitted }) => fitted === null);
  const refit = action("Refit", errorArea, () => (isGiven() ? fitGiven() : fit()));
  const about = "Fits the hyperparameters again, to all rows. A noise that was stated stays.";
  const submit = h("button", "Change the bounds");
  const form = formFor(
    submit,
    errorArea,
    changeBounds,
    table(
      ["Input", "Searched now", "New lowest", "New highest"],
      lines.map(({ input, controls, now }) => [h("strong", input.name), now, ...controls]),
    ),
    h(
      "div.actions",
      submit,
      h("p.note", "An end that you leave empty stays. Steps count from the lowest value."),
    ),
  );
  const parts = [h("div.actions", refit, h("p.note", about)), lines.length > 0 && form];
  const element = card("Refit and bounds", parts, errorArea, answer);

  const draw = onChange((searched, steps) => {
    for (const { input, i, now } of lines) {
      const step = new Map(Object.entries(steps)).get(input.name);
      const ends = searched[i].map((end) => settingText(input, end));
      fill(now, ends.join(" to "), step && ` in steps of ${number(step, 12)}`);
    }
  });

  function show({ model, campaign }) {
    element.hidden = !campaign || !model.keeps_teacher;
    if (campaign) draw(campaign.searched, model.steps);
  }

  return { element, show };
}

function endIn(input, control) {
  const value = valueOf(input, control);
  if (input.isWhole && value !== null && !Number.isInteger(value)) {
    throw new Error(`${control.ariaLabel}: type a whole number.`);
  }
  return value;
}
