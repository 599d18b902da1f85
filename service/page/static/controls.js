// The controls that views share: links, buttons that call the service, and paged lists.

import { fill, h, keepingFocus, problem } from "./dom.js";
import { inPageWords } from "./wording.js";

const TONES = { succeeded: "yes", failed: "no", running: "busy" };

export const modelLink = (name, version) => `#/models/${name}${version ? `/${version}` : ""}`;
export const isActive = (job) => ["queued", "running"].includes(job.state);

export function heading(text, ...beside) {
  return h("div.title", h("h1", { tabindex: -1 }, text), beside);
}

export function stateBadge(job) {
  return h(`span.badge.${TONES[job.state] ?? "plain"}`, job.state);
}

/**
 * Run `work` unless `button` is busy, and show any error in `place`. The button is marked busy and
 * not disabled, so that it keeps the focus.
 */
export async function attempt(button, place, work) {
  if (button.ariaBusy) return;
  button.ariaBusy = "true";
  fill(place);
  try {
    await work();
  } catch (error) {
    fill(place, problem(inPageWords(error.message))).scrollIntoView({ block: "nearest" });
  }
  button.ariaBusy = null;
}

export function action(label, place, work, attributes = {}) {
  const onclick = () => attempt(button, place, work);
  const button = h("button", { type: "button", onclick, ...attributes }, label);
  return button;
}

/**
 * Build a list with a "Show more" button. `first[key]` holds the first items, `load(after)` fetches
 * the next page, and `draw(items)` renders them all.
 */
export function paged(first, key, load, draw) {
  const [list, errorArea] = [h("div"), h("div")];
  let [items, next] = [[], null];
  const more = action("Show more", errorArea, async () => add(await load(next)));
  function add(page) {
    [items, next] = [[...items, ...page[key]], page.next];
    keepingFocus(all, () => {
      more.hidden = next === null;
      fill(list, draw(items));
    });
  }
  const all = h("div.stack", list, h("div.actions", more), errorArea);
  add(first);
  return all;
}

/** Build a file picker that calls `take(file)`, also for a file dropped anywhere in the view. */
export function dropZone(label, invitation, take, signal) {
  const picker = h("input", { type: "file", "aria-label": label });
  picker.addEventListener("change", () => {
    if (picker.files[0]) take(picker.files[0]);
    picker.value = ""; // This lets the user choose the same file again after correcting it.
  });
  const kinds = h("span", "CSV, Excel, Parquet or JSON");
  const zone = h("label.drop", picker, h("strong", invitation), kinds);
  for (const type of ["dragover", "dragleave", "drop"]) {
    const listener = (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      zone.classList.toggle("over", type === "dragover");
      if (type === "drop" && event.dataTransfer.files[0]) take(event.dataTransfer.files[0]);
    };
    addEventListener(type, listener, { signal });
  }
  return zone;
}
