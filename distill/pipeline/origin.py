"""What a model remembers of its first table, besides the rows."""

from dataclasses import dataclass, field

from distill.backends.ops import Floats
from distill.data.reading import TableReading


@dataclass(frozen=True, eq=False)
class Origin:
    """These facts outlast every re-distillation.

    Attributes:
        reading: how the table was read. Later tables are read in the same way.
        doubts: what may be wrong with the table. The verdict repeats them.
        unstated_ends: d x 2. For each end of the bounds that the user did not state, the value of
            the outermost row; NaN for a stated end. None if the model's file did not record it.
    """

    reading: TableReading = field(default_factory=TableReading)
    doubts: tuple[str, ...] = ()
    unstated_ends: Floats | None = None
