"""Evaluates function draws, and keeps some, since making one costs far more than one value."""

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

CACHE_BYTES = 2**23  # An optimizer evaluates one draw many times, so the latest are kept in this.
PAIRED_BYTES = 2**29  # The draws of a rollout are kept in this, or as many of them as fit.
_BATCH_BYTES = 2**26  # The draws that share one pass over the points take at most this much.

# To estimate a draw's size, each random feature has this many numbers in each node of the kernel,
# besides one for each input.
_NUMBERS_IN_A_NODE = 3
# A network's draw has this many sets of such features, and this many weights on each feature.
_NETWORK_SETS, _NETWORK_WEIGHTS = 2, 80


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
        sizes = [_draw_bytes(one, inputs, kernel_nodes) for one in outputs]
        self._batch = max(_BATCH_BYTES // max(sizes), 1)
        self._particle_bytes = sum(sizes)
        self._particles_kept = PAIRED_BYTES // self._particle_bytes

        def new(seed: int, index: int, output: int) -> Draw:
            return outputs[output].draw(RandomStream(seed, index, (output,)))

        self._new, self._draw = new, lru_cache(max(CACHE_BYTES // max(sizes), 1))(new)
        # These are the latest seed of `paired`, and its draws by their index and output.
        self._rollout: tuple[int | None, dict[tuple[int, int], Draw]] = None, {}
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

    def paired(self, x: Floats, seed: int) -> Floats:
        """Return draw i of this seed at the points `x[:, i]`, B x N x p for `x` of B x N x d.

        The first draws are kept, rather than the latest. A rollout visits them all in turn, so with
        more than fit, the latest would each be dropped just before their next use.
        """
        last_seed, kept = self._rollout
        if seed != last_seed:
            self._rollout = _, kept = seed, {}

        def draw(index: int, output: int) -> Draw:
            found = kept.get((index, output)) or self._new(seed, index, output)
            if index < self._particles_kept:
                kept[index, output] = found
            return found

        batches, n, d = x.shape
        result = np.empty((n, batches, self._outputs))
        points, flat = x.swapaxes(0, 1).reshape(-1, d), result.reshape(-1, self._outputs)
        for group, columns in enumerate(self._columns):
            for rows in blocks(len(points), self._footprints[group]):
                mean, basis = self._runtime.draw_basis(points[rows], group)
                first, last = rows.start // batches, (rows.start + len(basis) - 1) // batches
                # Each particle has a run of rows, of which a block's ends may cut off a part.
                starts = range(first * batches - rows.start, len(basis), batches)
                runs = [basis[max(start, 0) : start + batches] for start in starts]
                for j, output in enumerate(columns):
                    draws = (draw(i, output) for i in range(first, last + 1))
                    values = [one(run) for one, run in zip(draws, runs, strict=True)]
                    flat[rows, output] = mean[:, j] + np.concatenate(values)
        return result.swapaxes(0, 1)

    def paired_bytes(self, count: int) -> int:
        """Return the most memory that `paired` keeps after a call with `count` draws."""
        return min(count, self._particles_kept) * self._particle_bytes


def _draw_bytes(posterior: Posterior[Any], inputs: int, kernel_nodes: int) -> int:
    """Estimate the size of one draw, from above."""
    features = FEATURES * kernel_nodes * (inputs + _NUMBERS_IN_A_NODE)
    if not posterior.has_fallback:  # Only a network has a fallback.
        return 8 * (features + FEATURES + posterior.footprint)
    return 8 * (_NETWORK_SETS * features + _NETWORK_WEIGHTS * (FEATURES + posterior.size))
