"""The teacher for many rows with fine detail: an exact GP on the averages of groups of neighbours.

With as many groups as rows it is the exact GP, so nothing is lost at the limit of that one.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from distill.backends.numpy_ops import NUMPY, blocks
from distill.backends.ops import Floats
from distill.errors import UnsupportedModel
from distill.gp.prior import Prior
from distill.gp.rows import Rows
from distill.posterior.box import Box
from distill.run import Run
from distill.teachers.exact import ExactTeacher
from distill.teachers.held_out import LeftOut
from distill.teachers.review import Review, TeacherReport
from distill.teachers.terrain import Terrain

_ROUNDS, _ROWS_PER_CENTRE = 3, 6  # Of Lloyd's iteration, which sees at most so many rows.
_MEMBERS = 24  # Of a group, from which the error of its centre is estimated.
_APART = 30.0  # Lengthscales between two levels of an input, so that a group seldom has both.


@dataclass(frozen=True, eq=False, kw_only=True)
class GroupedTeacher(ExactTeacher):
    """`data` has a row for each group. One that was just made knows its `source` and its score."""

    stored_as = "groups"

    source: Rows | None = None
    left_out: LeftOut | None = None

    @property
    def rows(self) -> None:  # type: ignore[override]
        return None

    @property
    def anchors(self) -> Floats:
        return self.support if self.source is None else self.source.x

    def review(self, box: Box, run: Run, before: TeacherReport | None = None) -> Review:
        if self.source is None and before is not None:
            return Review(before.model_copy(update={"size": self.size}))
        return self._review("grouped", len(self.source.y) if self.source else None, self.left_out)

    def refitted(self, observed: Rows, box: Box, run: Run, *, afresh: bool = False) -> Self:
        raise UnsupportedModel("refit: this model's teacher does not keep its training rows")

    def lean(self) -> Self:
        return replace(self, source=None, left_out=None)


def averaged(prior: Prior, rows: Rows, count: int, box: Box, run: Run) -> Rows:
    """At most `count` rows. Each has its group's noise, and the error of standing at its centre."""
    if len(rows.y) <= count:
        return rows
    rng, levels = run.rng("groups of rows"), list(box.inputs.categorical)
    steepness = Terrain(box, rows.x, prior, rng).steepness.copy()
    steepness[levels] = _APART
    group = _clusters((rows.x - rows.x.mean(axis=0)) * steepness, count, rng)
    # Each row counts by its precision, as repeats of one input do.
    merged = replace(
        rows, x=group[:, None].astype(float), y=np.column_stack([rows.x, rows.y])
    ).merged()
    order = (shuffled := rng.permutation(len(group)))[np.argsort(group[shuffled], kind="stable")]
    sizes = np.bincount(group)
    x, starts = merged.y[:, :-1].copy(), np.cumsum(sizes) - sizes
    x[:, levels] = rows.x[order[starts]][:, levels]
    members = order[starts[:, None] + np.arange(_MEMBERS) % sizes[:, None]]
    weights = (np.arange(_MEMBERS) < sizes[:, None]) / np.minimum(sizes, _MEMBERS)[:, None]
    error = _centres_error(prior, x, rows.x[members], weights)
    return Rows(x, merged.y[:, -1], merged.noise + np.where(sizes > 1, error, 0.0))


def _clusters(u: Floats, count: int, rng: np.random.Generator) -> NDArray[np.intp]:
    """Each row's group, by k-means."""
    points = u.astype(np.float32)
    some = points[rng.permutation(len(u))[: _ROWS_PER_CENTRE * count]]
    centres = some[:count]
    for _ in range(_ROUNDS):
        group = _nearest(some, centres)
        sums = np.column_stack([np.bincount(group, column) for column in some.T])
        centres = (sums / np.bincount(group)[:, None]).astype(np.float32)
    return _nearest(points, centres)


def _nearest(points: NDArray[Any], centres: NDArray[Any]) -> NDArray[np.intp]:
    """Numbered without the centres that are nearest to none."""
    against = np.vstack([-2 * centres.T, NUMPY.sum_squares(centres).T])
    padded = np.pad(points, ((0, 0), (0, 1)), constant_values=1)
    parts = [(padded[rows] @ against).argmin(axis=1) for rows in blocks(len(points), len(centres))]
    return np.unique(np.concatenate(parts), return_inverse=True)[1]


def _centres_error(prior: Prior, centres: Floats, members: Floats, weights: Floats) -> Floats:
    """The prior variance of the function's average over a group, less its value at the centre."""
    z = prior.scaled(NUMPY, np.concatenate([centres[:, None], members], axis=1))
    signed, error = np.pad(weights, ((0, 0), (1, 0)), constant_values=-1), np.empty(len(z))
    for rows in blocks(len(z), 4 * z.shape[1] ** 2):
        covariance = prior.covariance(NUMPY, z[rows], z[rows])
        error[rows] = np.einsum("gi,gij,gj->g", signed[rows], covariance, signed[rows])
    return np.maximum(error, 0)
