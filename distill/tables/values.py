"""Give a column its type: numbers, dates or levels, with NaN or NaT where a value is missing."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from distill.data.numbers import LARGEST, is_number
from distill.errors import InvalidInput
from distill.records import brief
from distill.tables import date_formats, numerals
from distill.tables.table import Table

# A few levels may be numbers. With more than both of these, it is the words that are slips.
_NUMBERS_AMONG_LEVELS, _SHARE_OF_LEVELS = 10, 1 / 4
_TRUTHS = {"false": 0.0, "true": 1.0}
_OTHERWISE = "or list the column in `categorical` or `ignore`"


class Values:
    """Reads the columns of `table`, adding what it has to assume to the table's warnings."""

    def __init__(
        self, table: Table, *, decimal: str | None = None, missing: Iterable[str] = ()
    ) -> None:
        if decimal not in (None, *numerals.MARKS):
            raise InvalidInput(f"decimal: expected '.' or ',', got {brief(decimal)}")
        self._table, self._decimal, self._missing = table, decimal, set(missing)

    def read(self, column: int) -> pd.Series:
        """The column as float64, as datetime64 in UTC, or as a categorical of text."""
        cells = self._table.columns[column]
        if pa.types.is_dictionary(cells.type) and cells.type.ordered and _is_text(cells):
            return self.levels(column)
        values = self._from_text(column) if _is_text(cells) else self._from_typed(column)
        if values.dtype == np.float64:
            codes = [float(code) for code in self._missing if is_number(code)]
            values = values.mask(values.isin(codes)) if codes else values
            if (huge := values.abs() > LARGEST).any():
                row = int(huge.argmax())
                raise InvalidInput(
                    f"{self._table.cell(column, row)}: expected a finite number of size at most "
                    f"{LARGEST:g}, got {values[row]:g}; correct it, or empty the cell"
                )
        return values

    def levels(self, column: int, *, keep: Collection[str] = ()) -> pd.Series:
        """The column as a categorical of its cells as written; those in `keep` are not missing."""
        cells = self._table.columns[column]
        if not _is_text(cells):
            values = self._from_typed(column)
            spelled = values if values.dtype == np.float64 else values.astype("str")
            return spelled.where(values.notna()).astype("category")
        values = cells.to_pandas().astype("category")
        tidy = pd.Index([_tidied(level) for level in values.cat.categories], dtype="str")
        absent = (numerals.MISSING | self._missing | {""}) - set(keep)
        if "NA" in absent - self._missing and _is_na_a_code(tidy):
            absent -= {"NA"}
            self._table.warnings.append(
                f"{self._table.label(column)}: 'NA' was taken as a level, like the other codes of "
                "two letters; list it in `missing` if it is not"
            )
        known = tidy[~tidy.isin(absent)].unique()
        known = known if values.cat.ordered else known.sort_values()
        codes = np.append(known.get_indexer(tidy), -1)[values.cat.codes]
        return pd.Series(pd.Categorical.from_codes(codes, known, ordered=values.cat.ordered))

    def _from_typed(self, column: int) -> pd.Series:
        cells = self._table.columns[column]
        kind = _kind(cells)
        if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
            return pd.Series(cells.cast(kind).cast(pa.timestamp("us"), safe=False).to_numpy())
        if pa.types.is_temporal(kind) or pa.types.is_nested(kind):
            held = "lists, objects or bytes" if pa.types.is_nested(kind) else "times or durations"
            raise InvalidInput(
                f"{self._table.label(column)} holds {held}; give one number a cell, or list the "
                "column in `ignore`"
            )
        if pa.types.is_decimal(kind):  # Through text, which rounds correctly.
            cells = cells.cast(pa.string())
        return _series(cells.cast(pa.float64(), safe=False))

    def _from_text(self, column: int) -> pd.Series:
        cells = self._table.columns[column]
        if pa.types.is_dictionary(cells.type):
            levels = self.levels(column)
            if any(len(level) > numerals.LONGEST for level in levels.cat.categories):
                return levels  # Written out in every row, it could be huge.
            cells = pa.chunked_array([pa.array(levels).cast(pa.string())])
        absent = pc.is_in(cells, pa.array(numerals.NO_NUMBER | self._missing))
        text = pc.if_else(absent, None, cells) if pc.any(absent).as_py() else cells
        if text.null_count == len(text):
            return _series(text.cast(pa.float64()))
        if found := numerals.readings(text, self._marks_of(column)):
            return self._chosen(column, text, found)
        sample = pc.unique(text).drop_null()[: numerals.SAMPLE_ROWS].to_pylist()
        if {cell.lower() for cell in sample} <= _TRUTHS.keys():
            return text.to_pandas().str.lower().map(_TRUTHS).astype(np.float64)
        if 2 * sum(map(date_formats.is_date, sample)) >= len(sample):
            return self._dates(column, text)
        has_digits = any(character.isdigit() for cell in sample for character in cell)
        return self._respelled(column, text) if has_digits else self.levels(column)

    def _respelled(self, column: int, text: pa.ChunkedArray) -> pd.Series:
        """Numbers with units or unusual signs, or levels if the column is not one of numbers."""
        bare, units = numerals.respelled(text)
        label = self._table.label(column)
        if (found := numerals.readings(bare, self._marks_of(column))) and len(units) == 1:
            if unit := units.pop():
                self._table.warnings.append(
                    f"{label}: read the numbers as written, without their {brief(unit)}"
                )
            return self._chosen(column, bare, found)
        if found and "" not in units:
            if not any(len(unit) > 1 for unit in units):
                return self.levels(column)  # Such as 1a and 1b.
            raise InvalidInput(
                f"{label} has numbers in different units, {brief(sorted(units))}; write them in "
                f"one unit, {_OTHERWISE}"
            )
        plain = bare if units <= {""} or "" not in units else text
        known = plain.is_valid().to_numpy()
        fine = [numerals.readable(plain, m).fill_null(False).to_numpy() for m in numerals.MARKS]
        either = fine[0] | fine[1]
        numbers = len(pc.unique(plain.filter(pa.array(either))))
        few = numbers <= max(_NUMBERS_AMONG_LEVELS, _SHARE_OF_LEVELS * len(pc.unique(plain)))
        if few and 2 * either.sum() < known.sum():
            return self.levels(column)
        if (words := known & ~either).any():
            row, cause = int(words.argmax()), "is not a number, as others in the column are"
        else:
            usual = fine[0] if column in self._table.pointed else max(fine, key=np.sum)
            row = int((known & ~usual).argmax())
            cause = "has another decimal mark than others in the column"
        raise InvalidInput(
            f"{self._table.cell(column, row)}: {brief(text[row].as_py())} {cause}; correct it, "
            f"empty the cell if the value is missing, {_OTHERWISE}"
        )

    def _chosen(
        self, column: int, text: pa.ChunkedArray, found: dict[str, pa.ChunkedArray]
    ) -> pd.Series:
        """The one reading, or for cells such as "1,234" the one that the rest of the file has."""
        if len(found) == 1:
            return _series(*found.values())
        if self._decimal:
            return _series(found[self._decimal])
        row = pc.index(pc.not_equal(found["."], found[","]), True).as_py()
        cell, delimiter = text[row].as_py(), self._table.delimiter
        written = "." if "." in cell else ","
        shown = next(iter(self._marks)) if len(self._marks) == 1 else None
        if shown in (written, ".") or (written == "." and not self._marks and delimiter != ";"):
            return _series(found[shown or "."])
        low, high = sorted((values[row].as_py() for values in found.values()), key=abs)
        doubt = f"{self._table.cell(column, row)}: {brief(cell)} could be {low:g} or {high:g}"
        fix = "set `decimal` to '.' or ',', or save the file without thousands separators"
        if shown is None and (self._marks or delimiter != ";"):
            raise InvalidInput(f"{doubt}; {fix}")
        values = found[shown or written]
        self._table.warnings.append(
            f"{doubt}, and was read as {values[row].as_py():g}; if that is wrong, {fix}"
        )
        return _series(values)

    def _marks_of(self, column: int) -> tuple[str, ...]:
        return (".",) if column in self._table.pointed else numerals.MARKS

    @cached_property
    def _marks(self) -> set[str]:
        return numerals.marks_in_use(self._table.columns) | {"." for _ in self._table.pointed}

    def _dates(self, column: int, text: pa.ChunkedArray) -> pd.Series:
        codes, written = pd.factorize(text.to_pandas())
        found = date_formats.readings(pd.Series(written))
        fix = f"write dates as year-month-day, like 2024-01-31 or 2024-01-31 14:30, {_OTHERWISE}"

        def place(unique: int) -> str:
            cell = self._table.cell(column, int((codes == unique).argmax()))
            return f"{cell}: {brief(written[unique])}"

        if not found or found[0].isna().any():
            unread = int(found[0].isna().argmax()) if found else 0
            raise InvalidInput(f"{place(unread)} cannot be read as a date; {fix}")
        if len(found) > 1:
            unique = int((found[0] != found[1]).argmax())
            one, other = (f"{times[unique]:%d %B %Y}" for times in found[:2])
            raise InvalidInput(f"{place(unique)} could be {one} or {other}; {fix}")
        if not re.search(r"\d{4}", written[0]):
            self._table.warnings.append(
                f"{place(0)} was read as {found[0][0]:%d %B %Y}; if that is wrong, {fix}"
            )
        return pd.Series(np.append(found[0].to_numpy(), np.datetime64("NaT", "us"))[codes])


def _kind(cells: pa.ChunkedArray) -> pa.DataType:
    return cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type


def _is_text(cells: pa.ChunkedArray) -> bool:
    return _kind(cells) in (pa.string(), pa.large_string())


def _tidied(level: str) -> str:
    return unicodedata.normalize("NFC", " ".join(level.split()))


def _is_na_a_code(levels: pd.Index) -> bool:
    """Whether "NA" is more likely Namibia or North America than a missing value."""
    return "NA" in levels and len(levels) > 2 and bool(levels.str.fullmatch("[A-Z]{2}").all())


def _series(numbers: pa.ChunkedArray) -> pd.Series:
    return pd.Series(numbers.to_numpy(), dtype=np.float64, copy=False)
