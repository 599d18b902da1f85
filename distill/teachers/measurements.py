"""One output's measurements on the latent scale, and the Gaussian rows that stand for them."""

from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.gp.rows import Rows
from distill.likelihoods.base import Likelihood

Mask: TypeAlias = NDArray[np.bool_]
Indices: TypeAlias = NDArray[np.intp]


@dataclass(frozen=True)
class Measurements:
    """n measurements at the transformed inputs `x`.

    Attributes:
        y, side: the likelihood's `latent_value` and `censoring` of each.
        noise: the stated latent variance, or NaN where it is the fitted one.
        trusted: whether it was confirmed or repeated, and so cannot be an outlier.
    """

    x: Floats
    y: Floats
    side: Floats
    noise: Floats
    trusted: Mask

    @classmethod
    def of(cls, rows: Rows, likelihood: Likelihood, trusted: Mask | None = None) -> Self:
        """Convert rows whose `y` and `noise` are in the user's units."""
        with np.errstate(all="ignore"):
            y, noise = (
                likelihood.latent_value(rows.y),
                likelihood.latent_noise(NUMPY, rows.y, rows.noise),
            )
        trusted = np.zeros(len(y), bool) if trusted is None else trusted
        return cls(rows.x, y, likelihood.censoring(rows.y), noise, trusted)

    def distinct(self) -> tuple[Self, Indices]:
        """Return the sorted rows without their exact copies, and where each row went.

        Copies would predict each other exactly. Censored rows are all kept, since each of several
        equal ones says something more.
        """
        own = np.where(self.side != 0, np.arange(len(self)), 0)
        table = np.column_stack([self.x, self.y, self.side, own])
        _, first, copy_of = np.unique(table, axis=0, return_index=True, return_inverse=True)
        trusted = np.bincount(copy_of.ravel(), self.trusted) > 0
        return replace(self[first], trusted=trusted), copy_of.ravel()

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: Indices | Mask) -> Self:
        return type(self)(*(column[rows] for column in vars(self).values()))


@dataclass(frozen=True)
class Sites:
    """A Gaussian pseudo-observation for each measurement, as in expectation propagation.

    Attributes:
        y: its value.
        noise, weights: its variance is `noise` plus `weights` times the fitted noise.
        outlying: whether the row is set aside as an outlier.
        corroborated: whether it is far from its prediction, but its neighbours bear it out.
        mean, variance: its cavity, which is the latent posterior given the other rows.
    """

    y: Floats
    noise: Floats
    weights: Floats
    outlying: Mask
    corroborated: Mask
    mean: Floats
    variance: Floats

    @classmethod
    def of(cls, data: Measurements) -> Self:
        """Take each measurement as it is. A censored one starts a noise std beyond its limit."""
        noise, n = np.nan_to_num(data.noise), len(data)
        return cls(
            y=data.y + data.side * np.sqrt(noise),
            noise=noise,
            weights=np.isnan(data.noise).astype(np.float64),
            outlying=np.zeros(n, bool),
            corroborated=np.zeros(n, bool),
            mean=np.zeros(n),
            variance=np.zeros(n),
        )

    def __getitem__(self, rows: Indices | Mask) -> Self:
        return type(self)(*(column[rows] for column in vars(self).values()))

    def of_copies(self, data: Measurements, copy_of: Indices) -> Self:
        """Undo `Measurements.distinct`. A copy keeps the noise that was stated for it."""
        sites, is_stated = self[copy_of], ~np.isnan(data.noise) & (data.side == 0)
        noise = np.where(is_stated, data.noise, sites.noise)
        return replace(sites, noise=noise, weights=np.where(is_stated, 0.0, sites.weights))

    def updated(self, rows: Indices, parts: list["Sites"]) -> Self:
        """Return these sites with the `parts`, one after another, in the place of `rows`."""
        columns = {name: column.copy() for name, column in vars(self).items()}
        for name, column in columns.items():
            column[rows] = np.concatenate([getattr(part, name) for part in parts])
        return type(self)(**columns)
