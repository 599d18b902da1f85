"""What a comparison method learns from, in standardised units, and what it learns."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from distill.backends.ops import Floats
from distill.options import Activation
from distill.posterior.base import LastLayer

CHECK_EVERY = 50  # Steps between looks at the clock and at held-out rows, which cost about one.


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
    """A layer's bias is its last row. `weights` are on the last layer's units, and on 1."""

    layers: list[Floats]
    activation: Activation
    weights: LastLayer
    noise: float
    steps: int
