"""From a table file to a dataset, with a warning for all that is left out."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from distill import limits
from distill.data.content import content_of, refusals_of
from distill.data.dataset import Dataset
from distill.data.doubts import SPREAD, doubt_about, is_spread_name
from distill.data.identifiers import lookalikes, words
from distill.data.inputs import require_distinct
from distill.errors import InvalidInput
from distill.records import brief, counted
from distill.tables import suspects
from distill.tables.date_formats import from_digits
from distill.tables.formats import read_content
from distill.tables.looks import is_value
from distill.tables.numerals import SAMPLE_ROWS, is_numeral
from distill.tables.roles import ROLES, Choices, Columns, Roles, assign
from distill.tables.table import Table
from distill.tables.values import Values

_EXACT_DIGITS = 15  # What float64 holds of any code.
_EMPTIEST_SHOWN = 5  # So that the warning fits on a line or two.
_SERIALS = (20_000, 80_000)  # Days since 1900, from the 1950s to 2100.
_COSTLY = 0.2  # Of the rows. To lose more is likely worse than to lose a column.


def read_table(
    path: str | os.PathLike[str],
    *,
    inputs: Columns = None,
    target: Columns = None,
    ignore: Columns = (),
    categorical: Columns = (),
    keep: Columns = (),
    log: Columns = (),
    integer: Columns = (),
    noise_variance: Columns = None,
    noise_std: Columns = None,
    missing: Iterable[str | float] | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    skip_rows: int | None = None,
) -> Dataset:
    """Read delimited text, Excel, Parquet or JSON. The dataset's `warnings` say what was assumed.

    A column is given by its name, whatever the letter case and spacing, or by its position from 0.
    `target` is by default the last, and `inputs` all that have no other role. `keep` takes a
    column as it is, though it looks like an identifier. docs/data-files.md has every option.
    """
    options = {name: value for name, value in locals().items() if name != "path"}
    return parse_table(content_of(path), filename=os.fspath(path), **options)


def parse_table(content: bytes, *, filename: str, **options: Any) -> Dataset:
    """`read_table`, with its `options`, for a file's `content`. Messages call it `filename`."""
    with refusals_of(filename):
        choices = Choices(**options)
        read = read_content(content, choices)
        if isinstance(read, Table):
            return _dataset(read, choices)
        for field in (*ROLES, "missing"):
            given = getattr(choices, field)
            if given and not (field == "target" and tuple(given) == read.output_names):
                cause = "the file is a dataset with its own `x` and `y`"
                raise InvalidInput(f"{field}: {cause}; leave `{field}` out")
        return read


def _dataset(table: Table, choices: Choices) -> Dataset:
    roles = assign(table, choices)
    if table.header is None:
        chosen = ", ".join(table.names[column] for column in roles["target"])
        table.warn(f"{table.without_header()}; the target is {chosen}")
    outputs = {i: _Column(table, i, choices, roles).target() for i in roles["target"]}
    noise = {i: _Column(table, i, choices, roles).noise() for i in roles["noise"]}
    left_out: list[str] = []
    read = {i: _Column(table, i, choices, roles).input(left_out) for i in roles["input"]}
    if not (inputs := {i: values for i, values in read.items() if values is not None}):
        columns = f"its columns are {brief(table.names)}"
        raise InvalidInput("; ".join(["has no input besides the target", columns, *left_out]))
    table.warnings += tuple(left_out)
    require_distinct([table.names[column] for column in inputs | outputs], "column names")
    complete = _complete_rows(table, inputs, outputs, noise)
    if not outputs.keys() & roles["keep"] and suspects.ends_in_total((inputs | outputs).values()):
        complete[-1] = False
        total = f"{table.unit} {table.rows[-1]}, which is the total of the rows above it"
        table.warn(f"left out {total}; list the target in `keep` if it is data")
    table.release_cells()
    rows = slice(None) if complete.all() else complete  # A slice copies nothing.
    x, y, variances = (
        pd.DataFrame({table.names[i]: values[rows] for i, values in part.items()}, copy=False)
        for part in (inputs, outputs, noise)
    )
    variances = np.broadcast_to(variances.to_numpy(), y.shape) if noise else None
    levels = {name: _levels(table, name, x[name]) for name in x if x[name].dtype == "category"}
    log, whole = ([table.names[i] for i in roles[mark]] for mark in ("log", "integer"))
    dataset = Dataset(x, y, noise_variance=variances, categories=levels, log=log, integer=whole)
    dataset.row_numbers, dataset.row_unit = table.rows[rows], table.unit
    dataset.warnings = tuple(dict.fromkeys(table.warnings))
    return dataset


