"""What a model remembers of its first table, besides the rows."""

from dataclasses import dataclass, field

import numpy as np

from distill.backends.ops import Floats
from distill.data.reading import TableReading
from distill.pipeline.row_index import Ids, no_ids


@dataclass(frozen=True, eq=False)
class Origin:
    """These facts outlast every re-distillation.

    Attributes:
        unstated_ends: d x 2. For each end of the bounds that the user did not state, the value of
            the outermost row. It is NaN for a stated end.
        reading: how the table was read. Later tables are read in the same way.
        doubts: what may be wrong with the table. The verdict repeats them.
        searches_margin: whether suggestions may lie anywhere in the bounds, even beyond the
            `unstated_ends`. A refit ends this.
        finds_relations: whether linear relations in the rows become constraints.
        failed_ids, failed_x: the table's failed runs and their inputs, which no teacher keeps.
    """

    unstated_ends: Floats
    reading: TableReading = field(default_factory=TableReading)
    doubts: tuple[str, ...] = ()
    searches_margin: bool = False
    finds_relations: bool = True
    failed_ids: Ids = field(default_factory=no_ids)
    failed_x: Floats = field(default_factory=lambda: np.empty((0, 0)))
