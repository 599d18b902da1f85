"""Bayesian linear regression: `y = phi . w + noise`, under the prior `w ~ N(0, 1 / precision)`."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.posterior.whitening import whiten


@dataclass(frozen=True)
class Regression:
    """The weights' posterior:

        covariance = (Phi' Phi / noise + diag(precision))^-1 = factor factor'
        mean       = covariance Phi' y / noise

    The rows enter only through `moments = [Phi, y]' [Phi, y] / noise`, which is m + 1 square.
    """

    moments: Floats
    precision: Floats

    @classmethod
    def of(cls, features: Floats, y: Floats, noise: Floats, precision: Floats) -> Self:
        """From n x m `features`, and each row's noise variance."""
        design = np.column_stack([features, y]) / np.sqrt(noise)[:, None]
        return cls(design.T @ design, precision)

    @cached_property
    def factor(self) -> Floats:
        return whiten(self.moments[:-1, :-1].copy, self.precision)[0]

    @cached_property
    def covariance(self) -> Floats:
        return self.factor @ self.factor.T

    @cached_property
    def mean(self) -> Floats:
        return self.factor @ (self.moments[-1, :-1] @ self.factor)

    def predict(self, features: Floats) -> tuple[Floats, Floats]:
        """The latent mean and variance for each row of `features`."""
        return features @ self.mean, NUMPY.sum_squares(features @ self.factor)[:, 0]
