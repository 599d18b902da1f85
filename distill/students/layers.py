"""A network's layers in the model file."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distill.data.stored import Arrays
from distill.posterior.layers import Layer

MOST_LAYERS = 64  # Far over what the options allow, so that only a damaged file has more.


def stored_layers(layers: Sequence[Layer]) -> dict[str, NDArray[Any]]:
    """Networks are trained in float32, so this loses nothing."""
    return {
        f"{i}/{name}": array.astype(np.float32)
        for i, layer in enumerate(layers)
        for name, array in layer._asdict().items()
    }


def restored_layers(width: int, count: int, arrays: Arrays) -> tuple[Layer, ...]:
    layers = []
    for i in range(count):
        weight = arrays.take(f"{i}/weight", width, None)
        width = weight.shape[1]
        arrays.require(width > 0, f"{i}/weight")
        layers.append(Layer(weight, arrays.take(f"{i}/bias", width)))
    return tuple(layers)
