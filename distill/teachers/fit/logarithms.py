"""Would the GP fit far better if it saw the logarithm of a column that spans decades?"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from distill.backends.ops import Floats
from distill.gp.rows import Rows
from distill.posterior.box import Box
from distill.run import Run
from distill.teachers.fit.search import rough_loss

_FEWEST_ROWS, _MOST_ROWS = 10, 128
_MOST_TRIED = 8  # Columns, the widest first. Each takes a small fit.
# From the least value to the largest, and between the outer deciles, where even rows have 9.
_DECADES, _BULK = 100.0, 20.0
_FAR_BETTER, _CLEARLY = 0.25, 10.0  # Nats a row, and in all.


def better_as_logs(rows: Rows, columns: Sequence[int], box: Box, run: Run) -> Iterator[int]:
    """Of these `columns` of `[x, y]`. Each is judged with the earlier ones taken."""
    table = np.column_stack([rows.x, rows.y])
    spans = {i: span for i in columns if (span := _span(table[:, i]))}
    if not spans or len(table) < _FEWEST_ROWS:
        return
    table = np.unique(table, axis=0)
    table = table[run.rng("logarithms").permutation(len(table))[:_MOST_ROWS]]
    quiet, y = replace(run, listener=None), table.shape[1] - 1

    def loss(table: Floats) -> float:
        return rough_loss(Rows(table[:, :y], table[:, y], np.full(len(table), np.nan)), box, quiet)

    best = loss(table)
    for i in sorted(spans, key=spans.__getitem__, reverse=True)[:_MOST_TRIED]:
        trial = table.copy()
        trial[:, i] = np.log(table[:, i])
        own, jacobian = loss(trial), trial[:, y].sum() * (i == y)
        if best - own - jacobian > max(_FAR_BETTER * len(table), _CLEARLY):
            table, best = trial, own
            yield i


def _span(column: Floats) -> float:
    """0 unless it spans decades."""
    least, low, high, most = np.quantile(column, [0, 0.1, 0.9, 1])
    return high / low if least > 0 and most >= _DECADES * least and high >= _BULK * low else 0.0
