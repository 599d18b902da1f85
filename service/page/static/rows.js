// The card "Rows", which lists a version's rows, to forget, confirm or bring back.

import { call, download } from "./api.js";
import { action, confirming } from "./controls.js";
import { card, fill, h, problem } from "./dom.js";
import { doubtedRows } from "./doubts.js";
import { counted } from "./format.js";
import { LOCAL_MARK } from "./numerals.js";
import { outbox, receipt } from "./outbox.js";
import { redistill } from "./redistilling.js";
import { inLoopWords, worded } from "./refusals.js";
import { columnsOf, rowTable, rowText } from "./row_table.js";
import { onChange } from "./watch.js";

export function rowsCard(view) {
  const { name, signal } = view;
  const [note, errorArea, answer, gone] = [h("p.note"), h("div"), h("div"), h("div.stack")];
  const box = outbox(view, "forgotten");
  const readForgotten = () => call(`page/models/${name}/forgotten`, { signal });
  let [state, doubted] = [null, new Map()];

  function ways(row) {
    const { id } = row;
    const question =
      `Forget row ${id} (${rowText(view, row)})? ` +
      "The model is distilled again without it. This can be undone.";
    const button = (label, work) =>
      action(label, errorArea, work, { "aria-label": `${label} row ${id}` });
    const forget = () => (fill(answer), redistill(view, { forget: [id] }));
    return h(
      "div.actions",
      button("Forget", confirming(question, "Forget it", forget)),
      doubted.has(id) && button("Confirm", () => redistill(view, { confirm: [id] })),
    );
  }

  const listed = rowTable([
    {
      heading: "Id",
      cell: ({ id, failed }) => [
        String(id),
        doubted.has(id) && [" ", h("span.badge.caution", doubted.get(id))],
        failed && [" ", h("span.badge.plain", "failed")],
      ],
      key: ({ id }) => id,
    },
    ...columnsOf(view),
    { heading: "Mistaken?", cell: (row) => state.isServing && ways(row) },
  ]);

  // The list is read again, and only that version may take the row, so two people who undo the same
  // forgetting add the row once.
  async function bringBack(id) {
    const { version, rows } = await worded(readForgotten());
    const wanted = rows
      .filter((row) => row.id === id)
      .map((row) => ({ ...row, label: `Row ${id}` }));
    fill(answer, wanted.length > 0 && receipt(await box.send(wanted, version)));
    await view.changed();
  }

  const forgotten = rowTable([
    { heading: "Id", cell: ({ id }) => String(id) },
    ...columnsOf(view),
    {
      heading: "Undo",
      cell: ({ id }) =>
        action("Bring back", errorArea, () => bringBack(id), {
          "aria-label": `Bring back row ${id}`,
        }),
    },
  ]);

  const draw = onChange(async (version, isServing) => {
    const { rows, model } = state;
    doubted = doubtedRows(model);
    listed.show(rows.toSorted((a, b) => doubted.has(b.id) - doubted.has(a.id) || b.id - a.id));
    const { window } = model.options;
    const sliding =
      ` Its window keeps the last ${window} observations. ` +
      "Each new one, also one that is brought back, pushes out the oldest.";
    fill(
      note,
      rows.length ? `${counted(rows.length, "row")}.` : "It keeps no rows.",
      window && sliding,
    );
    save.hidden = !rows.length;
    const found = await (isServing ? readForgotten().catch((error) => ({ error })) : { rows: [] });
    if (version !== state.version) return;
    if (found.error) {
      draw.again();
      return fill(gone, problem(inLoopWords(found.error)));
    }
    forgotten.show(found.rows);
    fill(gone, found.rows.length > 0 && [h("h3", "Forgotten lately"), forgotten.element]);
  });

  const save = action("Download the rows", errorArea, () =>
    worded(
      download(`page/models/${name}/rows.csv`, { version: state.version, decimal: LOCAL_MARK }),
    ),
  );
  return {
    element: card("Rows", h("div.actions", note, save), listed.element, errorArea, answer, gone),
    show: (latest) => draw((state = latest).version, latest.isServing),
  };
}
