"""A plain network's features, computed in float32 as the student stores them."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch

from distill.backends.ops import Floats
from distill.backends.torch_ops import TorchOps
from distill.nn.layers import activate
from distill.options import Activation

SINGLE = TorchOps(torch.device("cpu"), torch.float32)


def initial_layers(widths: Sequence[int], rng: np.random.Generator) -> list[torch.Tensor]:
    """Return trainable layers between these widths, initialised as torch does by default."""
    layers = (rng.uniform(-1, 1, (a + 1, b)) / math.sqrt(a) for a, b in pairwise(widths))
    return [SINGLE.constant(layer).requires_grad_() for layer in layers]


def features(layers: Sequence[torch.Tensor], activation: Activation, u: Floats) -> torch.Tensor:
    """Return the m x n features at the n x e points `u`: the last activations, and a row of ones.

    A layer's bias is its last row. Points run along the last axis, where products are quicker.
    """
    points = torch.from_numpy(u.T).float()
    ones = points.new_ones(1, len(u))
    h = torch.cat([points, ones])
    for layer in layers:
        h = torch.cat([activate(SINGLE, layer.T @ h, activation), ones])
    return h
