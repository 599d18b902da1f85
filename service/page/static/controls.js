// What the views share: links between them, buttons that call the service, and paged lists.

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

/** Runs `work` unless `button` is busy, and shows a refusal in `place`. It keeps its focus. */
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

/** `draw(items)` of the `first` page's `key`, and of more from `load(after)` on request. */
export function paged(first, key, load, draw) {
  const [list, trouble] = [h("div"), h("div")];
  let [items, next] = [[], null];
  const more = action("Show more", trouble, async () => add(await load(next)));
  function add(page) {
    [items, next] = [[...items, ...page[key]], page.next];
    keepingFocus(all, () => {
      more.hidden = next === null;
      fill(list, draw(items));
    });
  }
  const all = h("div.stack", list, h("div.actions", more), trouble);
  add(first);
  return all;
}

/** A place to choose a file. One that is dropped anywhere in the view comes to `take` too. */
export function dropZone(label, invitation, take, signal) {
  const picker = h("input", { type: "file", "aria-label": label });
  picker.addEventListener("change", () => {
    if (picker.files[0]) take(picker.files[0]);
    picker.value = ""; // Or the same file could not be chosen again once it is mended.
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
