// The view of one version: its report, a point to try, the other versions, and downloads.

import { call, download } from "./api.js";
import { action, heading, modelLink, paged } from "./controls.js";
import { card, fill, h, problem, table, warnings } from "./dom.js";
import { figures } from "./figures.js";
import { counted, moment } from "./format.js";
import { nextCard } from "./next.js";
import { pointCard } from "./point.js";
import { allFigures, overview, purpose } from "./report.js";
import { resultsCard } from "./results.js";
import { rowsCard } from "./rows.js";
import { inPageWords } from "./wording.js";

const ORIGINS = {
  distill: "distilled",
  redistill: "distilled again",
  observe: "observed",
  upload: "uploaded",
};

// This holds the last answer of POST /observe, for the view of the version that it made.
let recorded = null;

export async function modelView({ signal, refresh }, name, asked) {
  const path = `models/${name}`;
  const loadVersions = (after) => call(`${path}/versions`, { query: { limit: 10, after }, signal });
  const [head, history] = await Promise.all([
    call(path, { query: { version: asked }, signal }),
    loadVersions(),
  ]);
  const { serving } = head;
  const version = head.version ?? head.versions.at(-1);
  const errorArea = h("div");

  // The serving version and the shown one are always listed, however many newer ones there are.
  const pinned = await Promise.all(
    [...new Set([serving ?? version, version])].map((number) =>
      call(`${path}/versions`, { query: { limit: 1, after: number + 1 }, signal }),
    ),
  );

  function showServing() {
    if (location.hash === modelLink(name)) refresh();
    else location.hash = modelLink(name);
  }

  async function serve(other) {
    await call(`${path}/serving`, { method: "PUT", body: JSON.stringify({ version: other }) });
    showServing();
  }

  function versionList(listed) {
    const all = [...listed, ...pinned.flatMap((page) => page.versions)];
    const rows = [...new Map(all.map((row) => [row.version, row])).values()];
    rows.sort((a, b) => b.version - a.version);
    const lines = rows.map((row) => [
      h("a", { href: modelLink(name, row.version) }, `Version ${row.version}`),
      ORIGINS[row.origin] +
        (row.observations ? `, ${counted(row.observations, "observation")}` : ""),
      moment(row.created_at),
      row.version === serving
        ? h("span.badge.busy", "serving")
        : action(
            `${row.version < serving ? "Roll back to" : "Serve"} version ${row.version}`,
            errorArea,
            () => serve(row.version),
          ),
    ]);
    return table(["Version", "Origin", "Made", "Serving"], lines);
  }

  const pages = paged(history, "versions", loadVersions, versionList);
  const versions = card("Versions", pages, errorArea);
  const state = version === serving ? "serving" : "not serving";
  const badge = h(
    `span.badge.${version === serving ? "busy" : "plain"}`,
    `version ${version}, ${state}`,
  );
  const title = heading(name, badge, h("p", purpose(head)));
  let model;
  try {
    model = await call(`page/${path}`, { query: { version }, signal });
  } catch (error) {
    if (error.code !== "damaged") throw error;
    // The list of versions is still shown, so that another one can be served.
    return [title, problem(error.message), versions];
  }
  const plots = figures(model, (output, through) =>
    call(`page/${path}/plots`, { query: { version, output, through }, signal }),
  );
  const observed = (answer) => {
    recorded = answer;
    showServing();
  };
  const results = version === serving ? resultsCard(model, name, observed, signal) : null;
  const observedNotice = recorded?.model === name && describeObserved(recorded);
  recorded = null;
  return [
    title,
    observedNotice,
    overview(model),
    plots.element,
    pointCard(model, { name, version, pinned: Boolean(asked) || version !== serving }, plots.slice),
    nextCard(model, { name, version }, results?.enter),
    results?.element,
    rowsCard(model, { name, version, serving }, signal),
    versions,
    downloads(model, path, version),
    allFigures(model),
  ];
}

function describeObserved({ ids, skipped, warnings: notes, redistillation: job }) {
  const follow = job && [" ", h("a", { href: `#/jobs/${job.id}` }, "It is being distilled again.")];
  const known = skipped > 0 && ` Skipped ${counted(skipped, "row")} that the model had already.`;
  const said = h("p", `Recorded ${counted(ids.length, "row")}.`, known, follow);
  return [h("div.notice", { role: "status" }, said), warnings(notes.map(inPageWords))];
}

function downloads(model, path, version) {
  const errorArea = h("div");
  const file = (label, route, query) =>
    action(label, errorArea, async () => {
      try {
        fill(errorArea, warnings(await download(route, { version, ...query })));
      } catch (error) {
        if (!error.message.includes("set levels to")) throw error;
        const other = file(`${label}, with levels by index`, route, { ...query, levels: "index" });
        fill(errorArea, problem(error.message), h("div.actions", other));
      }
    });
  const buttons = h(
    "div.actions",
    file("Model file", `${path}/file`),
    ...model.exports.map(({ label, format, options }) => file(label, `${path}/${format}`, options)),
    file("This report", `page/${path}/report`),
  );
  const note =
    "distill.load opens the model file, and as_casadi() on it gives a CasADi function. " +
    "The ONNX files need only ONNX Runtime; for OpenVINO, take the one in float32. " +
    "The FMU has sources only; gp-distill export can add binaries. " +
    "Each of these files can reveal the training rows.";
  return card("Downloads", buttons, h("p.note", note), errorArea);
}
