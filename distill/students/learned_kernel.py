"""Learns a kernel for a teacher that has none, by fitting a small GP to it on the functional KL.

Most posteriors that no spec can express are still a plain GP in some coordinates. The small GP has
a pseudo-observation at each of some rows, with a learned value and noise. Only its kernel is kept.
"""

import math
from typing import NamedTuple

import numpy as np
import torch

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats, Tensor
from distill.backends.torch_ops import TorchOps
from distill.gp.prior import OutputScaling
from distill.nn.embedding import Embedding
from distill.posterior.base import VARIANCE_FLOOR
from distill.posterior.learned_kernel import LearnedKernel
from distill.run import Run
from distill.students import fkl
from distill.students.criteria import Errors
from distill.students.descent import Schedule, batch_of, descend
from distill.students.distillation_data import DistillationData
from distill.students.weights import as_layers, initial_matrices, rounded

_WIDTHS = (64, 64)
_MOST_ROWS = 320  # Each step factorises their kernel matrix, so there are at most this many.
_BATCH, _GROUPS_IN_A_BATCH = 256, 12
_HEAD_SCALE = 0.02  # The last layer starts this small, so the coordinates start almost linear.
_SPREAD = 1.5  # The rows start this many lengthscales from their centre, as in a typical fit.
_VALUE_STEP = 3.0  # Values are learned in this many of the teacher's stds, as large as a residual.
_LEAST_NOISE = 1e-10  # With this share of the prior's variance, the kernel matrix has a factor.


class _GP(NamedTuple):
    """A GP with a `kernel` of this `variance`, and pseudo-observations at the embedded `rows`."""

    kernel: LearnedKernel
    variance: Tensor
    rows: Tensor
    residuals: Tensor
    noise: Tensor

    def answers(self, xp: TorchOps, u: Tensor, groups: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the centred mean and the variance at `u`, and the correlations within `groups`."""
        m, n = len(self.rows), len(u)
        z = self.kernel.coordinates(xp, torch.cat([self.rows, u, groups.flatten(0, 1)]))
        kernel, floor = self._covariance(z, z[:m]), VARIANCE_FLOOR * self.variance
        factor = torch.linalg.cholesky_ex(kernel[:m] + torch.diag(self.noise)).L
        right = torch.cat([kernel[m:], self.residuals[None]])
        solved = torch.linalg.solve_triangular(factor, right.T, upper=False).T
        variance = (self.variance - solved[:n].square().sum(1)).clamp(min=floor)
        grouped, z = (one.unflatten(0, groups.shape[:2]) for one in (solved[n:-1], z[m + n :]))
        covariance = self._covariance(z, z) - grouped @ grouped.mT
        std = covariance.diagonal(dim1=1, dim2=2).clamp(min=floor).sqrt()
        return solved[:n] @ solved[-1], variance, covariance / std[:, None] / std[..., None]

    def _covariance(self, a: Tensor, b: Tensor) -> Tensor:
        """Evaluate the kernel with the square expanded, which makes autograd far cheaper."""
        squared = a.square().sum(-1)[..., None] + b.square().sum(-1)[..., None, :] - 2 * a @ b.mT
        alpha = self.kernel.alpha
        return self.variance * torch.exp(-alpha * torch.log1p(squared.clamp(min=0) / (2 * alpha)))


def learn_kernel(data: DistillationData, embedding: Embedding, run: Run) -> LearnedKernel:
    xp, rng, first = TorchOps(run.device), run.rng("kernel"), data.first_targets
    shift, scale, e = float(first.mean.mean()), first.scale, embedding.width
    support = data.oracle.teacher.support
    rows = data.oracle.targets(support[_farthest_first(embedding(NUMPY, support))], run)
    std = math.sqrt(np.median(rows.variance) + first.trainable_floor) / scale

    def embedded(x: Floats, *others: Floats) -> list[Tensor]:
        return [xp.constant(one) for one in (embedding(NUMPY, x), *others)]

    pool, groups, held_out = data.training_set(warm=False), data.groups(warm=False), data.validation
    variances = (pool.variance + first.trainable_floor) / scale**2
    points = embedded(pool.x, (pool.mean - shift) / scale, variances)
    joint = embedded(groups.x, fkl.whiteners(groups.correlation))
    at_rows, values = embedded(rows.x, (rows.mean - shift) / scale)

    def gp_of(weights: list[Tensor]) -> tuple[Tensor, _GP]:
        *layers, linear, moves, log_stds, (level, log_std, log_alpha, log_noise) = weights
        kernel = LearnedKernel(linear, as_layers(layers), "silu", log_alpha.exp(), OutputScaling())
        variance, residuals = torch.exp(2 * log_std), values + _VALUE_STEP * std * moves - level
        noise = std**2 * torch.exp(2 * log_noise + log_stds) + _LEAST_NOISE * variance
        return level, _GP(kernel, variance, at_rows, residuals, noise)

    def loss(weights: list[Tensor]) -> Tensor:
        (level, gp), (u, wanted, right) = gp_of(weights), batch_of(points, _BATCH, rng)
        members, whitener = batch_of(joint, _GROUPS_IN_A_BATCH, rng)
        mean, variance, correlation = gp.answers(xp, u, members)
        kl = fkl.marginal_kl((level + mean - wanted) / right.sqrt(), torch.log(variance / right))
        return kl.mean() + fkl.joint_kl(correlation, whitener)

    def check(weights: list[Floats]) -> Errors:
        level, gp = gp_of([xp.constant(weight) for weight in weights])
        mean, variance, _ = gp.answers(xp, embedded(held_out.points.x)[0], joint[0][:1])
        moments = shift + scale * xp.numpy(level + mean), scale**2 * xp.numpy(variance)
        return Errors(kl=max(held_out.mean_kls(*moments)))

    start = initial_matrices([e, *_WIDTHS, e], rng)
    start[-1] *= _HEAD_SCALE
    spread = math.sqrt(embedding(NUMPY, first.x).var(axis=0).sum()) or 1.0
    start += [np.eye(e) * _SPREAD / spread, *np.zeros((2, len(rows))), np.eye(4)[2]]
    schedule = Schedule.of(run.options.effort, warm=False)
    *layers, linear, _, _, last = descend(start, loss, check, None, schedule, xp, run).weights
    output = OutputScaling(shift=shift + scale * last[0], scale=scale * math.exp(last[1]))
    return LearnedKernel(linear, rounded(as_layers(layers)), "silu", math.exp(last[2]), output)


def _farthest_first(points: Floats) -> list[int]:
    """Choose rows by farthest-first traversal, since isolated ones have the deepest dips."""
    chosen, gap = [0], np.full(len(points), np.inf)
    while len(chosen) < _MOST_ROWS:
        gap = np.minimum(gap, NUMPY.squared_distance(points[chosen[-1:]], points)[0])
        if not gap.any():
            break
        chosen.append(int(gap.argmax()))
    return chosen
