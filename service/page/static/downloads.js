// The card "Downloads": a version's model file, its exports and its report.

import { download } from "./api.js";
import { action } from "./controls.js";
import { card, fill, h, problem, warnings } from "./dom.js";

export function downloadsCard({ name }, model, version) {
  const path = `models/${name}`;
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
