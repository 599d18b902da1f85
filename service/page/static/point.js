// The card "Try a point": a form, and the curl and Python code that make the same request.

import { call, token } from "./api.js";
import { action, formFor } from "./controls.js";
import { card, field, fill, h, problem, table } from "./dom.js";
import { condition, digitsFor, inputsOf, number, span } from "./format.js";
import { isNumeral } from "./numerals.js";
import { controlFor, hintFor, truthIn, valueOf } from "./values.js";
import { inPlainWords } from "./wording.js";

const SHORT_LEVEL = 12; // A menu of the usual width shows this many characters.

/**
 * Build the card. `slice(point, inside)` redraws the plots through a point, given as a JSON row.
 * The card and its code ask the `version` if it is `pinned`, and otherwise the serving one.
 */
export function pointCard(model, { name, version, pinned }, slice) {
  const inputs = inputsOf(model);
  const controls = inputs.map((input, i) => controlFor(input, model.middle[i]));
  let latest = null;
  const [answer, curl, python] = [h("div", { "aria-live": "polite" }), h("code"), h("code")];

  function values() {
    const all = inputs.map((input, i) => valueOf(input, controls[i]));
    const blank = all.indexOf(null);
    if (blank >= 0) throw new Error(`${inputs[blank].name}: needs a value.`);
    return all;
  }

  /** Return whether `values` can be read. Unlike it, this never moves the focus. */
  function isComplete() {
    const isText = (one) => !isNumeral(one.value) && truthIn(one) === null;
    if (controls.some((one) => one.matches(".number") && isText(one))) return false;
    try {
      return Boolean(values());
    } catch {
      return false;
    }
  }

  // The JSON is built as text, since an object would reorder keys such as "2" and lose "__proto__".
  function point() {
    const pairs = values().map((value, i) => [inputs[i].name, value].map((v) => JSON.stringify(v)));
    return `[{${pairs.map((pair) => pair.join(": ")).join(", ")}}]`;
  }

  function body() {
    return `{"model": "${name}", ${pinned ? `"version": ${version}, ` : ""}"x": ${point()}}`;
  }

  // JSON's strings and numbers are also valid Python.
  function writeLines() {
    if (!isComplete()) {
      curl.textContent = python.textContent = "# Complete the point above to see this code.";
      return;
    }
    const url = new URL(".", location.href).href.replace(/\/$/, "");
    const header = token.get() ? ' \\\n  -H "Authorization: Bearer $DISTILL_TOKEN"' : "";
    curl.textContent = `curl ${quoted(`${url}/predict`)}${header} \\\n  -d ${quoted(body())}`;
    python.textContent = [
      "import distill\n",
      `client = distill.Client(${JSON.stringify(url)})${token.get() ? "  # Reads DISTILL_TOKEN." : ""}`,
      `p = client.predict("${name}", ${point()}${pinned ? `, version=${version}` : ""})`,
      "print(p.mean, p.std)",
    ].join("\n");
  }

  /** Show and return the prediction. Return null if it failed or the point has changed since. */
  async function predict(text) {
    const asked = { ...JSON.parse(text), quantile: [0.025, 0.975], noisy: true };
    const request = (latest = call("predict", { method: "POST", body: JSON.stringify(asked) }));
    const found = await request.catch((error) => error);
    if (request !== latest) return null;
    const failed = found instanceof Error;
    fill(answer, failed ? problem(naming(inputs, found.message)) : result(model, found));
    answer.scrollIntoView({ block: "nearest" });
    return failed ? null : found;
  }

  // Neither button waits for its answer, so that a slow one does not hold up the next point.
  const submit = h("button.primary", "Predict");
  const through = action("Plot through this point", answer, () => {
    const row = JSON.stringify(values());
    predict(body()).then((found) => found && slice(row, found.in_domain[0]));
  });
  const oninput = () => {
    latest = null;
    fill(answer); // The answer no longer matches the form.
    writeLines();
  };
  const fields = inputs.map((input, i) => field(input.name, controls[i], hintFor(input)));
  inputs.forEach(({ levels = [] }, i) => {
    fields[i].classList.toggle(
      "long",
      levels.some((level) => String(level).length > SHORT_LEVEL),
    );
  });
  const buttons = h("div.actions", submit, inputs.length > 1 && slice && through);
  const conditions = model.input_constraints.map(condition).join("; ");
  const note = conditions && h("p.note", `The model holds where ${conditions}.`);
  const ask = () => void predict(body());
  const form = formFor(submit, answer, ask, h("div.fields.small", fields), note, buttons);
  form.addEventListener("input", oninput);
  writeLines();
  const lines = h("div.pairs", snippet("curl", curl), snippet("Python", python));
  return card("Try a point", form, answer, lines);
}

/** Put an input's name in place of the path by which the service's `message` points at it. */
function naming(inputs, message) {
  const named = message
    .replace(/^x\[0\]\[(\d+)\]/, (_, i) => inputs[i].name)
    .replace(/^x(?:\[0\])?\[(['"])(.*?)\1\](?:\[0\])?(?=:)/s, (_, __, name) =>
      name.replace(/\\(.)/g, "$1"),
    )
    .replace(/^x(\[0\])?(?=:)/, "This point");
  return inPlainWords(named);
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
