"""Differentiates a teacher or a student by its inputs, and compares the slopes of their stds."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from distill.backends.numpy_ops import NUMPY, NumpyOps
from distill.backends.ops import Floats, Ops, Tensor
from distill.backends.threads import limit_threads
from distill.backends.torch_ops import GradientOps
from distill.posterior.base import Posterior
from distill.run import Run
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


class Differentiable(NamedTuple):
    """A posterior as a function from N x d tensors of `xp` to N means and N variances."""

    moments: Callable[[Tensor], tuple[Tensor, Tensor]]
    xp: Ops

    @classmethod
    def of(cls, posterior: Posterior[Any], run: Run, products: Ops = NUMPY) -> Self:
        on_cpu = isinstance(products, NumpyOps) and run.xp is NUMPY
        xp = GradientOps(products) if on_cpu else run.xp  # type: ignore[arg-type]

        def moments(x: Tensor) -> tuple[Tensor, Tensor]:
            at = posterior.marginals(xp, x, inside=True)
            return at.mean[:, 0], at.variance[:, 0]

        return cls(moments, xp)

    @classmethod
    def of_teacher(cls, oracle: TeacherOracle, run: Run, *, training: bool) -> Self:
        """A teacher without a formula is replaced by its tangent, from a difference in each input."""
        teacher, domain = oracle.teacher, oracle.sampler.domain
        if isinstance(teacher, GPTeacher):
            return cls.of(teacher.posterior, run, oracle.ops(run, training))
        xp, varying = GradientOps() if run.xp is NUMPY else run.xp, list(domain.varying)

        def moments(x: Tensor) -> tuple[Tensor, Tensor]:
            here = xp.numpy(x)
            inwards = np.where(2 * here > domain.low + domain.high, -1, 1)
            steps = (inwards * _STEP * (domain.high - domain.low))[:, varying]
            moves = np.pad(
                steps[..., None] * np.eye(here.shape[1])[varying], ((0, 0), (1, 0), (0, 0))
            )
            answers = teacher.moments(np.vstack(here[:, None] + moves))
            mean, variance = (xp.constant(one.reshape(len(here), -1)) for one in answers)
            shares = (x - x.detach())[:, varying] / xp.constant(steps)
            return (
                mean[:, 0] + (shares * (mean[:, 1:] - mean[:, :1])).sum(1),
                variance[:, 0] + (shares * (variance[:, 1:] - variance[:, :1])).sum(1),
            )

        return cls(moments, xp)

    def with_gradient(self, x: Floats) -> list[Floats]:
        """Return the variance's gradient at `x`, then the mean and the variance."""

        def function(points: Tensor, rows: slice) -> tuple[Tensor, ...]:
            mean, variance = self.moments(points)
            return variance, mean

        gradient, variance, mean = gradients(function, x, self.xp)
        return [gradient, mean, variance]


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
        teacher = Differentiable.of_teacher(oracle, run, training=training)
        gradient, mean, variance = oracle.in_pieces(teacher.with_gradient, x, run, training)
        own = oracle.checked(x[: len(mean)], mean, variance)
        directions = _directions(own.x, oracle, run.rng("directions"))
        slopes = np.einsum("nkd,nd->nk", directions, gradient) / own.variance[:, None]
        return cls(own.x, own.mean, own.variance, own.floor, directions, slopes)

    def slope_error(self, student: Posterior[Any], run: Run) -> float:
        """Return the median relative error of the gradient of the student's std."""
        gradient, _, variance = Differentiable.of(student, run).with_gradient(self.x)
        stds = np.sqrt(variance + self.floor) * np.sqrt(self.variance)
        errors = np.einsum("nkd,nd->nk", self.directions, gradient) / stds[:, None] - self.slopes
        sizes = np.maximum(np.linalg.norm(self.slopes, axis=1), FLAT)
        return float(np.median(np.linalg.norm(errors, axis=1) / sizes))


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
