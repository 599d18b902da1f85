"""The limits of docs/limits.md. Each is checked before the memory that it guards is spent."""

from distill.errors import TooLarge

FILE_BYTES = 512 * 2**20
ROWS = 5_000_000
CELLS = 60_000_000
JSON_VALUES = 20_000_000  # Fewer than CELLS, since each is a Python object.
COLUMNS = 16_384  # Excel's own limit. Most of them must then be ignored.
LINE_CHARACTERS = 2**22
NAME_CHARACTERS = 1_000
INPUTS = 256
OUTPUTS = 1_024
SEPARATE_OUTPUTS = 64  # Each with a kernel and a student of its own.
LEVELS = 1_000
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
SPELT_NUMBERS = 10_000_000  # Of a model in C or in CasADi, where each takes some 20 bytes.
DRAWS = 100_000
DRAW_VALUES = 20_000_000
PENDING_OBSERVATIONS = 2_048
# In one call. Rows that are skipped as repeats count here, but not as pending.
OBSERVED_ROWS = 25_000
SUGGESTIONS = 256
PENDING_POINTS = 1_024
CANDIDATES = 1_000_000
CANDIDATES_SCORED = 10_000_000  # All are scored again for each suggestion of a batch.
OBJECTIVES = 8


def require(count: int, limit: int, what: str, advice: str = "") -> None:
    """Refuse `count` of `what` if that is over `limit`."""
    if count > limit:
        raise TooLarge(f"{what}: {count:,} is over the limit of {limit:,}. {advice}".strip())
