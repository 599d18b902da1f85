"""One output's GP, validated: a prior and what it is conditioned on."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from distill.backends.ops import Floats
from distill.gp.prior import Prior


@dataclass(frozen=True)
class Rows:
    """Measurements: `x` is n x d, `y` and `noise` (their variance) have n values."""

    x: Floats
    y: Floats
    noise: Floats

    def __getitem__(self, rows: NDArray[np.intp] | NDArray[np.bool_]) -> "Rows":
        return Rows(self.x[rows], self.y[rows], self.noise[rows])

    def join(self, other: "Rows") -> "Rows":
        pairs = ((self.x, other.x), (self.y, other.y), (self.noise, other.noise))
        return Rows(*(np.concatenate(pair) for pair in pairs))


@dataclass(frozen=True)
class Inducing:
    """A Gaussian over the function at m points `x`, in whitened form.

    With `L L' = k(x, x) + jitter I`, `f(x) = prior mean + L v` and `v ~ N(mean, covariance)`.
    `jitter` is in the user's output units, squared.
    """

    x: Floats
    mean: Floats
    covariance: Floats
    jitter: float


@dataclass(frozen=True)
class Check:
    """The source model's own mean and latent variance at the points `x`."""

    x: Floats
    mean: Floats
    variance: Floats
    tolerance: float


@dataclass(frozen=True)
class GP:
    """`noise_variance` is that of a new measurement.

    `fitted_noise` is the part of it, and of each row's, that was fitted; the rest was stated. It is
    None if that was not recorded.
    """

    prior: Prior
    data: Rows | Inducing
    noise_variance: float
    fitted_noise: float | None
    check: Check | None = None
