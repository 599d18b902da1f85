"""Draws of a model's functions. The latest are kept, since an optimizer asks one many times."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from distill.backends.numpy_ops import blocks
from distill.backends.ops import Floats
from distill.gp.draws import FEATURES, Draw
from distill.posterior.base import Posterior, Stream
from distill.runtime.runner import Runtime

KEPT_BYTES = 2**23
_AT_WORK_BYTES = 2**26  # Of the draws that share one pass over the points.
_OWN_COORDINATES = 16  # A network's, beside the inputs', that a random feature has a number for.
_OWN_KERNELS = 3  # Likewise.


class Draws:
    """`kernel_nodes` is the most that a teacher's kernel has."""

    def __init__(
        self, posteriors: Sequence[Posterior[Any]], runtime: Runtime, inputs: int, kernel_nodes: int
    ) -> None:
        self._runtime, self._footprints = runtime, [one.footprint for one in posteriors]
        outputs = [one for posterior in posteriors for one in posterior.each]
        self._outputs = len(outputs)
        features = FEATURES * (inputs + _OWN_COORDINATES) * (kernel_nodes + _OWN_KERNELS)
        size = 8 * (features + max(self._footprints))
        self._at_work = max(_AT_WORK_BYTES // size, 1)

        @lru_cache(max(KEPT_BYTES // size, 1))
        def draw(seed: int, index: int, output: int) -> Draw:
            return outputs[output].draw(Stream(seed, index, (output,)))

        self._draw = draw
        ends = np.cumsum([0, *(len(posterior.each) for posterior in posteriors)]).tolist()
        self._columns = list(map(range, ends, ends[1:]))

    def at(self, x: Floats, count: int, seed: int) -> Floats:
        """count x N x p."""
        result = np.empty((count, len(x), self._outputs))
        for student, columns in enumerate(self._columns if len(x) else ()):
            for start in range(0, count * len(columns), self._at_work):
                turns = range(start, min(start + self._at_work, count * len(columns)))
                pairs = [divmod(turn, len(columns)) for turn in turns]
                draws = [self._draw(seed, i, columns[j]) for i, j in pairs]
                for rows in blocks(len(x), self._footprints[student]):
                    mean, basis = self._runtime.basis(x[rows], student)
                    for (i, j), draw in zip(pairs, draws, strict=True):
                        result[i, rows, columns[j]] = mean[:, j] + draw(basis)
        return result
