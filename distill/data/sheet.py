"""A table's columns as the rules for columns see them, be it a file's table or a data frame."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from distill.backends.ops import Floats
from distill.errors import InvalidInput


class Column(NamedTuple):
    """A column as numbers, with NaN for a gap, a date as its days and text as a level's index."""

    values: Floats
    levels: Sequence[str] | None = None
    date: bool = False

    @property
    def is_numeric(self) -> bool:
        return self.levels is None and not self.date

    @property
    def known(self) -> Floats:
        gaps = np.isnan(self.values)
        return self.values[~gaps] if gaps.any() else self.values

    @property
    def is_whole(self) -> bool:
        return self.is_numeric and bool((self.known % 1 == 0).all())


@dataclass(frozen=True)
class Sheet:
    """Columns that are read only when a rule needs their values.

    Attributes:
        names: what messages and the model call each column.
        headings: as they were written, with "" for none; None if the table has no header.
    """

    names: Sequence[str]
    headings: Sequence[str] | None
    read: Callable[[int], Column]

    def heading(self, position: int) -> str:
        return self.headings[position] if self.headings else ""

    def column(self, position: int) -> Column | None:
        """The column, or None if it cannot be read, which is refused only if it gets a role."""
        try:
            return self.read(position)
        except InvalidInput:
            return None


class Finding(NamedTuple):
    """Why a column may be no input, as the predicate of a sentence, and what is done about it.

    A `doubt` keeps the verdict from green. A `note` is a warning that cannot make the model wrong.
    """

    reason: str
    action: Literal["leave out", "leave out in doubt", "refuse", "doubt", "note"]
