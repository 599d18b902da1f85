// The card "What should I try next?", which stores the goal and opens trials for it.

import { call, freshKey } from "./api.js";
import { action, formFor } from "./controls.js";
import { card, choice, field, fill, h, warnings } from "./dom.js";
import { condition, counted, inputsOf, number, span } from "./format.js";
import { goalFields } from "./goal.js";
import { numberControl, numberIn } from "./numerals.js";
import { worded } from "./refusals.js";
import { memory, remembered, restore, stateOf } from "./typed.js";
import { onChange } from "./watch.js";

const SEARCHES = {
  ei: "Seek an improvement",
  mean: "The best as far as is known",
  variance: "Learn the function",
};

export function nextCard({ name, outputs, state, update }) {
  const store = memory(`${name} next`);
  const count = remembered(numberControl(1), store, "count");
  const search = remembered(choice(Object.values(SEARCHES), 0), store, "search");
  const [standing, bounds, errorArea] = Array.from({ length: 3 }, () => h("div"));
  const answer = h("div", { "aria-live": "polite" });
  const { element: fields, controls, read } = goalFields(outputs, null);
  // The controls follow the stored goal until they are edited. Until then, storing them could only
  // undo a change that someone else has just made.
  const edits = () => store.get("edits")?.states;
  let [stored, wereDropped] = [null, false];

  // Edits hold for the goal that they began from. Suggest would otherwise put them in the place of
  // a goal that the user has never seen, such as that of a new campaign under the same name.
  function follow(goal) {
    stored = goal;
    wereDropped = Boolean(edits()) && store.get("edits").from !== JSON.stringify(goal);
    if (wereDropped) store.set("edits");
    showGoal();
  }

  function showGoal() {
    const shown = goalFields(outputs, stored).controls;
    const states = new Map(edits() ?? shown.map((one) => [one.ariaLabel, stateOf(one)]));
    for (const control of controls) restore(control, states.get(control.ariaLabel));
    showStanding(Boolean(edits()), Boolean(stored), wereDropped);
  }

  const showStanding = onChange((isEdited, isStored, isNew) => {
    const undo = () => (store.set("edits"), showGoal());
    const ways = [
      action("Save the goal", errorArea, save),
      isStored && action("Undo", errorArea, undo),
    ];
    const unedited = isStored
      ? "This goal is stored with the model, for everyone who uses it."
      : "The model has no goal yet. Choose an objective for at least one output.";
    const note = isEdited ? "This goal is not stored yet. Suggest stores it too." : unedited;
    const dropped =
      "The stored goal has changed, and has replaced the edits that you had not saved.";
    fill(
      standing,
      isNew && h("div.notice.caution", { role: "status" }, h("p", dropped)),
      h("div.actions", h("p.note", note), isEdited && ways),
    );
  });

  async function save({ mayBeEmpty = false } = {}) {
    if (stored && !edits()) return;
    const from = JSON.stringify(stored);
    await update();
    if (JSON.stringify(stored) !== from) throw new Error("Check the goal above, and try again.");
    const goal = read();
    if (!goal && mayBeEmpty && !stored) return;
    if (!goal) throw new Error("Choose an objective for at least one output.");
    const body = JSON.stringify(goal);
    const saved = await worded(call(`models/${name}/goal`, { method: "PUT", body }));
    store.set("edits");
    follow(saved);
    await update();
  }

  /** Open trials. If the answer is lost, the same request under the same key gets the same ones. */
  async function open(body) {
    const [goal, last] = [JSON.stringify(stored), store.get("request")];
    const isRepeat = last?.body === body && last.goal === goal;
    const key = isRepeat ? last.key : freshKey();
    store.set("request", { body, goal, key });
    const found = await worded(call(`page/models/${name}/trials`, { method: "POST", body, key }));
    store.set("request");
    await update();
    // The first request's trials may have been shown and closed since, so new ones are wanted.
    const isOpen = ({ id }) => state().campaign?.trials.some((trial) => trial.id === id);
    return isRepeat && !found.trials.every(isOpen) ? open(body) : found;
  }

  async function suggest() {
    fill(answer);
    const acquisition = Object.keys(SEARCHES)[search.selectedIndex];
    const wanted = numberIn(count);
    if (!(Number.isInteger(wanted) && wanted > 0)) {
      throw new Error("How many: type a whole number, from 1 on.");
    }
    await save({ mayBeEmpty: acquisition === "variance" });
    const found = await open(JSON.stringify({ count: wanted, acquisition }));
    const named = (text) => text.replace(/\bx\[(\d+)\]/g, (_, i) => `trial ${found.trials[i].id}`);
    const opened = h(
      "p.note",
      `Opened ${counted(found.trials.length, "trial")}, under Open trials.`,
    );
    fill(answer, opened, warnings(found.warnings?.map(named)));
  }

  fields.addEventListener("input", () => {
    const states = controls.map((one) => [one.ariaLabel, stateOf(one)]);
    store.set("edits", { states, from: JSON.stringify(stored) });
    showStanding(true, Boolean(stored), (wereDropped = false));
  });
  const submit = h("button.primary", "Suggest");
  const form = formFor(
    submit,
    errorArea,
    suggest,
    fields,
    standing,
    h("div.fields", field("How many", count), field("Kind of search", search)),
    bounds,
    h("div.actions", submit),
  );
  const element = card("What should I try next?", form, errorArea, answer);
  const showStored = onChange(follow);
  const showBounds = onChange((text) => fill(bounds, h("p.note", text)));

  function show({ model, campaign }) {
    element.hidden = !campaign;
    if (!campaign) return;
    showStored(campaign.goal);
    showBounds(searchNote(model, campaign.searched));
  }

  return { element, show };
}

function searchNote(model, searched) {
  const ranges = inputsOf(model).flatMap(({ name, levels, isDate, step }, i) => {
    const steps = step ? ` in steps of ${number(step, 12)}` : "";
    return levels ? [] : [`${name} ${span(searched[i], isDate)}${steps}`];
  });
  const kept = model.input_constraints.map((one) => ` It keeps ${condition(one)}.`).join("");
  return ranges.length ? `It searches ${ranges.join(", ")}.${kept}` : "";
}
