"""For more rows than an exact GP can hold: the approximation that predicts held-out rows best.

A sparse GP is the best and the cheapest for a smooth function. It cannot follow fine detail, as an
exact GP on groups of neighbours can. One on a random sample is what fewer rows would have given.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import lapack

from distill import limits, machine
from distill.backends.numpy_ops import NUMPY
from distill.backends.threads import threads_for
from distill.gp.prior import Prior
from distill.gp.rows import Rows, count_distinct
from distill.posterior.box import Box
from distill.posterior.whitening import raised
from distill.run import Run
from distill.teachers.base import Teacher
from distill.teachers.exact import ExactTeacher
from distill.teachers.groups import GroupedTeacher, averaged
from distill.teachers.held_out import LeftOut
from distill.teachers.sparse import sparse_teacher

_GROUPS = {"fast": 1.0, "balanced": 1.0, "thorough": 1.2}  # Times the rows of an exact teacher.
_HELD_OUT, _MOST_HELD_OUT = 2_000, 0.1  # Rows, and their share.
_NEAR_THE_NOISE = 1.1  # Of a mean squared error, which leaves no approximation much to gain.
_CLEARLY_BETTER = 0.98  # Of a mean squared error, for a teacher that takes longer to distil.
_BYTES_PER_PAIR = 24  # Twice what a teacher takes while it is scored.
_LEAST_NOISE = 1e-10  # Of a row's prior variance, so that one factorisation succeeds.


def within(teacher: Teacher, most_rows: int, box: Box, run: Run) -> Teacher:
    """Return `teacher`, or an approximation if it has more than `most_rows` distinct rows."""
    if (
        not isinstance(gp := teacher, ExactTeacher)
        or count_distinct(gp.data.x, most_rows) is not None
    ):
        return teacher
    with threads_for(len(gp.data.y)):
        return _approximation(gp, box, run)


def _approximation(gp: ExactTeacher, box: Box, run: Run) -> Teacher:
    """Choose a sparse GP, or an exact GP on groups or on a sample, by its held-out error."""
    prior, count = gp.prior, int(_GROUPS[run.options.effort] * limits.EXACT_ROWS)
    sparse = sparse_teacher(prior, gp.data, gp.noise_variance, gp.fitted_noise, run.part(0, 0.3))
    rng = run.rng("held-out rows")
    some = gp.data[rng.permutation(len(gp.data.y))[: 2 * _HELD_OUT]]
    if sparse.left_out(some).squared_error <= _NEAR_THE_NOISE * some.noise.mean():
        return sparse
    if _BYTES_PER_PAIR * count**2 > machine.memory():
        return sparse

    rows = gp.data.merged()  # So that no held-out row has a twin among the others.
    rows = rows[rng.permutation(len(rows.y))]
    held = np.arange(len(rows.y)) < min(_HELD_OUT, _MOST_HELD_OUT * len(rows.y))
    grouped = _predicted(prior, averaged(prior, rows[~held], count, box, run), rows[held])
    run.report(0.6)
    sample = np.arange(len(rows.y)) >= len(rows.y) - count
    sampled = _predicted(prior, rows[sample & ~held], rows[held])
    run.report(0.8)
    use_sample = sampled.squared_error < _CLEARLY_BETTER * grouped.squared_error
    score = sampled if use_sample else grouped
    if score.squared_error > _CLEARLY_BETTER * sparse.left_out(rows[held]).squared_error:
        return sparse
    return _widened(
        gp, rows[sample] if use_sample else averaged(prior, rows, count, box, run), score
    )


def _widened(gp: ExactTeacher, data: Rows, score: LeftOut) -> GroupedTeacher:
    """Until it covers the held-out rows. That leaves its mean, and a stated noise, as they are."""
    factor = max(float(np.mean((score.y - score.mean) ** 2 / (score.latent + score.noise))), 1.0)
    of_noise = factor if gp.fitted_noise else 1.0
    return GroupedTeacher(
        prior=gp.prior.model_copy(update={"kernel": gp.prior.kernel.times(factor)}),
        data=replace(data, noise=factor * data.noise),
        noise_variance=of_noise * gp.noise_variance,
        fitted_noise=0.0,
        source=gp.data,
        left_out=replace(score, latent=factor * score.latent, noise=of_noise * score.noise),
    )


def _predicted(prior: Prior, rows: Rows, held: Rows) -> LeftOut:
    """By a factorisation alone, which takes half the time of a teacher's whitener."""
    z = prior.scaled(NUMPY, rows.x)
    gram = np.ascontiguousarray(prior.covariance(NUMPY, z, z))
    variance = gram.diagonal().copy()
    np.fill_diagonal(gram, variance + raised(rows.noise, _LEAST_NOISE, variance))
    factor, failed = lapack.dpotrf(gram.T, lower=True, overwrite_a=True)
    cross = prior.covariance(NUMPY, prior.scaled(NUMPY, held.x), z)
    units = lapack.dtrtrs(factor, cross.T, lower=True, overwrite_b=True)[0].T
    white = lapack.dtrtrs(factor, rows.y - prior.means(rows.x), lower=True)[0]
    mean = prior.means(held.x) + (np.inf if failed else units @ white)
    latent = np.maximum(prior.variances(held.x) - NUMPY.sum_squares(units)[:, 0], 0)
    return LeftOut(held.x, held.y, mean, latent, held.noise)
