"""Give a column its type: numbers, dates or levels, with NaN or NaT where a value is missing."""

import re
import unicodedata
from collections.abc import Collection

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from distill.data.numbers import LARGEST, is_number
from distill.errors import InvalidInput
from distill.records import brief
from distill.tables import date_formats, numerals
from distill.tables.roles import Choices
from distill.tables.table import Table

# A few levels may be numbers. With more than both of these, it is the words that are slips.
_FEW_NUMBERS, _SMALL_SHARE = 10, 1 / 4
_TRUTHS = {"false": 0.0, "true": 1.0}


class Values:
    """Reads one column of `table`, adding what it has to assume to the table's warnings.

    Attributes:
        unit: once the column is read, the unit in its cells or under its heading, or "".
    """

    def __init__(
        self, table: Table, column: int, choices: Choices, *, role_is_fixed: bool = False
    ) -> None:
        self._other_remedy = (
            "" if role_is_fixed else ", or list the column in `categorical` or `ignore`"
        )
        self.table, self.column, self.label = table, column, table.label(column)
        self._decimal, self._missing = choices.decimal, set(map(str, choices.missing))
        self._marks = (".",) if column in table.pointed else numerals.MARKS
        self._cells = table.columns[column]
        self._coded = pa.types.is_dictionary(self._cells.type)
        self._kind = self._cells.type.value_type if self._coded else self._cells.type
        self.is_text = self._kind in (pa.string(), pa.large_string())
        self.unit, self.unit_in_cells = "".join(table.units[column : column + 1]), False

    def place(self, row: int) -> str:
        return f"{self.table.unit} {self.table.rows[row]}, {self.label}"

    def warn(self, assumed: str) -> None:
        self.table.warn(f"{self.label}: {assumed}")

    def read(self, *, quiet: bool = False) -> pd.Series:
        """The column as float64, as datetime64 in UTC, or as a categorical of text.

        A caller that checks the `unit` itself is `quiet`, and no warning then mentions it.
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

    def levels(self, *, keep: Collection[str] = ()) -> pd.Series:
        """The column as a categorical of its cells as written; those in `keep` are not missing."""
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
        if doubtful and tidy.str.fullmatch("[A-Z]{2}").all():  # Namibia, or North America.
            absent -= {"NA"}
            taken = "'NA' was taken as a level, like the other codes of two letters"
            self.warn(f"{taken}; list it in `missing` if it is not")
        known = tidy[~tidy.isin(absent)].unique()
        known = known if values.cat.ordered else known.sort_values()
        codes = np.append(known.get_indexer(tidy), -1)[values.cat.codes]
        return pd.Series(pd.Categorical.from_codes(codes, known, ordered=values.cat.ordered))

    def _from_typed(self) -> pd.Series:
        cells, kind = self._cells, self._kind
        if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
            return pd.Series(cells.cast(kind).cast(pa.timestamp("us"), safe=False).to_numpy())
        if pa.types.is_temporal(kind) or pa.types.is_nested(kind):
            held = "lists, objects or bytes" if pa.types.is_nested(kind) else "times or durations"
            fix = "give one number a cell, or list the column in `ignore`"
            raise InvalidInput(f"{self.label} holds {held}; {fix}")
        if pa.types.is_decimal(kind):  # Through text, which rounds correctly.
            cells = cells.cast(pa.string())
        return _series(cells.cast(pa.float64(), safe=False))

    def _from_text(self) -> pd.Series:
        cells = self._cells
        if self._coded:
            levels = self.levels()
            if cells.type.ordered or (levels.cat.categories.str.len() > numerals.LONGEST).any():
                return levels  # Written out in every row, long text could be huge.
            cells = pa.chunked_array([pa.array(levels).cast(pa.string())])
        absent = pc.is_in(cells, pa.array(numerals.NO_NUMBER | self._missing))
        text = pc.if_else(absent, None, cells) if pc.any(absent).as_py() else cells
        if found := numerals.readings(text, self._marks):
            return self._chosen(text, found)
        sample = pc.unique(text).drop_null()[: numerals.SAMPLE_ROWS].to_pylist()
        if {cell.lower() for cell in sample} <= _TRUTHS.keys():
            return text.to_pandas().str.lower().map(_TRUTHS).astype(np.float64)
        if 2 * sum(map(date_formats.is_date, sample)) >= len(sample):
            return self._dates(text)
        return self._respelled(text) if re.search(r"\d", "".join(sample)) else self.levels()

    def _respelled(self, text: pa.ChunkedArray) -> pd.Series:
        """Numbers with units or unusual signs, or levels if the column is not one of numbers."""
        bare, units = numerals.respelled(text)
        if (found := numerals.readings(bare, self._marks)) and len(units) == 1:
            if unit := units.pop():
                self.unit, self.unit_in_cells = unit, True
            return self._chosen(bare, found)
        if found and "" not in units:
            if not any(len(unit) > 1 for unit in units):
                return self.levels()  # Such as 1a and 1b.
            cause = f"has numbers in different units, {brief(sorted(units))}"
            raise InvalidInput(f"{self.label} {cause}; write them in one unit{self._other_remedy}")
        plain = bare if units <= {""} or "" not in units else text
        known = plain.is_valid().to_numpy()
        fine = {m: numerals.readable(plain, m).fill_null(False).to_numpy() for m in numerals.MARKS}
        either = fine["."] | fine[","]
        numbers = len(pc.unique(plain.filter(pa.array(either))))
        few = numbers <= max(_FEW_NUMBERS, _SMALL_SHARE * len(pc.unique(plain)))
        if few and 2 * either.sum() < known.sum():
            return self.levels()
        odd, cause = known & ~either, "is not a number, as others in the column are"
        if not odd.any():
            odd = known & ~max(map(fine.__getitem__, self._marks), key=np.sum)
            cause = "has another decimal mark than others in the column"
        raise InvalidInput(
            f"{self.place(odd.argmax())}: {brief(text[odd.argmax()].as_py())} {cause}; correct it, "
            f"or empty the cell if the value is missing{self._other_remedy}"
        )

    def _chosen(self, text: pa.ChunkedArray, found: dict[str, pa.ChunkedArray]) -> pd.Series:
        """The one reading, or for cells such as "1,234" the one that the rest of the file has."""
        if len(found) == 1 or self._decimal:
            return _series(found.get(self._decimal or "", next(iter(found.values()))))
        row = pc.index(pc.not_equal(found["."], found[","]), True).as_py()
        cell, marks, semicolons = text[row].as_py(), self.table.marks, self.table.delimiter == ";"
        if not marks and self.table.usual_mark:
            return _series(found[self.table.usual_mark])
        written = "." if "." in cell else ","
        shown = next(iter(marks)) if len(marks) == 1 else None
        if shown in (written, ".") or (written == "." and not marks and not semicolons):
            return _series(found[shown or "."])
        low, high = sorted((values[row].as_py() for values in found.values()), key=abs)
        doubt = f"{self.place(row)}: {brief(cell)} could be {low:g} or {high:g}"
        fix = "set `decimal` to '.' or ',', or save the file without thousands separators"
        # Semicolons suggest a decimal comma, beside which a point may separate thousands.
        if shown is None and (marks or not semicolons or written == "."):
            raise InvalidInput(f"{doubt}; {fix}")
        values = _series(found[shown or written])
        self.table.warn(f"{doubt}, and was read as {values[row]:g}; if that is wrong, {fix}")
        return values

    def _dates(self, text: pa.ChunkedArray) -> pd.Series:
        written = text.to_pandas()
        distinct = written.dropna().drop_duplicates()
        found = date_formats.readings(distinct)
        fix = f"write dates as year-month-day, like 2024-01-31 or 2024-01-31 14:30{self._other_remedy}"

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


def _series(numbers: pa.ChunkedArray) -> pd.Series:
    return pd.Series(numbers.to_numpy(), dtype=np.float64, copy=False)
