// Controls that keep what is typed in a plain object, which a draft can save. Each change reaches
// the form as an `input` event.

import { choice, fill, h, labelOf } from "./dom.js";
import { numberIn } from "./numerals.js";

/** Show `values[key]` in `control`, and store each change there. */
export function bound(control, values, key) {
  const property = control.type === "checkbox" ? "checked" : "value";
  if (Object.hasOwn(values, key)) control[property] = values[key];
  control.addEventListener("input", () => {
    values[key] = control[property];
    control.ariaInvalid = null;
  });
  return control;
}

/** Build a `select` of `[value, label]` pairs. `values[key]` is by default the first value. */
export function menu(pairs, values, key, attributes = {}) {
  values[key] ??= pairs[0][0];
  const chosen = pairs.findIndex(([value]) => value === values[key]);
  const select = choice(
    pairs.map(([, label]) => label),
    chosen,
    attributes,
  );
  select.addEventListener("input", () => {
    values[key] = pairs[select.selectedIndex][0];
    select.ariaInvalid = null;
  });
  return select;
}

/** Throw an error that names `control`. */
export function refuse(control, cause) {
  throw blame(control, new Error(`${labelOf(control)}: ${cause}`));
}

/** Return the number in `control`, or null. If it is empty, `lacking` may give a refusal. */
export function numberOf(control, lacking) {
  let value;
  try {
    value = numberIn(control);
  } catch (error) {
    throw blame(control, error);
  }
  if (value === null && lacking) refuse(control, lacking);
  return value;
}

/** Return the numbers or nulls in two controls, of which the first must be the lower. */
export function endsIn(low, high, lacking) {
  const ends = [low, high].map((control) => numberOf(control, lacking));
  if (!ends.includes(null) && ends[0] >= ends[1]) refuse(high, `it must be above ${ends[0]}.`);
  return ends;
}

/**
 * Build a list of `entries` that can be added and removed. `build(entry, title)` returns an entry's
 * `element`, a function `read`, and optionally a function `update`, which is called after every
 * change in the form. `title()` gives words such as "Factor 2".
 */
export function entryList(entries, noun, build) {
  const parts = [];
  const list = h("div.stack");
  const changed = () => list.dispatchEvent(new Event("input", { bubbles: true }));
  const capital = noun[0].toUpperCase() + noun.slice(1);

  function append(entry) {
    const title = () => `${capital} ${entries.indexOf(entry) + 1}`;
    const built = build(entry, title);
    const legend = h("legend");
    const remove = h("button.link", { type: "button" }, "Remove");
    const part = { ...built, box: h("fieldset.entry", legend, built.element, remove) };
    part.update = () => {
      fill(legend, title());
      remove.ariaLabel = `Remove ${title().toLowerCase()}`;
      built.update?.();
    };
    remove.addEventListener("click", () => {
      entries.splice(entries.indexOf(entry), 1);
      parts.splice(parts.indexOf(part), 1);
      part.box.remove();
      changed();
      add.focus();
    });
    parts.push(part);
    list.append(part.box);
    part.update();
    return part.box;
  }

  const add = h("button", { type: "button" }, `Add ${/^[aeiou]/.test(noun) ? "an" : "a"} ${noun}`);
  add.addEventListener("click", () => {
    entries.push({});
    append(entries.at(-1)).querySelector("input, select").focus();
    changed();
  });
  entries.forEach(append);
  return {
    element: h("div.stack", list, h("div.actions", add)),
    add,
    update: () => parts.forEach((part) => part.update()),
    read: () => parts.map((part) => part.read()),
  };
}

/** Name each field in `element` after its `owner` too, as in "heat, Lowest", for messages. */
export function nameFields(element, owner) {
  for (const label of element.querySelectorAll("label")) {
    const words = (label.querySelector("span") ?? label).textContent;
    label.control.ariaLabel = `${owner}, ${words}`;
  }
}

/** Mark and focus the `control` that caused `error`, and note it there. */
function blame(control, error) {
  control.ariaInvalid = "true";
  control.closest("details")?.setAttribute("open", "");
  control.focus();
  return Object.assign(error, { control });
}
