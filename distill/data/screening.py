"""Applies the rules for columns to the data frames and arrays that a `Dataset` is given."""

import contextlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np

from distill.backends.ops import Floats
from distill.data import dates
from distill.data.codes import suspected_codes
from distill.data.failed_runs import result_values
from distill.data.identifiers import has_identifier_levels
from distill.data.inputs import Input, Inputs
from distill.data.numbers import cells, floats, is_missing
from distill.data.reading import NoiseColumn
from distill.data.selection import select
from distill.data.spellings import merge_spellings
from distill.data.spreads import training_variances
from distill.data.table_view import Column, TableView
from distill.errors import InvalidInput
from distill.records import brief, counted

# With fewer distinct values than these, a column may equal an output, or be a monotonic function of
# it, by chance.
_MIN_VALUES_IF_EQUAL = 4
_MIN_VALUES_IF_MONOTONIC = 6


@dataclass
class Screening:
    """Applies the rules to one dataset, and collects what they find.

    Attributes:
        kept: the names of the columns that are exempt from the rules.
        warnings: what was left out or assumed.
        doubts: the warnings that may make a model wrong.
        noise_variance: n x p, if a column of x, such as a standard error, was taken as the noise.
        noise_columns: that column, for each output.
        serial_dates: the inputs that held a spreadsheet's day numbers.
    """

    kept: Collection[str]
    warnings: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    noise_variance: Floats | None = None
    noise_columns: dict[str, NoiseColumn] = field(default_factory=dict)
    serial_dates: list[str] = field(default_factory=list)

    def chosen_columns(
        self,
        columns: Mapping[str, Any],
        outputs: Mapping[str, Floats],
        *,
        inputs: Sequence[str],
        marked: Collection[str],
        has_noise: bool,
    ) -> dict[str, Any]:
        """Return those of the named `columns` of x that are inputs.

        `inputs` may state them. A column is also an input if it is `marked`, that is, listed in
        `log`, `integer` or `categories`. With `has_noise`, no column is taken as the noise.
        """
        confirmed = {*self.kept, *marked, *inputs}
        names = [n for n in columns if inputs or not self._is_output(n, columns, outputs)]
        raw = [*(columns[name] for name in names), *outputs.values()]
        headings = [*names, *outputs]
        view = TableView(headings, headings, cache(lambda i: _column(raw[i])))
        targets = range(len(names), len(headings))
        try:
            chosen = select(
                view,
                [i for i, name in enumerate(names) if name not in inputs],
                targets=targets,
                inputs=[names.index(name) for name in inputs],
                settled=[i for i, name in enumerate(names) if name in confirmed],
                has_noise=has_noise,
            )
        except InvalidInput as error:
            raise InvalidInput(f"x: {error}") from None
        for i, rows in chosen.unfinished.items():
            if rows.any():
                raise InvalidInput(
                    f"x[{brief(names[i])}]: marks {counted(int(rows.sum()), 'run')} as failed or "
                    "stopped early, whose values are not results; drop those rows, or leave out "
                    "that column and name the `inputs`"
                )
        self.warnings += chosen.warnings
        self.doubts += chosen.doubts
        if chosen.noises:
            found = [training_variances(view, noise, self.warnings) for noise in chosen.noises]
            self.noise_variance = np.column_stack(found)
            pairs = zip(outputs, chosen.noises, strict=True)
            self.noise_columns = {output: noise.named(view) for output, noise in pairs}
        return {
            names[i]: self._convert_serial_dates(view, i, marked, raw[i]) for i in chosen.inputs
        }

    def merged(self, inputs: Inputs, x: Floats, stated: Collection[str]) -> Inputs:
        """Return `inputs` with lookalike spellings merged into one level, and update `x` in place.

        The inputs whose levels were `stated` are left unchanged.
        """
        items = []
        for item, column in zip(inputs.items, x.T, strict=True):
            exempt = item.name in stated or item.name in self.kept
            is_text = item.levels and all(isinstance(level, str) for level in item.levels)
            items.append(self._merge_levels(item, column) if is_text and not exempt else item)
        return Inputs(tuple(items))

    def check_codes(self, name: str, values: Floats, field: str) -> None:
        """Raise, or add a doubt, for a missing-value code such as -999.

        A file's reader would drop those rows, but a dataset never drops any.
        """
        if name in self.kept:
            return
        where = f"{field}[{brief(name)}]"
        keep = f"list {brief(name)} in `keep` if it is real"
        for code in suspected_codes(values):
            if code.certainty != "possible":
                raise InvalidInput(f"{where}: {code}; drop those rows, or {keep}")
            self.doubts.append(f"in {where}, {code}; drop those rows, or {keep}")

    def check_copies(
        self, inputs: Inputs, x: Floats, outputs: Mapping[str, Floats], stated: Collection[str]
    ) -> None:
        """Raise, or add a doubt, for an input that equals an output and could not be left out."""
        for name, column in zip(inputs.names, x.T, strict=True):
            for output, y in outputs.items():
                if not len(y) or not _equal(column, y):
                    continue
                cause = f"the input {brief(name)} is the output {brief(output)} itself"
                if name == output:
                    raise InvalidInput(f"x: {cause}; leave it out of x")
                confirmed = name in self.kept or name in stated
                if (
                    not confirmed
                    and len(inputs) > 1
                    and len(np.unique(y)) >= _MIN_VALUES_IF_MONOTONIC
                ):
                    self.doubts.append(f"{cause}; leave it out of x, or list it in `keep`")

    def _is_output(
        self, name: str, columns: Mapping[str, Any], outputs: Mapping[str, Floats]
    ) -> bool:
        """Return whether the column `name` is y itself, as in `Dataset(frame, frame["y"])`."""
        values = cells(columns[name], "x") if len(columns) > 1 else np.empty(0)
        with contextlib.suppress(InvalidInput):
            values = result_values(values, "x") if name in outputs else values
        if values.dtype.kind not in "biuf" or not len(values):
            return False
        for output, y in outputs.items():
            if name == output and _equal(values, y):
                return True
            if name in self.kept:
                continue
            if _equal(values, y) and len(np.unique(y)) >= _MIN_VALUES_IF_EQUAL:
                left = f"left out column {brief(name)}, which equals the output {brief(output)}"
                self.warnings.append(f"{left}; list it in `keep` if it is an input")
                return True
            if name == output and _is_monotonic(values.astype(np.float64), y):
                raise InvalidInput(
                    f"x: the output {brief(name)} looks computed from the column of that name; "
                    "leave that out of x, or name the `inputs`"
                )
        return False

    def _convert_serial_dates(
        self, view: TableView, position: int, marked: Collection[str], raw: Any
    ) -> Any:
        """Return a column as dates if it holds a spreadsheet's day numbers, and else unchanged."""
        name = view.names[position]
        if name in self.kept or name in marked or not dates.is_date_name(name):
            return raw
        column = view.column(position)
        if not (column and column.is_numeric and dates.are_serials(column.known)):
            return raw
        self.serial_dates.append(name)
        self.warnings.append(f"column {brief(name)}: {dates.serials_warning(column.known)}")
        return dates.from_serials(column.values)

    def _merge_levels(self, item: Input, column: Floats) -> Input:
        """Merge the lookalike levels of one input, and renumber its `column` in place."""
        spellings = [str(level) for level in item.levels or ()]
        where = f"x[{brief(item.name)}]"
        counts = np.bincount(column.astype(np.intp), minlength=len(spellings))
        if has_identifier_levels(used := int(np.count_nonzero(counts)), len(column)):
            raise InvalidInput(
                f"{where}: has {used} different values in {len(column)} rows, like an identifier "
                "or free text; leave it out, or list its levels in `categories`"
            )
        level_of, warnings = merge_spellings(
            dict(zip(spellings, counts.tolist(), strict=True)), where
        )
        self.warnings += warnings
        levels = {text: i for i, text in enumerate(t for t in spellings if level_of[t] == t)}
        column[:] = np.array([levels[level_of[text]] for text in spellings])[column.astype(np.intp)]
        return Input(name=item.name, levels=tuple(levels))


def _column(raw: Any) -> Column:
    """Convert a column of a frame to dates, to numbers or else to levels, for the rules."""
    array = cells(raw, "x")
    if array.dtype.kind == "M" or dates.is_date(array[0]):
        return Column(dates.days(array, "x"), date=True)
    try:
        return Column(floats(array, "x", gaps=True))
    except InvalidInput:
        index: dict[str, int] = {}
        codes = [np.nan if is_missing(v) else index.setdefault(str(v), len(index)) for v in array]
        return Column(np.array(codes, np.float64), list(index))


def _equal(column: Any, y: Floats) -> bool:
    # The first value tells most columns apart, which spares comparing millions for each pair.
    return (column[0] == y[0] or y[0] != y[0]) and np.array_equal(column, y, equal_nan=True)


def _is_monotonic(column: Floats, y: Floats) -> bool:
    """Return whether `y` is monotonic in `column`, as its logarithm or its negative would be."""
    steps = np.diff(y[np.argsort(column)])
    steps = steps[~np.isnan(steps) & (steps != 0)]
    return len(steps) + 1 >= _MIN_VALUES_IF_MONOTONIC and bool(
        (steps > 0).all() or (steps < 0).all()
    )
