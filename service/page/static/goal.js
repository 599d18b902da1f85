// The controls of a goal: each output's aim, its target and its limits.

import { choice, h, table } from "./dom.js";
import { numberControl, numberIn } from "./numerals.js";

const AIMS = { "": "No aim", minimize: "Minimise", maximize: "Maximise", target: "Hit a target" };
const KINDS = Object.keys(AIMS);

/** Return the `aim`, the `target` and the `limits` that `goal` has for each of the `outputs`. */
export function partsOf(goal, outputs) {
  const [targets, limits] = [goal?.target, goal?.constraints].map(
    (given) => new Map(Object.entries(given ?? {})),
  );
  const named = (kind) => (kind === "target" ? [...targets.keys()] : [goal?.[kind] ?? []].flat());
  const asNumber = (value) => (value === null ? null : Number(value));
  return outputs.map((output) => ({
    output,
    aim: KINDS.find((kind) => kind && named(kind).includes(output)) ?? "",
    target: asNumber(targets.get(output) ?? null),
    limits: (limits.get(output) ?? [null, null]).map(asNumber),
  }));
}

/**
 * Build the controls, showing `goal`. Returns their `element`, the `controls`, and `read()`, which
 * gives the JSON of a goal. That is null if nothing is asked, and it throws for a faulty goal.
 */
export function goalFields(outputs, goal) {
  const lines = partsOf(goal, outputs).map(({ output, aim, target, limits }) => ({
    output,
    aim: choice(Object.values(AIMS), KINDS.indexOf(aim), { "aria-label": `Aim for ${output}` }),
    target: numberControl(target, { "aria-label": `Target for ${output}`, placeholder: "Target" }),
    ends: ["least", "most"].map((end, i) =>
      numberControl(limits[i], { "aria-label": `${output} at ${end}` }),
    ),
  }));
  const aiming = (kind) => lines.filter(({ aim }) => KINDS[aim.selectedIndex] === kind);

  function targetOf({ output, target }) {
    const value = numberIn(target);
    if (value === null) throw new Error(`Type the target that ${output} is to hit.`);
    return [output, value];
  }

  function limitsOf({ output, ends }) {
    const [low, high] = ends.map(numberIn);
    if (low !== null && high !== null && low >= high) {
      throw new Error(`${output}: "At least" must be below "At most".`);
    }
    return low === null && high === null ? [] : [[output, [low, high]]];
  }

  function read() {
    const names = (kind) => aiming(kind).map(({ output }) => output);
    const parts = {
      minimize: names("minimize"),
      maximize: names("maximize"),
      target: Object.fromEntries(aiming("target").map(targetOf)),
      constraints: Object.fromEntries(lines.flatMap(limitsOf)),
    };
    const given = Object.entries(parts).filter(([, part]) => Object.keys(part).length);
    if (given.length && aiming("").length === lines.length) {
      throw new Error("Choose an objective for at least one output.");
    }
    return given.length ? Object.fromEntries(given) : null;
  }

  const element = table(
    ["Output", "Objective", "At least", "At most"],
    lines.map(({ output, aim, target, ends }) => [
      h("strong", output),
      h("div.actions.aim", aim, target),
      ...ends,
    ]),
  );
  const controls = lines.flatMap(({ aim, target, ends }) => [aim, target, ...ends]);
  return { element, controls, read };
}
