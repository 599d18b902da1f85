// The view of a model: the serving version, whichever that is, or the version that the URL names.

import { call } from "./api.js";
import { bestCard } from "./best.js";
import { choicesCard } from "./choices.js";
import { heading, modelLink } from "./controls.js";
import { fill, h, keepingFocus, problem } from "./dom.js";
import { downloadsCard } from "./downloads.js";
import { figures } from "./figures.js";
import { inputsOf } from "./format.js";
import { nextCard } from "./next.js";
import { pointCard } from "./point.js";
import { redistill, redistillingNotice } from "./redistilling.js";
import { refitCard } from "./refit.js";
import { inLoopWords } from "./refusals.js";
import { allFigures, overview, purpose } from "./report.js";
import { resultsCard } from "./results.js";
import { rowsCard } from "./rows.js";
import { trialsCard } from "./trials.js";
import { versionsCard } from "./versions.js";
import { keepUp, onChange, readState } from "./watch.js";

/**
 * Each card is built once, and has an `element` and a `show(state)` that takes the result of
 * `readState`. What the user is typing thus stays while versions come and go.
 */
export async function modelView({ signal, refresh }, name, asked) {
  let state = await readState(name, asked, signal);
  const [badge, standing] = [h("div"), h("div")];

  async function step(isOwnChange = false) {
    const last = state;
    try {
      state = await readState(name, asked, signal, last);
      if (columnsOf(state) !== columnsOf(last)) return refresh();
      show(isOwnChange);
    } catch (error) {
      showStanding(state.version, null, inLoopWords(error));
    }
  }

  const showStanding = onChange((version, serving, failure) => {
    const word = failure ? "" : version === serving ? ", serving" : ", not serving";
    fill(
      badge,
      h(`span.badge.${version === serving ? "busy" : "plain"}`, `version ${version}${word}`),
    );
    const link = h("a", { href: modelLink(name) }, `Go to version ${serving}, which is serving.`);
    const said = failure
      ? `This page may be out of date. ${failure}`
      : serving && serving !== version && ["Results are entered on the serving version. ", link];
    fill(standing, said && h("div.notice.caution", { role: "status" }, h("p", said)));
  });

  const update = keepUp(step, signal);
  const view = {
    name,
    signal,
    isPinned: Boolean(asked),
    state: () => state,
    // What the user has just done made a new version, so the URL must not hold on to the old one.
    changed: async () => (asked ? location.replace(modelLink(name)) : update(true)),
    update,
  };
  const cards = state.model ? cardsOf(view, state) : [damageCard(state), versionsCard(view)];

  function show(isOwnChange) {
    showStanding(state.version, state.head.serving);
    for (const card of cards) card.show(state, isOwnChange);
  }

  show(true);
  const title = heading(name, badge, h("p", purpose(state.head)));
  return [title, standing, cards.map((card) => card.element)];
}

/** Return what the cards are built on. If a version changes it, the whole view is built again. */
function columnsOf({ model }) {
  const { inputs, outputs, categories, dates, binary } = model ?? {};
  return JSON.stringify([inputs, outputs, categories, dates, binary]);
}

// A damaged version is shown with the list of versions, so that another one can be served.
const damageCard = ({ damage }) => ({ element: problem(damage), show() {} });

function cardsOf(given, { model, campaign }) {
  const { outputs, binary } = model;
  const view = { ...given, inputs: inputsOf(model), outputs, binary };
  const again = (body) => redistill(view, body);
  const plots = plotsCards(view);
  const loop = [nextCard, trialsCard, bestCard, resultsCard].map((build) => build(view));
  return [
    redistillingNotice(view),
    perVersion(({ model, isServing }) => overview(model, isServing)),
    ...(campaign?.goal ? [...loop, plots] : [plots, ...loop]),
    rowsCard(view),
    perVersion(({ model, isServing }) => choicesCard(model, isServing ? again : null)),
    refitCard(view),
    versionsCard(view),
    perVersion(({ model, version }) => [downloadsCard(view, model, version), allFigures(model)]),
  ];
}

/** Return a card whose content `build(state)` makes anew for each version. */
function perVersion(build) {
  const element = h("div.stack");
  let drawn;
  function show(state) {
    if (drawn?.version === state.version && drawn.isServing === state.isServing) return;
    drawn = state;
    keepingFocus(element, () => fill(element, build(state)));
  }
  return { element, show };
}

/**
 * Return the plots and "Try a point". Plots can take a minute, and a program may observe many times
 * a second. So after others' observations they say that they are old, and wait to be asked.
 */
function plotsCards({ name, isPinned, signal }) {
  const [note, place] = [h("div"), h("div.stack")];
  let drawn;

  function draw(state) {
    const { model, version } = (drawn = state);
    const plots = figures(model, (output, through) =>
      call(`page/models/${name}/plots`, { query: { version, output, through }, signal }),
    );
    const pinned = isPinned || !state.isServing;
    const point = pointCard(model, { name, version, pinned }, plots.slice);
    keepingFocus(place, () => fill(place, plots.element, point));
    fill(note);
  }

  let latest;
  function show(state, isOwnChange) {
    latest = state;
    if (state.version === drawn?.version) return fill(note);
    const report = ({ model }) => JSON.stringify(model.fidelity);
    if (isOwnChange || report(state) !== report(drawn)) return draw(state);
    if (note.firstChild) return;
    const onclick = () => draw(latest);
    const redraw = h("button.link", { type: "button", onclick }, "Draw them again");
    fill(
      note,
      h("p.note", `These plots are of version ${drawn.version}, with other rows. `, redraw),
    );
  }

  return { element: h("div.stack", note, place), show };
}
