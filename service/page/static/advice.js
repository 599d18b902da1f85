// The service's advice names the fields of its API. Here it names the controls of the forms that
// start a model.

import { inReadingWords } from "./reading.js";

const QUOTED = String.raw`('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")`;
/** Match the path to one column's part of a field, such as `bounds['load']`. */
const at = (field) => new RegExp(String.raw`\b${field}\[${QUOTED}\](\[\d+\])*`, "g");

const SHARED = [
  [/^(dataset|goal): /, ""],
  [/\binput_constraints\[(\d+)\][.\w]*/g, (_, i) => `Constraint ${Number(i) + 1}`],
  [/\binput_constraints:/g, "Constraints:"],
  [/the `input_constraints`/g, "the constraints"],
  [at("bounds"), "Lowest and Highest of $1"],
  [at("steps"), "Step of $1"],
];

const CAMPAIGN = [
  [at("target"), "Target of $1"],
  [at("constraints"), "At least and At most of $1"],
  [/use `minimize` or `maximize`/, "choose the objective Minimise or Maximise"],
  [/\binput_names:/, "Factors:"],
  [/\boutput_names:/, "Outputs:"],
  [/ With the option shared_kernel.*/, ""],
];

const MORE = "under More settings";
const FILE = [
  [/start from a dataset that has no rows/, "press Start a campaign"],
  [/open it with distill.load, or upload it/, "unpack it, and choose it again"],
  [/give its arrays to distill.Dataset/, "save the table as CSV, Excel, Parquet or JSON"],
  [/: (target|noise_std|noise_variance): (?=column )/, ": "],
  [/has no column left for a target/, "has no target; give a column the role Target"],
  [
    /, which belongs in `noise_std` or, squared, in `noise_variance`/g,
    ", so give it the role Noise std, or Noise variance if it is squared",
  ],
  [
    /If it is not the noise, name the inputs in `inputs`(, and the output in `target`)?/,
    "If it is not the noise, set it to Input or Target",
  ],
  [
    /Name the inputs in `inputs`(, and the output in `target`)?/,
    "Choose a role for each one that is Undecided",
  ],
  [/list it in `include`, or name the `inputs`/g, "choose another role for it, or press Confirm"],
  [
    /( is an input, but .*; )list it in `include` if it is an input/,
    "$1press Confirm if it is one",
  ],
  [/list (it|a column of it) in `include` if it is an input/g, "set $1 to Input if it is one"],
  [/name the output in `target`/g, "set the output's role to Target"],
  [/give it in `noise_(std|variance)`/g, "give it the role Noise $1"],
  [/Give each row its `noise_variance`/g, "Give a column the role Noise std"],
  [/but `noise_variance` states it/g, "but a column has the role Noise std or Noise variance"],
  [/list (it|the output) in `log`/g, "mark $1 as Log"],
  [/is listed in `log`/g, "is marked as Log"],
  [/is listed in `integer`/g, "is marked as Whole number"],
  [/list (it|the column) in `categorical` or `ignore`/gi, "set $1 to Categorical input or Ignored"],
  [/list the column in `categorical`/g, "set the column to Categorical input"],
  [/list the column in `target`, `ignore` or `categorical`/g, "make it a Target, or Ignored"],
  [/list (it|some|the [a-z ]+?) in `ignore`/gi, "set $1 to Ignored"],
  [/if it need not hold, set `input_constraints` to \[\]/g, "add rows that break it if it may"],
  [/not `in_domain`/g, "outside the domain"],
  [/the option `robust`/g, `Outliers, ${MORE},`],
  [/robust=False turns/g, `Outliers, ${MORE}, turns`],
  [/log=\[\] turns/g, `Logarithms, ${MORE}, turns`],
  [/noise='constant' turns/g, `Noise, ${MORE}, turns`],
  [at("[xy]"), "column $1"],
  [/^options\.noise:/, "Noise:"],
  [/^options(?:\.(\w+))?:/, (_, option) => (option ? `Options, ${option}:` : "Options:")],
];

const reworded = (message, phrases) =>
  phrases.reduce((text, pair) => text.replace(...pair), message);

/** Word a message for the form for a table or a GP spec. */
export function inFormWords(message) {
  return inReadingWords(reworded(message, [...SHARED, ...FILE])).replaceAll("`", "");
}

/** Word a message for the form that starts a campaign. */
export function inCampaignWords(message) {
  return inFormWords(reworded(message, [...SHARED, ...CAMPAIGN]));
}
