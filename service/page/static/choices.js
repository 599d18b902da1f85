// The card "What the teacher chose", which says how the fit departs from a plain GP, and lets the
// user overrule each choice.

import { action } from "./controls.js";
import { card, h } from "./dom.js";
import { condition, listed, number } from "./format.js";

const IDS_LISTED = 20;

/**
 * Build the card. `redistill(body)` distils the model again with that JSON. If it is null the card
 * has no controls, and needs nothing of controls.js, which the standalone report lacks.
 */
export function choicesCard(model, redistill) {
  const errorArea = h("div");
  const teachers = model.fidelity.outputs.map(({ teacher }) => teacher);
  const keepsTeacher = !teachers.some(({ kind }) => ["posterior", "mixture"].includes(kind));
  const offer = (label, body) =>
    redistill &&
    keepsTeacher &&
    action(label, errorArea, () => redistill(typeof body === "function" ? body() : body));
  const { adjustable } = model.choices;
  const refit = (label, body) => adjustable && offer(label, body);
  const topics = [
    ["Logarithms", logarithms(model, refit)],
    ["Noise", varyingNoise(model, refit)],
    ["Heavy tails", heavyTails(model, refit)],
    ["Suspect rows", suspectRows(model, offer)],
    ["Relations", foundRelations(model, offer)],
  ];
  const terms = topics.map(([topic, [text, ...controls]]) => [
    h("dt", topic),
    h("dd", h("p", text), h("div.actions", controls)),
  ]);
  const notes = [
    teachers.every(({ fitted }) => fitted === null) &&
      "This GP was given, so none of this was chosen. A refit changes only its hyperparameters.",
    teachers.some(({ fitted }) => fitted === false) &&
      "A fit chooses nothing until it has enough results.",
    !adjustable &&
      teachers.some(({ fitted }) => fitted !== null) &&
      "To change its logarithms, its noise or its tails, distil the table anew.",
    redistill &&
      keepsTeacher &&
      "A change distils the model again, and holds for later fits. Results, goal and trials stay.",
  ];
  const note = h("p.note", notes.filter(Boolean).join(" "));
  return card("What the teacher chose", h("dl.chosen", terms), errorArea, note);
}

// Each of the following returns a topic's text, and then its controls.

function logarithms({ log, choices }, offer) {
  const why = choices.chooses_logs
    ? "The fit chose that, since the values span decades and are far more likely so."
    : "That was asked for.";
  const none = `No input or output is modelled as its logarithm${choices.adjustable && !choices.chooses_logs ? ", as was asked for" : ""}.`;
  const text = log.length ? `The GP models the logarithm of ${listed(log, 12)}. ${why}` : none;
  const boxes = choices.may_take_logs.map((name) =>
    h("input", { type: "checkbox", checked: log.includes(name) }),
  );
  const ticked = () => ({ log: choices.may_take_logs.filter((_, i) => boxes[i].checked) });
  const apply = boxes.length > 0 && offer("Use these logarithms", ticked);
  const labels = boxes.map((box, i) => h("label.check", box, choices.may_take_logs[i]));
  const note = "Only columns whose values and bounds are all above 0 are listed.";
  return [
    text,
    log.length > 0 && offer("Take no logarithms", { log: [] }),
    !choices.chooses_logs && offer("Let the fit choose logarithms", { log: "auto" }),
    apply &&
      h(
        "details",
        h("summary", "Choose them myself"),
        h("div.actions", labels),
        h("div.actions", apply, h("small", note)),
      ),
  ];
}

function varyingNoise({ outputs, options, choices }, offer) {
  const varying = choices.noise_inputs.flatMap((names, j) =>
    names ? [`The noise of ${outputs[j]} varies with ${listed(names)}.`] : [],
  );
  const constant = choices.fits_noise
    ? "The noise has one size everywhere."
    : "No noise that varies was fitted.";
  const asked = options.noise === "auto" ? [] : ["That was asked for."];
  const text = [...(varying.length ? varying : [constant]), ...asked].join(" ");
  const change = (label, noise) => choices.fits_noise && offer(label, { options: { noise } });
  return [
    text,
    varying.length > 0 && change("Use a constant noise", "constant"),
    !varying.length && options.noise !== "varying" && change("Let the noise vary", "varying"),
    options.noise !== "auto" && change("Let the fit choose the noise", "auto"),
  ];
}

function heavyTails({ outputs, options, likelihoods }, offer) {
  const heavy = likelihoods.flatMap(({ degrees_of_freedom: dof }, j) =>
    dof ? [`${outputs[j]} (Student's t, ${number(dof)} degrees of freedom)`] : [],
  );
  const change = (label, robust) => offer(label, { refit: true, options: { robust } });
  if (options.robust === false) {
    const text = "Errors are taken to be normal, and every row counts in full. That was asked for.";
    return [text, change("Allow heavy tails and suspect rows", "auto")];
  }
  if (!heavy.length) return ["None. Errors are taken to be normal."];
  return [
    `Large errors are more common than a normal distribution allows in ${listed(heavy)}, so rows with large errors count for less.`,
    change("Count every row in full", false),
  ];
}

function suspectRows({ choices: { set_aside: ids, adjustable }, fidelity }, offer) {
  const counts = fidelity.outputs.map(({ teacher: { outliers } }) =>
    outliers?.ids.length ? 0 : (outliers?.count ?? 0),
  );
  const dropped = Math.max(...counts);
  const gone = dropped
    ? `The fit left out ${number(dropped)} of the table's rows. To count them, distil the table anew, with Outliers set to Keep every row.`
    : "";
  if (!ids.length) return [gone || "None was set aside."];
  const [which, they] =
    ids.length > 1
      ? [`The rows with the ids ${listed(ids, IDS_LISTED)} lie`, "they count"]
      : [`The row with the id ${ids[0]} lies`, "it counts"];
  return [
    `${which} far from what the other rows predict, so ${they} for nothing. ${gone}`,
    offer(ids.length > 1 ? "They are right: count them" : "It is right: count it", {
      confirm: ids,
    }),
    adjustable && offer("Never set rows aside", { refit: true, options: { robust: false } }),
  ];
}

function foundRelations({ input_constraints: all, choices, results }, offer) {
  const found = all.filter((one) => one.found).map(condition);
  if (!choices.finds_relations) {
    const text = "None is looked for between the inputs, as was asked for.";
    return [text, results !== null && offer("Look for relations", { relations: true })];
  }
  if (!found.length) return ["None was found between the inputs."];
  return [
    `The rows all have ${found.join("; ")}. Suggestions and plots keep to that.`,
    offer(`Drop ${found.length > 1 ? "these relations" : "this relation"}`, { relations: false }),
  ];
}
