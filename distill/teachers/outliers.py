"""Tells a mistaken measurement from a real feature, given each row's error when it is left out."""

import numpy as np
from scipy import special

from distill.backends.ops import Floats
from distill.teachers.measurements import Indices, Mask
from distill.teachers.robust_scale import gaussian_scale

MOST_OUTLYING = 0.25  # Beyond this share of the rows, which rows are the exception is a guess.
NEIGHBOURS = 16  # The errors of this many neighbours give a local scale to about a quarter.
_FALSE_DISCOVERIES = 0.01  # This share of the rows that are named may be named by chance.
_CHANCE_SCALE = 1.3  # Neighbours' errors often reach this multiple of the std where all is even.
# A GP errs far more often than its Gaussian says where the error is the function's rather than the
# noise's, and where it explains little of y. Each raises the std by up to this many times itself.
_DOUBT_OF_THE_FUNCTION, _DOUBT_OF_THE_FIT = 4.0, 3.0
# A neighbour bears an error out if its own has the same sign, is at least this many stds, and is at
# least this share as large.
_NOTABLE, _COMPARABLE = 3.5, 0.2
_UNLIKELY = 0.25  # Fewer expected pairs of outliers than this do not explain one that is seen.
_AGREEING = 0.2  # Two values agree if they differ by under this share of the error.


def threshold(outliers: int, rows: int, dof: float | None) -> float:
    """Return the stds beyond which a row is an outlier, by Benjamini and Hochberg's rule.

    The tails are the likelihood's, and no lighter than the noise's own estimate makes them.
    """
    dof = min(max(rows / 2, 3.0), dof or np.inf)
    tail = -special.stdtrit(dof, _FALSE_DISCOVERIES * max(outliers, 1) / rows / 2)
    return float(tail * np.sqrt((dof - 2) / dof) if dof < rows / 2 else tail)


def doubt(latent: Floats, noise: Floats, spread: float) -> Floats:
    """Return the factor on each row's predicted std. `spread` is the variance of y."""
    total = latent + noise
    unexplained = np.minimum(np.median(total) / spread, 1.0) if spread else 0.0
    of_the_function = _DOUBT_OF_THE_FUNCTION * (latent / total) ** 4
    return np.asarray(1 + of_the_function + _DOUBT_OF_THE_FIT * np.sqrt(unexplained))


def local_scale(z: Floats, nearest: Indices) -> Floats:
    """Return how much larger than predicted the standardised errors `z` are around some rows."""
    if nearest.shape[1] < NEIGHBOURS:
        return np.ones(len(nearest))
    return np.maximum(gaussian_scale(np.abs(z[nearest]), 0.75) / _CHANCE_SCALE, 1.0)


def corroborated(
    rows: Indices, distance: Floats, y: Floats, error: Floats, z: Floats, chance: float = 0.0
) -> Mask:
    """Mark those `rows` that their neighbours bear out, since mistakes are independent.

    On a peak, or where a row was repeated, one of the two nearest rows errs in the same way. Beside
    a step, one of those and another of the four nearest have nearly the row's own value.

    Args:
        distance: from each of `rows` to all rows, and infinite to itself.
        y, error, z: each row's value, its error, and that error in stds.
        chance: how many pairs of outliers are expected to lie together by chance. If that is
            likely, both of the two nearest rows must err alike.
    """
    ranked, is_near = np.sort(distance, axis=1), np.isfinite(distance)
    two, four = (is_near & (distance <= ranked[:, [min(k, len(y) - 1)]]) for k in (1, 3))
    own = error[rows, None]
    alike = (np.abs(z) > _NOTABLE) & (error / own > _COMPARABLE)
    agreeing = np.abs(y - y[rows, None]) < _AGREEING * np.abs(own)
    is_step = (two & agreeing).any(axis=1) & ((four & agreeing).sum(axis=1) >= 2)
    needed = 1 if chance < _UNLIKELY else 2
    return np.asarray(((two & alike).sum(axis=1) >= needed) | is_step)
