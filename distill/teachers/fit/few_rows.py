"""A fit to so few rows that its own hyperparameters can memorise them.

The marginal likelihood then switches off inputs by chance and finds too little noise, and leaving
one row out hides that, since the hyperparameters have seen it. So the fit is repeated on folds.
They say how closely to tie the lengthscales, how good the teacher is, and how far to widen it.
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
# How far the logarithms of one kernel's lengthscales stray from their mean: from one lengthscale
# for all, to inputs that do not matter.
_TIES = (0.15, 0.6, 1.5)


class Folded(NamedTuple):
    """For each row, from a fit without it: its error, and the variances that were predicted."""

    error: Floats
    latent: Floats
    noise: Floats

    @property
    def widening(self) -> float:
        return max(float(np.mean(self.error**2 / (self.latent + self.noise))), 1.0)

    @property
    def loss(self) -> float:
        variance = self.widening * (self.latent + self.noise)
        return float(np.sum(self.error**2 / variance + np.log(variance)))


def are_few(best: Hyperparameters, sample: Standardised) -> bool:
    """Outputs that share a kernel have many values for each row, and are left as they are."""
    parameters = 2 + sum(np.size(one.value) for one in _parameters(best))
    return sample.y.ndim == 1 and len(sample.y) < _ROWS_PER_PARAMETER * parameters


def cross_validated(
    best: Hyperparameters, sample: Standardised, together: bool, iterations: int, run: Run
) -> tuple[Hyperparameters, Folded, float]:
    """A fit of the same form as `best`, and the factor by which its variances were widened.

    Rows with one input stay `together` in a fold, or not.
    """
    inputs = np.unique(sample.x, axis=0, return_inverse=True)[1].ravel()
    fold = (inputs if together and inputs.max() >= _FOLDS else np.arange(len(inputs))) % _FOLDS
    several = any(one.tied and np.size(one.value) > 1 for one in _parameters(best))
    ties, start = _TIES if several else _TIES[-1:], best.origin or best
    results: dict[float, Folded] = {}
    fits = [start] * _FOLDS  # Each fold goes on from its own fit under the closer tie.
    for i, tie in enumerate(ties):
        columns, part = np.empty((3, len(fold))), run.part(i / len(ties), (i + 1) / len(ties))
        for k in range(_FOLDS):
            kept, left = sample[np.flatnonzero(fold != k)], sample[np.flatnonzero(fold == k)]
            share = part.part(k / _FOLDS, (k + 1) / _FOLDS)
            fits[k] = maximise(replace(fits[k], tie=tie), kept, iterations, share)
            columns[:, fold == k] = _predicted(fits[k], kept, left)
        results[tie] = Folded(*columns)
    tie, folded = min(results.items(), key=lambda pair: pair[1].loss)
    whole = (
        maximise(replace(one, tie=tie), sample, iterations, run.part(1, 1)) for one in (start, best)
    )
    fit, factor = min(whole, key=lambda one: one.loss), folded.widening
    # Where all noise is fitted, this leaves the mean as it is.
    wider = replace(fit, kernel=fit.kernel.times(factor), noise=factor * fit.noise)
    noise = folded.noise + (factor - 1) * (folded.noise - sample.noise)
    return wider, Folded(folded.error, factor * folded.latent, noise), factor


def _predicted(fit: Hyperparameters, kept: Standardised, left: Standardised) -> Folded:
    kernel, noise = fit.kernel, kept.noise + kept.fitted * fit.noise
    whitener = whiten(lambda: kernel.between(NUMPY, kept.x, kept.x), noise)[0]
    units = kernel.between(NUMPY, left.x, kept.x) @ whitener
    error = left.y - fit.mean - units @ ((kept.y - fit.mean) @ whitener)
    latent = np.maximum(kernel.diagonal(NUMPY, left.x) - NUMPY.sum_squares(units), 0)[:, 0]
    return Folded(error, latent, left.noise + left.fitted * fit.noise)


def _parameters(fit: Hyperparameters) -> list[Parameter]:
    found: list[Parameter] = []
    fit.kernel.fitted(found.append)
    return found
