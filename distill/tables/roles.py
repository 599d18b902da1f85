"""What the user asked of each column, and which columns that leaves as targets and inputs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from distill import limits
from distill.errors import InvalidInput
from distill.tables.numerals import SAMPLE_ROWS, is_numeral
from distill.tables.suspects import is_notes_name
from distill.tables.table import Table

Columns: TypeAlias = str | int | Iterable[str | int] | None

_CLASHES = (
    *(("target", other) for other in ("noise_variance", "ignore", "categorical")),
    *(("noise_variance", other) for other in ("ignore", "categorical")),
    ("keep", "ignore"),
)


@dataclass(frozen=True)
class Roles:
    """Positions of columns. `inputs` are candidates: some may yet turn out to be identifiers."""

    targets: list[int]
    noise: list[int]
    inputs: list[int]
    categorical: list[int]
    kept: list[int]
    default_target: bool


def assign(table: Table, asked: Mapping[str, Columns]) -> Roles:
    """Find the columns `asked` for under the names of `read_table`'s arguments."""
    found = {
        field: list(dict.fromkeys(table.find(name, field) for name in listed(given)))
        for field, given in asked.items()
    }
    for one, other in _CLASHES:
        if both := set(found[one]) & set(found[other]):
            raise InvalidInput(f"{table.label(min(both))} is in both `{one}` and `{other}`")
    taken = {*found["target"], *found["noise_variance"], *found["ignore"]}
    if beside := [i for i in _side_table(table) if not any(i in given for given in found.values())]:
        taken.update(beside)
        table.warnings.append(
            f"left out the short table beside the data, from {table.label(beside[0])}; list a "
            "column of it in `keep` if it is an input"
        )
    free = [i for i in range(len(table.columns)) if i not in taken and not _is_spacer(table, i)]
    targets = found["target"] or [_last(table, [i for i in free if i not in found["categorical"]])]
    inputs = [column for column in free if column not in targets]
    noise = found["noise_variance"]
    if len(noise) not in (0, 1, len(targets)):
        raise InvalidInput(f"noise_variance: has {len(noise)} columns for {len(targets)} targets")
    limits.require(len(targets), limits.OUTPUTS, "targets")
    if len(inputs) > 2 * limits.INPUTS:  # So many will not all be left out, so none is read.
        limits.require(len(inputs), limits.INPUTS, "inputs", "List some in `ignore`.")
    return Roles(targets, noise, inputs, found["categorical"], found["keep"], not found["target"])


def listed(given: Any) -> list[Any]:
    """Nothing, one value or several, as a list."""
    if given is None:
        return []
    several = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    items = given if several else [given]
    return [item.item() if isinstance(item, np.generic) else item for item in items]


def _is_spacer(table: Table, column: int) -> bool:
    return not table.is_named(column) and table.columns[column].null_count == len(table)


def _side_table(table: Table) -> list[int]:
    """The last named columns, if they are mostly empty and an empty one sets them apart."""
    start = len(table.columns)
    while start and 2 * table.columns[start - 1].null_count > len(table):
        start -= 1
    after = range(start, len(table.columns) if start else 0)
    gap = next((i for i in after if _is_spacer(table, i)), len(table.columns))
    return [i for i in after if i > gap and table.is_named(i)]


def _is_notes(table: Table, column: int) -> bool:
    sample = table.columns[column][:SAMPLE_ROWS].drop_null().to_pylist()
    return is_notes_name(table.names[column]) and not any(is_numeral(str(cell)) for cell in sample)


def _last(table: Table, columns: list[int]) -> int:
    """The default target: the last column but for notes in the table's margin."""
    for column in reversed(columns):
        sparse = 2 * table.columns[column].null_count > len(table)
        stray = table.header is not None and not table.is_named(column) and sparse
        if not stray and not _is_notes(table, column):
            return column
    raise InvalidInput("has no column left for a target")
