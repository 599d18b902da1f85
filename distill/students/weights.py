"""A network's weights during training, when its inputs are computed only once."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distill.backends.ops import Floats, Tensor
from distill.nn.layers import Layer

# An input with a smaller std is mostly rounding error, and is not scaled up further.
_LEAST_SPREAD = 1e-2
# Initial weights are this many times torch's, which keeps the activations' spread in depth.
_GAIN = 2.0


class Standardiser:
    """Standardises the layers' inputs for training, and then folds that into the first layer."""

    def __init__(self, inputs: NDArray[Any], kept: int) -> None:
        """Measure `inputs`. The last `kept` of them already have the scale that they should."""
        self._shift = inputs.mean(axis=0, dtype=np.float64)
        self.scale = np.maximum(inputs.std(axis=0, dtype=np.float64), _LEAST_SPREAD)
        self.scale[-kept:] = 1.0

    @property
    def width(self) -> int:
        return len(self.scale)

    def __call__(self, inputs: NDArray[Any]) -> Floats:
        return np.asarray((inputs - self._shift) / self.scale)

    def matrices(self, layers: Sequence[Layer]) -> list[Floats]:
        """Convert layers to read standardised inputs, as matrices with the bias as their last row.

        The bias is then preconditioned together with its weights.
        """
        weight, bias = layers[0]
        first = Layer(weight * self.scale[:, None], bias + self._shift @ weight)
        return [np.vstack(layer) for layer in (first, *layers[1:])]

    def layers(self, matrices: Sequence[Floats]) -> tuple[Layer, ...]:
        """Undo `matrices`, and round the layers as they will be stored."""
        first, *others = as_layers(matrices)
        weight = first.weight / self.scale[:, None]
        return rounded([Layer(weight, first.bias - self._shift @ weight), *others])


def rounded(layers: Sequence[Layer]) -> tuple[Layer, ...]:
    """Round layers to float32, in which they are stored."""
    return tuple(Layer(*(a.astype(np.float32).astype(float) for a in one)) for one in layers)


def as_layers(matrices: Sequence[Tensor]) -> tuple[Layer, ...]:
    return tuple(Layer(matrix[:-1], matrix[-1]) for matrix in matrices)


def initial_matrices(widths: Sequence[int], rng: np.random.Generator) -> list[Floats]:
    return [_GAIN * rng.uniform(-1, 1, (a + 1, b)) / math.sqrt(a) for a, b in pairwise(widths)]
