"""Columns that programs and instruments write beside the inputs, and that pass for inputs.

A doubt is only ever a warning.
"""

import re
from collections.abc import Sequence
from typing import Any

from distill.data.identifiers import mentions, words

SPREAD = "is named like a standard error or deviation, which belongs in `noise_std`"

_SPREADS = {"sem", "se", "sd", "std", "stdev", "stddev", "stderr", "uncertainty"}
_RESULTS = {"response", "result", "objective", "outcome"}
_BOOKKEEPING = {"status", "elapsed", "runtime", "walltime", "timestamp"}


def is_spread_name(name: str) -> bool:
    said = words(re.sub(r"(?<=.)[(\[].*", "", name))
    spelt_out = re.search(r"\b(standard|std) (err|dev)", " ".join(said))
    # "Se" by itself is selenium.
    return bool(
        spelt_out or (said and said[-1] in _SPREADS and name[:2] != "Se") or said == ["sem"]
    )


def doubt_about(
    name: str, values: Any, inputs: Sequence[str], targets: Sequence[str]
) -> str | None:
    """Why the pandas series `values`, one of the `inputs`, may be none."""
    known, is_text = values.dropna(), values.dtype == "category"
    if is_spread_name(name) and not is_text:
        return SPREAD
    if (name.lower(), *map(str.lower, targets)) == ("y", "x"):
        return "is named like the result"
    if len(inputs) == 1:
        return None
    if len(known) > 2 and known.nunique() == 1:
        return "has the same value in every row"
    is_moment = values.dtype.kind == "M" and (known != known.dt.normalize()).any()
    if is_moment and known.is_unique:
        return "has another moment in every row, like a timestamp"
    if mentions(name, _BOOKKEEPING) or (is_text and mentions(name, {"duration"})):
        return "is named like a record of the run"
    stems = [words(other) for other in inputs]
    sibling = words(name) in map(words, targets) and stems.count(words(name)) < len(stems)
    return "is named like another result" if sibling or mentions(name, _RESULTS) else None
