"""Which id each of a model's rows has, and what has become of those that were in doubt."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from distill.backends.ops import Floats
from distill.data.stored import Arrays, Stored
from distill.pipeline.observations import LARGEST_NUMBER, Observations
from distill.records import Record
from distill.teachers.base import Teacher

Ids: TypeAlias = NDArray[np.int64]


def _none() -> Ids:
    return np.empty(0, np.int64)


class LedgerRecord(Record):
    table: int = Field(ge=0, le=LARGEST_NUMBER)
    fitted: int = Field(ge=0, le=LARGEST_NUMBER)


@dataclass(frozen=True, eq=False)
class Ledger:
    """The first table's rows count from 0, and observations go on from `table`.

    Attributes:
        ids: for each student, those of the first table's rows that its teacher keeps.
        fitted: how many observations there were when the hyperparameters were last fitted.
        forgotten: observations stay stored, so that versions can share them, and are passed over.
        explained: observations that were surprising until a refit.
    """

    table: int
    ids: tuple[Ids, ...]
    fitted: int = 0
    forgotten: Ids = field(default_factory=_none)
    explained: Ids = field(default_factory=_none)

    @classmethod
    def matching(cls, teachers: Sequence[Teacher], fitted: int = 0) -> Self:
        """For teachers that came without ids. Their rows at one input are paired in order."""
        known: dict[tuple[bytes, int], int] = {}
        ids = []
        for teacher in teachers:
            repeats, own = Counter[bytes](), []
            for point in map(np.ndarray.tobytes, teacher.rows.x if teacher.rows else ()):
                own.append(known.setdefault((point, repeats[point]), len(known)))
                repeats[point] += 1
            ids.append(np.array(own, np.int64))
        return cls(len(known), tuple(ids), fitted)

    def of(self, observations: Observations) -> Ids:
        return self.table + observations.numbered()

    def remembered(self, observations: Observations) -> Observations:
        """With those that were forgotten as if they had measured nothing."""
        if not len(self.forgotten):
            return observations
        return observations.blanked(np.isin(self.of(observations), self.forgotten))

    def surprising(self, observations: Observations) -> Ids:
        flagged = self.of(observations)[observations.surprising > 0]
        return np.setdiff1d(flagged, [*self.forgotten, *self.explained]).astype(np.int64)

    def stored(self) -> Stored:
        lists = {f"of/{i}": ids for i, ids in enumerate(self.ids)}
        lists |= {"forgotten": self.forgotten, "explained": self.explained}
        arrays = {name: ids.astype(np.float64) for name, ids in lists.items()}
        return Stored({"table": self.table, "fitted": self.fitted}, arrays)

    @classmethod
    def restored(cls, record: LedgerRecord, teachers: Sequence[Teacher], arrays: Arrays) -> Self:
        def take(name: str, count: int | None, end: int) -> Ids:
            ids: Floats = arrays.take(name, count)
            fine = ((ids % 1 == 0) & (ids >= 0) & (ids < end)).all()
            arrays.require(bool(fine) and len(np.unique(ids)) == len(ids), name)
            return ids.astype(np.int64)

        counts = (len(teacher.rows.y) if teacher.rows else 0 for teacher in teachers)
        ids = tuple(take(f"of/{i}", count, record.table) for i, count in enumerate(counts))
        others = (take(name, None, 2 * LARGEST_NUMBER) for name in ("forgotten", "explained"))
        return cls(record.table, ids, record.fitted, *others)
