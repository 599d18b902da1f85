// The controls that views share: links, buttons that call the service, and paged lists.

import { fill, h, keepingFocus, problem } from "./dom.js";

const TONES = { succeeded: "yes", failed: "no", running: "busy" };

export const modelLink = (name, version) => `#/models/${name}${version ? `/${version}` : ""}`;
export const isActive = (job) => ["queued", "running"].includes(job.state);

export function heading(text, ...beside) {
  return h("div.title", h("h1", { tabindex: -1 }, text), beside);
}

export function stateBadge(job) {
  return h(`span.badge.${TONES[job.state] ?? "plain"}`, job.state);
}

/** An error that the user can settle. Each answer is a label, and a function that applies it. */
export class Question extends Error {
  constructor(message, answers) {
    super(message);
    this.answers = answers;
  }
}

/** Return work for `attempt` that first asks `question`, and runs `work` if the answer is `yes`. */
export function confirming(question, yes, work) {
  let answer = null;
  return () => {
    const given = answer;
    answer = null;
    if (given !== null) return given && work();
    throw new Question(question, [
      [yes, () => (answer = true)],
      ["Cancel", () => (answer = false)],
    ]);
  };
}

/**
 * Run `work` unless `button` is busy, and show any error's message in `place`. Once a `Question` is
 * answered, `work` runs again. The button is marked busy and not disabled, so that it keeps the
 * focus.
 */
export async function attempt(button, place, work) {
  if (button.ariaBusy) return;
  button.ariaBusy = "true";
  fill(place);
  try {
    await work();
  } catch (error) {
    const answers = (error.answers ?? []).map(([label, apply]) => {
      const onclick = () => (apply(), button.focus(), attempt(button, place, work));
      return h("button", { type: "button", onclick }, label);
    });
    const notice = problem(error.message, h("div.actions", answers));
    if (error.answers) notice.classList.replace("no", "caution");
    fill(place, notice).scrollIntoView({ block: "nearest" });
    // The focus goes to the question and not to an answer, so that a second Enter answers nothing.
    if (error.answers) Object.assign(notice, { tabIndex: -1 }).focus({ preventScroll: true });
  }
  button.ariaBusy = null;
}

/** Build a form that runs `work` as an `attempt` of its button `submit`. */
export function formFor(submit, place, work, ...children) {
  const onsubmit = (event) => {
    event.preventDefault();
    attempt(submit, place, work);
  };
  return h("form.stack", { onsubmit }, children);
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
export function dropZone({ label, invitation, kinds }, take, signal) {
  const picker = h("input", { type: "file", "aria-label": label });
  picker.addEventListener("change", () => {
    if (picker.files[0]) take(picker.files[0]);
    picker.value = ""; // This lets the user choose the same file again after correcting it.
  });
  const zone = h("label.drop", picker, h("strong", invitation), h("span", kinds));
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
