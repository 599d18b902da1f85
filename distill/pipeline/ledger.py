"""Which id each of a model's rows has, and what has become of those that were in doubt."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from distill.backends.ops import Floats
from distill.data.stored import Arrays, Stored
from distill.pipeline.observations import LARGEST_NUMBER, Observations
from distill.records import Record
from distill.teachers.base import Teacher

Ids: TypeAlias = NDArray[np.int64]

_LISTS = ("forgotten", "explained", "withheld")


def _none() -> Ids:
    return np.empty(0, np.int64)


class LedgerRecord(Record):
    table: int = Field(ge=0, le=LARGEST_NUMBER)
    fitted: int = Field(ge=0, le=LARGEST_NUMBER)
    fit_saw_forgotten: bool = False


@dataclass(frozen=True, eq=False)
class Ledger:
    """The first table's rows count from 0, and observations go on from `table`.

    Attributes:
        ids: for each student, those of the first table's rows that its teacher keeps.
        fitted: how many observations there were when the hyperparameters were last fitted.
        forgotten: rows that are passed over. An observation among them keeps its place, so that
            versions can share the others, but its values are erased from the model file.
        explained: observations that were surprising until a refit or the user accepted them.
        withheld: observations far outside the bounds, which the last refit left out.
        fit_saw_forgotten: whether the hyperparameters may owe something to a forgotten row.
    """

    table: int
    ids: tuple[Ids, ...]
    fitted: int = 0
    forgotten: Ids = field(default_factory=_none)
    explained: Ids = field(default_factory=_none)
    withheld: Ids = field(default_factory=_none)
    fit_saw_forgotten: bool = False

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

    def is_forgotten(self, observations: Observations) -> NDArray[np.bool_]:
        return np.isin(self.of(observations), self.forgotten)

    def remembered(self, observations: Observations) -> Observations:
        """Blank the observations that the teacher is not to see: forgotten and withheld ones."""
        unused = np.concatenate([self.forgotten, self.withheld])
        if not len(unused):
            return observations
        return observations.blanked(np.isin(self.of(observations), unused))

    def unconfirmed(self, observations: Observations) -> Ids:
        """Return the ids of the observations far outside the bounds that are still in doubt."""
        far = self.of(observations)[observations.far > 0]
        return np.intersect1d(far, self.surprising(observations))

    def trusted(self, observations: Observations) -> Observations:
        """Select the observations whose inputs show where the user works."""
        unused = np.concatenate([self.forgotten, self.unconfirmed(observations)])
        return observations[~np.isin(self.of(observations), unused)]

    def surprising(self, observations: Observations) -> Ids:
        flagged = self.of(observations)[observations.surprising > 0]
        return np.setdiff1d(flagged, [*self.forgotten, *self.explained]).astype(np.int64)

    def stored(self) -> Stored:
        lists = {f"of/{i}": ids for i, ids in enumerate(self.ids)}
        lists |= {name: getattr(self, name) for name in _LISTS}
        arrays = {name: ids.astype(np.float64) for name, ids in lists.items()}
        return Stored({name: getattr(self, name) for name in LedgerRecord.model_fields}, arrays)

    @classmethod
    def restored(cls, record: LedgerRecord, teachers: Sequence[Teacher], arrays: Arrays) -> Self:
        def take(name: str, count: int | None, end: int) -> Ids:
            ids: Floats = arrays.take(name, count)
            fine = ((ids % 1 == 0) & (ids >= 0) & (ids < end)).all()
            arrays.require(bool(fine) and len(np.unique(ids)) == len(ids), name)
            return ids.astype(np.int64)

        counts = (len(teacher.rows.y) if teacher.rows else 0 for teacher in teachers)
        ids = tuple(take(f"of/{i}", count, record.table) for i, count in enumerate(counts))
        end = 2 * LARGEST_NUMBER
        lists: dict[str, Any] = {name: take(name, None, end) for name in _LISTS if name in arrays}
        return cls(ids=ids, **dict(record), **lists)
