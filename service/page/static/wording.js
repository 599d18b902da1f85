// The service's advice names the fields of its API. Here it names the page's controls.

const PHRASES = [
  [/the option `robust`/g, '{"robust": true} under Options'],
  [/log=\[\] turns/g, "Logarithms, under More settings, turns"],
  [/noise='constant' turns/g, '{"noise": "constant"} under Options turns'],
  [/robust=False turns/g, '{"robust": false} under Options turns'],
  [/distil again with forget=\[\d+\]/g, "press Forget beside it under Rows"],
  [
    /Distil again with forget=\[\d+\] (.*) with confirm=\[\d+\]/g,
    "Under Rows, press Forget $1 Confirm",
  ],
  [/set `repeats` to 'keep'/g, "tick the box under New results, and send only those"],
  [/mark it in `failed`/g, "write failed as its result"],
];

export function inPageWords(message) {
  return PHRASES.reduce((text, pair) => text.replace(...pair), message);
}
