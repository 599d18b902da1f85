// The form that uploads a model file, as `Model.save` writes it or a model's page downloads it.

import { call, requireUnchanged } from "./api.js";
import { modelLink } from "./controls.js";
import { h } from "./dom.js";
import { deleteDraft } from "./draft.js";
import { draftForm, nameField, nameFor } from "./starting.js";

/** Return whether a file is named like a model file, or begins as one does: a length, then JSON. */
export async function isModelFile(file) {
  const start = await file
    .slice(4, 10)
    .text()
    .catch(() => "");
  return /\.distill$/i.test(file.name) || start === '\0\0\0\0{"';
}

export function modelFileForm(draft, file) {
  draft.values.name ??= nameFor(file);
  const name = nameField(draft);

  async function submit() {
    const { name: model, ...query } = name.read();
    await requireUnchanged(file);
    await call(`models/${model}/file`, { method: "POST", query, body: file });
    deleteDraft(draft);
    if (form.isConnected) location.hash = modelLink(model);
  }

  const reword = (message) => `${file.name} was not uploaded: ${message}.`;
  const form = draftForm(
    draft,
    { button: h("button.primary", "Upload the model"), name, submit, reword },
    h("h3", file.name, h("span", ": a model file")),
    h("div.fields", name.field),
    name.notice,
  );
  return form;
}
