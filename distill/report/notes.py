"""What is to be said of outputs, in few words however many there are."""

import re
from collections.abc import Iterable, Iterator

from distill.records import brief

_FIGURE = re.compile(r"\d[\d.,e+-]*")
_SAID_OF_EACH = (
    4  # Outputs with the same note but for its figures. Of more, the first stands for all.
)


def gathered(notes: Iterable[tuple[str, str]]) -> Iterator[str]:
    """From pairs of an output's name and a note about it."""
    kinds: dict[str, list[tuple[str, str]]] = {}
    for name, note in notes:
        kinds.setdefault(_FIGURE.sub("", note), []).append((name, note))
    for alike in kinds.values():
        if len(alike) <= _SAID_OF_EACH:
            yield from (f"output {brief(name)}: {note}" for name, note in alike)
        else:
            (name, note), others = alike[0], alike[1:]
            yield f"output {brief(name)}, and likewise {len(others):,} more: {note}"
