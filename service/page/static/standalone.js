// The entry point of the standalone report, whose data are embedded in its HTML.

import { choicesCard } from "./choices.js";
import { fill, h } from "./dom.js";
import { figures } from "./figures.js";
import { allFigures, overview, purpose } from "./report.js";

const embedded = JSON.parse(document.getElementById("data").textContent);

fill(
  document.querySelector("main"),
  h("div.title", h("h1", embedded.title), h("p", purpose(embedded.model))),
  overview(embedded.model, false),
  figures(embedded.model, async (output) => embedded.plots[output]).element,
  choicesCard(embedded.model, null),
  allFigures(embedded.model),
);
