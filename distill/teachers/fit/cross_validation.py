"""Cross-validates a fit to so few rows that its hyperparameters can overfit them.

The marginal likelihood then switches off inputs by chance and finds too little noise. Leaving one
row out hides that, since the hyperparameters have seen the row. So the fit is repeated on folds.
They say how closely to tie the lengthscales, how good the teacher is, and how to calibrate its
variance.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.gp.node import Parameter
from distill.posterior.whitening import whiten
from distill.run import Run
from distill.teachers.fit.evidence import Hyperparameters, Standardised, maximise

_ROWS_PER_PARAMETER = 12  # With more, leaving one out scores about as fresh rows do.
_FOLDS = 5
# These are the prior stds that are tried for one kernel's log lengthscales about their mean. They
# range from nearly one lengthscale for all inputs to full ARD.
_TIES = (0.15, 0.6, 1.5)
# The variances are raised by at most this factor. One missed row among few would otherwise decide
# it, and blur the teacher everywhere.
_MOST_CALIBRATION = 2.0
_FEWEST_REPLICATES = 3  # This many rows beyond one for each input measure the noise by themselves.


class FoldPredictions(NamedTuple):
    """Each row's error and predicted variances, from the fit without its fold."""

    error: Floats
    latent: Floats
    noise: Floats

    @property
    def calibration(self) -> float:
        """The factor on the variances that brings the standardised errors' mean square to 1."""
        squares = self.error**2 / (self.latent + self.noise)
        return float(np.clip(squares.mean(), 1.0, _MOST_CALIBRATION))

    @property
    def loss(self) -> float:
        variance = self.calibration * (self.latent + self.noise)
        return float(np.sum(self.error**2 / variance + np.log(variance)))


def has_few_rows(best: Hyperparameters, sample: Standardised) -> bool:
    """Return whether to cross-validate. Outputs that share a kernel have many values a row."""
    parameters = 2 + sum(np.size(one.value) for one in _parameters(best))
    return sample.y.ndim == 1 and len(sample.y) < _ROWS_PER_PARAMETER * parameters


def cross_validate(
    best: Hyperparameters, sample: Standardised, grouped: bool, iterations: int, run: Run
) -> tuple[Hyperparameters, FoldPredictions]:
    """Return a fit of the same form as `best`, calibrated, and its held-out predictions.

    With `grouped`, rows that have the same input stay in one fold.
    """
    inputs = np.unique(sample.x, axis=0, return_inverse=True)[1].ravel()
    fold = (inputs if grouped and inputs.max() >= _FOLDS else np.arange(len(inputs))) % _FOLDS
    several = any(one.tied and np.size(one.value) > 1 for one in _parameters(best))
    ties, start = _TIES if several else _TIES[-1:], best.origin or best
    results: dict[float, FoldPredictions] = {}
    fits = [start] * _FOLDS  # Each fold goes on from its own fit under the closer tie.
    for i, tie in enumerate(ties):
        columns, part = np.empty((3, len(fold))), run.part(i / len(ties), (i + 1) / len(ties))
        for k in range(_FOLDS):
            kept, left = sample[np.flatnonzero(fold != k)], sample[np.flatnonzero(fold == k)]
            share = part.part(k / _FOLDS, (k + 1) / _FOLDS)
            fits[k] = maximise(replace(fits[k], tie=tie), kept, iterations, share)
            columns[:, fold == k] = _predicted(fits[k], kept, left)
        results[tie] = FoldPredictions(*columns)
    tie, predictions = min(results.items(), key=lambda pair: pair[1].loss)
    whole = (
        maximise(replace(one, tie=tie), sample, iterations, run.part(1, 1)) for one in (start, best)
    )
    fit, factor = min(whole, key=lambda one: one.loss), predictions.calibration
    # Where all noise is fitted, scaling both the kernel and the noise leaves the mean as it is. But
    # replicates have measured the noise, so then the errors can only be the kernel's.
    of_noise = 1.0 if len(inputs) - inputs.max() > _FEWEST_REPLICATES else factor
    wider = replace(fit, kernel=fit.kernel.scale(factor), noise=of_noise * fit.noise)
    noise = predictions.noise + (of_noise - 1) * (predictions.noise - sample.noise)
    return wider, FoldPredictions(predictions.error, factor * predictions.latent, noise)


def _predicted(fit: Hyperparameters, kept: Standardised, left: Standardised) -> FoldPredictions:
    kernel, noise = fit.kernel, kept.noise + kept.noise_weights * fit.noise
    whitener = whiten(lambda: kernel.cross_covariance(NUMPY, kept.x, kept.x), noise)[0]
    phi = kernel.cross_covariance(NUMPY, left.x, kept.x) @ whitener
    error = left.y - fit.mean - phi @ ((kept.y - fit.mean) @ whitener)
    latent = np.maximum(kernel.diagonal(NUMPY, left.x) - NUMPY.sum_squares(phi), 0)[:, 0]
    return FoldPredictions(error, latent, left.noise + left.noise_weights * fit.noise)


def _parameters(fit: Hyperparameters) -> list[Parameter]:
    found: list[Parameter] = []
    fit.kernel.map_parameters(found.append)
    return found
