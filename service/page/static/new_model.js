// The card "New model". It shows the form for a dropped file or for a campaign, or else the job
// that the form has started.

import { call, pause } from "./api.js";
import { campaignForm } from "./campaign.js";
import { dropZone, isActive } from "./controls.js";
import { card, fill, h, problem } from "./dom.js";
import {
  campaignDraft,
  deleteDraft,
  fileOf,
  lastDraft,
  saveDraft,
  startFileDraft,
} from "./draft.js";
import { exampleFile } from "./example.js";
import { isModelFile, modelFileForm } from "./model_file.js";
import { linkAfter } from "./starting.js";
import { tableForm } from "./upload.js";

const POLL_SECONDS = 2;
const DROP_WORDS = {
  label: "A table or a GP spec, or a model file",
  invitation: "Drop a table, a GP spec or a model file here, or choose a file",
  kinds: "CSV, Excel, Parquet, JSON or .distill",
};

export async function newModelCard(signal) {
  const place = h("div");
  let shown;

  async function show(draft) {
    shown = draft;
    const content = await contentOf(draft).catch((error) => {
      const again = h("button", { type: "button", onclick: () => show(draft) }, "Try again");
      return problem(error.message, again);
    });
    if (shown === draft) fill(place, content);
  }

  // A form that has started a job comes back only if that job made no model.
  async function contentOf(draft) {
    const job = draft.job && (await jobOf(draft));
    if (job && isActive(job)) {
      follow(draft);
      const link = h("a", { href: `#/jobs/${job.id}` }, "Follow its job");
      return notice(`${job.name} is being made. `, link);
    }
    if (job?.state === "succeeded") {
      const href = await linkAfter(job);
      deleteDraft(draft);
      return href && notice(`${job.name} is ready. `, h("a", { href }, "Open the model"));
    }
    saveDraft(Object.assign(draft, { job: null }));
    const why = job && h("a", { href: `#/jobs/${job.id}` }, "See its job");
    return [job && notice(`${job.name} was not made. `, why), await formOf(draft)];
  }

  async function follow(draft) {
    let job;
    do {
      await pause(POLL_SECONDS);
      if (signal.aborted || shown !== draft) return;
      job = await jobOf(draft).catch(() => ({ state: "running" }));
    } while (job && isActive(job));
    if (!signal.aborted && shown === draft) show(draft);
  }

  async function startCampaign() {
    // A campaign whose job is under way or done is not the one that the user now wants to start.
    const earlier = campaignDraft();
    const job = earlier.job && (await jobOf(earlier).catch(() => null));
    if (job && !["failed", "cancelled"].includes(job.state)) deleteDraft(earlier);
    await show(campaignDraft());
    place.querySelector("input")?.focus();
  }

  const take = (file) => show(startFileDraft(file));
  const button = (label, onclick) => h("button", { type: "button", onclick }, label);
  const others = h(
    "div.actions",
    h("span", "No data yet?"),
    button("Start a campaign", startCampaign),
    button("Try an example", () => take(exampleFile())),
  );
  if (lastDraft()) await show(lastDraft());
  return card("New model", dropZone(DROP_WORDS, take, signal), others, place);
}

/** Return the job that a draft started, or null if the service no longer has it. */
function jobOf(draft) {
  return call(`jobs/${draft.job}`).catch((error) =>
    error.code === "unknown_job" ? null : Promise.reject(error),
  );
}

async function formOf(draft) {
  if (draft.kind === "campaign") return campaignForm(draft);
  const file = await fileOf(draft);
  if (!file) return h("p.note", `Choose ${draft.file} again, to go on with your choices.`);
  return (await isModelFile(file)) ? modelFileForm(draft, file) : tableForm(draft, file);
}

function notice(...content) {
  return h("div.notice", { role: "status" }, h("p", content));
}
