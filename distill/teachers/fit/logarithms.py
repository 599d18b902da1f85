"""Finds the columns that span decades, and whose logarithm the GP would fit far better."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from distill.backends.ops import Floats
from distill.domain.domain import Domain
from distill.gp.rows import Rows
from distill.run import Run
from distill.teachers.fit.search import rough_loss

_FEWEST_ROWS, _MOST_ROWS = 10, 128
# At most this many columns are tried, the widest first, since each takes a small fit.
_MOST_TRIED = 8
# A column spans decades if its largest value is the first of these times its least, and its outer
# deciles differ by the second factor. Evenly spread values have 9 there.
_DECADES, _BULK = 100.0, 20.0
# A logarithm must gain this many nats for each row, and this many in all.
_FAR_BETTER, _CLEARLY = 0.25, 10.0


def better_as_logs(rows: Rows, columns: Sequence[int], domain: Domain, run: Run) -> Iterator[int]:
    """Yield those `columns` of `[x, y]`. Each is judged with the earlier logarithms taken."""
    table = np.column_stack([rows.x, rows.y])
    spans = {i: span for i in columns if (span := _span(table[:, i]))}
    if not spans or len(table) < _FEWEST_ROWS:
        return
    table = np.unique(table, axis=0)
    table = table[run.rng("logarithms").permutation(len(table))[:_MOST_ROWS]]
    quiet, y = replace(run, listener=None), table.shape[1] - 1

    def loss(table: Floats) -> float:
        return rough_loss(
            Rows(table[:, :y], table[:, y], np.full(len(table), np.nan)), domain, quiet
        )

    best = loss(table)
    for i in sorted(spans, key=spans.__getitem__, reverse=True)[:_MOST_TRIED]:
        trial = table.copy()
        trial[:, i] = np.log(table[:, i])
        own = loss(trial)
        jacobian = trial[:, y].sum() if i == y else 0.0
        if best - own - jacobian > max(_FAR_BETTER * len(table), _CLEARLY):
            table, best = trial, own
            yield i


def _span(column: Floats) -> float:
    """Return the ratio of the outer deciles if the column spans decades, and otherwise 0."""
    least, low, high, most = np.quantile(column, [0, 0.1, 0.9, 1])
    return high / low if least > 0 and most >= _DECADES * least and high >= _BULK * low else 0.0
