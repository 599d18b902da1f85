// What the views share: links between them, buttons that call the service, and paged lists.

import { fill, h, problem } from "./dom.js";

const TONES = { succeeded: "yes", failed: "no", running: "busy" };

export const modelLink = (name, version) => `#/models/${name}${version ? `/${version}` : ""}`;
export const isActive = (job) => ["queued", "running"].includes(job.state);

export function heading(text, ...beside) {
  return h("div.title", h("h1", { tabindex: -1 }, text), beside);
}

export function stateBadge(job) {
  return h(`span.badge.${TONES[job.state] ?? "plain"}`, job.state);
}

/** Runs `work` unless `button` is busy, and shows a refusal in `place`. It keeps its focus. */
export async function attempt(button, place, work) {
  if (button.ariaBusy) return;
  button.ariaBusy = "true";
  fill(place);
  try {
    await work();
  } catch (error) {
    fill(place, problem(error.message));
  }
  button.ariaBusy = null;
}

export function action(label, place, work, attributes = {}) {
  const onclick = () => attempt(button, place, work);
  const button = h("button", { type: "button", onclick, ...attributes }, label);
  return button;
}

/** `draw(items)` of the `first` page's `key`, and of more from `load(after)` on request. */
export function paged(first, key, load, draw) {
  const [list, trouble] = [h("div"), h("div")];
  let [items, next] = [[], null];
  const more = action("Show more", trouble, async () => add(await load(next)));
  function add(page) {
    [items, next] = [[...items, ...page[key]], page.next];
    more.hidden = next === null;
    fill(list, draw(items));
  }
  add(first);
  return [list, more, trouble];
}
