"""From a table file to a dataset: which columns are targets, inputs, or neither."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from distill import limits
from distill.data.dataset import Dataset
from distill.errors import InvalidInput
from distill.records import brief
from distill.tables import dates, names, suspects
from distill.tables.formats import content_of, read_content, refusals_of
from distill.tables.numerals import is_numeral
from distill.tables.table import Table, counted
from distill.tables.values import Values

Columns: TypeAlias = str | int | Iterable[str | int] | None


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
) -> Dataset:
    """Read delimited text, Excel, Parquet or JSON. The dataset's `warnings` say what was assumed.

    A column is given by its name, whatever the letter case and spacing, or by its position from 0.
    Without a header, the names are `x0`, `x1`, ...

    Args:
        target: the outputs; by default the last column.
        ignore: columns to leave out. All others are inputs.
        categorical: inputs whose values are levels, though they are numbers or all different.
        keep: inputs to keep, though they look like an index or an identifier.
        noise_variance: the column of each row's noise variance, or one column for each target.
        missing: further values that mean "missing". By default, codes such as -999 are detected.
        decimal: "." or ",", for cells such as 1,234 that could be read either way.
        sheet: of a workbook; by default the first that holds a table.
    """
    choices = _Choices(target, ignore, categorical, keep, noise_variance, missing, decimal)
    with refusals_of(os.fspath(path)):
        return _dataset(read_content(content_of(path), sheet), choices)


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
) -> Dataset:
    """`read_table` for a file's `content`. `filename` only names it in messages."""
    choices = _Choices(target, ignore, categorical, keep, noise_variance, missing, decimal)
    with refusals_of(filename):
        return _dataset(read_content(content, sheet), choices)


@dataclass(frozen=True)
class _Choices:
    target: Columns
    ignore: Columns
    categorical: Columns
    keep: Columns
    noise_variance: Columns
    missing: Iterable[str | float] | None
    decimal: str | None

    def roles(self) -> dict[str, list[Any]]:
        fields = ("target", "noise_variance", "ignore", "categorical", "keep")
        return {field: _listed(getattr(self, field)) for field in fields}


def _dataset(read: Table | Dataset, choices: _Choices) -> Dataset:
    if isinstance(read, Table):
        return _Builder(read, choices).dataset()
    for field, given in choices.roles().items():
        if given and not (field == "target" and tuple(given) == read.output_names):
            raise InvalidInput(
                f"{field}: the file is a dataset with its own `x` and `y`; leave `{field}` out"
            )
    return read


