"""Puts rows into the standard units that the priors on the hyperparameters are stated in."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.domain.domain import Domain
from distill.gp.kernels import Kernel
from distill.gp.prior import InputScaling, Prior
from distill.gp.rows import Rows
from distill.run import Run
from distill.teachers.fit.evidence import Standardised

# Exact rows get this share of the bulk of y's variance as noise, since the kernel matrix must still
# be invertible.
_LEAST_STATED_NOISE = 1e-8
_FAR_SHARE = 0.1  # This share of the rows at each end of y does not count as its bulk.
_SAME_VALUE = 1e-12  # Rows that differ by less than this share of y's std show only rounding.
_NEIGHBOURS = 12  # A subset has clusters of this many rows, which tell fine detail from noise.


@dataclass(frozen=True)
class WeightedRows:
    """Rows whose noise is `rows.noise`, which is known, plus `weights` times the fitted noise."""

    rows: Rows
    weights: Floats

    @classmethod
    def of(cls, rows: Rows) -> "WeightedRows":
        """Take rows whose noise is NaN where it is to be fitted."""
        return cls(rows.with_default_noise(0.0), np.isnan(rows.noise).astype(np.float64))

    def __getitem__(self, rows: NDArray[np.intp] | NDArray[np.bool_]) -> "WeightedRows":
        return WeightedRows(self.rows[rows], self.weights[rows])


def standardised(data: WeightedRows, prior: Prior, bulk: float) -> Standardised:
    """Take the prior's mean off the rows, scale them as it does, sort them, and drop exact copies.

    Copies would imply that the fitted noise is 0. Rounding y makes the fit the same in whatever
    units it came.
    """
    rows, scale = data.rows, prior.output_scaling.scale
    residual = (rows.y.T - prior.means(rows.x)).T
    y = np.round(residual / scale, 7 - round(math.log10(bulk) / 2))
    table = np.column_stack([prior.scale_inputs(NUMPY, rows.x), y])
    _, first, inverse_index, copies = np.unique(
        table, axis=0, return_index=True, return_inverse=True, return_counts=True
    )
    weights, noise = data.weights[first], rows.noise[first] / scale**2
    noise = np.where(weights > 0, noise, np.maximum(noise / copies, _LEAST_STATED_NOISE * bulk))
    x = np.ascontiguousarray(table[first, : rows.x.shape[1]])
    return Standardised(x, y[first], noise, weights, bulk, inverse_index.ravel())


def fill_noise(rows: Rows, prior: Prior, default: float) -> Rows:
    """Replace a noise of NaN by `default`, and keep every noise above the floor for exact rows."""
    floor = _LEAST_STATED_NOISE * bulk_of(rows.y, [prior.kernel]) * prior.output_scaling.scale**2
    return replace(rows, noise=np.nan_to_num(rows.noise, nan=default).clip(floor))


def subset(x: Floats, count: int, run: Run) -> NDArray[np.intp]:
    """Choose random rows, a third of them in clusters so that fine detail cannot pass for noise."""
    if len(x) <= count:
        return np.arange(len(x))
    order = run.rng("subset").permutation(len(x))
    clusters = [
        np.argpartition(NUMPY.squared_distance(x[[i]], x)[0], _NEIGHBOURS)[:_NEIGHBOURS]
        for i in order[: count // 3 // _NEIGHBOURS]
    ]
    chosen = np.concatenate([*clusters, order[:count]])
    return chosen[np.sort(np.unique(chosen, return_index=True)[1])][:count]


def bulk_of(y: Floats, kernels: Iterable[Kernel]) -> float:
    """Return the share of y's variance that the floors of the noise are relative to.

    For a stationary kernel it is all of it. Otherwise a far input has a far y, which would dominate
    the variance, so the share is at most the squared range of the rows between the far ends.
    """
    if all(kernel.stationary for kernel in kernels):
        return 1.0
    far = math.ceil(_FAR_SHARE * y.size)
    inner = np.sort(y, axis=None)[far:-far]
    spread = np.ptp(inner) / (y.std() or 1.0) if len(inner) else 0.0
    return float(min(spread, 1.0) ** 2) if spread > _SAME_VALUE else 1.0


def input_scaling_of(x: Floats, domain: Domain | None) -> InputScaling:
    shift, scale = x.mean(axis=0), x.std(axis=0)
    constant = np.ptp(x, axis=0) <= 4 * np.finfo(float).eps * np.abs(shift)
    # The data say nothing about a constant input, so it is assumed to matter across its bounds.
    width = np.zeros(len(shift)) if domain is None else (domain.high - domain.low) / np.sqrt(12)
    scale[constant] = np.where(width > 0, width, np.maximum(np.abs(shift), 1.0))[constant]
    if domain is not None:
        shift[list(domain.inputs.categorical)], scale[list(domain.inputs.categorical)] = 0.0, 1.0
    return InputScaling(shift=tuple(shift.tolist()), scale=tuple(scale.tolist()))
