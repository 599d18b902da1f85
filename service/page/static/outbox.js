// Sends rows to POST /observe so that each is stored once, even if an answer is lost.
//
// A request is kept, with its Idempotency-Key, until the service has said what became of it. It is
// repeated unchanged before anything else is sent.

import { call, freshKey } from "./api.js";
import { h, warnings } from "./dom.js";
import { counted } from "./format.js";
import { worded } from "./refusals.js";
import { memory } from "./typed.js";
import { inPageWords } from "./wording.js";

// These refusals come before the service looks for an earlier attempt, so they say nothing of it.
const UNDECIDED = [401, 403, 408, 429];

/** Return the outbox of one form. `stored(sources)` is called once rows are stored. */
export function outbox(view, form, stored = () => {}) {
  const store = memory(`${view.name} outbox ${form}`);

  // Once every version from a request's time is gone, the name may be another model's. The request
  // is then given up, and its rows are the user's to send again or to remove.
  function pending() {
    const request = store.get("request");
    const isCurrent = view.state().head.versions.some((version) => version <= request?.version);
    return isCurrent ? request : { labels: [], sources: [] };
  }

  /** Repeat the request that has no answer, if there is one. Returns the answers, as a list. */
  async function settle() {
    const { body, key, labels, sources } = pending();
    if (!body) return [];
    try {
      const request = call("observe", { method: "POST", body, key });
      const answer = await worded(request, { ...view, labels });
      store.clear();
      stored(sources);
      return [{ ...answer, labels }];
    } catch (error) {
      const isRefused = error.code && error.status < 500 && !UNDECIDED.includes(error.status);
      if (isRefused) store.clear();
      else error.message += " Try again: no row can be stored twice.";
      throw error;
    }
  }

  /**
   * Send `rows`, each with its `x`, `y`, `noise_variance`, `failed` and `label`. Either all or
   * none have a `trial`. `source` is the form's own name for a row. Call `settle` first. A request
   * with a `baseVersion` may be discarded instead, since it and a later one cannot both be stored.
   */
  function send(rows, baseVersion) {
    const column = (key) => rows.map((row) => row[key]);
    // Values go by name, since a version that has other columns may be serving by now.
    const named = (names, key) =>
      column(key).map((values) => Object.fromEntries(names.map((name, i) => [name, values[i]])));
    const hasNoise = rows.some((row) => row.noise_variance.some((noise) => noise !== null));
    const body = JSON.stringify({
      model: view.name,
      x: named(
        view.inputs.map(({ name }) => name),
        "x",
      ),
      y: named(view.outputs, "y"),
      failed: column("failed"),
      noise_variance: hasNoise ? named(view.outputs, "noise_variance") : null,
      trials: column("trial").filter(Boolean),
      repeats: "keep",
      base_version: baseVersion,
    });
    store.set("request", {
      body,
      key: freshKey(),
      version: view.state().version,
      labels: column("label"),
      sources: column("source"),
    });
    return settle();
  }

  return { settle, send, pending, discard: store.clear };
}

/** Build the notice of what the `answers` of an outbox say. */
export function receipt(answers) {
  const count = answers.flatMap(({ ids }) => ids).length;
  const notes = answers.flatMap(({ warnings: said, labels }) =>
    said.map((note) =>
      inPageWords(
        note.replace(/^row (\d+) \(id (\d+)\)/, (_, i, id) => `${labels[i]}, now row ${id}`),
      ),
    ),
  );
  const said = h("p", `Recorded ${counted(count, "row")}.`);
  return [h("div.notice.yes", { role: "status" }, said), warnings(notes)];
}
