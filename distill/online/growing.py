"""Conditions a student on a list of rows that grows, at O(k^2) for each new row."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from distill.backends.ops import Floats
from distill.backends.parameters import room_for
from distill.gp.rows import Rows
from distill.online import factor
from distill.posterior.base import Posterior
from distill.posterior.conditioned import Conditioned, Whitening
from distill.posterior.whitening import LEAST_NOISE, floor_noise, whiten
from distill.runtime.row_table import RowTable, Tabulator

# A noise that varies with the inputs is computed again at each step, and may round differently.
_SAME_NOISE = 1e-12


@dataclass(frozen=True, eq=False)
class Growing:
    """The rows, the student's `table` of them, and the `diagonal` of their covariance."""

    rows: Rows
    table: RowTable
    whitening: Whitening
    diagonal: Floats

    @classmethod
    def of(cls, rows: Rows, tabulator: Tabulator, earlier: "Growing | None") -> Self:
        """Take over what is known of `earlier`, if its rows are the first of these."""
        if earlier and not starts_with(rows, earlier.rows):
            earlier = None
        known = earlier.table if earlier else RowTable.empty(tabulator)
        k, new = known.count, rows.x[known.count :]
        table = known.moved_on(0, new, room_for(len(rows.y)))
        columns = table.covariances(new)[0].T
        diagonal = np.append(earlier.diagonal if earlier else [], columns[k:].diagonal())
        whitening = None
        if earlier:
            whitening = extended(earlier.whitening, columns, rows.noise, table.scales, diagonal)
        if whitening is None:
            gram = table.covariances(rows.x)[0] if k else columns
            whitening = Whitening(*whiten(gram.copy, rows.noise, table.scales))
        return cls(rows, table, whitening, diagonal)

    def posterior(self, student: Posterior[Any]) -> Conditioned:
        return Conditioned(student, self.rows, self.whitening, self.table)


def starts_with(rows: Rows, first: Rows) -> bool:
    """Return whether `rows` begin with the inputs and the noise of `first`. Values may differ."""
    k = len(first.y)
    if not np.array_equal(rows.x[:k], first.x):
        return False
    return bool((np.abs(rows.noise[:k] - first.noise) <= _SAME_NOISE * first.noise).all())


def extended(
    earlier: Whitening, columns: Floats, noise: Floats, scales: Floats, diagonal: Floats
) -> Whitening | None:
    """Append the rows whose covariances, without noise, are `columns`; or None if that is unsafe.

    The other arguments cover all rows.
    """
    k = len(earlier.noise)
    if k == len(noise):
        return earlier
    noise = np.append(earlier.noise, floor_noise(noise[k:], LEAST_NOISE, scales[k:]))
    columns = columns + np.eye(len(noise), len(noise) - k, -k) * noise[k:]
    whitener = factor.appended(earlier.whitener, columns)
    if whitener is None or not factor.is_well_conditioned(whitener, diagonal + noise):
        return None
    return Whitening(whitener, noise)
