"""Shortens the notes about many outputs to a few lines."""

import re
from collections.abc import Iterable, Iterator

from distill.records import brief

_FIGURE = re.compile(r"\d[\d.,e+-]*")
# If more outputs than this have the same note but for its figures, the first stands for all.
_SAID_OF_EACH = 4


def gathered(notes: Iterable[tuple[str, str]]) -> Iterator[str]:
    """Yield a line for each pair of an output's name and a note, merging notes that are alike."""
    kinds: dict[str, list[tuple[str, str]]] = {}
    for name, note in notes:
        kinds.setdefault(_FIGURE.sub("", note), []).append((name, note))
    for alike in kinds.values():
        if len(alike) <= _SAID_OF_EACH:
            yield from (f"output {brief(name)}: {note}" for name, note in alike)
        else:
            (name, note), others = alike[0], alike[1:]
            yield f"output {brief(name)}, and likewise {len(others):,} more: {note}"
