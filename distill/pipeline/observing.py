"""Adds a user's measurements to a model, and flags those that look like mistakes."""

from dataclasses import dataclass, replace
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.backends.threads import limit_threads
from distill.data import counts
from distill.domain.bounds import far_outside, range_of
from distill.domain.domain import Domain
from distill.errors import InvalidInput
from distill.likelihoods.base import is_as_predicted
from distill.pipeline.constraining import FEWEST_TO_WIDEN, breaches
from distill.pipeline.distillation import Distillation
from distill.pipeline.drift import drift_warnings
from distill.pipeline.observations import Observations
from distill.pipeline.repeats import Repeats, without_copies
from distill.pipeline.results import read_observations
from distill.pipeline.state import ModelState
from distill.records import brief, counted, require_choice
from distill.teachers.diagnostics import FEWEST_ROWS_TO_FIT
from distill.teachers.leave_one_out import SURPRISING

_NAMED = 5  # This many surprising rows of one call get a warning of their own.
_ROUNDING = 4 * np.finfo(np.float64).eps  # Exact values still differ by this share of their size.


@dataclass(frozen=True)
class NewObservations:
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

    def warnings(self, state: ModelState) -> list[str]:
        """Describe the surprising and the skipped rows. `state` ends with these rows."""
        ids = state.last_ids(len(self.rows))
        flagged = np.flatnonzero(self.rows.surprising).tolist()
        notes = [self._warning(row, ids[row], state) for row in flagged[:_NAMED]]
        if len(flagged) > _NAMED:
            notes.append(f"{len(flagged) - _NAMED:,} more of these rows are surprising too")
        notes += drift_warnings(state) if flagged else []
        notes += self._broken_relations(ids, state.distillation.domain)
        if self.skipped:
            notes.append(
                f"skipped {counted(self.skipped, 'row')} that the model already has, and added "
                f"{len(self.rows):,}. If they are new measurements, set `repeats` to 'keep'"
            )
        return notes

    def _broken_relations(self, ids: list[int], domain: Domain) -> list[str]:
        """Name the first rows that break a relation which was found in the earlier ones."""
        if not any(found := [one.found for one in domain.input_constraints]):
            return []
        broken = np.argwhere(breaches(domain, self.rows.x) & found)
        return [
            f"row {self.positions[row]} (id {ids[row]}): breaks {domain.input_constraints[i]}, "
            "which the first rows all met. It was kept. Distilling again widens that relation, "
            f"given confirm=[{ids[row]}] or {FEWEST_TO_WIDEN} such rows; if it is a mistake, "
            f"distil again with forget=[{ids[row]}]"
            for row, i in broken[:_NAMED]
        ]

    def _warning(self, row: int, row_id: int, state: ModelState) -> str:
        model, where = state.distillation, f"row {self.positions[row]} (id {row_id})"
        if model.lacks_a_logarithm(self.rows)[row]:
            return (
                f"{where}: has a value of 0 or less, in a column whose logarithm the fit chose. It "
                "was kept, and counts once the model is distilled again, which drops that "
                f"logarithm; if it is a mistake, distil again with forget=[{row_id}]"
            )
        if self.far[row].any():
            i = int(np.argmax(self.far[row]))
            item = model.domain.inputs.items[i]
            low, high = (item.spell(end, 6) for end in model.domain.bounds[i])
            return (
                f"{where}: {brief(item.name)} = {item.spell(self.rows.x[row, i])} lies far outside "
                f"the bounds [{low}, {high}], so refits leave the row out. "
                f"Distil again with forget=[{row_id}] if it is a mistake, or else with "
                f"confirm=[{row_id}]"
            )
        j = int(np.nanargmax(self.surprise[row]))
        outcome = "It was kept"
        if any(row_id in outliers for outliers in state.outlier_ids):
            outcome = (
                "It counts for nothing until it is repeated, a refit explains it, or you distil "
                f"again with confirm=[{row_id}]"
            )
        return (
            f"{where}: {brief(model.output_names[j])} = {self.rows.y[row, j]:.10g} lies "
            f"{self.surprise[row, j]:,.0f} standard deviations from its prediction. "
            f"{outcome}; if it is a mistake, distil again with forget=[{row_id}]"
        )


