"""A plain network's features and their derivatives, in float32 NumPy.

The paper's recipe takes tens of thousands of tiny steps, in which autograd's bookkeeping would cost
several times the arithmetic. Points run along the last axis here, so that a unit's values are
contiguous.
"""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import special

from distill.backends.ops import Floats
from distill.options import Activation
from distill.posterior.layers import LEAK

Singles: TypeAlias = NDArray[np.float32]


class Features:
    """At the points `u`, e x n. `values` is m x n: the last layer's units, then a row of ones."""

    def __init__(self, layers: list[Floats], activation: Activation, u: Floats) -> None:
        self.values = _above_ones(*u.shape)
        self.values[:-1] = u
        self._tape: list[tuple[Singles, Singles, Singles]] = []
        for layer in layers:
            below, matrix = self.values, layer.astype(np.float32)
            self.values = _above_ones(matrix.shape[1], u.shape[1])
            slope = _activate(np.matmul(matrix.T, below, out=self.values[:-1]), activation)
            self._tape.append((below, matrix, slope))

    def gradients(self, by_units: Singles) -> list[Singles]:
        """By each layer, from the gradient by the last one's units, which is overwritten."""
        result: list[Singles] = []
        for below, matrix, slope in reversed(self._tape):
            by_units *= slope
            result.insert(0, below @ by_units.T)
            if len(result) < len(self._tape):
                by_units = matrix[:-1] @ by_units
        return result


def _above_ones(rows: int, points: int) -> Singles:
    values = np.empty((rows + 1, points), np.float32)
    values[-1] = 1
    return values


def _activate(z: Singles, activation: Activation) -> Singles:
    """Overwrite `z` with its activation, and return the slope."""
    slope: Singles
    match activation:
        case "tanh":
            slope = np.square(np.tanh(z, out=z))
            np.subtract(1, slope, out=slope)
        case "silu":
            gate = special.expit(z)
            z *= gate
            slope = gate + z * (1 - gate)
        case "relu" | "leaky_relu":
            slope = (z > 0).astype(np.float32)
            if activation == "leaky_relu":
                slope *= 1 - LEAK
                slope += LEAK
            z *= slope
    return slope
