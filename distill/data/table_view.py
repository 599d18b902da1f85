"""Presents a file's table or a data frame to the rules for columns in one common form."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from distill.backends.ops import Floats
from distill.errors import InvalidInput


class Column(NamedTuple):
    """A column as float64: NaN if missing, a date as days since 1970, and a level as its index."""

    values: Floats
    levels: Sequence[str] | None = None
    date: bool = False

    @property
    def is_numeric(self) -> bool:
        return self.levels is None and not self.date

    @property
    def known(self) -> Floats:
        """The values that are not missing."""
        gaps = np.isnan(self.values)
        return self.values[~gaps] if gaps.any() else self.values

    @property
    def is_whole(self) -> bool:
        """Whether the column is numeric and has only whole numbers."""
        return self.is_numeric and bool((self.known % 1 == 0).all())


@dataclass(frozen=True)
class TableView:
    """A table whose columns are parsed only when a rule needs their values.

    Attributes:
        names: what messages and the model call each column.
        headings: the names as they were written, with "" for none; None if the table has no header.
        read: parses the column at a position, and raises if it cannot.
    """

    names: Sequence[str]
    headings: Sequence[str] | None
    read: Callable[[int], Column]

    def heading(self, position: int) -> str:
        return self.headings[position] if self.headings else ""

    def column(self, position: int) -> Column | None:
        """Return the column, or None if it cannot be parsed.

        Such a column is refused later, and only if it gets a role.
        """
        try:
            return self.read(position)
        except InvalidInput:
            return None


class Finding(NamedTuple):
    """The reason why a column may not be an input, and what is done about it.

    Attributes:
        reason: the words that follow the column's name in a message, such as "is empty".
        action: "doubt" keeps the column as an input, with a warning that keeps the verdict from
            being green. "note" keeps it with a plain warning, since it cannot make the model wrong.
    """

    reason: str
    action: Literal["leave out", "leave out in doubt", "refuse", "doubt", "note"]
