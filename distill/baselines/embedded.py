"""The standardised data that a comparison method learns from, and its result."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from distill.backends.ops import Floats
from distill.options import Activation
from distill.posterior.base import LastLayer

# The clock and the held-out rows are checked after this many steps. A check costs about one.
CHECK_EVERY = 50


@dataclass(frozen=True)
class Embedded:
    """Embedded points `u`, n x e, with a Gaussian at each.

    For training rows `variance` is a multiple of the noise variance that is learned. For
    measurement points the Gaussian is the functional prior's.
    """

    u: Floats
    y: Floats
    variance: Floats

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: slice | NDArray[np.intp]) -> Self:
        return type(self)(self.u[rows], self.y[rows], self.variance[rows])


@dataclass(frozen=True)
class Fit:
    """A trained network.

    A layer's bias is its last row, and `weights` cover a constant feature too.
    """

    layers: list[Floats]
    activation: Activation
    weights: LastLayer
    noise: float
    steps: int
