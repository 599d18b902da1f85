"""Finds the roles that a table's columns have although the table as a whole is refused."""

from distill.data.selection import Undecided
from distill.errors import InvalidInput
from distill.tables.column_parser import as_outcomes
from distill.tables.roles import Choices, assign_roles
from distill.tables.table import Table
from distill.tables.to_dataset import select_around_failures
from distill.tables.typed import TypedTable


def partial_roles(table: Table, choices: Choices) -> list[str | None]:
    """Return the role that each column keeps once the fault is mended, or None if that is open.

    A role is "input" or the name of a keyword of `read_table`. A default target that holds no
    numbers is open, since it is more likely the wrong column than a faulty result.
    """
    found: list[str | None] = [None] * len(table.names)
    try:
        roles = assign_roles(table, choices)
        typed = TypedTable(table, choices, roles["keep"])
        chosen = select_around_failures(typed, roles)[0]
    except InvalidInput as error:
        if not (isinstance(error, Undecided) and error.partial):
            return found
        chosen = error.partial
    found = [None if i in chosen.undecided else "ignore" for i in range(len(found))]
    for i in chosen.inputs:
        column = typed.view.column(i)
        found[i] = "categorical" if column and column.levels else "input"
    for i in chosen.targets:
        column = typed.view.column(i)
        is_text = column and column.levels and as_outcomes(typed.series(i)).dtype == "category"
        is_empty = column and not len(column.known)
        found[i] = None if is_text or is_empty or (column and column.date) else "target"
    for noise in chosen.noises:
        found[noise.column] = "noise_variance" if noise.is_variance else "noise_std"
    for role in ("target", "categorical", "noise_std", "noise_variance"):
        for i in roles[role]:
            found[i] = role
    return found
