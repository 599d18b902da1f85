"""Checks a user's points, and evaluates function draws at them."""

import math
from typing import Any

import numpy as np

from distill import limits
from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.data import counts
from distill.errors import InvalidInput
from distill.pipeline.state import ModelState
from distill.records import require_whole


def sample(state: ModelState, x: Any, *, count: int, seed: int, paired: bool) -> Floats:
    """Answer as `Model.sample` does."""
    require_whole(count, "count", 1)
    require_whole(seed, "seed", 0)
    inputs, p = state.distillation.domain.inputs, len(state.distillation.output_names)
    require_drawable(counts.points_shape(x, len(inputs)), p, int(count), paired)
    x = inputs.encode(x)
    require_drawable(x.shape[:-1], p, int(count), paired)  # Some forms show their size only now.
    *batch, n, d = x.shape
    if paired:
        draws = state.draws.paired(x.reshape(math.prod(batch), n, d), int(seed))
    else:
        draws = state.draws.at(x.reshape(-1, d), int(count), int(seed))
    if links := state.graphs.interface.links:
        draws = links.inverse_link(NUMPY, draws)
    if paired:
        return draws.reshape(*batch, n, p)
    return np.moveaxis(draws.reshape(count, *batch, n, p), 0, -3)


def require_drawable(shape: tuple[int, ...], outputs: int, count: int, paired: bool) -> None:
    """Raise if these draws at points of the batch `shape` cannot be given."""
    if paired:
        if count not in (1, shape[-1]):
            raise InvalidInput(
                f"count: with `paired`, each of the {shape[-1]:,} points gets one draw of its own, "
                "so leave `count` out"
            )
        limits.require(shape[-1], limits.DRAWS, "paired draws")
    counts.require_drawable(shape, outputs, 1 if paired else count)
