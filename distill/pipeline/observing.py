"""From what a user has measured to observations, and how far the model had expected them."""

from typing import Any, NamedTuple

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.pipeline.distillation import Distillation
from distill.pipeline.observations import Observations
from distill.posterior.base import Posterior
from distill.records import brief
from distill.teachers.held_out import SURPRISING

_NAMED = 5  # Surprising rows of one call that get a warning of their own.


class News(NamedTuple):
    """What one call has added. `surprise` is N x p, and NaN where nothing was measured."""

    rows: Observations
    surprise: Floats

    def warnings(self, ids: list[int], names: tuple[str, ...]) -> list[str]:
        flagged, notes = np.flatnonzero(self.rows.surprising), []
        for row in flagged[:_NAMED].tolist():
            j = int(np.nanargmax(self.surprise[row]))
            notes.append(
                f"row {row} (id {ids[row]}): {brief(names[j])} = {self.rows.y[row, j]:.6g} lies "
                f"{self.surprise[row, j]:,.0f} standard deviations from its prediction. It was "
                f"kept; if it is a mistake, distil again with forget=[{ids[row]}]"
            )
        more = len(flagged) - _NAMED
        return notes + [f"{more:,} more of these rows are surprising too"] * (more > 0)


def judged(
    rows: Observations, model: Distillation, posteriors: tuple[Posterior[Any], ...], *, flag: bool
) -> News:
    """In float64, since a network's rounding can be many times the std beside an exact row."""
    seen, parts = rows.seen(model.units), []
    inside = bool(((model.box.low <= seen.x) & (seen.x <= model.box.high)).all())
    with np.errstate(all="ignore"):
        for posterior in posteriors:
            at = posterior.at(NUMPY, seen.x, inside=inside)
            parts.append((at.mean, at.variance))
        mean, variance = (np.hstack(column) for column in zip(*parts, strict=True))
        noise = np.where(np.isnan(seen.noise), model.noise_variances, seen.noise)
        # Exact values still differ by the rounding of their own size.
        std = np.sqrt(variance + noise) + np.finfo(np.float32).eps * np.abs(mean)
        surprise = np.minimum(np.abs(seen.y - mean) / (std + 1e-300), np.finfo(float).max)
    return News(rows.flagged(flag & (surprise > SURPRISING).any(axis=1)), surprise)
