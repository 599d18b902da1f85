"""What a model's runs have been so far, as the search reads them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from distill.backends.ops import Floats
from distill.pipeline.listing import all_rows
from distill.pipeline.observations import Observations
from distill.pipeline.row_index import Ids
from distill.pipeline.state import ModelState


@dataclass(frozen=True, eq=False)
class History:
    """The runs of a model, in their order. Points are transformed.

    Attributes:
        ids, rows: the rows that the model keeps, in the user's units.
        passed: the points of the runs that gave a result. A teacher that keeps no rows gives its
            support instead.
        failed: the points of the runs that failed.
    """

    ids: Ids
    rows: Observations
    passed: Floats
    failed: Floats

    @classmethod
    def of(cls, state: ModelState) -> Self:
        model = state.distillation
        ids, rows = all_rows(model, model.row_index.in_use(state.observations))
        transform = model.domain.inputs.transform
        passed = transform(rows.x[~np.isnan(rows.y).all(axis=1) & (rows.failed == 0)])
        supports = [group.teacher.support for group in model.groups if not group.rows]
        return cls(ids, rows, np.vstack([*supports, passed]), transform(state.failed_points))

    @cached_property
    def measured(self) -> Floats:
        """The distinct points among `passed`."""
        return np.unique(self.passed, axis=0)

    def is_flat(self, outputs: NDArray[np.bool_]) -> bool:
        """Return whether each of these outputs has given one result only, or none."""
        return all(len(np.unique(y[~np.isnan(y)])) <= 1 for y in self.rows.y.T[outputs])
