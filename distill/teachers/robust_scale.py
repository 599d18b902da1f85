"""The size of errors, whatever a minority of them does."""

import numpy as np
from scipy import special

from distill.backends.ops import Floats


def usual_size(errors: Floats) -> float:
    """The std of Gaussian errors, from their median size."""
    return float(gaussian_scale(np.abs(errors), 0.5))


def gaussian_scale(sizes: Floats, share: float) -> Floats:
    """Along the last axis, the std of the Gaussian whose sizes have the same quantile."""
    return np.asarray(np.quantile(sizes, share, axis=-1) / special.ndtri((1 + share) / 2))
