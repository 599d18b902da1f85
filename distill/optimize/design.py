"""Points that fill the space, for a model that knows too little to prefer any."""

import warnings
from collections.abc import Iterator

from distill.backends.ops import Floats
from distill.optimize.space import Space

_AT_A_TIME = 64
_MOST_DRAWS = 256  # The sequence ends, since very narrow bounds may hold no new point.


def sequence(space: Space, seed: int, skip: int) -> Iterator[Floats]:
    """A scrambled Sobol sequence, so that points asked for one by one are as even as a batch."""
    from scipy.stats import qmc  # Late, since it is slow to import.

    sobol = qmc.Sobol(len(space.width), seed=seed)
    with warnings.catch_warnings(action="ignore"):  # That only powers of 2 are perfectly even.
        first = sobol.random(skip + _AT_A_TIME)[skip:]
    yield from space.spread(first)
    for _ in range(_MOST_DRAWS):
        yield from space.spread(sobol.random(_AT_A_TIME))
