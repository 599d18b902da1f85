// The view of one job: its stages and its KL while it runs, and then its outcome.

import { inFormWords } from "./advice.js";
import { call, pause } from "./api.js";
import { action, heading, isActive, modelLink, stateBadge } from "./controls.js";
import { card, fill, h, keepingFocus, problem, warnings } from "./dom.js";
import { forgetDraft } from "./draft.js";
import { moment, number } from "./format.js";
import { klPlot } from "./plots.js";
import { linkAfter } from "./starting.js";
import { inPlainWords } from "./wording.js";

const POLL_SECONDS = 0.5;
// This key stores the stages and KL values seen of the last job, so that they survive a reload.
const WATCHED = "gp-distill job";

export async function jobView({ signal }, id) {
  const load = (wait) => call(`jobs/${id}`, { query: { wait }, signal });
  let job = await load();
  const [state, outcome, notes, errorArea, plot] = Array.from({ length: 5 }, () => h("div"));
  const [bar, stages] = [h("progress", { "aria-label": "Progress" }), h("ol.stages")];
  const now = h("p", { role: "status" });
  const cancel = action("Cancel the job", errorArea, async () =>
    show(await call(`jobs/${id}`, { method: "DELETE" })),
  );
  const progress = card("Progress", now, bar, stages, h("div.actions", cancel), errorArea);
  const kl = card("KL from the teacher", plot);
  let [watched, seen] = [JSON.parse(sessionStorage.getItem(WATCHED)), {}];

  // Whoever saw the job unfinished is taken on to its model, even after a reload.
  const wasAwaited = watched?.id === id && watched.awaited;

  function record() {
    if (watched?.id !== id || watched.attempt !== job.attempt) {
      watched = { id, attempt: job.attempt, began: null, curve: [], stages: [] };
    }
    if (job.state === "running" && job.stage !== watched.stages.at(-1))
      watched.stages.push(job.stage);
    if (job.kl !== null && job.kl !== watched.curve.at(-1)?.[1]) {
      watched.began ??= Date.now();
      watched.curve.push([(Date.now() - watched.began) / 1000, job.kl]);
    }
    watched.awaited = isActive(job);
    sessionStorage.setItem(WATCHED, JSON.stringify(watched));
  }

  function show(latest) {
    // A poll that began before the job was cancelled is out of date.
    if (seen.state && !isActive(seen)) return;
    job = latest;
    record();
    const { curve } = watched;
    const differs = (...keys) => keys.some((key) => String(job[key]) !== String(seen[key]));
    if (differs("stage", "state", "attempt"))
      fill(
        stages,
        watched.stages.map((stage) => h("li", stage)),
      );
    if (differs("kl", "attempt")) {
      const none = h("p.empty", "It is drawn once there is a student. Lower is closer.");
      const last = h("p.note", `Latest: ${number(curve.at(-1)?.[1], 2)}`);
      keepingFocus(plot, () => fill(plot, curve.length ? [klPlot(curve, "Seconds"), last] : none));
    }
    if (differs("warnings")) fill(notes, warnings(job.warnings.map(inPlainWords)));
    if (differs("state", "stage", "attempt")) {
      fill(state, stateBadge(job));
      fill(now, sentence(job));
      fill(outcome, ending(job));
    }
    bar.value = job.progress;
    stages.classList.toggle("live", job.state === "running");
    keepingFocus(progress, () => (cancel.hidden = !isActive(job)));
    kl.hidden = !isActive(job) && !curve.length;
    seen = job;
  }

  async function follow() {
    while (isActive(job) && !signal.aborted) {
      try {
        show(await load(POLL_SECONDS));
        errorArea.querySelector(".transient")?.remove();
      } catch (error) {
        fill(errorArea, h("div.transient", problem(`${error.message} Trying again…`)));
        await pause(4 * POLL_SECONDS);
      }
    }
    if (job.state === "succeeded" && !signal.aborted) await succeed(true);
  }

  async function succeed(isAwaited) {
    const isOwn = forgetDraft(id);
    const href = await linkAfter(job).catch(() => modelLink(job.name));
    if (signal.aborted) return;
    if (href && (isAwaited || isOwn)) return location.replace(href);
    const words = href === modelLink(job.name) ? "See the model" : `See version ${job.version}`;
    const next = href ? h("a", { href }, words) : "What it published has since been deleted.";
    fill(outcome, h(href ? "div.notice.yes" : "div.notice", h("p", "The job succeeded. ", next)));
  }

  show(job);
  if (job.state === "succeeded") await succeed(wasAwaited);
  if (isActive(job)) follow();
  const title = heading(
    `Distilling ${job.name}`,
    state,
    h("p", `Submitted ${moment(job.created_at)}`),
  );
  return [title, outcome, h("div.pairs", progress, kl), notes];
}

function sentence({ state, stage, attempt }) {
  if (state === "queued") return "Waiting for a worker.";
  if (state !== "running") return state === "succeeded" ? "Done." : "Stopped.";
  return `Now: ${stage}${attempt > 1 ? `, in attempt ${attempt}` : ""}. You can leave this page.`;
}

/** Say why a job published nothing, and where to go on. */
function ending(job) {
  const [href, way, reword] =
    job.kind === "redistill"
      ? [modelLink(job.name), "Back to the model", inPlainWords]
      : ["#/", "Go back to the form, and start again", inFormWords];
  const again = h("p", h("a", { href }, way));
  const kept = "Nothing was published, so what was serving still is.";
  if (job.state === "failed") {
    const cause = ["version_conflict", "model_has_observations"].includes(job.code)
      ? `the model ${job.name} was made or changed while it ran, and may not be replaced unasked.`
      : reword(job.error);
    return problem(`The job failed: ${cause}`, h("p", kept), again);
  }
  const cause = `The job was cancelled${job.error ? `: ${job.error}` : ""}. ${kept}`;
  return job.state === "cancelled" && h("div.notice", { role: "status" }, h("p", cause), again);
}