class _Column(Values):
    """A column's values as its role needs them."""

    def __init__(self, table: Table, column: int, choices: Choices, roles: Roles) -> None:
        super().__init__(table, column, choices)
        self._roles, self._named, self._kept = roles, bool(choices.target), column in roles["keep"]
        self._name = table.names[column]

    def target(self) -> pd.Series:
        if self._named:
            return self._numbers("target")
        advice = "it is the last column, so name the output in `target`"
        cells = (cell for column in self.table.columns for cell in column[:SAMPLE_ROWS])
        if not any(is_value(str(cell)) for cell in cells):
            advice = "no column seems to hold numbers, and a model predicts numbers"
        values = self._numbers("target", advice)
        if (doubt := self._suspicion(values)) and doubt.sure:
            self.table.warn(f"{self.label} is the target, but {doubt.reason}; {advice}")
        elif is_spread_name(self._name):
            self.table.warn(f"{self.label} is the target, but {SPREAD}; {advice}")
        return values

    def noise(self) -> pd.Series:
        is_std = self.column in self._roles["noise_std"]
        values = self._numbers("noise_std" if is_std else "noise_variance")
        if (negative := values < 0).any():
            cause = f"a {'std' if is_std else 'variance'} cannot be negative, got {values.min():g}"
            raise InvalidInput(f"{self.place(negative.argmax())}: {cause}")
        if is_spread_name(self._name) and not (is_std or self._kept):
            self.table.warn(f"{self.label} was read as a variance, but {SPREAD}")
        return values**2 if is_std else values

    def input(self, left_out: list[str]) -> pd.Series | None:
        """The values, or None with the reason added to `left_out`."""
        if self.column in self._roles["categorical"]:
            return self._categorical()
        values = self._uncoded()
        named = {"date", "day", "datum"}.intersection(words(self._name))
        if named and (times := from_digits(values)) is not None:
            self.warn(f"read numbers such as {values.max():.0f} as dates")
            values = times
        elif named and values.dtype == np.float64 and values.dropna().between(*_SERIALS).all():
            self.warn("read as plain numbers what may be a spreadsheet's dates; save them as dates")
        if self._roles["inputs"]:
            return values
        names = ([self.table.names[i] for i in self._roles[role]] for role in ("input", "target"))
        doubt, label = self._suspicion(values), self.label
        reason = None if self._kept else doubt_about(self._name, values, *names)
        # A lone column of numbers is the input, whatever it looks like.
        lone = len(self._roles["input"]) == 1 and values.dtype == np.float64 and values.count()
        if doubt and doubt.sure and not lone:
            fix = "list it in `keep` if it is an input"
            left_out.append(f"left out {label}, which {doubt.reason}; {fix}")
            return None
        if reason := doubt.reason if doubt and (doubt.sure or not lone) else reason:
            fix = "list it in `ignore` or `keep`, or name the `inputs`"
            self.table.warn(f"{label} is an input, but {reason}; {fix}")
        return values

    def _uncoded(self) -> pd.Series:
        values = self.read()
        if self._kept or not (found := suspects.missing_code(values)):
            return values
        code, sure = found
        taken = f"{code:g}, in {counted(int((values == code).sum()), 'row')}, was taken as"
        if sure:
            self.warn(f"{taken} missing; list the column in `keep` if it is real")
            return values.mask(values == code)
        self.warn(f"{taken} real; list it in `missing` if it is not")
        return values

    def _numbers(self, field: str, advice: str = "it must hold numbers") -> pd.Series:
        table, values = self.table, self._uncoded()
        if (row := values.first_valid_index()) is None:
            raise InvalidInput(f"{field}: {self.label} is empty; {advice}")
        if values.dtype != np.float64:
            held = "text" if values.dtype == "category" else "dates"
            example = f"{brief(str(values[row]))} in {table.unit} {table.rows[row]}"
            raise InvalidInput(f"{field}: {self.label} holds {held}, such as {example}; {advice}")
        return values

    def _suspicion(self, values: pd.Series) -> suspects.Suspicion | None:
        name = self.table.header[self.column] if self.table.header else None
        return None if self._kept else suspects.suspicion(name, values)

    def _categorical(self) -> pd.Series:
        """Codes that are all numbers are levels by value, so that 1 and 1.0 are one level."""
        values = self.levels()
        limits.require(len(values.cat.categories), limits.LEVELS, f"levels of {self.label}")
        if values.cat.ordered or not all(map(_is_code, values.cat.categories)):
            return values
        return self.read().astype("category")


def _is_code(level: Any) -> bool:
    """Whether `level` is text that loses nothing as a number, unlike "007" or twenty digits."""
    is_short = isinstance(level, str) and len(level) <= _EXACT_DIGITS
    return is_short and is_numeral(level) and not (level[0] == "0" and level[1:2].isdigit())


def _complete_rows(table: Table, *parts: dict[int, pd.Series]) -> NDArray[np.bool_]:
    """Those with every input, some target, and the noise of each target that they have."""
    inputs, targets, noise = ({i: v.isna().to_numpy() for i, v in p.items()} for p in parts)
    gaps, absent = inputs | targets | noise, np.array(list(targets.values()))
    unweighed = ~absent & np.array(list(noise.values()) or False)
    dropped: NDArray[np.bool_] = np.any([*inputs.values(), absent.all(0), *unweighed], axis=0)
    if not dropped.any():
        return ~dropped
    counts = sorted(((n, i) for i, gap in gaps.items() if (n := gap[dropped].sum())), reverse=True)
    where = ", ".join(f"{n:,} in {brief(table.names[i])}" for n, i in counts[:_EMPTIEST_SHOWN])
    advice = "list the emptiest columns in `ignore`"
    if dropped.all():
        raise InvalidInput(f"every row has a missing value ({where}); {advice}")
    remedy = f"; to keep them, {advice}" if dropped.mean() > _COSTLY else ""
    share = f"{dropped.sum():,} of {counted(len(table), 'row')}"
    table.warn(f"dropped {share} with missing values ({where}): {table.places(dropped)}{remedy}")
    return ~dropped


def _levels(table: Table, name: str, values: pd.Series) -> list[Any]:
    levels = values.cat.remove_unused_categories().cat.categories.tolist()
    label = f"column {brief(name)}"
    limits.require(len(levels), limits.LEVELS, f"levels of {label}", "List it in `ignore`.")
    table.warnings += tuple(lookalikes(levels, label))
    return [int(v) if isinstance(v, float) and v.is_integer() else v for v in levels]
