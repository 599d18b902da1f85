"""Evaluates function draws. The latest are cached, since an optimizer evaluates one many times."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np

from distill.backends.numpy_ops import blocks
from distill.backends.ops import Floats
from distill.gp.draws import FEATURES, Draw
from distill.posterior.base import Posterior, RandomStream
from distill.runtime.runner import Runtime

CACHE_BYTES = 2**23
_BATCH_BYTES = 2**26  # The draws that share one pass over the points take at most this much.
# A network's draws have random features of their own. To estimate a draw's size, they count as this
# many more inputs and this many more kernel nodes.
_NETWORK_INPUTS = 16
_NETWORK_KERNELS = 3


class Draws:
    """The draws of a model's latent functions.

    `kernel_nodes` is the number of nodes in the largest of the teachers' kernels.
    """

    def __init__(
        self, posteriors: Sequence[Posterior[Any]], runtime: Runtime, inputs: int, kernel_nodes: int
    ) -> None:
        self._runtime = runtime
        self._footprints = [posterior.footprint for posterior in posteriors]
        outputs = [one for posterior in posteriors for one in posterior.outputs]
        self._outputs = len(outputs)
        features = FEATURES * (inputs + _NETWORK_INPUTS) * (kernel_nodes + _NETWORK_KERNELS)
        draw_bytes = 8 * (features + max(self._footprints))
        self._batch = max(_BATCH_BYTES // draw_bytes, 1)

        @lru_cache(max(CACHE_BYTES // draw_bytes, 1))
        def draw(seed: int, index: int, output: int) -> Draw:
            return outputs[output].draw(RandomStream(seed, index, (output,)))

        self._draw = draw
        ends = np.cumsum([0, *(len(posterior.outputs) for posterior in posteriors)]).tolist()
        self._columns = [range(start, stop) for start, stop in pairwise(ends)]

    def at(self, x: Floats, count: int, seed: int) -> Floats:
        """Return the first `count` draws of this seed at `x`, count x N x p."""
        result = np.empty((count, len(x), self._outputs))
        if not len(x):
            return result
        for group, columns in enumerate(self._columns):
            total = count * len(columns)
            for start in range(0, total, self._batch):
                batch = range(start, min(start + self._batch, total))
                pairs = [divmod(number, len(columns)) for number in batch]
                draws = [self._draw(seed, i, columns[j]) for i, j in pairs]
                for rows in blocks(len(x), self._footprints[group]):
                    mean, basis = self._runtime.draw_basis(x[rows], group)
                    for (i, j), draw in zip(pairs, draws, strict=True):
                        result[i, rows, columns[j]] = mean[:, j] + draw(basis)
        return result
