// The view of one job: its stages and its KL while it runs, and then its outcome.

import { inFormWords } from "./advice.js";
import { call, pause } from "./api.js";
import { action, heading, isActive, modelLink, stateBadge } from "./controls.js";
import { card, fill, h, keepingFocus, problem, warnings } from "./dom.js";
import { forgetDraft } from "./draft.js";
import { moment, number } from "./format.js";
import { klPlot } from "./plots.js";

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
    if (differs("warnings")) fill(notes, warnings(job.warnings.map(inFormWords)));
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
    if (job.state !== "succeeded" || signal.aborted) return;
    forgetDraft(id);
    location.replace(modelLink(job.name, job.version));
  }

  show(job);
  if (job.state === "succeeded") forgetDraft(id);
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

function ending(job) {
  const [href, way] =
    job.kind === "redistill"
      ? [modelLink(job.name), "Back to the model"]
      : ["#/", "Change the file or the settings, and start again"];
  const again = h("p", h("a", { href }, way));
  const kept = "Nothing was published, so what was serving still is.";
  if (job.state === "failed")
    return problem(`The job failed: ${inFormWords(job.error)}`, h("p", kept), again);
  if (job.state === "cancelled") {
    const cause = `The job was cancelled${job.error ? `: ${job.error}` : ""}. ${kept}`;
    return h("div.notice", { role: "status" }, h("p", cause), again);
  }
  const link = h("a", { href: modelLink(job.name, job.version) }, `See version ${job.version}`);
  return job.state === "succeeded" && h("div.notice.yes", h("p", "The job succeeded. ", link));
}
