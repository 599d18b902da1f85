"""Writes and reads a network's layers in the model file."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from distill import limits
from distill.data.inputs import Inputs
from distill.data.stored import Arrays, Stored
from distill.gp.prior import OutputScaling
from distill.nn.embedding import Embedding
from distill.nn.layers import Layer
from distill.options import Activation
from distill.posterior.learned_kernel import LearnedKernel
from distill.records import Positive, Record

# A step of the optimiser moves a weight by about its rate, so training stays far below this.
LARGEST_WEIGHT = 1e9


class LearnedKernelRecord(Record):
    """A learned kernel's entry in the manifest."""

    depth: int = Field(ge=1, le=limits.HIDDEN_LAYERS)
    activation: Activation
    alpha: Positive
    output: OutputScaling

    @staticmethod
    def stored(kernel: LearnedKernel) -> Stored:
        linear, layers, activation, alpha, output = kernel
        fields = {"activation": activation, "alpha": alpha, "output": output}
        return Stored(
            fields | {"depth": len(layers) - 1}, layer_arrays(layers) | {"linear": linear}
        )

    def read(self, e: int, arrays: Arrays) -> LearnedKernel:
        layers = read_layers(e, self.depth, arrays, head=e)
        arrays.require(len(layers[-1].bias) == e)
        linear = arrays.take("linear", e, e, largest=LARGEST_WEIGHT)
        return LearnedKernel(linear, layers, self.activation, self.alpha, self.output)


def layer_arrays(layers: Sequence[Layer]) -> dict[str, NDArray[Any]]:
    """Name each layer's arrays. Networks are trained in float32, so that loses nothing."""
    return {
        f"{i}/{name}": array.astype(np.float32)
        for i, layer in enumerate(layers)
        for name, array in layer._asdict().items()
    }


def read_layers(
    inputs: int, depth: int, arrays: Arrays, head: int | None = None
) -> tuple[Layer, ...]:
    """Read `depth` hidden layers, and with `head`, a last layer of at most that many outputs."""
    layers, width = [], inputs
    for i, widest in enumerate([limits.LAYER_WIDTH] * depth + ([head] if head else [])):
        weight = arrays.take(f"{i}/weight", width, None, largest=LARGEST_WEIGHT)
        width = weight.shape[1]
        arrays.require(width > 0, f"{i}/weight")
        arrays.require_at_most(width, widest, "columns", f"{i}/weight")
        layers.append(Layer(weight, arrays.take(f"{i}/bias", width, largest=LARGEST_WEIGHT)))
    return tuple(layers)


def require_embedding(embedding: Embedding, inputs: Inputs, arrays: Arrays) -> None:
    """Refuse an embedding that is for other inputs, or has more periods than a kernel can."""
    arrays.require(embedding.fits(inputs), "embedding")
    most = limits.KERNEL_NODES * len(inputs)
    arrays.require_at_most(len(embedding.periods), most, "periods", "embedding")
