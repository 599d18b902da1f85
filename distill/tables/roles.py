"""Finds the columns that the user gave a role, such as `target`, and those that are left."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from distill import limits
from distill.data.input_constraints import names_in, renamed
from distill.errors import InvalidInput
from distill.records import brief, require_whole
from distill.tables.numerals import DECIMAL_MARKS
from distill.tables.table import Table

Columns: TypeAlias = str | int | Iterable[str | int] | None
Roles: TypeAlias = dict[str, list[int]]

NOISES = ("noise_variance", "noise_std")
_MARKS = ("keep", "log", "integer", "binary")
ROLES = ("inputs", "target", "ignore", "include", "categorical", *_MARKS, *NOISES)
# No column may have both roles of any of these pairs.
_CLASHES = (
    *itertools.combinations(("target", *NOISES, "ignore", "inputs"), 2),
    *itertools.product(("target", *NOISES), ["categorical"]),
    *itertools.product(("target", *NOISES, "ignore"), ["include"]),
    ("keep", "ignore"),
)


@dataclass
class Choices:
    """The options of `read_table`. Those that may be one value or several become lists.

    `stated` holds the roles that were given, even if as an empty list.
    """

    inputs: Any = None
    target: Any = None
    ignore: Any = None
    include: Any = None
    categorical: Any = None
    keep: Any = None
    log: Any = None
    integer: Any = None
    binary: Any = None
    noise_variance: Any = None
    noise_std: Any = None
    missing: Any = None
    decimal: str | None = None
    sheet: str | None = None
    encoding: str | None = None
    skip_rows: int | None = None
    steps: Any = None
    input_constraints: Any = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, *DECIMAL_MARKS):
            raise InvalidInput(f"decimal: expected '.' or ',', got {brief(self.decimal)}")
        require_whole(self.skip_rows or 0, "skip_rows", 0)
        self.stated = {name for name in ROLES if getattr(self, name) is not None}
        for name in (*ROLES, "missing"):
            setattr(self, name, _as_list(getattr(self, name)))


def assign_roles(table: Table, choices: Choices) -> Roles:
    """Return the positions of the columns in each of the `ROLES`.

    Three more keys are added. "noise" has the columns of either kind of noise, "constrained" has
    those with a step or in a constraint, and "free" has those whose role `data/selection.py` is to
    decide.
    """
    asked = {role: [table.find(name, role) for name in getattr(choices, role)] for role in ROLES}
    found = {role: list(dict.fromkeys(columns)) for role, columns in asked.items()}
    for one, other in _CLASHES:
        if both := set(found[one]) & set(found[other]):
            raise InvalidInput(f"{table.label(min(both))} is in both `{one}` and `{other}`")
    if all(found[role] for role in NOISES):
        raise InvalidInput("noise_variance, noise_std: give only one of them")
    noise = found["noise_variance"] or found["noise_std"]
    stated_inputs = found["inputs"]
    if stated_inputs and found["include"]:
        raise InvalidInput("inputs, include: give only one of them")
    side_table = [i for i in _side_table(table) if not any(i in given for given in found.values())]
    if side_table and not stated_inputs:
        left = f"left out the short table beside the data, from {table.label(side_table[0])}"
        table.warn(f"{left}; list a column of it in `include` if it is an input")
    taken = {*found["target"], *noise, *found["ignore"], *stated_inputs, *side_table}
    free = [i for i in range(len(table.columns)) if i not in taken and not _is_spacer(table, i)]
    limits.require(len(found["target"]), limits.OUTPUTS, "targets")
    # The rules will hardly leave out half of the columns, so this is refused before any is read.
    if len(stated_inputs or free) > 2 * limits.INPUTS:
        limits.require(
            len(stated_inputs or free), limits.INPUTS, "inputs", "List some in `ignore`."
        )
    steps, constraints = domain_keywords(table, choices).values()
    named = {*names_in(constraints), *(steps if isinstance(steps, Mapping) else ())}
    constrained = [i for i, name in enumerate(table.names) if name in named]
    return found | {"free": free, "noise": noise, "constrained": constrained}


def domain_keywords(table: Table, choices: Choices) -> dict[str, Any]:
    """Return `steps` and `input_constraints`, with each column under the table's own name."""
    steps = choices.steps
    if isinstance(steps, Mapping):
        steps = {table.names[table.find(name, "steps")]: step for name, step in steps.items()}
    constraints = renamed(
        choices.input_constraints, lambda name: table.names[table.find(name, "input_constraints")]
    )
    return {"steps": steps, "input_constraints": constraints}


def _as_list(given: Any) -> list[Any]:
    """Return None, one value or several values as a list of plain Python values."""
    if given is None:
        return []
    several = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    items = given if several else [given]
    return [item.item() if isinstance(item, np.generic) else item for item in items]


def _is_spacer(table: Table, column: int) -> bool:
    """Return whether a column has neither a name nor any value."""
    return not table.is_named(column) and table.columns[column].null_count == len(table)


def _side_table(table: Table) -> list[int]:
    """Return the columns of a short second table to the right of the data.

    They are the last named columns, if they are mostly empty and an empty column sets them apart.
    """
    start = len(table.columns)
    while start and 2 * table.columns[start - 1].null_count > len(table):
        start -= 1
    after = range(start, len(table.columns) if start else 0)
    gap = next((i for i in after if _is_spacer(table, i)), len(table.columns))
    return [i for i in after if i > gap and table.is_named(i)]
