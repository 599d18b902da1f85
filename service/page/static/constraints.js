// The controls for linear constraints between inputs: a total, an order, or a weighted sum.

import { bound, entryList, menu, nameFields, numberOf, refuse } from "./bound.js";
import { field, fill, h, keepingFocus } from "./dom.js";
import { numberControl } from "./numerals.js";

const KINDS = [
  ["total", "A total, as of shares"],
  ["order", "One is at most another"],
  ["weighted", "A weighted sum"],
];
const RELATIONS = [
  ["equal", "Exactly"],
  ["max", "At most"],
  ["min", "At least"],
];
const GONE = "(no longer there)";

/**
 * Build the list of constraints that `entries` holds. `inputs()` gives the numeric inputs as
 * `{id, name}`, so that a constraint follows one that is renamed. `noun` is the form's word for an
 * input. The list's `read()` gives the JSON of `input_constraints`.
 */
export function constraintList(entries, inputs, noun) {
  return entryList(entries, "constraint", (entry, title) => {
    entry.terms ??= [];
    const kind = menu(KINDS, entry, "kind");
    const relation = menu(RELATIONS, entry, "relation");
    const value = bound(numberControl(), entry, "value");
    const limit = [field("The sum is", relation), field("Value", value)];
    const place = h("div");
    const element = h("div.stack", h("div.fields", field("Kind", kind)), place);
    let [drawn, terms] = [];

    function update() {
      const state = JSON.stringify([entry.kind, inputs()]);
      if (state !== drawn) {
        terms = entry.kind === "order" ? order(entry, inputs(), noun) : sum(entry, inputs(), noun);
        const rest = entry.kind !== "order" && h("div.fields.small", limit);
        keepingFocus(place, () => fill(place, h("div.stack", terms.element, rest)));
      }
      drawn = state;
      nameFields(element, title());
    }

    function read() {
      const weights = terms.read();
      if (!weights.length) refuse(kind, `choose the ${noun}s that it concerns, or remove it.`);
      const stated = { sum: Object.fromEntries(weights) };
      if (entry.kind === "order") return { ...stated, max: 0 };
      const end = numberOf(value, "type the value of the sum.");
      const ends = entry.relation === "equal" ? { min: end, max: end } : { [entry.relation]: end };
      return { ...stated, ...ends };
    }

    return { element, update, read };
  });
}

/** Build the two menus of an order. `read()` gives the `[name, weight]` pairs of a − b. */
function order(entry, inputs, noun) {
  const pairs = [["", "Choose…"], ...inputs.map(({ id, name }) => [id, name])];
  const [lower, upper] = ["lower", "upper"].map((key) => menu(pairs, entry, key));
  const nameIn = (control) =>
    inputs[control.selectedIndex - 1]?.name ?? refuse(control, `choose the ${noun}.`);

  function read() {
    const names = [lower, upper].map(nameIn);
    if (names[0] === names[1]) refuse(upper, `choose another ${noun} than ${names[0]}.`);
    return names.map((name, i) => [name, i ? -1 : 1]);
  }

  const fields = [field(`This ${noun}`, lower), field("Is at most", upper)];
  return { element: h("div.fields.small", fields), read };
}

/**
 * Build a box or a weight for each input. An input that has left the form stays until the user
 * takes it out, since the sum would otherwise change its meaning unseen.
 */
function sum(entry, inputs, noun) {
  const key = entry.kind === "weighted" ? "weight" : "counts";
  const isGone = (term) => term[key] && !inputs.some(({ id }) => id === term.id);
  const parts = [...inputs, ...entry.terms.filter(isGone)].map((input) => {
    if (!entry.terms.some(({ id }) => id === input.id)) entry.terms.push({ id: input.id });
    const term = entry.terms.find(({ id }) => id === input.id);
    term.name = input.name;
    const label = inputs.includes(input) ? input.name : `${input.name} ${GONE}`;
    const control = key === "weight" ? numberControl() : h("input", { type: "checkbox" });
    bound(control, term, key);
    const element =
      key === "weight" ? field(`Weight of ${label}`, control) : h("label.check", control, label);
    return { term, control, element };
  });

  function read() {
    return parts.flatMap(({ term, control }) => {
      const weight = key === "weight" ? numberOf(control) : Number(control.checked);
      if (weight && isGone(term)) refuse(control, `that is no numeric ${noun} now. Take it out.`);
      return weight ? [[term.name, weight]] : [];
    });
  }

  const elements = parts.map(({ element }) => element);
  const none = !parts.length && h("p.note", `There is no numeric ${noun} yet.`);
  return {
    element: h(key === "weight" ? "div.fields.small" : "div.actions", elements, none),
    read,
  };
}
