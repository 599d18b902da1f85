// The card "Try a point": a form, and the curl and Python code that make the same request.

import { call, token } from "./api.js";
import { card, field, fill, h, problem, table } from "./dom.js";
import { condition, digitsFor, inputsOf, number, span } from "./format.js";
import { controlFor, hintFor, middle, valueOf } from "./values.js";
import { inPageWords } from "./wording.js";

/**
 * Build the card. `slice(point, inside)` redraws the plots through a point, given as a JSON row.
 * The code to copy names the version if it is `pinned`, and otherwise asks the serving one.
 */
export function pointCard(model, { name, version, pinned }, slice) {
  const inputs = inputsOf(model);
  const controls = inputs.map((input) => controlFor(input, input.levels?.[0] ?? middle(input)));
  let latest = null;
  const [answer, curl, python] = [h("div", { "aria-live": "polite" }), h("code"), h("code")];
  const values = () => inputs.map((input, i) => valueOf(input, controls[i]));

  // The JSON is built as text, since an object would reorder keys such as "2" and lose "__proto__".
  function point() {
    const pairs = values().map((value, i) => [inputs[i].name, value].map((v) => JSON.stringify(v)));
    return `[{${pairs.map((pair) => pair.join(": ")).join(", ")}}]`;
  }

  function body(versioned) {
    return `{"model": "${name}", ${versioned ? `"version": ${version}, ` : ""}"x": ${point()}}`;
  }

  // JSON's strings and numbers are also valid Python.
  function writeLines() {
    const url = new URL(".", location.href).href.replace(/\/$/, "");
    const header = token.get() ? ' \\\n  -H "Authorization: Bearer $DISTILL_TOKEN"' : "";
    curl.textContent = `curl ${quoted(`${url}/predict`)}${header} \\\n  -d ${quoted(body(pinned))}`;
    python.textContent = [
      "import distill\n",
      `client = distill.Client(${JSON.stringify(url)})${token.get() ? "  # Reads DISTILL_TOKEN." : ""}`,
      `p = client.predict("${name}", ${point()}${pinned ? `, version=${version}` : ""})`,
      "print(p.mean, p.std)",
    ].join("\n");
  }

  /** Show and return the prediction. Return null if it failed or the point has changed since. */
  async function predict() {
    const asked = { ...JSON.parse(body(true)), quantile: [0.025, 0.975], noisy: true };
    const request = (latest = call("predict", { method: "POST", body: JSON.stringify(asked) }));
    const found = await request.catch((error) => error);
    if (request !== latest) return null;
    const failed = found instanceof Error;
    fill(answer, failed ? problem(inPageWords(found.message)) : result(model, found));
    answer.scrollIntoView({ block: "nearest" });
    return failed ? null : found;
  }

  const submit = h("button.primary", "Predict");
  const onclick = async () => {
    const found = form.reportValidity() && (await predict());
    if (found) slice(JSON.stringify(values()), found.in_domain[0]);
  };
  const through = h("button", { type: "button", onclick }, "Plot through this point");
  const onsubmit = (event) => {
    event.preventDefault();
    predict();
  };
  const oninput = () => {
    latest = null;
    fill(answer); // The answer no longer matches the form.
    writeLines();
  };
  const fields = inputs.map((input, i) => field(input.name, controls[i], hintFor(input)));
  const buttons = h("div.actions", submit, inputs.length > 1 && through);
  const form = h("form.stack", { onsubmit, oninput }, h("div.fields.small", fields), buttons);
  writeLines();
  const lines = h("div.pairs", snippet("curl", curl), snippet("Python", python));
  return card("Try a point", form, answer, lines);
}

function quoted(text) {
  return `'${text.replaceAll("'", "'\\''")}'`;
}

function result(model, { mean, variance, quantiles, in_domain: inside }) {
  const rows = model.outputs.map((output, i) => {
    const [centre, std] = [mean[0][i], Math.sqrt(variance[0][i])];
    const precise = h("strong", number(centre, Math.max(digitsFor(centre, std / 10), 4)));
    const ends = quantiles.map((quantile) => quantile[0][i]);
    return [output, precise, number(std), span(ends)];
  });
  const conditions = model.input_constraints.map(condition);
  const breaks = conditions.length ? ` or breaks a constraint (${conditions.join("; ")})` : "";
  const outside = `This point is outside the bounds${breaks}, where fidelity was not measured.`;
  return [
    table(["Output", "Mean", "Std", "95% of new measurements"], rows),
    !inside[0] && h("div.notice.caution", h("p", outside)),
  ];
}

function snippet(title, code) {
  // Without HTTPS there is no clipboard to write to, so the text is selected in any case.
  const onclick = async () => {
    getSelection().selectAllChildren(code);
    await navigator.clipboard?.writeText(code.textContent).catch(() => {});
  };
  const copy = h(
    "button.link",
    { type: "button", onclick, "aria-label": `Copy the ${title}` },
    "Copy",
  );
  return h("div.snippet", h("h3", title), copy, h("pre", { "aria-label": title }, code));
}
