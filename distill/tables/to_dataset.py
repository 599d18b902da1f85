"""Turns a table file into a training dataset, with a warning for everything that is left out."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from distill import limits
from distill.backends.ops import Floats
from distill.data.dataset import Dataset, remember
from distill.data.reading import MOST_ENTRIES, TableReading
from distill.data.selection import Selection, select
from distill.data.spreads import Noise, parse_spread_name, training_variances
from distill.errors import InvalidInput, prefix_errors
from distill.records import brief
from distill.tables.cell_kinds import is_value
from distill.tables.column_parser import as_outcomes
from distill.tables.failed_cells import FailedCells, note_failed_runs
from distill.tables.files import read_bytes
from distill.tables.formats import read_content
from distill.tables.input_columns import InputColumns
from distill.tables.numerals import SAMPLE_ROWS
from distill.tables.roles import ROLES, Choices, Columns, Roles, assign_roles, domain_keywords
from distill.tables.table import NoRows, Table
from distill.tables.typed import TypedTable
from distill.tables.usable_rows import complete_rows, finished_rows

_WITHOUT_RESULTS = "To plan the first runs, start from a dataset that has no rows"


def read_table(
    path: str | os.PathLike[str],
    *,
    inputs: Columns = None,
    target: Columns = None,
    ignore: Columns = (),
    include: Columns = (),
    categorical: Columns = (),
    keep: Columns = (),
    log: Columns = None,
    integer: Columns = (),
    binary: Columns = None,
    noise_variance: Columns = None,
    noise_std: Columns = None,
    missing: Iterable[str | float] | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    skip_rows: int | None = None,
    steps: Mapping[str, float] | None = None,
    input_constraints: Sequence[Mapping[str, Any]] | None = None,
) -> Dataset:
    """Read delimited text, Excel, Parquet or JSON. The dataset's `warnings` say what was assumed.

    A column is given by its name, whatever the letter case and spacing, or by its position from 0.
    `target` is by default the last, and `inputs` all that have no other role. `include` makes a
    column an input, though it looks like an identifier. `keep` does so too, and also takes its
    cells as they are, even a code such as -999. docs/data-files.md has every option.
    """
    options = {name: value for name, value in locals().items() if name != "path"}
    return parse_table(read_bytes(path), filename=os.fspath(path), **options)


def parse_table(content: bytes, *, filename: str, **options: Any) -> Dataset:
    """Do what `read_table` does for a file's `content`. Messages call the file `filename`."""
    with prefix_errors(filename):
        choices = Choices(**options)
        try:
            read = read_content(content, choices)
        except NoRows as error:
            raise InvalidInput(f"{error}. {_WITHOUT_RESULTS}") from None
        if isinstance(read, Table):
            return _build_dataset(read, choices)
        for field in (*ROLES, "missing", "steps", "input_constraints"):
            given = getattr(choices, field)
            is_given = given is not None if field == "input_constraints" else given
            if is_given and not (field == "target" and tuple(given) == read.output_names):
                cause = "the file is a dataset with its own `x` and `y`"
                raise InvalidInput(f"{field}: {cause}; leave `{field}` out")
        return read