class _Builder:
    def __init__(self, table: Table, choices: _Choices) -> None:
        self._table, self._warn = table, table.warnings.append
        self._detect_codes = choices.missing is None
        missing = [str(value) for value in _listed(choices.missing)]
        self._values = Values(table, decimal=choices.decimal, missing=missing)
        self._roles = _roles(table, choices)

    def dataset(self) -> Dataset:
        table, roles = self._table, self._roles
        taken = {*roles["target"], *roles["noise_variance"], *roles["ignore"]}
        free = [i for i in range(len(table.columns)) if i not in taken and not self._is_spacer(i)]
        targets = roles["target"] or self._default_target(free)
        free = [column for column in free if column not in targets]
        limits.require(len(targets), limits.OUTPUTS, "targets")
        # Some of them may yet be left out, but not so many as to be worth reading first.
        if len(free) > 2 * limits.INPUTS:
            limits.require(len(free), limits.INPUTS, "inputs", "List the rest in `ignore`.")
        if table.header is None:
            chosen = ", ".join(table.names[column] for column in targets)
            self._warn(f"{names.without_header(table)}. The target is {chosen}")
        outputs = {column: self._numbers(column, "target") for column in targets}
        noise = {column: self._noise(column) for column in roles["noise_variance"]}
        if len(noise) not in (0, 1, len(outputs)):
            raise InvalidInput(
                f"noise_variance: has {len(noise)} columns for {len(outputs)} targets"
            )
        inputs = self._inputs(free)
        self._require_distinct_names([*inputs, *outputs])
        complete = self._complete_rows(inputs | outputs | noise)
        x = self._frame(inputs, complete)
        y = self._frame(outputs, complete)
        variances = (
            np.broadcast_to(self._frame(noise, complete).to_numpy(), y.shape) if noise else None
        )
        levels = {name: self._levels(name, x[name]) for name in x if x[name].dtype == "category"}
        dataset = Dataset(x, y, noise_variance=variances, categories=levels)
        dataset.warnings = tuple(table.warnings)
        return dataset

    def _is_spacer(self, column: int) -> bool:
        cells = self._table.columns[column]
        return not self._table.is_named(column) and cells.null_count == len(cells)

    def _default_target(self, free: list[int]) -> list[int]:
        table = self._table
        inputs = self._roles["categorical"] + self._roles["keep"]
        for column in reversed(free):
            cells = table.columns[column]
            stray = (
                table.header and not table.is_named(column) and 2 * cells.null_count > len(cells)
            )
            if column not in inputs and not stray:
                return [column]
        raise InvalidInput("has no column left for a target")

    def _read(self, column: int) -> pd.Series:
        values = self._values.read(column)
        if values.dtype != np.float64 or not self._detect_codes:
            return values
        if code := suspects.missing_code(values):
            coded = (values == code.value).to_numpy()
            found = (
                f"{self._table.label(column)}: {code.value:g}, in {counted(coded.sum(), 'row')},"
            )
            if code.sure:
                self._warn(f"{found} was taken to mean missing; set `missing` to [] if it is real")
                return values.mask(coded)
            self._warn(
                f"{found} was kept; if it means missing, empty those cells or list it in `missing`"
            )
        return values

    def _numbers(self, column: int, field: str) -> pd.Series:
        table = self._table
        by_default = not self._roles[field]
        label = table.label(column) + ", the last," * by_default
        advice = "name the output in `target`" if by_default else "it must hold numbers"
        values = self._read(column)
        if values.dtype != np.float64:
            row = int(values.notna().argmax())
            held = "text" if values.dtype == "category" else "dates"
            raise InvalidInput(
                f"{field}: {label} holds {held}, such as {brief(str(values[row]))} in {table.unit} "
                f"{table.rows[row]}; {advice}"
            )
        if values.isna().all():
            raise InvalidInput(f"{field}: {label} is empty; {advice}")
        if by_default and (doubt := self._suspicion(column, values)) and doubt.sure:
            self._warn(f"{label} is the target, but {doubt.reason}; {advice}")
        return values

    def _noise(self, column: int) -> pd.Series:
        values = self._numbers(column, "noise_variance")
        if (values < 0).any():
            row = int((values < 0).argmax())
            raise InvalidInput(
                f"{self._table.cell(column, row)}: a variance cannot be negative, got {values[row]:g}"
            )
        return values

    def _suspicion(self, column: int, values: pd.Series) -> suspects.Suspicion | None:
        header = self._table.header
        return suspects.suspicion(header and header[column] if header else None, values)

    def _inputs(self, columns: list[int]) -> dict[int, pd.Series]:
        table, inputs = self._table, {}
        for column in columns:
            if column in self._roles["categorical"]:
                inputs[column] = self._categorical(column)
                continue
            values, label = self._dated(column, self._read(column)), table.label(column)
            doubt = None if column in self._roles["keep"] else self._suspicion(column, values)
            # A lone column of numbers is the input, whatever it looks like.
            lone = len(columns) == 1 and values.dtype == np.float64 and values.notna().any()
            if doubt and doubt.sure and not lone:
                what = (
                    label if table.is_named(column) or not table.header else f"the unnamed {label}"
                )
                self._warn(
                    f"left out {what}, which {doubt.reason}; list it in `keep` if it is an input"
                )
                continue
            if doubt and (doubt.sure or not lone):
                self._warn(
                    f"{label} is an input, but {doubt.reason}; list it in `ignore` or `keep`"
                )
            inputs[column] = values
        if not inputs:
            why = "".join(
                f"; {warning}" for warning in table.warnings if warning.startswith("left out")
            )
            raise InvalidInput(
                f"has no input besides the target; its columns are {brief(table.names)}{why}"
            )
        return inputs

    def _categorical(self, column: int) -> pd.Series:
        """Codes that are all numbers are levels by value, so that 1 and 1.0 are one level."""
        values = self._values.levels(column)
        levels = values.cat.categories
        limits.require(len(levels), limits.LEVELS, f"levels of {self._table.label(column)}")
        coded = all(isinstance(level, str) and is_numeral(level) for level in levels)
        if coded and not any(level[0] == "0" and level[1:2].isdigit() for level in levels):
            numbers = self._values.read(column)
            if numbers.dtype == np.float64 and not (numbers.abs() > 2**53).any():
                return numbers.astype("category")
        return values

    def _dated(self, column: int, values: pd.Series) -> pd.Series:
        """`values` as dates, if they are written like 20240131 under the name of a date."""
        named = {"date", "day", "datum"} & set(names.words(self._table.names[column]))
        if values.dtype != np.float64 or not named or (times := dates.from_digits(values)) is None:
            return values
        self._warn(f"{self._table.label(column)}: read numbers such as {values.max():.0f} as dates")
        return times

    def _require_distinct_names(self, columns: list[int]) -> None:
        used = [self._table.names[column] for column in columns]
        for name in used:
            if used.count(name) > 1:
                raise InvalidInput(
                    f"the column name {brief(name)} appears more than once; rename one"
                )

    def _complete_rows(self, columns: dict[int, pd.Series]) -> Any:
        table = self._table
        gaps = {column: values.isna().to_numpy() for column, values in columns.items()}
        dropped = np.logical_or.reduce(list(gaps.values()))
        if not dropped.any():
            return slice(None)
        counts = sorted(((gap.sum(), column) for column, gap in gaps.items()), reverse=True)
        where = ", ".join(f"{n:,} in {brief(table.names[column])}" for n, column in counts[:5] if n)
        if dropped.all():
            raise InvalidInput(
                f"every row has a missing value ({where}); list the emptiest columns in `ignore`"
            )
        self._warn(
            f"dropped {dropped.sum():,} of {counted(len(table), 'row')} with missing values "
            f"({where}): {table.places(dropped)}"
        )
        return ~dropped

    def _frame(self, columns: dict[int, pd.Series], rows: Any) -> pd.DataFrame:
        named = {self._table.names[column]: values[rows] for column, values in columns.items()}
        return pd.DataFrame(named, copy=False)

    def _levels(self, name: str, values: pd.Series) -> list[Any]:
        levels = values.cat.remove_unused_categories().cat.categories.tolist()
        limits.require(
            len(levels), limits.LEVELS, f"levels of column {brief(name)}", "List it in `ignore`."
        )
        spellings: dict[str, Any] = {}
        for level in levels:
            if (other := spellings.setdefault(str(level).casefold(), level)) != level:
                self._warn(
                    f"column {brief(name)}: {brief(other)} and {brief(level)} are different levels; "
                    "if they are one, spell them alike"
                )
                break
        return [int(v) if isinstance(v, float) and v.is_integer() else v for v in levels]


def _roles(table: Table, choices: _Choices) -> dict[str, list[int]]:
    roles: dict[str, list[int]] = {}
    for field, given in choices.roles().items():
        roles[field] = list(dict.fromkeys(names.find(table, name, field) for name in given))
        for other, columns in roles.items():
            both = set(columns) & set(roles[field])
            if both and other not in (field, "categorical"):
                raise InvalidInput(f"{table.label(min(both))} is in both `{other}` and `{field}`")
    return roles


def _listed(given: Any) -> list[Any]:
    if given is None:
        return []
    several = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    return [
        item.item() if isinstance(item, np.generic) else item
        for item in (given if several else [given])
    ]
