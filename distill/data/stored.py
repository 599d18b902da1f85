"""A part of a model as it is stored, and the checks that its arrays pass on the way back."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from distill.backends.ops import Floats
from distill.data.inputs import Inputs
from distill.data.levels import has_known_levels
from distill.errors import BadFile


class Stored(NamedTuple):
    """`fields` go into the model file's JSON, and `arrays` beside it."""

    fields: dict[str, Any]
    arrays: dict[str, NDArray[Any]]


class Arrays:
    """Those of a file's arrays whose names begin with `prefix`, each checked as it is taken."""

    def __init__(self, arrays: Mapping[str, NDArray[Any]], prefix: str = "") -> None:
        self._arrays, self._prefix = arrays, prefix

    def __contains__(self, name: str) -> bool:
        return self._prefix + name in self._arrays

    def under(self, folder: str | int) -> "Arrays":
        return Arrays(self._arrays, f"{self._prefix}{folder}/")

    def take(self, name: str, *shape: int | None, nan: bool = False) -> NDArray[Any]:
        """`None` in `shape` stands for any length."""
        name = self._prefix + name
        array = self._arrays.get(name)
        if array is None or array.dtype not in (np.float32, np.float64):
            raise BadFile(f"the model file lacks the numbers {name!r}")
        sizes = zip(shape, array.shape, strict=False)
        if array.ndim != len(shape) or any(ours not in (None, theirs) for ours, theirs in sizes):
            raise BadFile(f"the model file's {name!r} has shape {array.shape}, expected {shape}")
        if np.isinf(array).any() or (not nan and np.isnan(array).any()):
            raise BadFile(f"the model file's {name!r} is not finite")
        return array.astype(np.float64, copy=False)

    def points(self, name: str, inputs: Inputs, least: int = 1) -> Floats:
        x: Floats = self.take(name, None, len(inputs))
        self.require(len(x) >= least and has_known_levels(x, inputs), name)
        return x

    def variances(self, name: str, count: int) -> Floats:
        values: Floats = self.take(name, count)
        self.require(bool((values >= 0).all()), name)
        return values

    def require(self, condition: bool, part: str = "") -> None:
        if not condition:
            name = (self._prefix + part).rstrip("/")
            raise BadFile(f"the model file is not valid: its {name!r} does not fit the rest")


def prefixed(folder: str | int, arrays: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """As `Arrays.under(folder)` finds them."""
    return {f"{folder}/{name}": array for name, array in arrays.items()}
