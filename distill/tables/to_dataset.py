"""From a table file to a dataset, with a warning for all that is left out."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from distill import limits
from distill.data.dataset import Dataset
from distill.data.identifiers import lookalikes, words
from distill.data.inputs import require_distinct
from distill.errors import InvalidInput
from distill.records import brief
from distill.tables import suspects
from distill.tables.date_formats import from_digits
from distill.tables.formats import content_of, read_content
from distill.tables.numerals import is_numeral
from distill.tables.roles import Columns, Roles, assign, listed
from distill.tables.table import Table, counted, refusals_of
from distill.tables.values import Values

_Columns = dict[int, pd.Series]

_EXACT_DIGITS = 15  # What float64 holds of any code.
_EMPTIEST_SHOWN = 5  # So that the warning fits on a line or two.
_COSTLY = 0.2  # Of the rows. To lose more is likely worse than to lose a column.


def read_table(
    path: str | os.PathLike[str],
    *,
    target: Columns = None,
    ignore: Columns = (),
    categorical: Columns = (),
    keep: Columns = (),
    noise_variance: Columns = None,
    missing: Iterable[str | float] | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
) -> Dataset:
    """Read delimited text, Excel, Parquet or JSON. The dataset's `warnings` say what was assumed.

    A column is given by its name, whatever the letter case and spacing, or by its position from 0.
    Without a header, the names are `x0`, `x1`, ...

    Args:
        target: the outputs; by default the last column.
        ignore: columns to leave out. All others are inputs.
        categorical: inputs whose values are levels, though they are numbers or all different.
        keep: columns to take as they are, though they look like an identifier or hold a code
            such as -999.
        noise_variance: the column of each row's noise variance, or one column for each target.
        missing: further values that mean "missing".
        decimal: "." or ",", for cells such as 1,234 that could be read either way.
        sheet: of a workbook; by default the first that holds a table.
        encoding: of a text file, such as "cp1251"; by default Unicode or else Windows-1252.
    """
    return parse_table(
        content_of(path),
        filename=os.fspath(path),
        target=target,
        ignore=ignore,
        categorical=categorical,
        keep=keep,
        noise_variance=noise_variance,
        missing=missing,
        decimal=decimal,
        sheet=sheet,
        encoding=encoding,
    )


def parse_table(
    content: bytes,
    *,
    filename: str,
    target: Columns = None,
    ignore: Columns = (),
    categorical: Columns = (),
    keep: Columns = (),
    noise_variance: Columns = None,
    missing: Iterable[str | float] | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
) -> Dataset:
    """`read_table` for a file's `content`. `filename` only names it in messages."""
    asked = {
        "target": listed(target),
        "ignore": listed(ignore),
        "categorical": listed(categorical),
        "keep": listed(keep),
        "noise_variance": listed(noise_variance),
    }
    with refusals_of(filename):
        read = read_content(content, sheet, encoding=encoding)
        if not isinstance(read, Dataset):
            values = Values(read, decimal=decimal, missing=map(str, listed(missing)))
            return _dataset(read, assign(read, asked), values)
        for field, given in (asked | {"missing": listed(missing)}).items():
            if given and not (field == "target" and tuple(given) == read.output_names):
                raise InvalidInput(
                    f"{field}: the file is a dataset with its own `x` and `y`; leave `{field}` out"
                )
        return read


def _dataset(table: Table, roles: Roles, values: Values) -> Dataset:
    if table.header is None:
        chosen = ", ".join(table.names[column] for column in roles.targets)
        table.warnings.append(f"{table.without_header()}; the target is {chosen}")
    reader = _Reader(table, roles, values)
    outputs = {column: reader.target(column) for column in roles.targets}
    noise = {column: reader.noise(column) for column in roles.noise}
    inputs = reader.inputs()
    require_distinct([table.names[column] for column in inputs | outputs], "column names")
    complete = _complete_rows(table, inputs | outputs | noise)
    if not set(roles.kept) & set(outputs) and suspects.ends_in_total((inputs | outputs).values()):
        complete[-1] = False
        table.warnings.append(
            f"left out {table.unit} {table.rows[-1]}, which is the total of the rows above it; "
            "list the target in `keep` if it is data"
        )
    table.release_cells()
    rows = slice(None) if complete.all() else complete  # A slice copies nothing.

    def frame(columns: _Columns) -> pd.DataFrame:
        named = {table.names[column]: series[rows] for column, series in columns.items()}
        return pd.DataFrame(named, copy=False)

    x, y = frame(inputs), frame(outputs)
    variances = np.broadcast_to(frame(noise).to_numpy(), y.shape) if noise else None
    levels = {name: _levels(table, name, x[name]) for name in x if x[name].dtype == "category"}
    dataset = Dataset(x, y, noise_variance=variances, categories=levels)
    dataset.row_numbers, dataset.row_unit = table.rows[rows], table.unit
    dataset.warnings = tuple(dict.fromkeys(table.warnings))
    return dataset


