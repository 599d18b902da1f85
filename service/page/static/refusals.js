// Words the service's refusals for the cards of the loop, which have no fields and no paths.

import { ServiceError } from "./api.js";

const trial = (message) => `Trial ${message.match(/trial (\d+)/)?.[1]}`;
const BY_CODE = {
  unknown_model: () => "This model has been deleted.",
  unknown_version: () => "This version has been deleted.",
  unsupported_model: (message) =>
    /from_posterior/.test(message)
      ? "This model does not keep its teacher, so it cannot be distilled again."
      : message.replace(PLACE, ""),
  unknown_row: () => "The serving version has no such row.",
  not_serving: () => "No version of this model is serving. Serve one under Versions.",
  no_goal: () => "Choose an objective for at least one output.",
  job_finished: () => "The job has ended already.",
  already_redistilling: () => "The model is being distilled again. Try again when that has ended.",
  version_conflict: () => "The model changed just now, so nothing was stored. Try again.",
  too_many_trials: () => "Too many trials would be open. Record or abandon some first.",
  unknown_trial: (message) => `${trial(message)} is not an open trial of this model.`,
  trial_closed: (message) => `${trial(message)} has a result already, so nothing was stored.`,
  trial_abandoned: (message) =>
    `${trial(message)} was abandoned, so nothing was stored. To keep its result, add a row under ` +
    "New results, and leave the trial out here.",
};
// A message begins with the place of its fault, as in "y[0][1]: " or "bounds['load']: ".
const NAMES =
  "x|y|noise_variance|trials|count|objectives|target|constraints|input_constraints|bounds|refit|" +
  "forget|confirm|log|relations|options[.\\w]*";
const PATH = String.raw`(?:\[(?:\d+|'.*?'|".*?")\])*`;
const PLACE = new RegExp(`^(?:x, y|(${NAMES})(${PATH})): `);
const FIELDS = { bounds: "Bounds", constraints: "Limits", target: "Target", count: "How many" };
const PHRASES = [
  [/^the stored goal does not fit version \d+: /, "The stored goal does not fit this model. "],
  [/is listed in `log`/g, "is on a logarithmic scale"],
  [/is listed in `integer`/g, "takes whole numbers"],
  [
    /, given `fixed`(,| and) `pending`( and any `input_constraints`)?/g,
    " that are not open trials",
  ],
  [/Without stated `bounds`, they keep the rows' range/g, "Refit and bounds can widen the search"],
  [/use `minimize` or `maximize`/g, "choose Minimise or Maximise"],
  [/mark it in `failed`/g, "tick Failed"],
  [/, or list the column in `categorical` or `ignore`|, or list the column in `ignore`/g, ""],
  [/; list the column of states in `ignore`/g, ""],
  [/belongs in `noise_std`[^;]*; name it there, or remove it/g, "fits no one output; rename it"],
  [/, or distil without the option/g, ""],
  [/bounds \[None, (.*?)\]/g, "bounds, which end at $1"],
  [/bounds \[(.*?), None\]/g, "bounds, which start at $1"],
  [/lies between -(?:inf|1e\+38) and/g, "is at most"],
  [/lies between (\S+) and (?:inf|1e\+38)/g, "is at least $1"],
  [/(give it as the bound .*), or widen the bounds/g, "or $1"],
  [/^(?=\d+ appears more than once, but a trial)/, "Trial "],
  [/open it with distill.load, or upload it/g, "to upload it, drop it under Models"],
  [/\b[xy]\[('.*?'|".*?")\](?=: )/g, "column $1"],
  [/with shared_kernel/g, "in this model"],
  [
    /, or observe the other rows as a table of their own/g,
    ", or drop the other rows as a file of their own",
  ],
  [/`(bounds|steps|input_constraints)`/g, (_, name) => name.replace("input_", "")],
];

/**
 * Return the message of `error`. For a request with rows, `labels` name them, and `inputs` and
 * `outputs` are the model's columns.
 */
export function inLoopWords({ message, code }, { labels = [], inputs = [], outputs = [] } = {}) {
  if (Object.hasOwn(BY_CODE, code)) return BY_CODE[code](message);
  const placed = message.replace(PLACE, (_, field, path = "") => {
    const steps = [...path.matchAll(/\[(?:(\d+)|['"](.*?)['"])\]/g)];
    const [row, column] = steps.flatMap(([, position]) => position ?? []);
    const names = steps.flatMap(([, , name]) => name ?? []);
    const columns = field === "x" ? inputs.map(({ name }) => name) : outputs;
    const parts = FIELDS[field]
      ? [[FIELDS[field], ...names].join(" of ")]
      : [labels[row], ...names, columns[column]].filter(Boolean);
    return parts.length ? `${parts.join(", ")}: ` : "";
  });
  const numbered = placed.replace(/^row (\d+):/, (all, row) =>
    labels[row] ? `${labels[row]}:` : all,
  );
  return PHRASES.reduce((text, pair) => text.replace(...pair), numbered);
}

/** Return the result of `request`, and reword its refusal with `inLoopWords`. */
export async function worded(request, columns) {
  try {
    return await request;
  } catch (error) {
    if (error instanceof ServiceError) error.message = inLoopWords(error, columns);
    throw error;
  }
}
