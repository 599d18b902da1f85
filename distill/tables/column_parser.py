"""Parses a column as numbers, dates or levels, with NaN or NaT where a value is missing."""

import re
import unicodedata
from collections.abc import Collection

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from distill.data.headings import split_unit
from distill.data.numbers import LARGEST, is_number
from distill.errors import InvalidInput
from distill.records import brief
from distill.tables import date_formats, numerals
from distill.tables.roles import Choices
from distill.tables.table import Table

# A column of levels may have a few that are numbers. If it has more distinct numbers than both this
# count and this share of its distinct cells, it is numeric, and its words are mistakes.
_MAX_NUMERIC_LEVELS = 10
_MAX_NUMERIC_SHARE = 1 / 4
_TRUTH_VALUES = {"false": 0.0, "true": 1.0}
# These words are levels in an input, and the outcomes of a pass/fail output.
_OUTCOMES = _TRUTH_VALUES | {"no": 0.0, "yes": 1.0, "fail": 0.0, "pass": 1.0}


class ColumnParser:
    """Parses one column of `table`, and adds what it has to assume to the table's warnings.

    In a table for a trained model the `role_is_fixed`, so a refusal does not suggest another role.

    Attributes:
        is_text: whether the file stores the cells as text.
        unit: once the column is read, the unit in its cells or under its heading, or "".
        unit_in_cells: whether that unit stood in the cells themselves, as in "5 kg".
    """

    def __init__(
        self, table: Table, column: int, choices: Choices, *, role_is_fixed: bool = False
    ) -> None:
        self.table = table
        self.column = column
        self.label = table.label(column)
        self._other_remedy = ", or list the column in `categorical` or `ignore`"
        if role_is_fixed:
            self._other_remedy = ""
        self._decimal = choices.decimal
        self._missing = set(map(str, choices.missing))
        self._marks = (".",) if column in table.decimal_point_columns else numerals.DECIMAL_MARKS
        self._cells = table.columns[column]
        self._is_dictionary = pa.types.is_dictionary(self._cells.type)
        self._kind = self._cells.type.value_type if self._is_dictionary else self._cells.type
        self.is_text = self._kind in (pa.string(), pa.large_string())
        self.unit = table.units[column] if column < len(table.units) else ""
        self.unit_in_cells = False

    def place(self, row: int) -> str:
        """Name a cell for a message, as in "line 3, column 'load'"."""
        return f"{self.table.row_noun} {self.table.rows[row]}, {self.label}"

    def warn(self, message: str) -> None:
        self.table.warn(f"{self.label}: {message}")

    def read(self, *, quiet: bool = False) -> pd.Series:
        """Return the column as float64, as datetime64 in UTC, or as a categorical of text.

        With `quiet`, no warning says that a unit was removed, because the caller checks `unit`.
        """
        values = self._from_text() if self.is_text else self._from_typed()
        if self.unit_in_cells and not quiet:
            self.warn(f"read the numbers as written, without their {brief(self.unit)}")
        if values.dtype == np.float64:
            codes = [float(code) for code in self._missing if is_number(code)]
            values = values.mask(values.isin(codes)) if codes else values
            if (huge := values.abs() > LARGEST).any():
                raise InvalidInput(
                    f"{self.place(huge.argmax())}: expected a finite number of size at most "
                    f"{LARGEST:g}, got {values[huge.argmax()]:g}; correct it, or empty the cell"
                )
        return values

    def holds_truth_values(self) -> bool:
        """Return whether every value is a boolean, or a word such as "true", "yes" or "pass"."""
        if not self.is_text:
            return bool(pa.types.is_boolean(self._kind))
        sample = pc.unique(self._cells.cast(pa.string())).drop_null()[: numerals.SAMPLE_ROWS]
        words = {cell.strip().lower() for cell in sample.to_pylist()}
        absent = {word.lower() for word in numerals.MISSING_AMONG_NUMBERS | self._missing | {""}}
        return bool(words - absent) and words - absent <= _OUTCOMES.keys()

    def levels(self, *, keep: Collection[str] = ()) -> pd.Series:
        """Return the column as a categorical of its cells as they are written.

        A text in `keep` is a level, even if it would otherwise mean "missing".
        """
        if not self.is_text:
            values = self._from_typed()
            spelled = values if values.dtype == np.float64 else values.astype("str")
            codes = [float(code) for code in self._missing - set(keep) if is_number(code)]
            known = values.notna() & ~values.isin(codes if values.dtype == np.float64 else [])
            return spelled.where(known).astype("category")
        values = self._cells.to_pandas().astype("category")
        spaced = (" ".join(level.split()) for level in values.cat.categories)
        tidy = pd.Index([unicodedata.normalize("NFC", level) for level in spaced], dtype="str")
        absent = (numerals.MISSING | self._missing | {""}) - set(keep)
        doubtful = "NA" in absent - self._missing and "NA" in tidy and len(tidy) > 2
        if doubtful and tidy.str.fullmatch("[A-Z]{2}").all():  # "NA" may be Namibia.
            absent -= {"NA"}
            taken = "'NA' was taken as a level, like the other codes of two letters"
            self.warn(f"{taken}; list it in `missing` if it is not")
        known = tidy[~tidy.isin(absent)].unique()
        known = known if values.cat.ordered else known.sort_values()
        # The code -1, for a missing value, finds the appended -1.
        codes = np.append(known.get_indexer(tidy), -1)[values.cat.codes]
        return pd.Series(pd.Categorical.from_codes(codes, known, ordered=values.cat.ordered))

    def _from_typed(self) -> pd.Series:
        """Convert a column that the file stores as numbers or dates."""
        cells, kind = self._cells, self._kind
        if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
            return pd.Series(cells.cast(kind).cast(pa.timestamp("us"), safe=False).to_numpy())
        if pa.types.is_temporal(kind) or pa.types.is_nested(kind):
            held = "lists, objects or bytes" if pa.types.is_nested(kind) else "times or durations"
            fix = "give one number a cell, or list the column in `ignore`"
            raise InvalidInput(f"{self.label} holds {held}; {fix}")
        if pa.types.is_decimal(kind):  # A cast through text gives the nearest float64.
            cells = cells.cast(pa.string())
        return _series(cells.cast(pa.float64(), safe=False))

    def _from_text(self) -> pd.Series:
        """Try to parse text as plain numbers, truth values, dates, quantities, and then levels."""
        cells = self._cells
        if self._is_dictionary:
            levels = self.levels()
            if (
                cells.type.ordered
                or (levels.cat.categories.str.len() > numerals.MAX_CELL_LENGTH).any()
            ):
                return levels  # Long text could take huge memory if it were repeated in every row.
            cells = pa.chunked_array([pa.array(levels).cast(pa.string())])
        absent = pc.is_in(cells, pa.array(numerals.MISSING_AMONG_NUMBERS | self._missing))
        text = pc.if_else(absent, None, cells) if pc.any(absent).as_py() else cells
        if found := numerals.parse_numbers(text, self._marks):
            return self._choose_decimal_mark(text, found)
        sample = pc.unique(text).drop_null()[: numerals.SAMPLE_ROWS].to_pylist()
        if {cell.lower() for cell in sample} <= _TRUTH_VALUES.keys():
            return text.to_pandas().str.lower().map(_TRUTH_VALUES).astype(np.float64)
        self._refuse_uncertainties(text, sample)
        if 2 * sum(map(date_formats.is_date, sample)) >= len(sample):
            return self._parse_dates(text)
        return self._parse_quantities(text) if re.search(r"\d", "".join(sample)) else self.levels()

    def _refuse_uncertainties(self, text: pa.ChunkedArray, sample: list[str]) -> None:
        """Raise for cells such as "1.2 ± 0.1", which would otherwise pass for levels.

        They are not split, since the second number may be a std, a standard error or a tolerance.
        """
        if all(re.fullmatch(numerals.PLUS_MINUS, cell) and cell != "+-" for cell in sample):
            raise InvalidInput(
                f"{self.label} holds only {brief(sample[0])}, so the next column is an "
                "uncertainty; delete the signs, and give that column a heading such as 'sem'"
            )
        uncertain = list(filter(numerals.has_uncertainty, sample))
        if uncertain and 2 * (len(uncertain) + sum(map(numerals.is_numeral, sample))) > len(sample):
            heading = f"{split_unit(self.table.names[self.column])[0]} sem"
            raise InvalidInput(
                f"{self.place(pc.index(text, uncertain[0]).as_py())}: {brief(uncertain[0])} is a "
                "value with its uncertainty; leave only the value in each cell. A result's "
                f"standard error can have a column of its own, headed {brief(heading)}"
            )

    def _parse_quantities(self, text: pa.ChunkedArray) -> pd.Series:
        """Parse numbers with units or unusual notation, or levels if most cells are not numbers."""
        bare, units = numerals.normalize_notation(text)
        if (found := numerals.parse_numbers(bare, self._marks)) and len(units) == 1:
            if unit := units.pop():
                self.unit = unit
                self.unit_in_cells = True
            return self._choose_decimal_mark(bare, found)
        if found and "" not in units:
            if not any(len(unit) > 1 for unit in units):
                return self.levels()  # Cells such as 1a and 1b are labels, not quantities.
            cause = f"has numbers in different units, {brief(sorted(units))}"
            raise InvalidInput(f"{self.label} {cause}; write them in one unit{self._other_remedy}")
        plain = bare if units <= {""} or "" not in units else text
        known = plain.is_valid().to_numpy()
        parsable = {
            m: numerals.is_parsable(plain, m).fill_null(False).to_numpy()
            for m in numerals.DECIMAL_MARKS
        }
        either = parsable["."] | parsable[","]
        numbers = len(pc.unique(plain.filter(pa.array(either))))
        few = numbers <= max(_MAX_NUMERIC_LEVELS, _MAX_NUMERIC_SHARE * len(pc.unique(plain)))
        if few and 2 * either.sum() < known.sum():
            return self.levels()
        faulty = known & ~either
        cause = "is not a number, unlike other cells in the column"
        if not faulty.any():
            faulty = known & ~max(map(parsable.__getitem__, self._marks), key=np.sum)
            cause = "has another decimal mark than the rest of the column"
        row = faulty.argmax()
        raise InvalidInput(
            f"{self.place(row)}: {brief(text[row].as_py())} {cause}; correct it, "
            f"or empty the cell if the value is missing{self._other_remedy}"
        )

    def _choose_decimal_mark(
        self, text: pa.ChunkedArray, found: dict[str, pa.ChunkedArray]
    ) -> pd.Series:
        """Choose among the numbers that were `found` under each decimal mark.

        There are two candidates if every cell is like "1,234". The option `decimal` then decides,
        or else the rest of the file. docs/data-files.md has the table of cases.
        """
        if len(found) == 1 or self._decimal:
            return _series(found.get(self._decimal or "", next(iter(found.values()))))
        row = pc.index(pc.not_equal(found["."], found[","]), True).as_py()
        cell = text[row].as_py()
        marks = self.table.decimal_marks
        semicolons = self.table.delimiter == ";"
        if not marks and self.table.default_decimal_mark:
            return _series(found[self.table.default_decimal_mark])
        written = "." if "." in cell else ","
        file_mark = next(iter(marks)) if len(marks) == 1 else None
        if file_mark in (written, ".") or (written == "." and not marks and not semicolons):
            return _series(found[file_mark or "."])
        low, high = sorted((values[row].as_py() for values in found.values()), key=abs)
        ambiguity = f"{self.place(row)}: {brief(cell)} could be {low:g} or {high:g}"
        fix = "set `decimal` to '.' or ',', or save the file without thousands separators"
        # Semicolons suggest a decimal comma, beside which a point may separate thousands.
        if file_mark is None and (marks or not semicolons or written == "."):
            raise InvalidInput(f"{ambiguity}; {fix}")
        values = _series(found[file_mark or written])
        self.table.warn(f"{ambiguity}, and was read as {values[row]:g}; if that is wrong, {fix}")
        return values

    def _parse_dates(self, text: pa.ChunkedArray) -> pd.Series:
        """Parse dates. Raise if one does not parse, or if day and month could be swapped."""
        written = text.to_pandas()
        distinct = written.dropna().drop_duplicates()
        found = date_formats.parse_dates(distinct)
        fix = "write dates as year-month-day, like 2024-01-31 or 2024-01-31 14:30"
        fix += self._other_remedy

        def place(row: int) -> str:
            return f"{self.place(row)}: {brief(written[row])}"

        if not found or found[0].hasnans:
            row = found[0].isna().idxmax() if found else distinct.index[0]
            raise InvalidInput(f"{place(row)} cannot be read as a date; {fix}")
        row = (found[0] != found[-1]).idxmax()
        days = (f"{times[row]:%d %B %Y}" for times in (found[0], found[-1]))
        if len(found) > 1:
            raise InvalidInput(f"{place(row)} could be {' or '.join(days)}; {fix}")
        if not re.search(r"\d{4}", written[row]):
            self.table.warn(f"{place(row)} was read as {next(days)}; if that is wrong, {fix}")
        return written.map(found[0].set_axis(distinct))


def as_outcomes(values: pd.Series) -> pd.Series:
    """Convert an output's column of words such as "pass" and "fail" to 1 and 0. Leave any other."""
    if values.dtype != "category":
        return values
    words = values.astype("str").str.lower()
    if not set(words.dropna()) <= _OUTCOMES.keys():
        return values
    return words.map(_OUTCOMES).astype(np.float64)


def _series(numbers: pa.ChunkedArray) -> pd.Series:
    return pd.Series(numbers.to_numpy(), dtype=np.float64, copy=False)
