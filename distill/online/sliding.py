"""Conditions a student and a discrepancy on a window of the latest rows, at a fixed cost.

The result depends only on the rows in the window, and not on the calls that brought them. So a
model answers alike after it has been saved and loaded, and in every replica of the service.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from distill.backends.ops import Floats
from distill.gp.rows import Rows
from distill.online import evidence, factor
from distill.online.growing import extended, starts_with
from distill.posterior.base import Posterior
from distill.posterior.conditioned import Whitening
from distill.posterior.kernel import KernelPosterior
from distill.posterior.tracking import Discrepancy, Tracking
from distill.posterior.whitening import whiten
from distill.runtime.row_table import RowTable, Tabulator

# The discrepancy is chosen again after this many observations, or after this share of a short
# window, and at once after a surprising one.
_PERIOD, _PERIOD_AS_A_SHARE = 12, 1 / 16
_MOST_DROPPED = 4  # Dropping more rows one by one takes longer than factorising again.
_ROOM_STEP = 8  # The C core pads to this many values anyway.


@dataclass(frozen=True, eq=False)
class Window:
    """The rows of one output group in a window of `size` observations.

    Attributes:
        times: each row's number among the model's observations.
        now: the time for which predictions are made, which is that of the next observation.
        phase: shifts when the discrepancy is chosen, so that a model's groups take turns.
    """

    rows: Rows
    times: Floats
    surprising: NDArray[np.bool_]
    now: float
    size: int
    phase: int

    @property
    def room(self) -> int:
        return -(-self.size // _ROOM_STEP) * _ROOM_STEP

    @cached_property
    def evidence(self) -> slice:
        """The rows that choose the discrepancy. They stay the same for a period.

        They end at the latest checkpoint, and none of them leaves the window before the next.
        """
        if not len(self.times):
            return slice(0, 0)
        period = max(min(_PERIOD, int(self.size * _PERIOD_AS_A_SHARE)), 1)
        is_checkpoint = np.diff((self.times + self.phase) // period, prepend=-1) > 0
        is_checkpoint |= self.surprising
        last = (
            np.flatnonzero(is_checkpoint)[-1] if len(self.times) > period else len(self.times) - 1
        )
        start = np.searchsorted(self.times, self.times[last] + period - self.size)
        return slice(int(start), int(last) + 1)


@dataclass(frozen=True, eq=False)
class Sliding:
    """A window with all that the next step can take over.

    Attributes:
        grams: the student's k x k covariance among the rows, and then that of each of `priors`.
    """

    window: Window
    priors: Sequence[KernelPosterior]
    table: RowTable
    grams: Floats
    discrepancies: tuple[Discrepancy, ...]
    whitening: Whitening

    @classmethod
    def of(
        cls,
        window: Window,
        priors: Sequence[KernelPosterior],
        tabulator: Tabulator,
        earlier: "Sliding | None",
    ) -> Self:
        """Take over what is known of those rows of `earlier` that are still in the window.

        `tabulator` is that of the student and the `priors`.
        """
        dropped = _dropped(earlier.window, window) if earlier else None
        if earlier is None or dropped is None:
            nothing, none = np.empty((1, 0, 0)), (Discrepancy(window.size),) * len(priors)
            empty = replace(window, rows=window.rows[:0], times=window.times[:0])
            whitening = Whitening(nothing[0], np.empty(0))
            earlier = cls(empty, priors, RowTable.empty(tabulator), nothing, none, whitening)
            dropped = 0
        x, kept = window.rows.x, earlier.table.count - dropped
        table = earlier.table.moved_on(dropped, x[kept:], window.room)
        grams = np.empty((1 + len(priors), len(x), len(x)))
        grams[:, :kept, :kept] = earlier.grams[:, dropped:, dropped:]
        if kept < len(x):
            grams[:, kept:] = table.covariances(x[kept:])
            grams[:, :kept, kept:] = grams[:, kept:, :kept].mT

        moved = cls(window, priors, table, grams, earlier.discrepancies, earlier.whitening)
        if not len(x):
            return replace(moved, whitening=Whitening(grams[0], np.empty(0)))
        if not _has_the_same_evidence(earlier.window, window):
            moved = replace(moved, discrepancies=moved._likeliest())
        updated = None
        if kept and moved.discrepancies == earlier.discrepancies and dropped <= _MOST_DROPPED:
            updated = moved._updated(earlier.whitening, dropped)
        return replace(moved, whitening=updated or moved._factorised())

    def posterior(self, student: Posterior[Any]) -> Tracking:
        window = self.window
        return Tracking(
            student,
            window.rows,
            self.whitening,
            self.table,
            priors=self.priors,
            discrepancies=self.discrepancies,
            ages=window.now - window.times,
            room=window.room,
        )

    def _likeliest(self) -> tuple[Discrepancy, ...]:
        window, span = self.window, self.window.evidence
        own = np.arange(span.start, span.stop)[evidence.thinned(span.stop - span.start)]
        covariance, *kernels = self.grams[:, own][:, :, own]
        means = self.table.means
        residuals = (window.rows.y.reshape(means.shape) - means)[own]
        covariance = covariance + np.diag(window.rows.noise[own])
        return evidence.likeliest(covariance, kernels, residuals, window.times[own], window.size)

    def _columns(self, start: int) -> Floats:
        """Return the covariance of all rows with those from `start` on, without their noise."""
        times, (student, *kernels) = self.window.times, self.grams[:, :, start:]
        lags, columns = np.subtract.outer(times, times[start:]), student.copy()
        for kernel, own in zip(kernels, self.discrepancies, strict=True):
            if own.size:
                columns += kernel * own.factors(lags)
        return np.asarray(columns)

    @property
    def _added_variances(self) -> Floats:
        sizes = [own.size for own in self.discrepancies]
        return np.asarray(sizes @ self.grams[1:].diagonal(axis1=1, axis2=2))

    def _updated(self, earlier: Whitening, dropped: int) -> Whitening | None:
        whitener, added = earlier.whitener, self._added_variances
        for _ in range(dropped):
            whitener = factor.without_first(whitener)
        return extended(
            Whitening(whitener, earlier.noise[dropped:]),
            self._columns(len(whitener)),
            self.window.rows.noise,
            self.table.scales + added,
            self.grams[0].diagonal() + added,
        )

    def _factorised(self) -> Whitening:
        scales = self.table.scales + self._added_variances
        return Whitening(*whiten(lambda: self._columns(0), self.window.rows.noise, scales))


def _dropped(earlier: Window, window: Window) -> int | None:
    """Count the rows that have left, or return None unless `window` goes on from `earlier`."""
    if not len(window.times) or earlier.size != window.size:
        return None
    dropped = int(np.searchsorted(earlier.times, window.times[0]))
    times = earlier.times[dropped:]
    goes_on = np.array_equal(window.times[: len(times)], times)
    return dropped if goes_on and starts_with(window.rows, earlier.rows[dropped:]) else None


def _has_the_same_evidence(earlier: Window, window: Window) -> bool:
    before, now = earlier.evidence, window.evidence
    return np.array_equal(earlier.times[before], window.times[now]) and np.array_equal(
        earlier.rows.y[before], window.rows.y[now]
    )
