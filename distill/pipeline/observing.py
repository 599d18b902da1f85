"""From what a user has measured to observations, and how far the model had expected them."""

from typing import Any, NamedTuple

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.data import counts
from distill.data.marks import require_positive_outputs
from distill.data.numbers import floats, noise_like, targets
from distill.data.outputs import in_output_order
from distill.errors import InvalidInput
from distill.pipeline.distillation import Distillation
from distill.pipeline.observations import Observations
from distill.pipeline.task import require_every_output, require_one_relative_noise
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


def read(model: Distillation, waiting: int, x: Any, y: Any, noise: Any) -> Observations:
    """`waiting` observations have not been distilled in yet."""
    names, inputs = model.output_names, model.units.inputs
    p = len(names)
    for given, width in ((x, len(inputs)), (y, p), (noise, p)):
        counts.require_observable(counts.points_shape(given, width), waiting)
    x = inputs.encode(x)
    counts.require_observable(x.shape[:-1], waiting)  # Some forms show no size until read.
    if x.ndim != 2 or not len(x):
        raise InvalidInput(f"x: expected one or more rows, N x d, got shape {x.shape}")
    y = floats(in_output_order(y, names, "y"), "y", gaps=True)
    y = targets(y.reshape(1, p) if len(x) == 1 and y.shape == (p,) else y, len(x), "y")
    if y.shape[1] != p:
        raise InvalidInput(
            f"y: expected {p} outputs a point ({', '.join(names)}), got {y.shape[1]}"
        )
    require_positive_outputs(y, names, model.units.logs, "y")
    if model.shared:
        require_every_output(y)
    if noise is None:
        return Observations.of(x, y, np.full(y.shape, np.nan))
    noise = noise_like(in_output_order(noise, names, "noise_variance"), y, "noise_variance")
    if model.shared:
        require_one_relative_noise(model.units.measured(y, noise)[1], model.noise_variances)
    return Observations.of(x, y, noise)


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
