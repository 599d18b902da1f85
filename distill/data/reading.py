"""Records how a model's training table was read, so that later tables are read in the same way."""

from typing import Annotated, Literal

from pydantic import Field

from distill import limits
from distill.records import Record

# A record has at most one entry for each input, each output and each noise column.
MOST_ENTRIES = limits.INPUTS + 2 * limits.OUTPUTS

_Text = Annotated[str, Field(max_length=limits.NAME_CHARACTERS)]
_Texts = Annotated[tuple[_Text, ...], Field(max_length=MOST_ENTRIES)]


class NoiseColumn(Record):
    """The names of an output's noise column, and of any column that counts its replicates."""

    column: _Text
    is_variance: bool = False
    replicates: _Text | None = None


class TableReading(Record):
    """The choices that were stated or made while the training table was read.

    Attributes:
        units: for each column, the unit that stood in its cells or under its heading.
        noise: for each output, the column of its noise.
        missing: the values that were stated to mean "missing".
        codes: the numbers, such as -999, that were found to mean "missing".
        kept: the columns that were listed in `keep`, in which no number is taken for such a code.
        ignored: the columns that were left out on purpose, and so give no noise later either.
        serial_dates: the date inputs that came as a spreadsheet's day numbers.
        decimal: the decimal mark, if the user stated one.
        sheet: the sheet of the workbook, if the user named one.
    """

    units: dict[_Text, _Text] = Field(default_factory=dict, max_length=MOST_ENTRIES)
    noise: dict[_Text, NoiseColumn] = Field(default_factory=dict, max_length=limits.OUTPUTS)
    missing: _Texts = ()
    codes: tuple[float, ...] = Field((), max_length=MOST_ENTRIES)
    kept: _Texts = ()
    ignored: _Texts = ()
    serial_dates: _Texts = ()
    decimal: Literal[".", ","] | None = None
    sheet: _Text | None = None
