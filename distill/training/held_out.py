"""How well a teacher predicts rows that it has not seen, by leave-one-out in closed form."""

from collections.abc import Iterator

import numpy as np

from distill.fidelity import LeaveOneOut
from distill.gp.process import Rows
from distill.ops import NUMPY, Floats
from distill.posterior.kernel import KernelPosterior
from distill.posterior.teacher import merged

_FEWEST_INPUTS = 3
_MOST_SPARSE_ROWS = 4_096
_POOR_R2 = 0.5
_POOR_COVERAGE = 0.85
_FEWEST_INPUTS_TO_JUDGE_COVERAGE = 30


def exact_score(teacher: KernelPosterior, rows: Rows) -> LeaveOneOut | None:
    """With `P = (K + noise)^-1`, the error is `(P y)_i / P_ii` and its variance `1 / P_ii`.

    Rows with the same input are left out together, so that a repeat cannot flatter the score.
    """
    if teacher.size < _FEWEST_INPUTS:
        return None
    order = np.unique(teacher.points, axis=0, return_index=True)[1]  # To that of `merged`.
    precision, noise = NUMPY.sum_squares(teacher.whitener)[order, 0], teacher.noise[order]
    mean = merged(rows).y - (teacher.whitener @ teacher.weights)[order] / precision
    variance = np.maximum(1 / precision - noise, 0)
    group = np.unique(rows.x, axis=0, return_inverse=True)[1].ravel()
    return _score(rows.y, mean[group], variance[group], np.maximum(rows.noise, noise[group]))


def sparse_score(teacher: KernelPosterior, rows: Rows, rng: np.random.Generator) -> LeaveOneOut:
    """On a sample of the rows. Leaving one out divides its error by 1 less its leverage."""
    some = rng.permutation(len(rows.y))[:_MOST_SPARSE_ROWS]
    y, noise, at = rows.y[some], rows.noise[some], teacher.at(NUMPY, rows.x[some])
    of_weights = NUMPY.sum_squares(at.state.units @ teacher.factor)[:, 0]
    kept = np.maximum(1 - of_weights / np.maximum(noise, of_weights), 1e-6)
    variance = at.variance[:, 0] + of_weights * (1 / kept - 1)
    return _score(y, y - (y - at.mean[:, 0]) / kept, variance, noise)


def doubts(score: LeaveOneOut | None, inputs: int) -> Iterator[str]:
    """Warnings about a teacher with this score on that many distinct inputs."""
    if score is None:
        return
    if score.r2 is not None and score.r2 < _POOR_R2:
        yield (
            f"the teacher itself is poor: it explains {max(score.r2, 0):.0%} of the variance of "
            "held-out rows. The data may be mostly noise, or lack an input that matters"
        )
    if score.coverage < _POOR_COVERAGE and inputs >= _FEWEST_INPUTS_TO_JUDGE_COVERAGE:
        yield (
            f"the teacher itself is overconfident: its 95% interval holds {score.coverage:.0%} of "
            "held-out rows. Check the noise variance and the kernel"
        )


def _score(y: Floats, mean: Floats, latent: Floats, noise: Floats) -> LeaveOneOut:
    squared, variance = (y - mean) ** 2, latent + noise
    # Rows that are stated to be far noisier than the rest say little about the teacher.
    weights = 1 / (1 + noise / (np.median(noise) or 1.0))
    spread = weights @ (y - np.average(y, weights=weights)) ** 2
    return LeaveOneOut(
        rmse=float(np.sqrt(squared.mean())),
        log_likelihood=float(-0.5 * np.mean(squared / variance + np.log(2 * np.pi * variance))),
        r2=float(1 - weights @ squared / spread) if spread > 0 and np.ptp(y) else None,
        coverage=float(np.mean(squared <= 1.96**2 * variance)),
    )
