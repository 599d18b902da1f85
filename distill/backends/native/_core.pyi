from typing import Any, final

import numpy as np
from numpy.typing import NDArray

OPERATIONS: str  # Their names in the order of their numbers, with spaces between.
ROW_BYTES: int
MOST_TOGETHER: int
HAS_AVX2: int
HAS_AVX512: int

@final
class Runnable:
    """A program that has been checked. One that is not valid raises `ValueError`.

    In the tables, values and arrays count from 1, and 0 is none. Value 1 is the input.

    Args:
        values: rows of array, offset in scratch memory, type, rows, width.
        instructions: rows of operation, out, a, b, c, start, triangular, together.
        outputs: rows of value, axes for each point, length of the last. With none it is a flag.
        arrays: each C-ordered, with its rows padded with zeros to a multiple of `ROW_BYTES`.
        scratch_bytes: for each point.
        portable: not to use AVX2, even where there is.
    """

    def __new__(
        cls,
        values: NDArray[np.int64],
        instructions: NDArray[np.int64],
        outputs: NDArray[np.int64],
        arrays: tuple[NDArray[Any], ...],
        scratch_bytes: int,
        portable: bool,
        /,
    ) -> Runnable: ...
    def run(self, x: NDArray[np.float64], /) -> list[NDArray[Any]]: ...
