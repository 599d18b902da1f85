"""Measures how well a teacher predicts unseen rows, by leave-one-out in closed form."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.domain.domain import Domain
from distill.gp.rows import Rows
from distill.posterior.kernel import KernelPosterior
from distill.records import Record
from distill.teachers.robust_scale import robust_std

SURPRISING = 5.0  # Chance exceeds this many standard deviations once in two million rows.
_NOTABLE = 3.0  # Chance exceeds this many once in a few hundred.
_FEWEST_INPUTS = 3  # With fewer, what is left after leaving one out has no spread.
_FEWEST_ROWS_TO_SEE_OUTLIERS = 30  # With fewer, one row often makes much of the error.
_GROSS = 5.0  # An error is gross if it is this many times the usual one.
# Gross errors do little harm to a fit until they make this share of its squared error.
_GROSS_SHARE = 1 / 3


class LeaveOneOut(Record):
    """The teacher's score on each row when that row, and any with its input, is left out."""

    rmse: float
    log_likelihood: float
    r2: float | None = Field(description="The share of y's variance explained; null if it is 0.")
    coverage: float = Field(description="The share of rows inside the 95% interval.")


class CrossValidation(NamedTuple):
    """The result of refitting the hyperparameters without each fold.

    Attributes:
        predictions: n x 3, each row's error, and its predicted latent and noise variance.
    """

    predictions: Floats


@dataclass(frozen=True)
class HeldOutPredictions:
    """Each row's `y` and `noise`, and the `mean` and `latent` variance there without that row."""

    x: Floats
    y: Floats
    mean: Floats
    latent: Floats
    noise: Floats

    @property
    def squared_error(self) -> float:
        return float(np.mean((self.y - self.mean) ** 2))

    def with_kfold_predictions(self, predictions: Floats) -> Self:
        """Replace the first rows' predictions by those from `CrossValidation.predictions`.

        Those rows shaped the hyperparameters, so leaving one out would flatter the teacher.
        """
        mean, latent, noise = np.array([self.mean, self.latent, self.noise])
        first = slice(min(len(predictions), len(mean)))
        error, latent[first], noise[first] = predictions[first].T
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

    def misfits(self) -> NDArray[np.bool_]:
        """Mark the rows that the others do not explain.

        The limit falls with the median error, so a row that has inflated the noise still stands
        out.
        """
        size = np.abs(self.y - self.mean) / np.sqrt(self.latent + self.noise)
        return np.asarray(size > np.clip(_GROSS * robust_std(size), _NOTABLE, SURPRISING))

    def has_outliers(self) -> bool:
        """Return whether a few rows make much of the error, and one is off by y's spread."""
        if len(self.y) < _FEWEST_ROWS_TO_SEE_OUTLIERS:
            return False
        error = np.abs(self.y - self.mean)
        size = error / np.sqrt(self.latent + self.noise)
        large = size > max(_GROSS * robust_std(size), 2.0)
        exceeds_spread = error[large] > robust_std(self.y - np.median(self.y))
        return bool(exceeds_spread.any() and size[large] @ size[large] > _GROSS_SHARE * size @ size)


def log_likelihood(y: Floats, mean: Floats, variance: Floats) -> float:
    """Return the mean Gaussian log density of the rows."""
    return float(-0.5 * np.mean((y - mean) ** 2 / variance + np.log(2 * np.pi * variance)))


def of_exact_gp(teacher: KernelPosterior, rows: Rows, domain: Domain) -> HeldOutPredictions | None:
    """With `P = (K + noise)^-1`, row i's error is `(P y)_i / P_ii` and its variance `1 / P_ii`.

    Rows with the same input are left out as a group, so that a replicate cannot flatter the score.
    Where all inputs are categorical, every new row is a replicate, so rows are left out singly.
    """
    grouped = bool(domain.inputs.numeric)
    if (teacher.size if grouped else len(rows.y)) < _FEWEST_INPUTS:
        return None
    # This puts the teacher's points into the sorted order that `Rows.merged` uses.
    order = np.unique(teacher.points, axis=0, return_index=True)[1]
    precision, noise = NUMPY.sum_squares(teacher.whitener)[order, 0], teacher.noise[order]
    errors = (teacher.whitener @ whitened_residuals(teacher, rows))[order].T / precision
    mean = rows.merged().y - errors.T
    variance = np.maximum(1 / precision - noise, 0)
    group = np.unique(rows.x, axis=0, return_inverse=True)[1].ravel()
    mean, variance, row_noise = mean[group], variance[group], np.maximum(rows.noise, noise[group])
    if not grouped:  # Condition again on the row's replicates, by their precision and their sum.
        others_precision = np.bincount(group, 1 / row_noise)[group] - 1 / row_noise
        errors = ((rows.y - mean).T / row_noise).T
        sums = np.zeros((teacher.size, *errors.shape[1:]))
        np.add.at(sums, group, errors)
        variance = variance / (1 + variance * np.maximum(others_precision, 0))
        mean = mean + (variance * (sums[group] - errors).T).T
    return HeldOutPredictions(rows.x, rows.y, mean, variance, row_noise)


def whitened_residuals(teacher: KernelPosterior, rows: Rows) -> Floats:
    """Return `W'(y - prior mean)` for the exact GP on these inputs. `rows.y` may be n x p."""
    position = np.unique(teacher.points, axis=0, return_inverse=True)[1].ravel()
    residual = rows.merged().y[position].T - teacher.prior.means(teacher.points)
    return np.asarray(residual @ teacher.whitener).T


def of_sparse_gp(teacher: KernelPosterior, rows: Rows) -> HeldOutPredictions:
    """Predict some of a sparse GP's rows. Leaving one out divides its error by 1 - leverage."""
    y, noise = rows.y, rows.noise
    at = teacher.marginals(NUMPY, rows.x)
    weight_variance = NUMPY.sum_squares(at.state.phi @ teacher.factor)[:, 0]
    one_minus_leverage = np.maximum(1 - weight_variance / np.maximum(noise, weight_variance), 1e-6)
    variance = at.variance[:, 0] + weight_variance * (1 / one_minus_leverage - 1)
    return HeldOutPredictions(
        rows.x, y, y - (y - at.mean[:, 0]) / one_minus_leverage, variance, noise
    )
