"""Points for a space-filling design, for a model that knows too little to prefer any."""

import warnings
from collections.abc import Iterator

import numpy as np

from distill.backends.ops import Floats
from distill.domain.search_space import SearchSpace

# The farthest of a few points fills a space evenly, and the farthest of many lies in a corner. More
# are drawn only if none of the few will do.
_COUNTS = (16, 512, 16_384)


def draws(space: SearchSpace, seed: int, skip: int) -> Iterator[Floats]:
    """Yield ever more transformed points, for the design's point after the first `skip`.

    They continue a scrambled Sobol sequence, so that points asked for singly are as even as a
    batch. Within input constraints, they are uniform.
    """
    if space.lattice.is_constrained.any():
        rng = np.random.default_rng([seed, skip])
        yield from (space.uniform(count, rng) for count in _COUNTS)
        return
    from scipy.stats import qmc  # It is slow to import, and seldom needed.

    for count in _COUNTS:
        with warnings.catch_warnings(action="ignore"):  # It warns unless a count is a power of 2.
            u = qmc.Sobol(len(space.width), seed=seed).random(skip + count)[skip:]
        yield space.from_unit_cube(u)
