// The card "Versions", which lists a model's versions and serves another.

import { call } from "./api.js";
import { action, confirming, modelLink, paged } from "./controls.js";
import { card, fill, h, keepingFocus, problem, table } from "./dom.js";
import { counted, moment } from "./format.js";
import { inLoopWords, worded } from "./refusals.js";
import { onChange } from "./watch.js";

const ORIGINS = {
  distill: "distilled",
  redistill: "distilled again",
  observe: "observed",
  upload: "uploaded",
};

export function versionsCard({ name, signal, changed }) {
  const [place, errorArea] = [h("div"), h("div")];
  const load = (after, limit = 10) =>
    call(`models/${name}/versions`, { query: { limit, after }, signal });
  let latest;

  async function serve(version) {
    const body = JSON.stringify({ version });
    await worded(call(`models/${name}/serving`, { method: "PUT", body }));
    await changed();
  }

  function list(versions, serving) {
    const rows = [...new Map(versions.map((row) => [row.version, row])).values()];
    rows.sort((a, b) => b.version - a.version);
    const held = rows.find((row) => row.version === serving)?.observations ?? 0;
    function serveAsking(version, observations) {
      const work = () => serve(version);
      if (observations >= held) return work;
      const question =
        `Version ${version} has fewer observations than version ${serving}: ${observations} against ${held}. ` +
        `The others count again once you serve version ${serving}, and their trials stay closed.`;
      return confirming(question, `Serve version ${version} without them`, work);
    }
    const lines = rows.map(({ version, origin, observations, created_at: made }) => [
      h("a", { href: modelLink(name, version) }, `Version ${version}`),
      ORIGINS[origin] + (observations ? `, ${counted(observations, "observation")}` : ""),
      moment(made),
      version === serving
        ? h("span.badge.busy", "serving")
        : action(
            `${version < serving ? "Roll back to" : "Serve"} version ${version}`,
            errorArea,
            serveAsking(version, observations),
          ),
    ]);
    return table(["Version", "Origin", "Made", "Serving"], lines);
  }

  const draw = onChange(async (shown, serving) => {
    // The serving version and the shown one are always listed, however many newer ones there are.
    const pinned = [...new Set([serving ?? shown, shown])].map((version) => load(version + 1, 1));
    const request = (latest = Promise.all([load(), ...pinned]));
    const content = await request.then(
      ([first, ...pages]) => {
        const always = pages.flatMap((page) => page.versions);
        return paged(first, "versions", load, (some) => list([...some, ...always], serving));
      },
      (error) => (draw.again(), problem(inLoopWords(error))),
    );
    if (request === latest) keepingFocus(place, () => fill(place, content));
  });
  return {
    element: card("Versions", place, errorArea),
    show: ({ version, head }) => draw(version, head.serving, head.versions.length),
  };
}
