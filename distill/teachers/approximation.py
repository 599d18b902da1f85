"""Approximates a GP with too many rows, by whichever method predicts held-out rows best.

A sparse GP is the best and the cheapest for a smooth function. It cannot follow fine detail, as an
exact GP on groups of neighbours can. An exact GP on a random sample is the baseline: it is what
fewer rows would have given.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

import numpy as np
from scipy.linalg import lapack

from distill import limits, machine
from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.backends.threads import threads_for
from distill.domain.domain import Domain
from distill.gp.prior import Prior
from distill.gp.rows import Rows, count_distinct
from distill.posterior.whitening import floor_noise
from distill.run import Run
from distill.teachers.base import PreparedTeacher, TeacherSource
from distill.teachers.exact import ExactTeacher
from distill.teachers.grouped import average_groups
from distill.teachers.leave_one_out import HeldOutPredictions
from distill.teachers.sparse import SparseFit

# The number of groups is this multiple of the rows that an exact teacher may have.
_GROUPS = {"fast": 1.0, "balanced": 1.0, "thorough": 1.2}
_HELD_OUT = 2_000  # The approximations are compared on at most this many rows,
_HELD_OUT_SHARE = 0.1  # and on at most this share of them.
# With a mean squared error of under this many times the noise, no other could gain much.
_NEAR_THE_NOISE = 1.1
# A teacher that takes longer to distil must leave under this share of the mean squared error.
_CLEARLY_BETTER = 0.98
_BYTES_PER_PAIR = 24  # This is twice what a teacher's matrices take while it is queried.
_LEAST_NOISE = 1e-10  # With this share of the prior variance as noise, one factorisation succeeds.

NoiseAt: TypeAlias = Callable[[Floats], Floats] | None


def prepare_within(
    teacher: TeacherSource, most_rows: int, domain: Domain, run: Run, noise_at: NoiseAt = None
) -> PreparedTeacher:
    """Prepare `teacher`, or an approximation if it has more than `most_rows` distinct rows.

    Args:
        noise_at: gives a new measurement's noise variance, if the rows' own cannot stand for it.
            Under heavy tails a row's noise has grown with its error, which would hide that error
            from the variance calibration.
    """
    if isinstance(teacher, ExactTeacher) and count_distinct(teacher.data.x, most_rows) is None:
        with threads_for(len(teacher.data.y)):
            return _approximate(teacher, domain, run, noise_at)
    return teacher.prepare(domain, run)


def _approximate(gp: ExactTeacher, domain: Domain, run: Run, noise_at: NoiseAt) -> PreparedTeacher:
    """Choose a sparse GP, or an exact GP on groups or on a sample, by its held-out error."""
    count = int(_GROUPS[run.options.effort] * limits.EXACT_ROWS)
    sparse = SparseFit.of(gp, run.part(0, 0.3))
    rng = run.rng("held-out rows")
    some = gp.data[rng.permutation(len(gp.data.y))[: 2 * _HELD_OUT]]
    is_close = sparse.leave_one_out(some).squared_error <= _NEAR_THE_NOISE * some.noise.mean()
    if is_close or _BYTES_PER_PAIR * count**2 > machine.memory():
        return sparse.prepare(run)

    rows = gp.data.merged()  # Merging leaves no held-out row a replicate among the others.
    rows = rows[rng.permutation(len(rows.y))]
    held = np.arange(len(rows.y)) < min(_HELD_OUT, _HELD_OUT_SHARE * len(rows.y))
    groups = average_groups(gp.prior, rows[~held], count, domain, run)
    by_groups = _predict(gp.prior, groups, rows[held])
    run.report(0.6)
    sample = np.arange(len(rows.y)) >= len(rows.y) - count
    by_sample = _predict(gp.prior, rows[sample & ~held], rows[held])
    run.report(0.8)
    use_sample = by_sample.squared_error < _CLEARLY_BETTER * by_groups.squared_error
    best = by_sample if use_sample else by_groups
    if best.squared_error > _CLEARLY_BETTER * sparse.leave_one_out(rows[held]).squared_error:
        return sparse.prepare(run)
    data = rows[sample] if use_sample else average_groups(gp.prior, rows, count, domain, run)
    return _calibrated(gp, data, replace(best, noise=noise_at(best.x)) if noise_at else best)


def _calibrated(gp: ExactTeacher, data: Rows, held_out: HeldOutPredictions) -> PreparedTeacher:
    """Return the exact GP on `data`, with its variance raised to cover the held-out errors.

    That leaves its mean, and a stated noise, as they are.
    """
    squares = (held_out.y - held_out.mean) ** 2 / (held_out.latent + held_out.noise)
    factor = max(float(squares.mean()), 1.0)
    noise_factor = factor if gp.fitted_noise else 1.0
    teacher = ExactTeacher(
        prior=gp.prior.model_copy(update={"kernel": gp.prior.kernel.scale(factor)}),
        data=replace(data, noise=factor * data.noise),
        noise_variance=noise_factor * gp.noise_variance,
        fitted_noise=0.0,
    )
    held_out = replace(
        held_out, latent=factor * held_out.latent, noise=noise_factor * held_out.noise
    )
    diagnostics = teacher.diagnostics_from("grouped", len(gp.data.y), held_out)
    return PreparedTeacher(teacher, replace(teacher), gp.data.x, [diagnostics])


def _predict(prior: Prior, rows: Rows, held: Rows) -> HeldOutPredictions:
    """Predict the rows `held` by triangular solves, which take half the time of a whitener."""
    z = prior.scale_inputs(NUMPY, rows.x)
    gram = np.ascontiguousarray(prior.covariance(NUMPY, z, z))
    variance = gram.diagonal().copy()
    np.fill_diagonal(gram, variance + floor_noise(rows.noise, _LEAST_NOISE, variance))
    factor, failed = lapack.dpotrf(gram.T, lower=True, overwrite_a=True)
    cross = prior.covariance(NUMPY, prior.scale_inputs(NUMPY, held.x), z)
    phi = lapack.dtrtrs(factor, cross.T, lower=True, overwrite_b=True)[0].T
    white = lapack.dtrtrs(factor, rows.y - prior.means(rows.x), lower=True)[0]
    mean = prior.means(held.x) + (np.inf if failed else phi @ white)
    latent = np.maximum(prior.variances(held.x) - NUMPY.sum_squares(phi)[:, 0], 0)
    return HeldOutPredictions(held.x, held.y, mean, latent, held.noise)
