// Saves the forms that start a model, so that neither a reload nor a failed job loses them. There
// is one draft of each kind, "file" and "campaign", in sessionStorage. A file is too large for
// that, so it is kept in IndexedDB.

import { freshKey } from "./api.js";

const KINDS = ["file", "campaign"];
const SHOWN = "gp-distill draft shown";
const DATABASE = "gp-distill draft";
const STORE = "files";

const keyOf = (kind) => `gp-distill draft of a ${kind}`;
const stored = (kind) => JSON.parse(sessionStorage.getItem(keyOf(kind)));

let file = null;

/** Start a draft for the `chosen` file, and keep the earlier choices if its name is the same. */
export function startFileDraft(chosen) {
  const before = stored("file");
  const kept = before?.file === chosen.name ? before.values : {};
  const draft = startDraft({ kind: "file", file: chosen.name, values: kept });
  file = chosen;
  files("readwrite", (store) => store.put({ id: draft.id, file }, DATABASE));
  return draft;
}

/** Return the draft of a campaign, which is a new one if there is none. */
export function campaignDraft() {
  sessionStorage.setItem(SHOWN, "campaign");
  return stored("campaign") ?? startDraft({ kind: "campaign", values: {} });
}

/** Return the draft that was shown last, or null. */
export function lastDraft() {
  return stored(sessionStorage.getItem(SHOWN));
}

/** Return the file of a `draft`, or null if the browser has not kept it. */
export async function fileOf(draft) {
  if (!file) {
    const kept = await files("readonly", (store) => store.get(DATABASE));
    file ??= kept?.id === draft.id ? kept.file : null;
  }
  return file;
}

/** Save a draft, unless it has been deleted or another has taken its place. */
export function saveDraft(draft) {
  if (stored(draft.kind)?.id !== draft.id) return;
  sessionStorage.setItem(keyOf(draft.kind), JSON.stringify(draft));
}

export function deleteDraft(draft) {
  if (stored(draft.kind)?.id !== draft.id) return;
  sessionStorage.removeItem(keyOf(draft.kind));
  if (draft.kind !== "file") return;
  file = null;
  files("readwrite", (store) => store.delete(DATABASE));
}

/** Delete the draft that started `job`, or else every draft. Return whether there was one. */
export function forgetDraft(job) {
  const drafts = KINDS.map(stored).filter((draft) => draft && (!job || draft.job === job));
  drafts.forEach(deleteDraft);
  return drafts.length > 0;
}

/**
 * Store a new draft. Its `values` hold what was typed. It later gains `consent`, the version that
 * it may replace; `sent`, a request that got no answer; and the id of its `job`.
 */
function startDraft(fields) {
  const draft = { ...fields, id: freshKey() };
  sessionStorage.setItem(keyOf(draft.kind), JSON.stringify(draft));
  sessionStorage.setItem(SHOWN, draft.kind);
  return draft;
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
    const opening = indexedDB.open(DATABASE);
    opening.onupgradeneeded = () => opening.result.createObjectStore(STORE);
    return await done(use((await done(opening)).transaction(STORE, mode).objectStore(STORE)));
  } catch {
    return null;
  }
}
