"""How well a teacher predicts rows that it has not seen, by leave-one-out in closed form."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.gp.rows import Rows
from distill.posterior.kernel import KernelPosterior
from distill.teachers.review import LeaveOneOut, Unevenness
from distill.teachers.robust_scale import usual_size

SURPRISING = 5.0  # Standard deviations, which chance exceeds once in two million rows.
_NOTABLE = 3.0  # Likewise, once in a few hundred.
_FEWEST_INPUTS = 3  # With fewer, what is left after leaving one out has no spread.
_FEWEST_ROWS_TO_SEE_OUTLIERS = 30  # With fewer, one row often makes much of the error.
_GLARING = 5.0  # Times the usual error.
_GLARING_SHARE = 1 / 3  # Of the squared error. Less does little harm to the fit.
_PARTS, _FEWEST_IN_A_PART = 4, 10  # Of the rows along an input, whose errors are compared.
_UNEVEN = 3.0  # Times the usual error of another part: a tenth of the variance.
_CHANCE = 1e-3


class Folds(NamedTuple):
    """What fitting again without each fold has shown."""

    rows: Floats  # n x 3: each row's error, and the latent and noise variance that it was given.
    widening: float  # The factor on the teacher's variances that those errors called for.


@dataclass(frozen=True)
class LeftOut:
    """Each row's `y` and `noise`, and the `mean` and `latent` variance there without that row."""

    x: Floats
    y: Floats
    mean: Floats
    latent: Floats
    noise: Floats

    @property
    def squared_error(self) -> float:
        return float(np.mean((self.y - self.mean) ** 2))

    def starting_with(self, folded: Floats) -> Self:
        """The first rows shaped the hyperparameters, so they are judged by fits without them."""
        mean, latent, noise = np.array([self.mean, self.latent, self.noise])
        first = slice(min(len(folded), len(mean)))
        error, latent[first], noise[first] = folded[first].T
        mean[first] = self.y[first] - error
        return type(self)(self.x, self.y, mean, latent, noise)

    def score(self) -> LeaveOneOut:
        y, squared, variance = self.y, (self.y - self.mean) ** 2, self.latent + self.noise
        # Rows that are stated to be far noisier than the rest say little about the teacher.
        weights = 1 / (1 + self.noise / (np.median(self.noise) or 1.0))
        spread = weights @ (y - np.average(y, weights=weights)) ** 2
        return LeaveOneOut(
            rmse=float(np.sqrt(squared.mean())),
            log_likelihood=log_likelihood(y, self.mean, variance),
            r2=float(1 - weights @ squared / spread) if spread > 0 and np.ptp(y) else None,
            coverage=float(np.mean(squared <= 1.96**2 * variance)),
        )

    def unevenness(self) -> Unevenness | None:
        """Where the errors' size changes most, if it changes far more than chance explains."""
        variance = self.latent + self.noise
        if len(self.y) < _PARTS * _FEWEST_IN_A_PART or np.median(self.noise / variance) < 0.5:
            return None
        from scipy.stats import fligner  # Late, since it is slow to import.

        scores, found = (self.y - self.mean) / np.sqrt(variance), []
        columns = [*self.x.T, self.mean]
        for i, column in enumerate(columns):
            part = np.digitize(
                column, np.quantile(column, np.arange(1, _PARTS) / _PARTS), right=True
            )
            parts = [
                one for k in range(_PARTS) if len(one := scores[part == k]) >= _FEWEST_IN_A_PART
            ]
            sizes = [usual_size(one) for one in parts]
            uneven = len(parts) > 1 and max(sizes) > _UNEVEN * min(sizes) > 0
            if uneven and fligner(*parts).pvalue < _CHANCE / len(columns):
                found.append(
                    Unevenness(max(sizes) / min(sizes), i if i < self.x.shape[1] else None)
                )
        return max(found, key=lambda one: one.ratio, default=None)

    def misfits(self) -> NDArray[np.bool_]:
        """Rows that the others do not explain. One that has widened the noise still stands out."""
        size = np.abs(self.y - self.mean) / np.sqrt(self.latent + self.noise)
        return np.asarray(size > np.clip(_GLARING * usual_size(size), _NOTABLE, SURPRISING))

    def shows_outliers(self) -> bool:
        """Whether a few rows make much of the error, and one is off by more than y's spread."""
        if len(self.y) < _FEWEST_ROWS_TO_SEE_OUTLIERS:
            return False
        error = np.abs(self.y - self.mean)
        size = error / np.sqrt(self.latent + self.noise)
        glaring = size > max(_GLARING * usual_size(size), 2.0)
        gross = error[glaring] > usual_size(self.y - np.median(self.y))
        return bool(gross.any() and size[glaring] @ size[glaring] > _GLARING_SHARE * size @ size)


def log_likelihood(y: Floats, mean: Floats, variance: Floats) -> float:
    """The mean over the rows."""
    return float(-0.5 * np.mean((y - mean) ** 2 / variance + np.log(2 * np.pi * variance)))


def exactly(teacher: KernelPosterior, rows: Rows, *, together: bool = True) -> LeftOut | None:
    """With `P = (K + noise)^-1`, the error is `(P y)_i / P_ii` and its variance `1 / P_ii`.

    Rows with the same input are left out `together`, so that a repeat cannot flatter the score.
    """
    if (teacher.size if together else len(rows.y)) < _FEWEST_INPUTS:
        return None
    order = np.unique(teacher.points, axis=0, return_index=True)[1]  # To that of `merged`.
    precision, noise = NUMPY.sum_squares(teacher.whitener)[order, 0], teacher.noise[order]
    errors = (teacher.whitener @ whitened(teacher, rows))[order].T / precision
    mean = rows.merged().y - errors.T
    variance = np.maximum(1 / precision - noise, 0)
    group = np.unique(rows.x, axis=0, return_inverse=True)[1].ravel()
    mean, variance, own = mean[group], variance[group], np.maximum(rows.noise, noise[group])
    if not together:  # Condition on the row's twins again, by their precision and their sum.
        twins = np.bincount(group, 1 / own)[group] - 1 / own
        errors = ((rows.y - mean).T / own).T
        sums = np.zeros((teacher.size, *errors.shape[1:]))
        np.add.at(sums, group, errors)
        variance = variance / (1 + variance * np.maximum(twins, 0))
        mean = mean + (variance * (sums[group] - errors).T).T
    return LeftOut(rows.x, rows.y, mean, variance, own)


def whitened(teacher: KernelPosterior, rows: Rows) -> Floats:
    """The weights that an exact teacher of these inputs would have for this `y`, or its columns."""
    position = np.unique(teacher.points, axis=0, return_inverse=True)[1].ravel()  # In `merged`.
    residual = rows.merged().y[position].T - teacher.prior.means(teacher.points)
    return np.asarray(residual @ teacher.whitener).T


def sparsely(teacher: KernelPosterior, rows: Rows) -> LeftOut:
    """At some of its rows. Leaving one out divides its error by 1 less its leverage."""
    y, noise, at = rows.y, rows.noise, teacher.at(NUMPY, rows.x)
    of_weights = NUMPY.sum_squares(at.state.units @ teacher.factor)[:, 0]
    kept = np.maximum(1 - of_weights / np.maximum(noise, of_weights), 1e-6)
    variance = at.variance[:, 0] + of_weights * (1 / kept - 1)
    return LeftOut(rows.x, y, y - (y - at.mean[:, 0]) / kept, variance, noise)
