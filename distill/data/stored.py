"""Holds a part of a model as it is stored, and checks its arrays as they are read back."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from distill.backends.ops import Floats
from distill.data.inputs import Inputs
from distill.data.levels import has_known_levels
from distill.errors import BadFile

# The largest numbers that training writes are variances, of up to 1e150, and a whitener's entries,
# which are one over a standard deviation and so under 1e170.
LARGEST_STORED = 1e200
# An input is at most 1e75, and the default margin of a log input adds less than this.
_LARGEST_INPUT = 1e100


class Stored(NamedTuple):
    """A stored part of a model. `fields` go into the file's JSON, and `arrays` beside it."""

    fields: dict[str, Any]
    arrays: dict[str, NDArray[Any]]


class Arrays:
    """Gives access to a file's arrays whose names begin with `prefix`, and checks each one."""

    def __init__(self, arrays: Mapping[str, NDArray[Any]], prefix: str = "") -> None:
        self._arrays, self._prefix = arrays, prefix

    def __contains__(self, name: str) -> bool:
        return self._prefix + name in self._arrays

    def under(self, folder: str | int) -> "Arrays":
        """Return the arrays that `prefixed(folder, ...)` named."""
        return Arrays(self._arrays, f"{self._prefix}{folder}/")

    def updated(self, arrays: Mapping[str, NDArray[Any]]) -> "Arrays":
        """Return these arrays with `arrays` added, or put in place of those of the same name."""
        added = {self._prefix + name: array for name, array in arrays.items()}
        return Arrays({**self._arrays, **added}, self._prefix)

    def take(
        self, name: str, *shape: int | None, nan: bool = False, largest: float = LARGEST_STORED
    ) -> NDArray[Any]:
        """Return an array in float64, if it has this `shape` and no number over `largest` in size.

        `None` in `shape` stands for any length. NaN is refused unless `nan` is true.
        """
        name = self._prefix + name
        array = self._arrays.get(name)
        if array is None or array.dtype not in (np.float32, np.float64):
            raise BadFile(f"the model file lacks the numbers {name!r}")
        sizes = zip(shape, array.shape, strict=False)
        if array.ndim != len(shape) or any(ours not in (None, theirs) for ours, theirs in sizes):
            raise BadFile(f"the model file's {name!r} has shape {array.shape}, expected {shape}")
        if np.isinf(array).any() or (not nan and np.isnan(array).any()):
            raise BadFile(f"the model file's {name!r} is not finite")
        size = float(max(np.nanmax(array, initial=0), -np.nanmin(array, initial=0)))
        if size > largest:
            raise BadFile(
                f"the model file's {name!r} has a number of size {size:.3g}, over the limit of "
                f"{largest:g}"
            )
        return array.astype(np.float64, copy=False)

    def points(self, name: str, inputs: Inputs, least: int = 1) -> Floats:
        """Return at least `least` encoded points, N x d, whose levels are all known to `inputs`."""
        x: Floats = self.take(name, None, len(inputs), largest=_LARGEST_INPUT)
        self.require(len(x) >= least and has_known_levels(x, inputs), name)
        return x

    def variances(self, name: str, count: int) -> Floats:
        """Return `count` numbers, none of which may be negative."""
        values: Floats = self.take(name, count)
        self.require(bool((values >= 0).all()), name)
        return values

    def require_at_most(self, count: int, limit: int, what: str, name: str) -> None:
        """Refuse the array `name` if its `count` of `what` is more than training ever makes."""
        if count > limit:
            raise BadFile(
                f"the model file's {self._prefix + name!r} has {count:,} {what}, over the limit of "
                f"{limit:,}"
            )

    def require(self, condition: bool, part: str = "") -> None:
        """Raise `BadFile`, naming `part`, unless `condition` holds."""
        if not condition:
            name = (self._prefix + part).rstrip("/")
            raise BadFile(f"the model file is not valid: its {name!r} does not fit the rest")


def prefixed(folder: str | int, arrays: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """Put "folder/" before the name of each array, so that `Arrays.under(folder)` finds it."""
    return {f"{folder}/{name}": array for name, array in arrays.items()}
