// The controls that give each column of a table a role, and the form fields that result. `chosen`
// maps a column's name to its `{role, of, log, integer}`, where `of` is the target of a noise
// column. The service decides what the user has not chosen.

import { choice, h, table } from "./dom.js";
import { counted, span } from "./format.js";

// Every role is also the name of a field of POST /distill, except that an input's is `include`.
const ROLES = {
  input: "Input",
  categorical: "Categorical input",
  target: "Target",
  noise_std: "Noise std",
  noise_variance: "Noise variance",
  ignore: "Ignored",
};
const MARKS = { log: "Log", integer: "Whole number", binary: "Pass/fail" };
const MARKS_OF = { input: ["log", "integer"], target: ["log", "binary"] };

const isNoise = (role) => role?.startsWith("noise");
const having = (chosen, test) => [...chosen].filter(([, { role }]) => test(role));
const targetsIn = (chosen) => having(chosen, (role) => role === "target").map(([name]) => name);

/** Return the form's `[field, column]` pairs. Noise columns come in the order of their targets. */
export function columnFields(chosen) {
  const fields = [...chosen].flatMap(([name, { role, ...marks }]) => [
    ...(role && !isNoise(role) ? [[role === "input" ? "include" : role, name]] : []),
    ...Object.keys(MARKS).flatMap((mark) => (marks[mark] ? [[mark, name]] : [])),
  ]);
  const noises = having(chosen, isNoise);
  const paired = targetsIn(chosen).flatMap((name) => noises.filter(([, { of }]) => of === name));
  const sent = missingChoice(chosen) ? [] : paired.length ? paired : noises;
  return [...fields, ...sent.map(([name, { role }]) => [role, name])];
}

/** Return a column's role, or null if neither the user nor the service has decided it. */
export function roleOf(column, chosen) {
  return chosen.get(column.name)?.role ?? column.role;
}

/** Return a sentence that says what must still be chosen, or null. */
export function missingChoice(chosen) {
  const [targets, noises] = [targetsIn(chosen), having(chosen, isNoise)];
  if (new Set(noises.map(([, { role }]) => role)).size > 1) {
    return "Noise columns must be all stds or all variances.";
  }
  if (!noises.length || (noises.length === 1 && !targets.includes(noises[0][1].of))) return null;
  const hasOne = (name) => noises.filter(([, { of }]) => of === name).length === 1;
  if (noises.length === targets.length && targets.every(hasOne)) return null;
  return "Give each target a noise column of its own, or one to every target.";
}

/** Build the table of columns. It updates `chosen`, and then calls `changed`. */
export function columnTable(found, chosen, changed) {
  const targets = found.filter((one) => roleOf(one, chosen) === "target").map(({ name }) => name);

  function set(name, choices) {
    chosen.set(name, { ...chosen.get(name), ...choices });
    changed();
  }

  // A column that is shown as a target stays one, even if it was only the default.
  function setRole(column, role) {
    for (const name of targets) chosen.set(name, { ...chosen.get(name), role: "target" });
    const unfit = Object.keys(MARKS).filter((mark) => !MARKS_OF[role]?.includes(mark));
    set(column.name, { role, ...Object.fromEntries(unfit.map((mark) => [mark, false])) });
  }

  function controls(column) {
    const { name } = column;
    const [role, own, roles] = [roleOf(column, chosen), chosen.get(name) ?? {}, Object.keys(ROLES)];
    const which = choice(Object.values(ROLES), roles.indexOf(role), {
      "aria-label": `Role of ${name}`,
      onchange: () => setRole(column, roles[which.selectedIndex]),
    });
    if (!role) which.append(h("option", { selected: true, disabled: true }, "Undecided"));
    const of = choice(
      ["of every target", ...targets.map((target) => `of ${target}`)],
      targets.indexOf(own.of) + 1,
      {
        "aria-label": `Target of ${name}`,
        onchange: () => set(name, { of: targets[of.selectedIndex - 1] }),
      },
    );
    const marks = (column.date ? [] : (MARKS_OF[role] ?? [])).map((mark) => {
      const box = h("input", {
        type: "checkbox",
        checked: Boolean(own[mark]),
        "aria-label": `${MARKS[mark]}: ${name}`,
        onchange: () => set(name, { [mark]: box.checked }),
      });
      return h("label.check", box, MARKS[mark]);
    });
    // A menu cannot choose the role that it already shows, so a questioned role needs a button.
    const onclick = () => setRole(column, role);
    const confirm =
      column.questioned &&
      !own.role &&
      h("button", { type: "button", "aria-label": `Confirm ${name}`, onclick }, "Confirm");
    return h("div.actions", which, isNoise(role) && targets.length > 1 && of, marks, confirm);
  }

  const lines = found.map((column) => [
    h("strong", column.name),
    controls(column),
    readAs(column),
    h("span.note", column.examples.join(" · ")),
  ]);
  return table(["Column", "Role", "Read as", "First cells"], lines);
}

/** Build a read-only table, for a file that fixes its columns' roles, such as a GP spec. */
export function fixedTable(found) {
  const lines = found.map((one) => [h("strong", one.name), ROLES[one.role], readAs(one)]);
  return table(["Column", "Role", "Read as"], lines);
}

function readAs({ role, levels, range, date }) {
  if (role === "categorical" && levels) return counted(levels, "level");
  return range ? `${date ? "dates" : "numbers"}, ${span(range, date)}` : "";
}
