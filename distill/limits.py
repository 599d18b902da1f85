"""The size limits that docs/limits.md lists. Each is checked before memory is allocated."""

from distill.errors import TooLarge

FILE_BYTES = 512 * 2**20
ROWS = 5_000_000
CELLS = 60_000_000
JSON_VALUES = 20_000_000  # This is lower than CELLS, since each value is a Python object.
COLUMNS = 16_384  # This is Excel's limit. All but the inputs and outputs must be ignored.
LINE_CHARACTERS = 2**22
NAME_CHARACTERS = 1_000
INPUTS = 256
OUTPUTS = 1_024
SEPARATE_OUTPUTS = 64  # This limits outputs that have their own kernel and student.
LEVELS = 1_000
INPUT_CONSTRAINTS = 256
KERNEL_DEPTH = 16
KERNEL_NODES = 256
LAYER_WIDTH = 1_024
HIDDEN_LAYERS = 8
EXACT_ROWS = 10_000  # A dataset with more distinct rows gets a sparse teacher.
SPEC_ROWS = 20_000  # A spec is never approximated, and its Cholesky factor takes 8 n^2 bytes.
INDUCING_POINTS = 4_096
POINTS = 10_000_000
COVARIANCE_POINTS = 4_096
ANSWER_VALUES = 200_000_000
UNCERTAIN_POINTS = 100_000
COVARIANCE_VALUES = 20_000_000
SOBOL_INDICES = 4_096  # This limits inputs times outputs.
# This limits the numbers that a C or CasADi export writes out, at about 20 bytes each.
SPELT_NUMBERS = 10_000_000
SOLVER_POINTS = 10_000  # This limits the columns of a CasADi function.
DRAWS = 100_000
DRAW_VALUES = 20_000_000
PENDING_OBSERVATIONS = 2_048
# This limits the rows of one call to `observe`. Rows that are skipped as repeats count towards it,
# but not towards PENDING_OBSERVATIONS.
OBSERVED_ROWS = 25_000
SUGGESTIONS = 256
PENDING_POINTS = 1_024
CANDIDATES = 1_000_000
# This limits candidates times suggestions, since each suggestion scores every candidate.
CANDIDATES_SCORED = 10_000_000
OBJECTIVES = 8


def require(count: int, limit: int, what: str, advice: str = "") -> None:
    """Raise `TooLarge` if `count` exceeds `limit`. The message names `what` was counted."""
    if count > limit:
        raise TooLarge(f"{what}: {count:,} is over the limit of {limit:,}. {advice}".strip())
