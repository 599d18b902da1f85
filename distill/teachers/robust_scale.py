"""Estimates of the errors' standard deviation that a minority of outliers cannot move."""

import numpy as np
from scipy import special

from distill.backends.ops import Floats


def robust_std(errors: Floats) -> float:
    """Return the std of Gaussian errors, estimated from their median size."""
    return float(gaussian_scale(np.abs(errors), 0.5))


def gaussian_scale(sizes: Floats, share: float) -> Floats:
    """Return the std of the Gaussian whose absolute values have the same `share` quantile."""
    return np.asarray(np.quantile(sizes, share, axis=-1) / special.ndtri((1 + share) / 2))
