// Distils the serving version again without leaving its view, and shows how that is going.

import { call, freshKey } from "./api.js";
import { action, isActive } from "./controls.js";
import { fill, h, keepingFocus } from "./dom.js";
import { worded } from "./refusals.js";
import { onChange } from "./watch.js";
import { inPageWords } from "./wording.js";

const WAIT_SECONDS = 10;

/** Queue the re-distillation `order`, and wait for it. Throw unless it succeeds. */
export async function redistill({ name, signal, update, changed }, order) {
  const body = JSON.stringify(order);
  let job = await worded(
    call(`models/${name}/redistill`, { method: "POST", body, key: freshKey() }),
  );
  update();
  while (isActive(job)) {
    job = await worded(call(`jobs/${job.id}`, { query: { wait: WAIT_SECONDS }, signal }));
  }
  if (job.state !== "succeeded") {
    await update();
    throw new Error(outcomeOf(job));
  }
  await changed();
}

function outcomeOf({ state, error }) {
  const cause = error ? `: ${inPageWords(error).replace(/\.$/, "")}` : "";
  const verb = state === "failed" ? "failed" : "was cancelled";
  return `Distilling again ${verb}${cause}. The model is as it was, with all its results.`;
}

/** Build the notice of a re-distillation that is running or has failed, whoever started it. */
export function redistillingNotice({ signal, update }) {
  const [element, errorArea] = [h("div"), h("div")];

  async function cancel(id) {
    await worded(call(`jobs/${id}`, { method: "DELETE", signal })).finally(update);
  }

  const draw = onChange((job) => {
    const link = job && h("a", { href: `#/jobs/${job.id}` }, "See the job");
    const isRunning = Boolean(job) && isActive(job);
    const doing = job?.state === "queued" ? "waiting for a worker" : job?.stage;
    const notice = isRunning
      ? h(
          "div.notice.busy.actions",
          h("p", { role: "status" }, `Distilling again: ${doing}. Results can still be entered.`),
          link,
          action("Cancel", fill(errorArea), () => cancel(job.id), {
            "aria-label": "Cancel the job",
          }),
          errorArea,
        )
      : job?.state === "failed" && h("div.notice.caution", h("p", outcomeOf(job), " ", link));
    element.classList.toggle("floating", isRunning);
    keepingFocus(element, () => fill(element, notice));
  });

  function show({ campaign }) {
    const { id, state, stage, error } = campaign?.job ?? {};
    draw(id && { id, state, stage, error });
  }

  return { element, show };
}
