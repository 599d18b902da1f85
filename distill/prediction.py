"""A model's answer."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distill.backends.ops import Floats


@dataclass(slots=True, eq=False)
class Prediction:
    """For N points, d inputs and p outputs, in the user's units, after any batch dimensions."""

    mean: Floats  # N x p
    # N x p, latent: a new measurement's is variance + noise_variance. None if not asked for.
    variance: Floats | Any
    noise_variance: Floats  # N x p
    in_domain: NDArray[np.bool_]  # N
    mean_gradient: Floats | None = None  # N x p x d
    variance_gradient: Floats | None = None  # N x p x d
    covariance: Floats | None = None  # p x N x N, latent

    @property
    def std(self) -> Floats | Any:
        """The latent standard deviation, N x p; None if the variance is."""
        return None if self.variance is None else np.sqrt(self.variance)
