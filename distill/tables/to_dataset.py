"""From a table whose columns have roles to a dataset, with a warning for all that is left out."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from distill import limits
from distill.data.dataset import Dataset
from distill.data.identifiers import lookalikes, words
from distill.errors import InvalidInput
from distill.records import brief
from distill.tables import date_formats, names, suspects
from distill.tables.footer import ends_in_total
from distill.tables.numerals import is_numeral
from distill.tables.roles import Roles
from distill.tables.table import Table, counted
from distill.tables.values import Values

_Columns = dict[int, pd.Series]


def build_dataset(table: Table, roles: Roles, values: Values) -> Dataset:
    if table.header is None:
        chosen = ", ".join(table.names[column] for column in roles.targets)
        table.warnings.append(f"{names.without_header(table)}; the target is {chosen}")
    reader = _Reader(table, roles, values)
    outputs = {column: reader.target(column) for column in roles.targets}
    noise = {column: reader.noise(column) for column in roles.noise}
    inputs = reader.inputs()
    _require_distinct_names(table, [*inputs, *outputs])
    complete = _complete_rows(table, inputs | outputs | noise)
    if not set(roles.kept) & set(outputs) and ends_in_total((inputs | outputs).values()):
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
        if (
            values.dtype != np.float64
            or not named
            or (times := date_formats.from_digits(values)) is None
        ):
            return values
        self._warn(f"{self._table.label(column)}: read numbers such as {values.max():.0f} as dates")
        return times


def _is_code(level: Any) -> bool:
    """Whether `level` is text that loses nothing as a number, unlike "007" or twenty digits."""
    if not isinstance(level, str) or not is_numeral(level):
        return False
    return len(level) < 16 and not (level[0] == "0" and level[1:2].isdigit())


def _require_distinct_names(table: Table, columns: list[int]) -> None:
    used = [table.names[column] for column in columns]
    for name in used:
        if used.count(name) > 1:
            raise InvalidInput(f"the column name {brief(name)} appears more than once; rename one")


def _complete_rows(table: Table, columns: _Columns) -> NDArray[np.bool_]:
    gaps = {column: values.isna().to_numpy() for column, values in columns.items()}
    dropped: NDArray[np.bool_] = np.logical_or.reduce(list(gaps.values()))
    if not dropped.any():
        return ~dropped
    counts = sorted(((gap.sum(), column) for column, gap in gaps.items()), reverse=True)
    where = ", ".join(f"{n:,} in {brief(table.names[column])}" for n, column in counts[:5] if n)
    advice = "list the emptiest columns in `ignore`"
    if dropped.all():
        raise InvalidInput(f"every row has a missing value ({where}); {advice}")
    table.warnings.append(
        f"dropped {dropped.sum():,} of {counted(len(table), 'row')} with missing values "
        f"({where}): {table.places(dropped)}"
        + f"; to keep them, {advice}"
        * bool(dropped.mean() > 0.2)
    )
    return ~dropped


def _levels(table: Table, name: str, values: pd.Series) -> list[Any]:
    levels = values.cat.remove_unused_categories().cat.categories.tolist()
    label = f"column {brief(name)}"
    limits.require(len(levels), limits.LEVELS, f"levels of {label}", "List it in `ignore`.")
    table.warnings += lookalikes(levels, label)
    return [int(v) if isinstance(v, float) and v.is_integer() else v for v in levels]
