// Saves the form for a new model, so that neither a reload nor a failed job loses it. The choices
// are kept in sessionStorage. The file is too large for that, so it is kept in IndexedDB.

import { freshKey } from "./api.js";

const DRAFT = "gp-distill draft";
const STORE = "files";

let file = null;

/**
 * Start a draft for the `chosen` file, and keep the earlier choices if its name is the same. A
 * draft's `columns` are `[name, {role, of, log, integer}]` pairs, and its `fields` are the
 * controls' values.
 */
export function startDraft(chosen) {
  const before = choices();
  const kept = before?.file === chosen.name ? before : { columns: [], fields: {} };
  const draft = { ...kept, replace: false, file: chosen.name, id: freshKey(), key: freshKey() };
  file = chosen;
  saveDraft(draft);
  files("readwrite", (store) => store.put({ id: draft.id, file }, DRAFT));
  return { draft, file };
}

export async function lastDraft() {
  const draft = choices();
  if (draft && !file) {
    const stored = await files("readonly", (store) => store.get(DRAFT));
    file = stored?.id === draft.id ? stored.file : null;
  }
  return { draft, file };
}

export function saveDraft(draft) {
  sessionStorage.setItem(DRAFT, JSON.stringify(draft));
}

/** Delete the draft. If `job` is given, do so only if the draft started that job. */
export function forgetDraft(job) {
  if (job && choices()?.job !== job) return;
  file = null;
  sessionStorage.removeItem(DRAFT);
  files("readwrite", (store) => store.delete(DRAFT));
}

function choices() {
  return JSON.parse(sessionStorage.getItem(DRAFT));
}

/**
 * Call `use` with the IndexedDB store, and return its result. Return null if the browser forbids
 * storage; the user must then choose the file again.
 */
async function files(mode, use) {
  const done = (request) =>
    new Promise((resolve, reject) => {
      request.onsuccess = () => resolve(request.result);
      request.onerror = reject;
    });
  try {
    const opening = indexedDB.open(DRAFT);
    opening.onupgradeneeded = () => opening.result.createObjectStore(STORE);
    return await done(use((await done(opening)).transaction(STORE, mode).objectStore(STORE)));
  } catch {
    return null;
  }
}
