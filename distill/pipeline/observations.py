"""The measurements that a model has been given since its original data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from distill.backends.ops import Floats
from distill.data import container
from distill.data.stored import Arrays
from distill.errors import BadFile
from distill.gp.rows import Rows
from distill.posterior.units import Units
from distill.teachers.review import Outliers

_FORMAT, _VERSION = "gp-distill observations", 1


@dataclass(frozen=True, eq=False)
class Observations:
    """`x` is k x d, encoded. `y` and `noise` are k x p; a noise of NaN is the model's own.

    A `y` of NaN was not measured. They are kept in the user's units.
    """

    x: Floats
    y: Floats
    noise: Floats

    @classmethod
    def none(cls, inputs: int, outputs: int) -> Self:
        return cls(np.empty((0, inputs)), np.empty((0, outputs)), np.empty((0, outputs)))

    @classmethod
    def concatenate(cls, parts: Sequence["Observations"]) -> Self:
        columns = zip(*((part.x, part.y, part.noise) for part in parts), strict=True)
        return cls(*(np.concatenate(column) for column in columns))

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: slice) -> Self:
        return type(self)(self.x[rows], self.y[rows], self.noise[rows])

    def seen(self, units: Units) -> Self:
        """In the GP's units."""
        return type(self)(units.inputs.logged(self.x), *units.measured(self.y, self.noise))

    def of_output(self, output: int | slice) -> NDArray[np.intp]:
        """The positions of those that measured it."""
        gaps = np.isnan(self.y[:, output])
        return np.flatnonzero(~(gaps if gaps.ndim == 1 else gaps.any(axis=1)))

    def rows(
        self, output: int | slice, default_noise: float | Floats, without: Outliers | None = None
    ) -> Rows:
        noise, kept = self.noise[:, output], self.of_output(output)
        rows = Rows(self.x, self.y[:, output], np.where(np.isnan(noise), default_noise, noise))
        return rows[np.setdiff1d(kept, without.observations).astype(int) if without else kept]

    def arrays(self) -> dict[str, Floats]:
        return {"observed/x": self.x, "observed/y": self.y, "observed/noise": self.noise}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        x = arrays.take("observed/x", None, None)
        y = arrays.take("observed/y", len(x), None, nan=True)
        noise = arrays.take("observed/noise", *y.shape, nan=True)
        if (noise < 0).any():
            raise BadFile("the model file has an observation with negative noise")
        return cls(x, y, noise)

    def to_bytes(self) -> bytes:
        return container.pack(_FORMAT, _VERSION, None, self.arrays())

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls.from_arrays(container.unpack(data, _FORMAT, _VERSION)[1])
