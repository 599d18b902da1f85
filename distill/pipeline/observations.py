"""The measurements that a model has been given since its original data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from distill.backends.ops import Floats
from distill.data import container
from distill.data.numbers import LARGEST
from distill.data.stored import Arrays
from distill.errors import BadFile
from distill.gp.rows import Rows
from distill.posterior.units import Units
from distill.teachers.review import Outliers

_FORMAT, _VERSION = "gp-distill observations", 2
LARGEST_NUMBER = 2**50  # Stored as floats, and read by programs whose only numbers are.


@dataclass(frozen=True, eq=False)
class Observations:
    """`x` is k x d, encoded. `y` and `noise` are k x p; a noise of NaN is the model's own.

    A `y` of NaN was not measured. They are kept in the user's units.

    Attributes:
        numbers: from which their ids follow. NaN, as version 1 left it, stands for the position.
        surprising: 1 for each that lay far from its prediction, or is `far`; else 0.
        far: 1 for each with an input far outside the bounds and the earlier rows; else 0.
        starts: 1 for the first row of each call to `observe`; else 0.
    """

    x: Floats
    y: Floats
    noise: Floats
    numbers: Floats
    surprising: Floats
    far: Floats
    starts: Floats

    @classmethod
    def of(cls, x: Floats, y: Floats, noise: Floats) -> Self:
        return cls(x, y, noise, np.full(len(x), np.nan), *np.zeros((3, len(x))))

    @classmethod
    def none(cls, inputs: int, outputs: int) -> Self:
        return cls.of(np.empty((0, inputs)), np.empty((0, outputs)), np.empty((0, outputs)))

    @classmethod
    def concatenate(cls, parts: Sequence["Observations"]) -> Self:
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*(np.concatenate(column) for column in columns))

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: slice | NDArray[np.intp] | NDArray[np.bool_]) -> Self:
        return type(self)(*(column[rows] for column in vars(self).values()))

    def numbered(self) -> NDArray[np.int64]:
        return np.where(np.isnan(self.numbers), np.arange(len(self)), self.numbers).astype(np.int64)

    @property
    def next_number(self) -> int:
        last = self.numbers[-1] if len(self) else np.nan
        return len(self) if np.isnan(last) else int(last) + 1

    def followed_by(self, rows: "Observations", least: int = 0) -> Self:
        """Append `rows` as one batch. They take the next numbers, from `least` on."""
        count = np.arange(len(rows), dtype=np.float64)
        numbers, starts = max(self.next_number, least) + count, (count == 0).astype(np.float64)
        return self.concatenate([self, replace(rows, numbers=numbers, starts=starts)])

    def blanked(self, rows: NDArray[np.bool_]) -> Self:
        return replace(self, y=np.where(rows[:, None], np.nan, self.y))

    def erased(self, rows: NDArray[np.bool_], point: Floats) -> Self:
        """Leave nothing of these rows but their place, with `point` for their inputs."""
        x, noise = (
            np.where(rows[:, None], point, self.x),
            np.where(rows[:, None], np.nan, self.noise),
        )
        return replace(self.blanked(rows), x=x, noise=noise)

    def seen(self, units: Units) -> Self:
        """In the GP's units."""
        y, noise = units.measured(self.y, self.noise)
        return replace(self, x=units.inputs.logged(self.x), y=y, noise=noise)

    def of_output(self, output: int | slice, without: Outliers | None = None) -> NDArray[np.intp]:
        """The positions of those that measured it."""
        gaps = np.isnan(self.y[:, output])
        kept = np.flatnonzero(~(gaps if gaps.ndim == 1 else gaps.any(axis=1)))
        return np.setdiff1d(kept, without.observations).astype(int) if without else kept

    def rows(
        self, output: int | slice, default_noise: float | Floats, without: Outliers | None = None
    ) -> Rows:
        noise = self.noise[:, output]
        rows = Rows(self.x, self.y[:, output], np.where(np.isnan(noise), default_noise, noise))
        return rows[self.of_output(output, without)]

    def arrays(self) -> dict[str, Floats]:
        return {f"observed/{name}": column for name, column in vars(self).items()}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        x = arrays.take("observed/x", None, None, largest=LARGEST)
        y = arrays.take("observed/y", len(x), None, nan=True, largest=LARGEST)
        noise = arrays.take("observed/noise", *y.shape, nan=True)
        if (noise < 0).any():
            raise BadFile("the model file has an observation with negative noise")
        if "observed/numbers" not in arrays:
            return cls.of(x, y, noise)
        numbers = arrays.take("observed/numbers", len(x), nan=True)
        stated = np.nan_to_num(numbers)
        whole = (stated % 1 == 0) & (stated >= 0) & (stated < LARGEST_NUMBER)
        arrays.require(bool(whole.all()), "observed/numbers")
        flags = (
            arrays.take(name, len(x)) if name in arrays else np.zeros(len(x))
            for name in ("observed/surprising", "observed/far", "observed/starts")
        )
        return cls(x, y, noise, numbers, *flags)

    def to_bytes(self) -> bytes:
        return container.pack(_FORMAT, _VERSION, None, self.arrays())

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls.from_arrays(container.unpack(data, _FORMAT, _VERSION)[1])
