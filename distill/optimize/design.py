"""A space-filling design, for a model that knows too little to prefer any point."""

import warnings
from collections.abc import Iterator

from distill.backends.ops import Floats
from distill.domain.search_space import SearchSpace

_AT_A_TIME = 64
_MOST_DRAWS = 256  # The sequence ends, since very narrow bounds may hold no new point.


def sequence(space: SearchSpace, seed: int, skip: int) -> Iterator[Floats]:
    """Yield a scrambled Sobol sequence, so that points asked for singly are as even as a batch."""
    from scipy.stats import qmc  # It is slow to import, and seldom needed.

    sobol = qmc.Sobol(len(space.width), seed=seed)
    with warnings.catch_warnings(action="ignore"):  # It warns unless the count is a power of 2.
        first = sobol.random(skip + _AT_A_TIME)[skip:]
    yield from space.from_unit_cube(first)
    for _ in range(_MOST_DRAWS):
        yield from space.from_unit_cube(sobol.random(_AT_A_TIME))
