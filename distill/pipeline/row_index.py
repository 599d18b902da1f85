"""The ids of a model's rows, and which rows are forgotten, confirmed or still in doubt."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from distill.backends.ops import Floats
from distill.pipeline.observations import Observations

Ids: TypeAlias = NDArray[np.int64]


def no_ids() -> Ids:
    return np.empty(0, np.int64)


@dataclass(frozen=True, eq=False)
class RowIndex:
    """The first table's rows have the ids from 0, and observations go on from its size.

    Attributes:
        observations_at_fit: how many there were when the hyperparameters were last fitted.
        forgotten: rows that are passed over. An observation among them keeps its position, so that
            versions can share the others, but its values are erased from the model file.
        explained: observations that were surprising until a refit or the user accepted them.
        confirmed: rows that the user said are right, and which are therefore never outliers.
        withheld: observations far outside the bounds, which the last refit left out.
        fit_saw_forgotten: whether the hyperparameters may owe something to a forgotten row.
    """

    first_table_size: int
    observations_at_fit: int = 0
    forgotten: Ids = field(default_factory=no_ids)
    explained: Ids = field(default_factory=no_ids)
    confirmed: Ids = field(default_factory=no_ids)
    withheld: Ids = field(default_factory=no_ids)
    fit_saw_forgotten: bool = False

    def ids(self, observations: Observations) -> Ids:
        return self.first_table_size + observations.numbered()

    def is_forgotten(self, observations: Observations) -> NDArray[np.bool_]:
        return np.isin(self.ids(observations), self.forgotten)

    def in_use(self, observations: Observations) -> Observations:
        """Blank the values that the teacher is not to see: those forgotten or withheld."""
        unused = np.concatenate([self.forgotten, self.withheld])
        if not len(unused):
            return observations
        return observations.without_values(np.isin(self.ids(observations), unused))

    def unconfirmed(self, observations: Observations) -> Ids:
        """Return the ids of the observations far outside the bounds that are still in doubt."""
        far = self.ids(observations)[observations.far > 0]
        return np.intersect1d(far, self.surprising(observations))

    def trusted(self, observations: Observations) -> Observations:
        """Select the observations whose inputs show where the user works."""
        unused = np.concatenate([self.forgotten, self.unconfirmed(observations)])
        return observations[~np.isin(self.ids(observations), unused)]

    def surprising(self, observations: Observations) -> Ids:
        """Return the ids of the flagged observations that are neither forgotten nor explained."""
        flagged = self.ids(observations)[observations.surprising > 0]
        return np.setdiff1d(flagged, [*self.forgotten, *self.explained]).astype(np.int64)


def match_rows(inputs: Sequence[Floats]) -> tuple[int, list[Ids]]:
    """Give ids to the rows of teachers that came separately. Return their count, and each one's.

    Rows of different teachers are the same row if their inputs are equal. Replicates are paired in
    their order.
    """
    known: dict[tuple[bytes, int], int] = {}
    ids = []
    for x in inputs:
        repeats, own = Counter[bytes](), []
        for point in map(np.ndarray.tobytes, x):
            own.append(known.setdefault((point, repeats[point]), len(known)))
            repeats[point] += 1
        ids.append(np.array(own, np.int64))
    return len(known), ids
