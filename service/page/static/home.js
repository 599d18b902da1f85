// The first view: a file to distil, the models, and the jobs.

import { call, pause } from "./api.js";
import { heading, isActive, modelLink, paged, stateBadge } from "./controls.js";
import { card, fill, h, table } from "./dom.js";
import { moment } from "./format.js";
import { purpose } from "./report.js";
import { uploadCard } from "./upload.js";

const TRUST = { yes: "trustworthy", caution: "use with care", no: "do not trust" };
const REFRESH_SECONDS = 2;

export async function homeView({ signal }) {
  const loadModels = (after) => call("page/models", { query: { limit: 50, after }, signal });
  const loadJobs = (after) => call("jobs", { query: { limit: 10, after }, signal });
  const [models, jobs] = [h("div"), h("div")];
  let drawn;

  // Only when a job's state changes, since drawing takes the focus from a link in the lists.
  async function update() {
    const latest = await loadJobs();
    const states = latest.jobs.map((job) => job.id + job.state).join();
    if (states !== drawn) {
      fill(models, paged(await loadModels(), "models", loadModels, modelList));
      fill(jobs, latest.jobs.length > 0 && card("Jobs", paged(latest, "jobs", loadJobs, jobList)));
      drawn = states;
    }
    return latest.jobs.some(isActive);
  }

  async function follow(active) {
    while (active && !signal.aborted) {
      await pause(REFRESH_SECONDS);
      active = await update().catch(() => true);
    }
  }

  follow(await update());
  const aim = "Turn a table or a Gaussian process into a fast model, and see how well it fits.";
  return [heading("Distil a GP", h("p", aim)), uploadCard(signal), card("Models", models), jobs];
}

function modelList(models) {
  if (!models.length) return h("p.empty", "No models yet. Choose a file above to make the first.");
  const rows = models.map((model) => [
    h("a", { href: modelLink(model.name) }, model.name),
    purpose(model),
    model.serving ? `version ${model.serving}` : "none",
    h(`span.badge.${model.trust}`, TRUST[model.trust]),
  ]);
  return table(["Name", "Predicts", "Serving", "Verdict"], rows);
}

function jobList(jobs) {
  const rows = jobs.map((job) => [
    h("a", { href: `#/jobs/${job.id}` }, `${job.name}${job.kind === "redistill" ? ", again" : ""}`),
    moment(job.created_at),
    stateBadge(job),
  ]);
  return table(["Job", "Submitted", "State"], rows);
}
