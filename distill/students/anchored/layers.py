"""An anchored network's layers while they are trained. Their inputs are computed only once."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distill.backends.ops import Floats, Tensor
from distill.posterior.layers import Layer

_LEAST_SPREAD = 1e-2  # Of an input. One that varies less is mostly rounding, and is not blown up.
_GAIN = 2.0  # Times torch's starting weights, which keeps the units' spread through the layers.


class Standardiser:
    """Layers learn best from standardised inputs. Their first can then take that over."""

    def __init__(self, inputs: NDArray[Any], kept: int) -> None:
        """The first `kept` inputs have the scale that they should have."""
        self._shift = inputs.mean(axis=0, dtype=np.float64)
        self._scale = np.maximum(inputs.std(axis=0, dtype=np.float64), _LEAST_SPREAD)
        self._scale[:kept] = 1.0

    def __call__(self, inputs: NDArray[Any]) -> Floats:
        return np.asarray((inputs - self._shift) / self._scale)

    def matrices(self, layers: Sequence[Layer]) -> list[Floats]:
        """For standardised inputs. A bias is its layer's last row, to be preconditioned with it."""
        weight, bias = layers[0]
        first = Layer(weight * self._scale[:, None], bias + self._shift @ weight)
        return [np.vstack(layer) for layer in (first, *layers[1:])]

    def layers(self, matrices: Sequence[Floats]) -> tuple[Layer, ...]:
        """The reverse, rounded as they are stored."""
        first, *others = as_layers(matrices)
        weight = first.weight / self._scale[:, None]
        layers = (Layer(weight, first.bias - self._shift @ weight), *others)
        return tuple(Layer(*(a.astype(np.float32).astype(float) for a in one)) for one in layers)


def as_layers(matrices: Sequence[Tensor]) -> tuple[Layer, ...]:
    return tuple(Layer(matrix[:-1], matrix[-1]) for matrix in matrices)


def first_matrices(widths: Sequence[int], rng: np.random.Generator) -> list[Floats]:
    return [_GAIN * rng.uniform(-1, 1, (a + 1, b)) / math.sqrt(a) for a, b in pairwise(widths)]