class _Reader:
    """Reads each column as its role needs it."""

    def __init__(self, table: Table, roles: Roles, values: Values) -> None:
        self._table, self._roles, self._values = table, roles, values
        self._warn = table.warnings.append

    def target(self, column: int) -> pd.Series:
        if not self._roles.default_target:
            return self._numbers(column, "target", "it must hold numbers")
        advice = "it is the last column, so name the output in `target`"
        values = self._numbers(column, "target", advice)
        if (doubt := self._suspicion(column, values)) and doubt.sure:
            self._warn(f"{self._table.label(column)} is the target, but {doubt.reason}; {advice}")
        return values

    def noise(self, column: int) -> pd.Series:
        values = self._numbers(column, "noise_variance", "it must hold numbers")
        if (values < 0).any():
            row = int((values < 0).argmax())
            cell = self._table.cell(column, row)
            raise InvalidInput(f"{cell}: a variance cannot be negative, got {values[row]:g}")
        return values

    def inputs(self) -> _Columns:
        inputs, left_out = {}, []
        for column in self._roles.inputs:
            if column in self._roles.categorical:
                inputs[column] = self._categorical(column)
                continue
            values, label = self._dated(column, self._read(column)), self._table.label(column)
            doubt = self._suspicion(column, values)
            # A lone column of numbers is the input, whatever it looks like.
            lone = len(self._roles.inputs) == 1 and values.dtype == np.float64 and values.count()
            if doubt and doubt.sure and not lone:
                left_out.append(
                    f"left out {label}, which {doubt.reason}; list it in `keep` if it is an input"
                )
                continue
            if doubt and (doubt.sure or not lone):
                self._warn(
                    f"{label} is an input, but {doubt.reason}; list it in `ignore` or `keep`"
                )
            inputs[column] = values
        if not inputs:
            columns = f"its columns are {brief(self._table.names)}"
            raise InvalidInput("; ".join(["has no input besides the target", columns, *left_out]))
        self._table.warnings += left_out
        return inputs

    def _read(self, column: int) -> pd.Series:
        values = self._values.read(column)
        if values.dtype != np.float64 or column in self._roles.kept:
            return values
        if code := suspects.missing_code(values):
            coded = values == code.value
            rows = counted(int(coded.sum()), "row")
            found = f"{self._table.label(column)}: {code.value:g}, in {rows},"
            if code.sure:
                self._warn(f"{found} was taken as missing; list the column in `keep` if it is real")
                return values.mask(coded)
            self._warn(f"{found} was taken as real; list it in `missing` if it is not")
        return values

    def _numbers(self, column: int, field: str, advice: str) -> pd.Series:
        table, values = self._table, self._read(column)
        if values.isna().all():
            raise InvalidInput(f"{field}: {table.label(column)} is empty; {advice}")
        if values.dtype != np.float64:
            row = int(values.notna().argmax())
            raise InvalidInput(
                f"{field}: {table.label(column)} holds "
                f"{'text' if values.dtype == 'category' else 'dates'}, such as "
                f"{brief(str(values[row]))} in {table.unit} {table.rows[row]}; {advice}"
            )
        return values

    def _suspicion(self, column: int, values: pd.Series) -> suspects.Suspicion | None:
        if column in self._roles.kept:
            return None
        header = self._table.header
        return suspects.suspicion(header[column] if header else None, values)

    def _categorical(self, column: int) -> pd.Series:
        """Codes that are all numbers are levels by value, so that 1 and 1.0 are one level."""
        values = self._values.levels(column)
        levels = values.cat.categories
        limits.require(len(levels), limits.LEVELS, f"levels of {self._table.label(column)}")
        if values.cat.ordered or not all(map(_is_code, levels)):
            return values
        return self._values.read(column).astype("category")

    def _dated(self, column: int, values: pd.Series) -> pd.Series:
        """`values` as dates, if they are written like 20240131 under the name of a date."""
        named = {"date", "day", "datum"}.intersection(words(self._table.names[column]))
        if values.dtype != np.float64 or not named or (times := from_digits(values)) is None:
            return values
        self._warn(f"{self._table.label(column)}: read numbers such as {values.max():.0f} as dates")
        return times


def _is_code(level: Any) -> bool:
    """Whether `level` is text that loses nothing as a number, unlike "007" or twenty digits."""
    if not isinstance(level, str) or not is_numeral(level):
        return False
    return len(level) <= _EXACT_DIGITS and not (level[0] == "0" and level[1:2].isdigit())


def _complete_rows(table: Table, columns: _Columns) -> NDArray[np.bool_]:
    gaps = {column: values.isna().to_numpy() for column, values in columns.items()}
    dropped: NDArray[np.bool_] = np.logical_or.reduce(list(gaps.values()))
    if not dropped.any():
        return ~dropped
    counts = sorted(((gap.sum(), i) for i, gap in gaps.items() if gap.any()), reverse=True)
    where = ", ".join(f"{n:,} in {brief(table.names[i])}" for n, i in counts[:_EMPTIEST_SHOWN])
    advice = "list the emptiest columns in `ignore`"
    if dropped.all():
        raise InvalidInput(f"every row has a missing value ({where}); {advice}")
    remedy = f"; to keep them, {advice}" if dropped.mean() > _COSTLY else ""
    table.warnings.append(
        f"dropped {dropped.sum():,} of {counted(len(table), 'row')} with missing values "
        f"({where}): {table.places(dropped)}{remedy}"
    )
    return ~dropped


def _levels(table: Table, name: str, values: pd.Series) -> list[Any]:
    levels = values.cat.remove_unused_categories().cat.categories.tolist()
    label = f"column {brief(name)}"
    limits.require(len(levels), limits.LEVELS, f"levels of {label}", "List it in `ignore`.")
    table.warnings += lookalikes(levels, label)
    return [int(v) if isinstance(v, float) and v.is_integer() else v for v in levels]
