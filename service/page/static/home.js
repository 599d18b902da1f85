// The home view: the form for a new model, and the lists of models and jobs.

import { call, pause } from "./api.js";
import { heading, modelLink, paged, stateBadge } from "./controls.js";
import { card, fill, h, keepingFocus, table } from "./dom.js";
import { moment } from "./format.js";
import { newModelCard } from "./new_model.js";
import { purpose } from "./report.js";

const TRUST = { yes: "trustworthy", caution: "use with care", no: "do not trust" };
const REFRESH_SECONDS = 2;

export async function homeView({ signal }) {
  const loadModels = (after) => call("page/models", { query: { limit: 50, after }, signal });
  const loadJobs = (after) => call("jobs", { query: { limit: 10, after }, signal });
  const [models, jobs, stale] = [h("div"), h("div"), h("div")];
  const drawn = new Map();

  // A list is redrawn only if it has changed, since redrawing drops its further pages.
  function redraw(place, state, content) {
    if (drawn.get(place) !== JSON.stringify(state))
      keepingFocus(place, () => fill(place, content()));
    drawn.set(place, JSON.stringify(state));
  }

  async function update() {
    const [named, latest] = await Promise.all([loadModels(), loadJobs()]);
    redraw(models, named, () => paged(named, "models", loadModels, modelList));
    const states = latest.jobs.map((job) => job.id + job.state);
    redraw(
      jobs,
      states,
      () => states.length > 0 && card("Jobs", paged(latest, "jobs", loadJobs, jobList)),
    );
    fill(stale);
  }

  // Other programs can change the lists at any time, so polling never stops.
  async function follow() {
    while ((await pause(REFRESH_SECONDS), !signal.aborted)) {
      if (document.hidden) continue;
      await update().catch((error) =>
        fill(stale, h("p.note", `These lists may be out of date. ${error.message}`)),
      );
    }
  }

  await update();
  follow();
  const aim = "Turn a table or a Gaussian process into a fast model, and see how well it fits.";
  return [
    heading("Distil a GP", h("p", aim)),
    await newModelCard(signal),
    card("Models", stale, models),
    jobs,
  ];
}

function modelList(models) {
  if (!models.length)
    return h("p.empty", "No models yet. Choose a file above, or start a campaign.");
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