@limit_threads(1)
def observe(
    state: ModelState, x: Any, y: Any, noise: Any, repeats: Repeats, failed: Any = None
) -> tuple[ModelState, NewObservations]:
    """Check the arguments of `Model.observe`, and return the state with the new rows added."""
    new = _screen(read_observations(state.distillation, x, y, noise, failed), state, repeats)
    if not len(new.rows):
        return state, new
    return state.with_observations(state.observations.followed_by(new.rows)), new


def _screen(sent: Observations, state: ModelState, repeats: Repeats) -> NewObservations:
    """Drop the rows that were sent before, and flag the others that are surprising."""
    model, earlier = state.distillation, state.observations
    require_choice(repeats, "repeats", get_args(Repeats))
    if repeats == "skip":
        sent = without_copies(model, earlier, sent)
    positions = np.flatnonzero(~np.isnan(sent.y).all(axis=1) | (sent.failed > 0))
    if not model.options.window:
        counts.require_observable(positions.shape, state.pending_count)
    rows = sent[positions]
    latent, domain = model.to_latent(rows), model.domain.transformed
    inside = bool(((domain.low <= latent.x) & (latent.x <= domain.high)).all())
    surprise = _surprise(rows, latent, state) if len(rows) else rows.y
    far = np.zeros(rows.x.shape, bool) if inside else _far_inputs(latent.x, model, earlier)
    if (unusable := model.lacks_a_logarithm(rows)).any() and not model.keeps_rows:
        raise InvalidInput(
            f"row {positions[unusable][0]}: has a value of 0 or less, in a column whose logarithm "
            "the fit chose, and a sparse or grouped teacher cannot be refitted. Correct it, or "
            "distil the whole table anew"
        )
    far[unusable] = False
    surprising = far.any(axis=1) | unusable
    if (misses := surprise > SURPRISING).any():
        surprising = surprising | (misses & ~model.has_too_few_rows(earlier)).any(axis=1)
    rows = replace(rows, surprising=np.array(surprising, float), far=np.array(far.any(1), float))
    return NewObservations(
        rows=rows, positions=positions, surprise=surprise, far=far, skipped=len(sent) - len(rows)
    )


def _surprise(rows: Observations, latent: Observations, state: ModelState) -> Floats:
    """Return each value's distance from its prediction, in stds of a new measurement.

    It is computed in float64, since a network's rounding can be many stds beside an exact row.
    """
    with np.errstate(all="ignore"):
        mean, variance = state.latent_moments(latent.x)
        likelihoods = state.distillation.likelihoods
        noise = np.where(
            np.isnan(latent.noise), likelihoods.noise_at(NUMPY, latent.x), latent.noise
        )
        error = latent.y - mean
        for j, likelihood in enumerate(likelihoods):
            if likelihood.is_censored:
                error[is_as_predicted(likelihood.censoring(rows.y[:, j]), error[:, j]), j] = 0.0
        std = np.sqrt(variance + noise) + _ROUNDING * np.abs(mean) + np.finfo(float).tiny
        return np.asarray(np.minimum(np.abs(error) / std, np.finfo(float).max))


def _far_inputs(x: Floats, model: Distillation, earlier: Observations) -> NDArray[np.bool_]:
    """Mark the transformed values in `x` that lie far from the bounds and the trusted rows."""
    observed = model.domain.inputs.transform(model.row_index.trusted(earlier).x)
    supports = (group.teacher.support for group in model.groups)
    far = far_outside(
        x, range_of(np.vstack([model.domain.transformed.bounds.T, observed, *supports]))
    )
    if model.keeps_rows and model.row_index.first_table_size + len(earlier) < FEWEST_ROWS_TO_FIT:
        # The range of a handful of rows says nothing, so only stated bounds count.
        far &= np.isnan(model.origin.unstated_ends).all(axis=1)
    return far
