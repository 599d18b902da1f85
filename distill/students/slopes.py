"""Differentiates a teacher or a student by its inputs, and compares the slopes of their stds."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, TypeAlias

import numpy as np
import torch

from distill.backends import derivatives
from distill.backends.numpy_ops import NumpyOps
from distill.backends.ops import Floats, Ops, Tensor
from distill.backends.threads import limit_threads
from distill.backends.torch_ops import GradientOps
from distill.domain.domain import Domain
from distill.posterior.base import Posterior
from distill.run import Run
from distill.runtime.runner import evaluator
from distill.students.oracle import TeacherOracle
from distill.students.targets import Targets
from distill.teachers.gp import GPTeacher

# Slopes are taken along at most this many directions at a point, whatever the number of inputs.
_DIRECTIONS = 6
# A difference spans this share of the bounds, which a teacher that computes in float32 resolves.
_STEP = 1e-3
_BLOCK = 128  # The kernel values of this many points stay in the processor's cache.
# A log variance that changes by less than this across the whole bounds counts as flat.
FLAT = 1e-2

# This maps N x d points to N x 2 x (1 + d): the mean and the variance, each with its gradient.
Answers: TypeAlias = Callable[[Floats], Floats]
# This maps a tensor of N x d points to N means and N variances, which autograd can follow.
Moments: TypeAlias = Callable[[Tensor], tuple[Tensor, Tensor]]


def answers_of(student: Posterior[Any], domain: Domain) -> Answers:
    """Compile a student for points inside the bounds, in the precision in which it is served."""

    def formula(xp: Any, x: Tensor) -> Tensor:
        at, scale = student.marginals(xp, x, inside=True), student.output_scale
        pairs = ((at.mean, scale), (at.variance, scale**2))
        return xp.concat(
            [part for one, s in pairs for part in (one, derivatives.gradient(xp, one / s) * s)]
        )

    evaluate = evaluator(formula, len(domain.inputs))
    return lambda x: evaluate(x).reshape(len(x), 2, -1)


def tangent(answers: Answers, xp: Ops) -> Moments:
    """Return a function that has the values and the first derivatives of `answers`."""

    def moments(x: Tensor) -> tuple[Tensor, Tensor]:
        known = xp.constant(answers(xp.numpy(x)))
        both = known[..., 0] + (known[..., 1:] * (x - x.detach())[:, None]).sum(2)
        return both[:, 0], both[:, 1]

    return moments


def differentiable_teacher(
    oracle: TeacherOracle, run: Run, *, training: bool
) -> tuple[Moments, Ops]:
    """Return the teacher's moments, and the operations whose tensors they take."""
    teacher, domain, ops = oracle.teacher, oracle.sampler.domain, oracle.ops(run, training)
    xp = GradientOps(ops) if isinstance(ops, NumpyOps) else ops
    if isinstance(teacher, GPTeacher):

        def moments(x: Tensor) -> tuple[Tensor, Tensor]:
            at = teacher.posterior.marginals(xp, x)
            return at.mean[:, 0], at.variance[:, 0]

        return moments, xp

    def by_differences(x: Floats) -> Floats:
        varying, inwards = list(domain.varying), np.where(2 * x > domain.low + domain.high, -1, 1)
        steps = (inwards * _STEP * (domain.high - domain.low))[:, None]
        moves = np.pad((steps * np.eye(x.shape[1]))[:, varying], ((0, 0), (1, 0), (0, 0)))
        moments = teacher.moments((x[:, None] + moves).reshape(-1, x.shape[1]))
        values = np.stack([one.reshape(len(x), -1) for one in moments], 1)
        slopes = np.zeros((len(x), 2, x.shape[1]))
        slopes[..., varying] = (values[..., 1:] - values[..., :1]) / steps[..., varying]
        return np.concatenate([values[..., :1], slopes], axis=2)

    return tangent(by_differences, xp), xp


@limit_threads(1)  # Torch's threads would spin against those of the triangular products.
def gradients(
    function: Callable[[Tensor, slice], tuple[Tensor, ...]], x: Floats, xp: Ops
) -> list[Floats]:
    """Return the gradient of `function`'s first result at each point, then all of its results.

    `function` is given a block of the points, and their rows in `x`. A gradient that is not finite,
    as at a kink, is given as 0.
    """
    blocks = []
    for rows in (slice(start, start + _BLOCK) for start in range(0, len(x), _BLOCK)):
        points = xp.constant(x[rows]).requires_grad_()
        results = function(points, rows)
        # The second term keeps a function of levels alone attached to the points.
        (gradient,) = torch.autograd.grad(results[0].sum() + 0 * points.sum(), points)
        blocks.append([xp.numpy(one) for one in (gradient.nan_to_num(0, 0, 0), *results)])
    return [np.concatenate(column) for column in zip(*blocks, strict=True)]


@dataclass(frozen=True)
class Sloped(Targets):
    """The teacher's answers, with the slopes of its log variance.

    Attributes:
        directions: N x K x d. They are orthonormal if each input is measured in its bounds' width.
        slopes: N x K, along those directions.
    """

    directions: Floats
    slopes: Floats

    @classmethod
    def at(cls, x: Floats, oracle: TeacherOracle, run: Run, *, training: bool = False) -> Self:
        """Query the teacher. For `training`, stop when `max_seconds` runs out."""
        moments, xp = differentiable_teacher(oracle, run, training=training)
        query = partial(gradients, lambda points, _: moments(points)[::-1], xp=xp)
        gradient, variance, mean = oracle.in_pieces(query, x, run, training)
        own = oracle.checked(x[: len(mean)], mean, variance)
        directions = _directions(own.x, oracle, run.rng("directions"))
        slopes = np.einsum("nkd,nd->nk", directions, gradient) / own.variance[:, None]
        return cls(own.x, own.mean, own.variance, own.floor, directions, slopes)

    def slope_error(self, student: Answers, quantile: float = 0.5) -> float:
        """Return a quantile of the relative error of the gradient of the student's std."""
        answers = student(self.x)
        variance, gradient = answers[:, 1, 0], answers[:, 1, 1:]
        stds = np.sqrt(variance + self.floor) * np.sqrt(self.variance)
        errors = np.einsum("nkd,nd->nk", self.directions, gradient) / stds[:, None] - self.slopes
        sizes = np.maximum(np.linalg.norm(self.slopes, axis=1), FLAT)
        return float(np.quantile(np.linalg.norm(errors, axis=1) / sizes, quantile))


def _directions(x: Floats, oracle: TeacherOracle, rng: np.random.Generator) -> Floats:
    """Draw directions at each point, and bend any that would leave the domain along its edge."""
    domain = oracle.sampler.domain
    varying, (n, d) = list(domain.varying), x.shape
    directions = np.zeros((n, min(len(varying), _DIRECTIONS), d))
    if varying:
        frames = np.linalg.qr(rng.standard_normal((n, len(varying), directions.shape[1]))).Q
        directions[..., varying] = frames.mT * (domain.high - domain.low)[varying]
    start = domain.project(x)[:, None]
    ends = domain.project((start + _STEP * directions).reshape(-1, d))
    return np.asarray((ends.reshape(directions.shape) - start) / _STEP)
