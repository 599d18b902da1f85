// The service's advice names the keywords of its API. Here it is worded for a model's report.

// This matches advice on reading a table, such as "list it in `keep` if it is an input", to the end
// of its clause.
const TABLE_ADVICE =
  /\b(?:list|name|give|set) (?:(?!\b(?:list|name|give|set) )[^.;`])*`\w+`(?:[^.;]|\.(?=\S))*/gi;
const CHOSE = "[ under What the teacher chose]";
const REFIT = "[ under Refit and bounds]";
const ROWS = "[ under Rows]";

// In a replacement, what stands in square brackets names a card, and is left out without the cards.
const PHRASES = [
  // The teacher's choices
  [/(?:; )?(log=\[\]|noise='constant'|robust=False|a named `kernel`) turns that off/g, ""],
  [
    /(?:the|a dataset's) option `robust` (?:sets them aside and names them|leaves them out)/g,
    `allow for suspect rows${CHOSE}`,
  ],
  [
    /a point that breaks it is not `in_domain`/g,
    "a point that breaks it is outside the model's domain",
  ],
  [/set `input_constraints` to \[\]/g, `drop it${CHOSE}`],
  [
    /the `input_constraints`; check their units/g,
    "the constraints; check their units, and distil the table anew",
  ],
  [/x\[(.*?)\] is listed in `integer`/g, "$1 is marked as a whole number"],
  [/is listed in `log`/g, "is modelled as its logarithm"],
  // Rows
  [/\brow \d+ \(id (\d+)\)/g, "the row with the id $1"],
  [/Distil again with forget=\[\d+\] (.*) with confirm=\[\d+\]/g, `Forget it${ROWS} $1 confirm it`],
  [/distil again with forget=\[\d+\]/g, `forget it${ROWS}`],
  [/you distil again with confirm=\[\d+\]/g, `you confirm it${ROWS}`],
  [
    /Distilling again widens that relation, given confirm=\[\d+\] or (\d+) such rows/g,
    `A refit widens that relation once there are $1 such rows, or you can drop it${CHOSE}`,
  ],
  [/(confirm (?:it if it is|those that are) right)/g, "$1[, with the buttons under Rows]"],
  // New results
  [/set `repeats` to 'keep'/g, "send only those[, with the box under New results ticked]"],
  [/mark it in `failed`/g, "write failed as its result"],
  // Refits and bounds
  [/distil again with refit|refit to fit it|distil it again/g, `refit it${REFIT}`],
  [/refit once there are more/g, `refit it${REFIT} once there are more`],
  [/counts once the model is distilled again/g, `counts once the model is refitted${REFIT}`],
  [/or by POST \S+\/redistill/g, `or when you refit it${REFIT}`],
  [/, which are \[low, high\] for each input/g, `; correct them${REFIT}`],
  [/above target_kl = /g, "above the target of "],
  [
    /Try narrower bounds,? (?:or )?/g,
    `Try narrower bounds${REFIT}, or distil the table anew with `,
  ],
  [/a larger max_seconds/g, "more time"],
  [/features 'auto'/g, "any kind of features"],
  [/, and has no gate; use 'fkl'/g, ", and has no gate"],
  // What only a new table or GP can change
  [
    /train or distil again with the option `window`, such as window=(\d+)/g,
    "distil the table anew with a window, of $1 rows for example",
  ],
  [
    /train anew from a dataset without one, or from a spec with `fitted_noise_variance`/g,
    "distil the table anew without stating it",
  ],
  [/name the output in `target`/g, "choose the output as you distil the table anew"],
  [
    /(Name the inputs in `inputs`)?, and the output in `target`/g,
    "Choose the inputs and the output as you distil the table anew",
  ],
  [/, train anew/g, ", distil the table anew"],
  [
    /which belongs in `noise_std` or, squared, in `noise_variance`/g,
    "and not like an input or an output",
  ],
  [
    /leave it out of x, or list it in `keep`/g,
    "to leave it out or to settle that, distil the table anew",
  ],
  [/came from `from_posterior`, and (does not keep its teacher).*/g, "$1."],
  [/; give it `candidates` that keep it/g, ""],
  [/`suggest` may/g, "suggestions may"],
];

/** Word `message` for the serving version's page, which has the cards that can act on it. */
export function inPageWords(message) {
  return reworded(message, "$1");
}

/** Word `message` without naming any card, for another version or for the standalone report. */
export function inPlainWords(message) {
  return reworded(message, "");
}

function reworded(message, cards) {
  const said = PHRASES.reduce(
    (text, [phrase, words]) => text.replace(phrase, words.replace(/\[(.*?)\]/g, cards)),
    message,
  );
  return said.replace(TABLE_ADVICE, (advice) => {
    const condition = / (if [^,]*)/.exec(advice)?.[1];
    const words = `${condition ? `${condition}, say so as you` : "to settle that,"} distil the table anew`;
    return /^[A-Z]/.test(advice) ? words[0].toUpperCase() + words.slice(1) : words;
  });
}
