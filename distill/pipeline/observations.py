"""The measurements that a model has been given since its first table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from distill.backends.ops import Floats
from distill.domain.domain import Domain
from distill.gp.rows import Rows
from distill.likelihoods.outputs import Likelihoods

# Ids are stored as floats, and are read by programs that have no other numbers.
LARGEST_NUMBER = 2**50


@dataclass(frozen=True, eq=False)
class Observations:
    """k rows of measurements, in the user's units unless they came from `to_latent`.

    Attributes:
        x: k x d, encoded.
        y: k x p, with NaN for what was not measured.
        noise: k x p variances, with NaN for the model's own.
        numbers: each row's id, less the size of the first table. NaN stands for its position.
        surprising: 1 for a row that lay far from its prediction, or is `far`; else 0.
        far: 1 for a row with an input far outside the bounds and the earlier rows; else 0.
        starts: 1 for the first row of each call to `observe`; else 0.
        failed: 1 for a run that failed, which may have measured nothing; else 0.
    """

    x: Floats
    y: Floats
    noise: Floats
    numbers: Floats
    surprising: Floats
    far: Floats
    starts: Floats
    failed: Floats

    @classmethod
    def of(cls, x: Floats, y: Floats, noise: Floats, failed: Any = 0.0) -> Self:
        """Return rows that have no numbers yet, and no flags but `failed`."""
        k = len(x)
        flags = {name: np.zeros(k) for name in ("surprising", "far", "starts")}
        return cls(x, y, noise, numbers=np.full(k, np.nan), failed=np.zeros(k) + failed, **flags)

    @classmethod
    def empty(cls, inputs: int, outputs: int) -> Self:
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
        """Return `numbers` as integers, with each NaN replaced by the row's position."""
        return np.where(np.isnan(self.numbers), np.arange(len(self)), self.numbers).astype(np.int64)

    @property
    def next_number(self) -> int:
        last = self.numbers[-1] if len(self) else np.nan
        return len(self) if np.isnan(last) else int(last) + 1

    @property
    def only_failed(self) -> NDArray[np.bool_]:
        """Whether each row is a failed run that measured nothing."""
        return np.asarray((self.failed > 0) & np.isnan(self.y).all(axis=1))

    def followed_by(self, rows: "Observations", least: int = 0) -> Self:
        """Append `rows` as one batch. They take the next numbers, from `least` on."""
        count = np.arange(len(rows), dtype=np.float64)
        numbers = max(self.next_number, least) + count
        starts = (count == 0).astype(np.float64)
        return self.concatenate([self, replace(rows, numbers=numbers, starts=starts)])

    def without_values(self, rows: NDArray[np.bool_]) -> Self:
        """Mark these rows as not measured. They keep their positions."""
        return replace(self, y=np.where(rows[:, None], np.nan, self.y))

    def erased(self, rows: NDArray[np.bool_], point: Floats) -> Self:
        """Leave nothing of these rows but their positions, with `point` for their inputs."""
        x = np.where(rows[:, None], point, self.x)
        noise = np.where(rows[:, None], np.nan, self.noise)
        return replace(self.without_values(rows), x=x, noise=noise, failed=self.failed * ~rows)

    def to_latent(self, domain: Domain, likelihoods: Likelihoods) -> Self:
        """Convert to the latent scale and transformed inputs.

        What has no logarithm, where a fit chose one, counts as not measured.
        """
        y, noise = likelihoods.to_latent(self.y, self.noise)
        if logs := domain.inputs.logs:
            y = np.where((self.x[:, logs] > 0).all(axis=1, keepdims=True), y, np.nan)
        return replace(self, x=domain.inputs.transform(self.x), y=y, noise=noise)

    def positions(self, columns: range) -> NDArray[np.intp]:
        """Return the positions of the rows that measured all of these outputs."""
        return np.flatnonzero(~np.isnan(self.y[:, columns.start : columns.stop]).any(axis=1))

    def rows(self, columns: range) -> Rows:
        """Return the rows at `positions`. For one output, `y` and `noise` are flat."""
        index = columns.start if len(columns) == 1 else slice(columns.start, columns.stop)
        return Rows(self.x, self.y[:, index], self.noise[:, index])[self.positions(columns)]
