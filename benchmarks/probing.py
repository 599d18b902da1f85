"""What an optimizer finds in a student, by means that share no search with the library's own."""

import numpy as np
import torch

import distill
from distill.backends.ops import Floats
from distill.backends.torch_ops import GradientOps
from distill.domain.domain import Domain
from distill.gp.rows import Rows
from distill.posterior.base import RESOLUTION
from distill.posterior.conditioned import Conditioned
from distill.posterior.kernel import KernelPosterior
from distill.students.targets import Targets, variance_floor

_CANDIDATES, _STARTS = 6_000, 256
_ADAM = ((256, 50, 0.02), (32, 100, 0.004))  # These are each stage's starts, steps and rate.
_OBSERVED, _TRIALS = 9, 10
_NEAR = 0.05  # A point near an observation is a Gaussian step of this share of the bounds from it.


def domain_of(model: distill.Model) -> Domain:
    return model._state.distillation.domain


def _tangent(domain: Domain) -> Floats:
    """The projection onto the equality constraints of directions in widths of the bounds."""
    linear = domain.linear
    normals = linear.matrix[linear.low == linear.high] * (domain.high - domain.low)
    return np.asarray(np.eye(len(domain.inputs)) - np.linalg.pinv(normals) @ normals)


def log_variance(teacher: KernelPosterior, x: Floats) -> tuple[Floats, Floats]:
    """The teacher's log variance and its gradient."""
    points = torch.tensor(x, requires_grad=True)
    floor = torch.tensor(RESOLUTION * teacher.prior.variances(x))
    logs = (teacher.marginals(GradientOps(), points).variance[:, 0] + floor).log()
    return logs.detach().numpy(), torch.autograd.grad(logs.sum(), points)[0].numpy()


def slope_errors(model: distill.Model, teacher: KernelPosterior, x: Floats) -> tuple[float, float]:
    """The median relative error of the std's gradient, and the share that points the wrong way."""
    width, answer = np.ptp(model.bounds, axis=1), model.predict(x, gradient=True)
    assert answer.variance_gradient is not None
    logs, gradient = log_variance(teacher, x)
    theirs = width * gradient * np.exp(logs / 2)[:, None]
    variance = answer.variance + RESOLUTION * teacher.prior.variances(x)[:, None]
    ours = width * answer.variance_gradient[:, 0] / np.sqrt(variance)
    ours, theirs = (one @ _tangent(domain_of(model)) for one in (ours, theirs))
    errors = np.linalg.norm(ours - theirs, axis=1) / np.linalg.norm(theirs, axis=1)
    return float(np.median(errors)), float(np.mean((ours * theirs).sum(axis=1) < 0))


def least_ratio(model: distill.Model, teacher: KernelPosterior, seed: int = 0) -> float:
    """The least std over the teacher's that Adam finds, from the lowest and from random starts."""
    rng, (low, high) = np.random.default_rng(seed), model.bounds.T
    domain, width = domain_of(model), np.where(high > low, high - low, 1)

    def inside(unit: Floats) -> Floats:
        return np.asarray((domain.project(low + unit * (high - low), rounded=True) - low) / width)

    def log_ratio(unit: Floats) -> tuple[Floats, Floats]:
        x = low + unit * (high - low)
        answer, (logs, gradient) = model.predict(x, gradient=True), log_variance(teacher, x)
        assert answer.variance_gradient is not None
        variance = answer.variance + RESOLUTION * teacher.prior.variances(x)[:, None]
        slopes = answer.variance_gradient[:, 0] / variance - gradient
        return np.log(variance[:, 0]) - logs, slopes * (high - low) @ _tangent(domain)

    rows = (rng.choice(teacher.points, _CANDIDATES) - low) / width
    unit = rows + 10 ** rng.uniform(-2.5, -0.5, (_CANDIDATES, 1)) * rng.standard_normal(rows.shape)
    unit[::4] = rng.random(unit[::4].shape)
    unit = inside(unit)
    values = np.concatenate([log_ratio(part)[0] for part in np.array_split(unit, 24)])
    values[: _STARTS // 2] = -np.inf  # Half of the starts are random.
    least = np.inf
    for starts, steps, rate in _ADAM:
        points = torch.tensor(unit[np.argsort(values)[:starts]])
        adam = torch.optim.Adam([points])
        for step in range(steps):
            adam.param_groups[0]["lr"] = rate * (1 - step / steps)
            values, slopes = log_ratio(unit := points.numpy().copy())
            least, points.grad = min(least, values.min()), torch.tensor(slopes)
            adam.step()
            points.copy_(torch.tensor(inside(points.numpy())))
    return float(np.exp(least / 2))


def conditioned_kl(
    model: distill.Model, teacher: KernelPosterior, x: Floats, noise: float
) -> float:
    """The mean KL near nine observations at some of `x`, whose values the teacher draws."""
    rng, (low, high), kls = np.random.default_rng(0), model.bounds.T, []
    for _ in range(_TRIALS):
        seen = rng.permutation(x)[:_OBSERVED]
        mean, variance = teacher.moments(seen)
        y = mean + np.sqrt(variance + noise) * rng.standard_normal(len(seen))
        near = seen.repeat(20, axis=0)
        near = near + _NEAR * (high - low) * rng.standard_normal(near.shape)
        near = domain_of(model).project(near)
        exact = Conditioned(teacher, Rows(seen, y, np.full(len(y), noise)))
        mean, variance = exact.moments(near)
        floor = variance_floor(teacher.prior, near, mean)
        answer = model.observe(seen, y, noise_variance=noise).predict(near)
        kls.append(
            Targets(near, mean, variance + floor, floor).kl(
                answer.mean[:, 0], answer.variance[:, 0]
            )
        )
    return float(np.mean(kls))
