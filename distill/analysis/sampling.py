"""Checks a user's points, and evaluates function draws at them."""

from typing import Any

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.data import counts
from distill.pipeline.state import ModelState
from distill.records import require_whole


def sample(state: ModelState, x: Any, *, count: int, seed: int, paired: bool) -> Floats:
    """Answer as `Model.sample` does."""
    require_whole(count, "count", 1)
    require_whole(seed, "seed", 0)
    if paired:
        raise NotImplementedError
    inputs, p = state.distillation.domain.inputs, len(state.distillation.output_names)
    counts.require_drawable(counts.points_shape(x, len(inputs)), p, int(count))
    x = inputs.encode(x)
    counts.require_drawable(x.shape[:-1], p, int(count))  # Some forms show their size only now.
    draws = state.draws.at(x.reshape(-1, len(inputs)), int(count), int(seed))
    if links := state.graphs.interface.links:
        draws = links.inverse_link(NUMPY, draws)
    return draws if x.ndim == 2 else np.moveaxis(draws.reshape(count, *x.shape[:-1], p), 0, -3)
