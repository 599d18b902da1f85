// Keeps a model's view in step with the service, which other people and programs change too.

import { call, pause } from "./api.js";

const POLL_SECONDS = 2;

/**
 * Read the state of the version `asked`, or by default of the serving one. `model` is its summary,
 * or null if it is damaged, and `campaign` is null unless it serves. What never changes for a
 * version is taken from the `last` state.
 */
export async function readState(name, asked, signal, last) {
  const get = (path, version) => call(path, { query: { version }, signal });
  const head = await get(`models/${name}`, asked);
  const version = head.version ?? head.versions.at(-1);
  const state = { head, version, isServing: version === head.serving };
  const isKnown = last?.model && last.version === version;
  try {
    const [model, rows, campaign] = await Promise.all([
      isKnown ? last.model : get(`page/models/${name}`, version),
      isKnown ? last.rows : get(`models/${name}/rows`, version).then(asRecords),
      state.isServing ? get(`page/models/${name}/campaign`) : null,
    ]);
    return { ...state, model, rows, campaign };
  } catch (error) {
    if (error.code !== "damaged") throw error;
    return { ...state, model: null, damage: error.message };
  }
}

function asRecords({ id: ids, x, y, failed }) {
  return ids.map((id, k) => ({ id, x: x[k], y: y[k], failed: failed[k] }));
}

/**
 * Call `step` every few seconds, and whenever the user comes back to the tab. Returns a function
 * that calls it at once. No two calls overlap, so an older state never replaces a newer one.
 */
export function keepUp(step, signal) {
  let latest = Promise.resolve();
  const update = (...given) => (latest = latest.then(() => signal.aborted || step(...given)));
  async function poll() {
    while ((await pause(POLL_SECONDS), !signal.aborted)) {
      if (!document.hidden) await update();
    }
  }
  poll();
  document.addEventListener("visibilitychange", () => document.hidden || update(), { signal });
  return update;
}

/**
 * Return a function that calls `draw` only when its arguments differ from those of the last call.
 * A draw that has failed calls that function's `again()`, so that the next call is not left out.
 */
export function onChange(draw) {
  let drawn;
  function drawIfChanged(...given) {
    const now = JSON.stringify(given);
    if (now === drawn) return;
    drawn = now;
    draw(...given);
  }
  return Object.assign(drawIfChanged, { again: () => (drawn = null) });
}
