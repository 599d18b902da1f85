"""Decides which of a user's measurements are new, and flags those that look like slips."""

from dataclasses import dataclass, replace
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.data import counts
from distill.data.bounds import far_outside, range_of
from distill.pipeline.distillation import Distillation
from distill.pipeline.observations import Observations
from distill.pipeline.repeats import Repeats, copied_cells
from distill.posterior.base import Posterior
from distill.records import brief, counted, require_choice
from distill.teachers.held_out import SURPRISING
from distill.teachers.review import FEWEST_ROWS_TO_FIT

_NAMED = 5  # Surprising rows of one call that get a warning of their own.
_ROUNDING = 4 * np.finfo(np.float64).eps  # Exact values still differ by this share of their size.


@dataclass(frozen=True)
class News:
    """The N rows that one call to `observe` has added.

    Attributes:
        positions: where each stood among the rows that were sent.
        surprise: N x p, in standard deviations; NaN where nothing was measured.
        far: N x d, true for an input far outside the bounds and the earlier rows.
        skipped: how many of the rows that were sent only repeated earlier ones.
    """

    rows: Observations
    positions: NDArray[np.intp]
    surprise: Floats
    far: NDArray[np.bool_]
    skipped: int

    def warnings(self, ids: list[int], model: Distillation) -> list[str]:
        flagged = np.flatnonzero(self.rows.surprising).tolist()
        notes = [self._warning(row, ids[row], model) for row in flagged[:_NAMED]]
        if len(flagged) > _NAMED:
            notes.append(f"{len(flagged) - _NAMED:,} more of these rows are surprising too")
        if self.skipped:
            notes.append(
                f"skipped {counted(self.skipped, 'row')} that the model already has, and added "
                f"{len(self.rows):,}. If they are new measurements, set `repeats` to 'keep'"
            )
        return notes

    def _warning(self, row: int, row_id: int, model: Distillation) -> str:
        where = f"row {self.positions[row]} (id {row_id})"
        if self.far[row].any():
            i = int(np.argmax(self.far[row]))
            low, high = model.units.bounds[i]
            return (
                f"{where}: {brief(model.units.inputs.names[i])} = {self.rows.x[row, i]:.10g} lies "
                f"far outside the bounds [{low:.6g}, {high:.6g}], so refits leave the row out. "
                f"Distil again with forget=[{row_id}] if it is a mistake, or else with "
                f"confirm=[{row_id}]"
            )
        j = int(np.nanargmax(self.surprise[row]))
        return (
            f"{where}: {brief(model.output_names[j])} = {self.rows.y[row, j]:.10g} lies "
            f"{self.surprise[row, j]:,.0f} standard deviations from its prediction. It was "
            f"kept; if it is a mistake, distil again with forget=[{row_id}]"
        )


def screen(
    sent: Observations,
    model: Distillation,
    earlier: Observations,
    posteriors: tuple[Posterior[Any], ...],
    repeats: Repeats,
) -> News:
    """Drop the rows that were sent before, and flag the others that are surprising."""
    require_choice(repeats, "repeats", get_args(Repeats))
    if repeats == "skip":
        sent = replace(sent, y=np.where(copied_cells(model, earlier, sent), np.nan, sent.y))
    positions = np.flatnonzero(~np.isnan(sent.y).all(axis=1))
    counts.require_observable(positions.shape, len(earlier) - model.distilled)
    rows = sent[positions]
    seen = rows.seen(model.units)
    inside = bool(((model.box.low <= seen.x) & (seen.x <= model.box.high)).all())
    surprise = _surprise(seen, model, posteriors, inside) if len(rows) else rows.y
    far = np.zeros(rows.x.shape, bool) if inside else _far_inputs(seen.x, model, earlier)
    surprising = far.any(axis=1)
    if (misses := surprise > SURPRISING).any():
        surprising = surprising | (misses & ~model.guessing(earlier)).any(axis=1)
    rows = replace(rows, surprising=np.array(surprising, float), far=np.array(far.any(1), float))
    return News(rows, positions, surprise, far, len(sent) - len(rows))


def _surprise(
    seen: Observations, model: Distillation, posteriors: tuple[Posterior[Any], ...], inside: bool
) -> Floats:
    """Return each value's distance from its prediction, in stds of a new measurement.

    It is computed in float64, since a network's rounding can be many stds beside an exact row.
    """
    with np.errstate(all="ignore"):
        moments = [posterior.at(NUMPY, seen.x, inside=inside) for posterior in posteriors]
        mean = np.hstack([at.mean for at in moments])
        variance = np.hstack([at.variance for at in moments])
        noise = np.where(np.isnan(seen.noise), model.noise_variances, seen.noise)
        std = np.sqrt(variance + noise) + _ROUNDING * np.abs(mean) + np.finfo(float).tiny
        return np.asarray(np.minimum(np.abs(seen.y - mean) / std, np.finfo(float).max))


def _far_inputs(x: Floats, model: Distillation, earlier: Observations) -> NDArray[np.bool_]:
    """Compare `x`, in the GP's units, with the bounds and with every row that is trusted."""
    observed = model.units.inputs.logged(model.ledger.trusted(earlier).x)
    supports = (teacher.support for teacher in model.factorised)
    far = far_outside(x, range_of(np.vstack([model.box.bounds.T, observed, *supports])))
    few = model.keeps_rows and model.ledger.table + len(earlier) < FEWEST_ROWS_TO_FIT
    if few and (ends := model.origin.unstated_ends) is not None:
        far &= np.isnan(ends).all(axis=1)  # The range of a handful of rows says nothing.
    return far
