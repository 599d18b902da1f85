from typing import Any, final

import numpy as np
from numpy.typing import NDArray

# These are the operations' names, in the order of their numbers, separated by spaces.
OPERATIONS: str
ROW_BYTES: int  # Every row of values is padded to a multiple of this.
MOST_TOGETHER: int  # This many products can share one pass over their matrix.
STRIP_GROUPS: int  # A packed triangle has strips of this many times `ROW_BYTES`.
HAS_AVX2: int
HAS_AVX512: int

@final
class Runnable:
    """A validated program. The constructor raises `ValueError` for an invalid one.

    The tables number values and arrays from 1, and 0 means none. Value 1 is the input.

    Args:
        values: a row for each value: its array, its offset in scratch memory, its type, its rows
            and its width.
        instructions: a row for each instruction: operation, out, a, b, c, start, reversed,
            together.
        outputs: a row for each output: its value, its number of axes for one point, and the length
            of the last. An output with no axes is a boolean.
        arrays: the constants, each in C order with its rows zero-padded to a multiple of
            `ROW_BYTES`.
        scratch_bytes: the scratch memory that one point needs.
        portable: whether to avoid AVX2 even on a processor that has it.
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
