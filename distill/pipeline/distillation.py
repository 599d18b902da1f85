"""What a model consists of: the result of training, and the observations made since its data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np

from distill.backends.ops import Floats
from distill.formats import container
from distill.gp.process import GP, Rows
from distill.options import Options
from distill.posterior.blend import Blend, Comparison
from distill.posterior.box import Box
from distill.posterior.kernel import KernelPosterior
from distill.report.fidelity import Fidelity, Outliers

Student: TypeAlias = KernelPosterior | Blend | Comparison

_FORMAT, _VERSION = "gp-distill observations", 1


@dataclass(frozen=True, eq=False)
class Distillation:
    """`teachers` hold the original data; the students have also seen `distilled` observations."""

    box: Box
    output_names: tuple[str, ...]
    teachers: tuple[GP, ...]
    students: tuple[Student, ...]
    distilled: int
    options: Options
    fidelity: Fidelity

    @property
    def noise_variances(self) -> tuple[float, ...]:
        """What a new measurement adds to each output's variance."""
        return tuple(
            student.inner.noise_variance if isinstance(student, Comparison) else gp.noise_variance
            for student, gp in zip(self.students, self.teachers, strict=True)
        )


@dataclass(frozen=True, eq=False)
class Observations:
    """`x` is k x d, encoded. `y` and `noise` are k x p; a noise of NaN is the model's own."""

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

    def rows(self, output: int, default_noise: float, without: Outliers | None = None) -> Rows:
        noise = self.noise[:, output]
        rows = Rows(self.x, self.y[:, output], np.where(np.isnan(noise), default_noise, noise))
        return rows[~np.isin(range(len(self)), without.observations)] if without else rows

    def arrays(self) -> dict[str, Floats]:
        return {"observed/x": self.x, "observed/y": self.y, "observed/noise": self.noise}

    @classmethod
    def from_arrays(cls, arrays: container.Arrays) -> Self:
        x = arrays.take("observed/x", None, None)
        y = arrays.take("observed/y", len(x), None)
        noise = arrays.take("observed/noise", *y.shape, nan=True)
        if (noise < 0).any():
            raise container.BadFile("the model file has an observation with negative noise")
        return cls(x, y, noise)

    def to_bytes(self) -> bytes:
        return container.pack(_FORMAT, _VERSION, None, self.arrays())

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls.from_arrays(container.unpack(data, _FORMAT, _VERSION)[1])