def _build_dataset(table: Table, choices: Choices) -> Dataset:
    roles = assign_roles(table, choices)
    typed = TypedTable(table, choices, roles["keep"])
    chosen, failed = select_around_failures(typed, roles)
    reader = InputColumns(typed, roles)
    outputs = {i: _read_target(typed, i, roles, failed) for i in chosen.targets}
    stated_noise = {i: _read_noise(typed, i, roles) for i in roles["noise"]}
    inputs = {i: reader.read(i) for i in chosen.inputs}
    table.require_distinct_names(inputs | outputs)
    used = complete_rows(table, failed, inputs=inputs, targets=outputs, noise=stated_noise)
    used = finished_rows(table, chosen, roles, used, failed, inputs | outputs)
    note_failed_runs(table, failed & used)
    typed.require_no_codes([*inputs, *outputs, *stated_noise], used)
    noises, variances = _noise_variances(typed, chosen, roles)
    binary = roles["binary"]
    if "binary" not in choices.stated:
        binary = [i for i in outputs if typed.parser(i).holds_truth_values()]
    keywords = domain_keywords(table, choices)
    table.release_cells()

    rows = slice(None) if used.all() else used  # A slice copies nothing.
    x, y = (
        pd.DataFrame({table.names[i]: values[rows] for i, values in part.items()}, copy=False)
        for part in (inputs, outputs)
    )
    dataset = Dataset(
        x,
        y,
        noise_variance=None if variances is None else variances[rows],
        # The rules for columns have been applied already. These two arguments turn them off.
        input_names=list(x),
        keep=[*x, *y],
        categories={table.names[i]: levels for i, levels in reader.levels.items()},
        log=[table.names[i] for i in roles["log"]] if "log" in choices.stated else None,
        binary=[table.names[i] for i in binary],
        integer=[table.names[i] for i in roles["integer"]],
        failed=failed[rows],
        **keywords,
    )
    dataset.row_numbers = table.rows[rows]
    dataset.row_unit = table.row_noun
    remember(dataset, _record_reading(typed, choices, roles, chosen, noises, reader.serial_dates))
    dataset.doubts = tuple(dict.fromkeys([*table.doubts, *dataset.doubts]))
    dataset.warnings = tuple(dict.fromkeys([*table.warnings, *dataset.warnings]))
    return dataset


def select_around_failures(typed: TypedTable, roles: Roles) -> tuple[Selection, NDArray[np.bool_]]:
    """Choose the columns' roles, and mark the rows that have the word `failed` in a target.

    The roles depend on which columns hold numbers, so the word is first taken out of all that may
    be results.
    """
    cells = FailedCells(typed.table)
    for column in (*roles["target"], *roles["noise"]):
        cells.take(column)
    for column in set(roles["free"]) - {*roles["include"], *roles["categorical"]}:
        cells.take_if_numeric(column)
    chosen = _select_columns(typed, roles)
    for column in filter(cells.__contains__, chosen.inputs):
        raise InvalidInput(
            f"{typed.parser(column).place(int(cells.rows([column]).argmax()))}: says that the run "
            "failed, as a result would; list the column in `target`, `ignore` or `categorical`"
        )
    for column in filter(cells.take, chosen.targets):
        typed.parse_again(column)
    return chosen, cells.rows(chosen.targets)


def _select_columns(typed: TypedTable, roles: Roles) -> Selection:
    """Choose the targets, the inputs and the noise, and add the reasons to the table's warnings."""
    table = typed.table
    chosen = select(
        typed.view,
        roles["free"],
        targets=roles["target"],
        inputs=roles["inputs"],
        settled={*roles["include"], *roles["keep"], *roles["categorical"], *roles["constrained"]},
        never_targets={*roles["include"], *roles["categorical"]},
        has_noise=bool(roles["noise"]),
        settling="include",
    )
    if table.header is None:
        targets = ", ".join(table.names[column] for column in chosen.targets)
        table.warn(f"{table.describe_default_names()}; the target is {targets}")
    table.warnings += (*chosen.warnings, *chosen.notes)
    for doubt in chosen.doubts:
        table.doubt(doubt)
    if len(roles["noise"]) not in (0, 1, len(chosen.targets)):
        field = "noise_std" if roles["noise_std"] else "noise_variance"
        count = len(roles["noise"])
        raise InvalidInput(f"{field}: has {count} columns for {len(chosen.targets)} targets")
    return chosen


def _read_target(
    typed: TypedTable, column: int, roles: Roles, failed: NDArray[np.bool_]
) -> pd.Series:
    """Parse a target. The advice depends on whether the user named it."""
    if failed.any() and not typed.series(column).count():
        return pd.Series(np.full(len(failed), np.nan))
    if not typed.series(column).count():
        other = "" if roles["target"] else ", or name the output in `target` if it is another"
        raise InvalidInput(
            f"target: {typed.table.label(column)} is empty; fill in the results{other}. "
            + _WITHOUT_RESULTS
        )
    if roles["target"]:
        return _read_numbers(typed, column, "target")
    advice = "it is the last column, so name the output in `target`, or write one number a cell"
    cells = (cell for cells in typed.table.columns for cell in cells[:SAMPLE_ROWS])
    if not any(is_value(str(cell)) for cell in cells):
        advice = "no column seems to hold numbers, and a model predicts numbers"
    return _read_numbers(typed, column, "target", advice)


