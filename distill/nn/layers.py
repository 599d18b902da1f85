"""Dense layers and their activations."""

from collections.abc import Sequence
from typing import NamedTuple

from distill.backends.ops import Ops, Tensor
from distill.options import Activation

LEAK = 0.01  # This is torch's default slope for the leaky ReLU, which the paper uses.


class Layer(NamedTuple):
    weight: Tensor  # in x out
    bias: Tensor  # out


def activate(xp: Ops, x: Tensor, activation: Activation) -> Tensor:
    match activation:
        case "silu":
            return xp.silu(x)
        case "tanh":
            return xp.tanh(x)
        case "relu":
            return xp.maximum(x, 0.0)
        case "leaky_relu":
            return xp.maximum(x, LEAK * x)


def forward(xp: Ops, x: Tensor, layers: Sequence[Layer], activation: Activation) -> Tensor:
    """Apply each layer in turn, each followed by the activation."""
    for layer in layers:
        x = activate(xp, xp.affine(x, *layer), activation)
    return x


def network(xp: Ops, x: Tensor, layers: Sequence[Layer], activation: Activation) -> Tensor:
    """Apply the hidden layers and then the linear last one, and leave the network's precision."""
    return xp.from_network(xp.affine(forward(xp, x, layers[:-1], activation), *layers[-1]))
