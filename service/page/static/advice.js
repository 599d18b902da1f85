// The service's advice names the fields of its API. Here it names the controls of the forms that
// start a model.

const PHRASES = [
  [
    /list it in `keep`, or name the `inputs`/g,
    "set it to Ignored, or add it to Keep under More settings",
  ],
  [
    /Name the inputs in `inputs`(, and the output in `target`)?/g,
    "Set each of them to Ignored or Target, or add it to Keep under More settings",
  ],
  [/list it in `keep` if it is an input/g, "set it to Input if it is one"],
  [/name the output in `target`/g, "set the output's role to Target"],
  [/belongs in `noise_std`/g, "has the role Noise std"],
  [/Give each row its `noise_variance`/g, "Give a column the role Noise std"],
  [/list (it|the output) in `log`/g, "mark $1 as Log"],
  [/is listed in `log`/g, "is marked as Log"],
  [/is listed in `integer`/g, "is marked as Whole number"],
  [/list (it|the column) in `categorical` or `ignore`/gi, "set $1 to Categorical input or Ignored"],
  [/list (it|some|the column|the emptiest columns) in `ignore`/gi, "set $1 to Ignored"],
  [/or set `replace`/g, "or tick the box that replaces it"],
];
const SETTINGS = {
  bounds: "Bounds",
  decimal: "Decimal mark",
  encoding: "Encoding",
  keep: "Keep",
  missing: "Missing",
  sheet: "Sheet",
  skip_rows: "Skip rows",
};
const SETTING = new RegExp(`\`(${Object.keys(SETTINGS).join("|")})\``, "g");

export function inFormWords(message) {
  const said = PHRASES.reduce((text, pair) => text.replace(...pair), message);
  return said.replace(SETTING, (_, name) => `${SETTINGS[name]} (under More settings)`);
}
