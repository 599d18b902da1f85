// What the forms that start a model share: its name, the consent to replace a model of that name,
// and a submission that makes one job however often it is repeated.
//
// Consent is given for one version, which the request names as its `base_version`. The service
// holds the request to that when it arrives, and a job again when it publishes.

import { call, freshKey } from "./api.js";
import { bound, refuse } from "./bound.js";
import { formFor, modelLink } from "./controls.js";
import { field, fill, h, keepingFocus } from "./dom.js";
import { saveDraft } from "./draft.js";
import { counted } from "./format.js";

const NAME = /^[A-Za-z0-9][\w.-]{0,127}$/;
const CHOOSE = "Choose another name, or tick the box to replace that model.";

/** Return a model's name that resembles a file's. */
export function nameFor(file) {
  const stem = file.name.replace(/(-v\d+(?=\.distill$))?(\.[a-z]+)?(\.gz)?$/i, "");
  const plain = stem
    .normalize("NFKD")
    .replace(/\p{M}/gu, "")
    .replace(/[^\w.-]+/g, "-");
  return plain.replace(/^[_.-]+|-+$/g, "").slice(0, 128) || "model";
}

/**
 * Build the `field` for the model's name, and the `notice` that asks before a model is replaced,
 * with a sentence on any further `effect` of that. `read()` gives the request's fields.
 */
export function nameField(draft, effect = "") {
  const control = bound(h("input", { maxlength: 128, autocomplete: "off" }), draft.values, "name");
  const notice = h("div");
  const typed = () => control.value.trim();
  let existing = null;

  async function lookUp() {
    const name = typed();
    const model = NAME.test(name) ? await call(`models/${name}`).catch(() => null) : null;
    if (name !== typed()) return;
    existing = model;
    keepingFocus(notice, () => fill(notice, model && question(model)));
  }

  function question({ name, serving, observations }) {
    const box = h("input", {
      type: "checkbox",
      checked: draft.consent?.name === name,
      oninput: () => (draft.consent = box.checked ? { name, version: serving ?? 0 } : null),
    });
    const lost = observations ? `, without its ${counted(observations, "observation")}` : "";
    const kept = `Its versions are kept, but this one would serve${lost}.`;
    return h(
      "div.notice.caution",
      h("p", `A model named ${name} exists. ${kept} ${effect}`),
      h("label.check", box, `Replace ${name} with a new version`),
    );
  }

  function read() {
    const name = typed();
    if (!NAME.test(name)) {
      refuse(
        control,
        "type letters from A to Z, digits, - or _, and begin with a letter or digit.",
      );
    }
    const replace = draft.consent?.name === name;
    // After a request that got no answer, the model may be that request's own.
    if (!replace && existing?.name === name && !draft.sent) throw new Error(CHOOSE);
    return { name, replace, base_version: replace ? draft.consent.version : 0 };
  }

  /** Return a message for the service's refusal of the name, or null for any other error. */
  async function explain({ code }) {
    if (code === "name_in_use") {
      const remedy = "Choose another name, or wait for that job. It is listed under Jobs.";
      return `A job is already making a model named ${typed()}. ${remedy}`;
    }
    if (code !== "version_conflict") return null;
    const change = draft.consent ? "has changed since you ticked the box" : "exists already";
    draft.consent = null;
    saveDraft(draft);
    await lookUp();
    if (!existing) return `The model ${typed()} is no longer there to replace. Send this again.`;
    return `The model ${typed()} ${change}, and was left as it is. ${CHOOSE}`;
  }

  control.addEventListener("input", () => {
    draft.consent = null;
    fill(notice);
    lookUp();
  });
  lookUp();
  return { field: field("Model name", control), notice, read, explain };
}

/**
 * Build a form that saves its `draft` at each change. Its `button` runs `submit`, and `reword` puts
 * the service's errors in the form's words. `name` is its `nameField`.
 */
export function draftForm(draft, { button, name, submit, reword }, ...children) {
  const [errorArea, actions] = [h("div"), h("div.actions", button)];

  async function work() {
    for (const control of form.elements) control.ariaInvalid = null;
    try {
      await submit();
    } catch (error) {
      if (error.status) error.message = (await name.explain(error)) ?? reword(error.message);
      // In a long form, the message and its control must be on the screen together.
      const entry = error.control?.closest(".entry");
      if (entry) entry.after(errorArea);
      else actions.before(errorArea);
      throw error;
    }
  }

  const form = formFor(button, errorArea, work, children, errorArea, actions);
  form.classList.add("draft");
  form.addEventListener("input", () => saveDraft(draft));
  return form;
}

/**
 * Post `body` as a job, and show the job. `contents` is text that differs whenever the body does.
 * A request that got no answer is repeated under its key, and any other gets a new one.
 */
export async function startJob(draft, body, contents) {
  const isRepeat = draft.sent?.contents === contents;
  if (!isRepeat) draft.sent = { contents, key: freshKey() };
  saveDraft(draft);
  const address = location.hash;
  let job;
  try {
    job = await call("distill", { method: "POST", body, key: draft.sent.key });
  } catch (error) {
    if (error.status >= 400 && error.status < 500) saveDraft(Object.assign(draft, { sent: null }));
    throw error;
  }
  // The first request's model may have been deleted since, and its job then stands for nothing.
  const isSpent = isRepeat && job.state === "succeeded" && !(await linkAfter(job));
  saveDraft(Object.assign(draft, { sent: null, job: isSpent ? null : job.id }));
  if (isSpent) return startJob(draft, body, contents);
  if (location.hash === address) location.hash = `#/jobs/${job.id}`;
}

/**
 * Return the address of what a job published, or null if that has been deleted. The address names
 * a version only if the serving one neither is that version nor is built on it.
 */
export async function linkAfter({ name, version }) {
  let model;
  try {
    model = await call(`models/${name}`);
  } catch (error) {
    if (error.code === "unknown_model") return null;
    throw error;
  }
  const parents = new Map();
  let ancestor = model.serving;
  while (ancestor > version && model.versions.includes(ancestor)) {
    if (!parents.has(ancestor)) {
      const query = { after: ancestor + 1, limit: 1000 };
      const { versions } = await call(`models/${name}/versions`, { query });
      for (const row of versions) parents.set(row.version, row.parent);
    }
    ancestor = parents.get(ancestor);
  }
  // Where the line of parents ends at a deleted version, the serving one is the better guess.
  if (ancestor >= version) return modelLink(name);
  return model.versions.includes(version) ? modelLink(name, version) : null;
}
