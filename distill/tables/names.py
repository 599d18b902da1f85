"""Find the column that a user means by a name."""

import re
import unicodedata
from collections.abc import Callable

from distill.errors import InvalidInput
from distill.records import brief, unknown
from distill.tables.table import Table


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _unspaced(name: str) -> str:
    return re.sub(r"[\s_'\"]|(?<=\w)[.-](?=[^\W\d])", "", _folded(name))


def _without_unit(name: str) -> str:
    return _unspaced(re.sub(r"(?<=.)[(\[].*", "", name))


# From the strictest to the loosest: the first that finds any column decides.
_SPELLINGS: tuple[Callable[[str], str], ...] = (str, _folded, _unspaced)


def matches(table: Table, name: str) -> list[int]:
    """The columns called `name`, but for letter case, spacing and a unit in brackets."""
    for spell in _SPELLINGS:
        if found := [i for i, known in enumerate(table.names) if spell(known) == spell(name)]:
            return found
    # "load" is "load (kN)", but "load (N)" is not.
    return [i for i, known in enumerate(table.names) if _without_unit(known) == _unspaced(name)]


def find(table: Table, name: object, field: str) -> int:
    """The one column called `name`, or at that position, counted from 0."""
    found = matches(table, name) if isinstance(name, str) else []
    if len(found) > 1:
        raise InvalidInput(
            f"{field}: {brief(name)} could be any of {brief([table.names[i] for i in found])}; "
            "give the exact name, or rename the columns"
        )
    if found:
        return found[0]
    if isinstance(name, str) and table.header is None and re.fullmatch(r"-?[0-9]{1,6}", name):
        name = int(name)
    width = len(table.names)
    if isinstance(name, int) and not isinstance(name, bool) and -width <= name < width:
        return name % width
    hint = "" if table.header else f"; {without_header(table)}"
    raise InvalidInput(f"{field}: {unknown('column', name, table.names)}{hint}")


def without_header(table: Table) -> str:
    """Say what the columns of a file without a header are called."""
    pairs = zip(table.names[:12], table.columns, strict=False)
    row = ", ".join(f"{name} = {brief(column[0].as_py())}" for name, column in pairs)
    return (
        "the file has no header, so its columns are named by position: "
        f"{table.unit} {table.rows[0]} has {row}{', ...' * (len(table.names) > 12)}"
    )
