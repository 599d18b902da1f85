"""Learns a kernel for a teacher that has none, by fitting a small GP to it on the functional KL.

Most posteriors that no spec can express are still a plain GP in some coordinates. So this learns
the coordinates, and a position, a value and a noise for each of some pseudo-observations.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats, Ops, Tensor
from distill.backends.torch_ops import TorchOps
from distill.gp.prior import OutputScaling
from distill.nn.layers import Layer
from distill.posterior.base import VARIANCE_FLOOR
from distill.posterior.deep_kernel import DeepKernelPosterior, FeatureMap, deep_kernel_prior
from distill.posterior.kernel import KernelPosterior
from distill.posterior.whitening import whiten_prior
from distill.students import fkl
from distill.students.coordinates import embedding_for, farthest_first
from distill.students.descent import batch_of
from distill.students.distillation_data import DistillationData
from distill.students.targets import Targets
from distill.students.training import Trainer
from distill.students.weights import as_layers, initial_matrices

_WIDTH, _DEPTH = 64, 2
_MOST_POINTS = 320  # Each step factorises their kernel matrix, so there are at most this many.
_GROUPS_IN_A_BATCH = 12
# Its points have no slopes, which would cost a query for each input, so it gets this many times more.
_MORE_POINTS = 4
# The last layer starts this small, so that the feature map starts almost linear.
_LAST_LAYER_SCALE = 0.02
_SPREAD = 1.5  # The points start this many lengthscales from their centre, as in a typical fit.
# Positions are learned in this share of a lengthscale. Most belong on their rows, so they move
# slowly.
_POSITION_STEP = 0.1
# Values are learned in this many of the teacher's stds at its rows, which is about a residual's
# size.
_VALUE_STEP = 3.0
# The noise is at least this share of the prior's variance, so the kernel matrix has a factor.
_LEAST_NOISE = 1e-10


class _InducingGP(NamedTuple):
    """The pseudo-observations `points`, `values` and `noise`, and the GP's hyperparameters."""

    points: Tensor
    values: Tensor
    noise: Tensor
    mean: Tensor
    variance: Tensor
    alpha: Tensor

    def answers(self, z: Tensor, groups: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the mean and the variance at `z`, and the correlations within `groups`."""
        m, n = len(self.points), len(z)
        kernel = self._kernel(torch.cat([self.points, z, groups.flatten(0, 1)]), self.points)
        factor = torch.linalg.cholesky_ex(kernel[:m] + torch.diag(self.noise)).L
        right = torch.cat([kernel[m:], self.values[None] - self.mean])
        solved = torch.linalg.solve_triangular(factor, right.T, upper=False).T
        single, grouped, weights = (
            solved[:n],
            solved[n:-1].unflatten(0, groups.shape[:2]),
            solved[-1],
        )
        floor = VARIANCE_FLOOR * self.variance
        variance = (self.variance - single.square().sum(1)).clamp(min=floor)
        covariance = self._kernel(groups, groups) - grouped @ grouped.mT
        std = covariance.diagonal(dim1=1, dim2=2).clamp(min=floor).sqrt()
        return self.mean + single @ weights, variance, covariance / std[:, None] / std[..., None]

    def posterior(self, xp: Ops, standard: OutputScaling) -> KernelPosterior:
        """Convert this GP to a `KernelPosterior`, with the standardisation undone."""
        points, values, noise, mean, variance, alpha = map(xp.numpy, self)
        shift, scale = standard.shift, standard.scale
        output = OutputScaling(shift=shift + scale * mean, scale=scale * variance**0.5)
        prior = deep_kernel_prior(points.shape[1], float(alpha), output)
        whitener, noise = whiten_prior(prior, points, scale**2 * noise)
        weights = scale * (values - mean) @ whitener
        return KernelPosterior(prior, points, noise, whitener, weights, whitener[:, :0])

    def _kernel(self, a: Tensor, b: Tensor) -> Tensor:
        """Evaluate the kernel of `deep_kernel_prior`.

        Expanding the square makes autograd far cheaper.
        """
        squared = a.square().sum(-1)[..., None] + b.square().sum(-1)[..., None, :] - 2 * a @ b.mT
        decay = torch.log1p(squared.clamp(min=0) / (2 * self.alpha))
        return self.variance * torch.exp(-self.alpha * decay)


class KernelTrainer(Trainer):
    sets_correlations = True

    def __init__(self, data: DistillationData) -> None:
        super().__init__(data, TorchOps(data.run.device))
        oracle, first = data.oracle, data.first_targets
        self._embedding = embedding_for(oracle, first.x)
        self._output = OutputScaling(shift=float(first.mean.mean()), scale=first.scale)
        support = oracle.teacher.support
        rows = farthest_first(self._embedding(NUMPY, support), 0, _MOST_POINTS)
        self._rows = oracle.targets(support[rows], data.run)
        self._std = math.sqrt(np.median(self._rows.variance) + first.trainable_floor) / first.scale

    def start(self) -> list[Floats]:
        """Return the initial layers, linear map, pseudo-observations and hyperparameters."""
        options, rng = self.data.run.options, self.data.run.rng("warp")
        e, m = self._embedding.width, len(self._rows)
        layers = initial_matrices(
            [e, *[options.width or _WIDTH] * (options.depth or _DEPTH), e], rng
        )
        layers[-1] *= _LAST_LAYER_SCALE
        spread = (
            math.sqrt(self._embedding(NUMPY, self.data.first_targets.x).var(axis=0).sum()) or 1.0
        )
        each = np.zeros((m, e)), np.zeros(m), np.zeros(m)
        return [*layers, np.eye(e) * _SPREAD / spread, *each, np.array([0.0, 0.0, 1.0, 0.0])]

    def _parts(self, weights: list[Tensor]) -> tuple[FeatureMap, _InducingGP]:
        *layers, linear, positions, values, log_stds, (mean, log_std, log_alpha, log_noise) = (
            weights
        )
        feature_map = FeatureMap(
            linear, as_layers(layers), self.data.run.options.activation or "silu"
        )
        u, usual = self._at_rows
        variance, noise = torch.exp(2 * log_std), self._std * torch.exp(log_noise + log_stds / 2)
        return feature_map, _InducingGP(
            feature_map(self.xp, u) + _POSITION_STEP * positions,
            usual + _VALUE_STEP * self._std * values,
            noise.square() + _LEAST_NOISE * variance,
            mean,
            variance,
            log_alpha.exp(),
        )

    @cached_property
    def _at_rows(self) -> tuple[Tensor, Tensor]:
        u, mean = self._embedding(NUMPY, self._rows.x), self._rows.mean - self._output.shift
        return self.xp.constant(u), self.xp.constant(mean / self._output.scale)

    @cached_property
    def _groups(self) -> list[Tensor]:
        groups = self.data.groups(warm=False)
        columns = self._embedding(NUMPY, groups.x), fkl.whiteners(groups.correlation)
        return [self.xp.constant(column) for column in columns]

    def training_set(self) -> Targets:
        return self.data.targets(_MORE_POINTS * self.data.count(warm=False), "kernel's points")

    def examples(self, targets: Targets) -> list[Floats]:
        shift, scale = self._output.shift, self._output.scale
        variance = (targets.variance + self.data.first_targets.trainable_floor) / scale**2
        return [self._embedding(NUMPY, targets.x), (targets.mean - shift) / scale, variance]

    def loss(self, weights: list[Tensor], batch: list[Tensor], rng: np.random.Generator) -> Tensor:
        xp, (feature_map, gp), (u, wanted, right) = self.xp, self._parts(weights), batch
        groups, whitener = batch_of(self._groups, _GROUPS_IN_A_BATCH, rng)
        mean, variance, correlation = gp.answers(feature_map(xp, u), feature_map(xp, groups))
        marginal = fkl.marginal_kl((mean - wanted) / right.sqrt(), torch.log(variance / right))
        return marginal + fkl.joint_kl(correlation, whitener)

    def posterior(self, weights: list[Floats]) -> DeepKernelPosterior:
        xp = self.xp
        feature_map, gp = self._parts([xp.constant(weight).float().double() for weight in weights])
        layers = tuple(Layer(*map(xp.numpy, layer)) for layer in feature_map.layers)
        feature_map = FeatureMap(xp.numpy(feature_map.linear), layers, feature_map.activation)
        return DeepKernelPosterior(self._embedding, feature_map, gp.posterior(xp, self._output))