def _read_noise(typed: TypedTable, column: int, roles: Roles) -> pd.Series:
    """Parse a column that the user named in `noise_std` or `noise_variance`."""
    table = typed.table
    is_std = column in roles["noise_std"]
    values = _read_numbers(typed, column, "noise_std" if is_std else "noise_variance")
    if (negative := values < 0).any():
        cause = f"a {'std' if is_std else 'variance'} cannot be negative, got {values.min():g}"
        raise InvalidInput(f"{typed.parser(column).place(negative.argmax())}: {cause}")
    name = parse_spread_name(table.names[column])
    is_other_kind = name and name.sure and (name.kind != "variance") != is_std
    if is_other_kind and column not in roles["keep"]:
        read, other = ("std", "variance") if is_std else ("variance", "std")
        table.doubt(
            f"{table.label(column)} was read as a {read}, but is named like a {other}; give it in "
            f"`noise_{other}`, or list it in `keep` too"
        )
    return values


def _read_numbers(
    typed: TypedTable, column: int, field: str, advice: str = "it must hold numbers"
) -> pd.Series:
    """Parse a column that must hold numbers. A refusal names the option `field`."""
    table = typed.table
    values = typed.series(column)
    if field == "target":
        values = as_outcomes(values)
    label = table.label(column)
    if (row := values.first_valid_index()) is None:
        raise InvalidInput(f"{field}: {label} is empty; {advice}")
    if values.dtype != np.float64:
        held = "text" if values.dtype == "category" else "dates"
        example = f"{brief(str(values[row]))} in {table.row_noun} {table.rows[row]}"
        raise InvalidInput(f"{field}: {label} holds {held}, such as {example}; {advice}")
    return values


def _noise_variances(
    typed: TypedTable, chosen: Selection, roles: Roles
) -> tuple[list[Noise], Floats | None]:
    """Return each target's noise column, stated or found, and every row's variances, n x p."""
    view = typed.view
    warnings: list[str] = []
    stated = [Noise(i, is_variance=bool(roles["noise_variance"])) for i in roles["noise"]]
    if len(stated) == 1:  # One column serves every target.
        stated *= len(chosen.targets)
    columns = [noise.variances(view) for noise in stated]
    columns += [training_variances(view, noise, warnings) for noise in chosen.noises]
    typed.table.warnings += tuple(warnings)
    return stated or chosen.noises, np.column_stack(columns) if columns else None


def _record_reading(
    typed: TypedTable,
    choices: Choices,
    roles: Roles,
    chosen: Selection,
    noises: list[Noise],
    serial_dates: list[int],
) -> TableReading:
    """Return what the model must remember of this table to read later ones in the same way."""
    names = typed.table.names
    view = typed.view
    used = {*chosen.inputs, *chosen.targets, *(noise.column for noise in noises)}
    ignored = (names[i] for i in (*chosen.unused_spreads, *roles["ignore"]))
    fields = {
        "units": {names[i]: unit for i, unit in typed.units.items() if i in used},
        "noise": {
            names[i]: one.named(view) for i, one in zip(chosen.targets, noises, strict=False)
        },
        "missing": list(dict.fromkeys(map(str, choices.missing))),
        "codes": sorted(typed.codes),
        "kept": [names[i] for i in roles["keep"] if i in used],
        "ignored": [name for name in ignored if len(name) <= limits.NAME_CHARACTERS][:MOST_ENTRIES],
        "serial_dates": [names[i] for i in serial_dates],
        "decimal": choices.decimal,
        "sheet": choices.sheet,
    }
    return TableReading.parse(fields, "")
