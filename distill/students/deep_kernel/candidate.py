"""Trains a deep kernel on the functional KL.

Most posteriors that no spec can express are still a plain GP in some coordinates. So this student
is one: it learns the coordinates, and a position, a value and a noise for each inducing point.
"""

import math
from functools import cached_property, partial

import numpy as np
import torch

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats, Tensor
from distill.backends.threads import limit_threads
from distill.backends.torch_ops import TorchOps
from distill.gp.prior import OutputScaling
from distill.nn.layers import Layer
from distill.posterior.blend import Blend
from distill.posterior.deep_kernel import DeepKernelPosterior, FeatureMap
from distill.run import Run
from distill.runtime.graphs import operations_of
from distill.students.candidate import Attempt, Candidate
from distill.students.coordinates import embedding_for, farthest_first
from distill.students.deep_kernel.inducing_gp import InducingGP
from distill.students.deep_kernel.student import DeepKernelStudent
from distill.students.descent import EarlyStopping, Schedule, descend
from distill.students.distillation_data import DistillationData
from distill.students.projection import fallback
from distill.students.radial.fkl import joint_kl, marginal_kl, whiteners
from distill.students.radial.layers import as_layers, initial_matrices

_WIDTH, _DEPTH = 64, 2
# Each step factorises the inducing points' kernel matrix. With more points, a radial network is
# cheaper anyway.
_MOST_POINTS = 320
# The solves for a batch of this many points and groups take about as long as that factorisation.
_BATCH, _GROUPS_IN_A_BATCH = 192, 12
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
# Training goes on to between these multiples of the steps that met the KL. The KL is then still
# falling steeply, and the correlations may need longer yet.
_PATIENCE, _MOST_PATIENCE = 1.5, 3


class DeepKernelCandidate(Candidate):
    def __init__(self, data: DistillationData) -> None:
        oracle, first = data.oracle, data.first_targets
        self._data, self._xp = data, TorchOps(data.run.device)
        self._embedding = embedding_for(oracle, first.x)
        self._output = OutputScaling(shift=float(first.mean.mean()), scale=first.scale)
        support = oracle.teacher.support
        rows = farthest_first(self._embedding(NUMPY, support), 0, _MOST_POINTS)
        self._rows = oracle.targets(support[rows], data.run)
        self._std = math.sqrt(np.median(self._rows.variance) + first.trainable_floor) / first.scale

    @cached_property
    def operations(self) -> int:
        return operations_of(self._network(self._start), self._data.oracle.sampler.domain)

    def attempt(self, run: Run, *, is_last: bool) -> Attempt:
        data, run = self._data, run.part(0.0, 1.0, "training the network")
        with limit_threads(1):
            stopping = self._trained(run, is_last)

        def finish(run: Run) -> DeepKernelStudent:
            network = self._network(stopping.weights)
            return DeepKernelStudent(
                Blend(network, fallback(data.oracle, run), data.oracle.sampler.domain)
            )

        return Attempt(stopping.best, finish, stopping.curve)

    def _trained(self, run: Run, is_last: bool) -> EarlyStopping:
        schedule, validation = Schedule.of(run.options.effort, warm=False), self._data.validation
        stopping, loss = (
            EarlyStopping(schedule, self._xp, run),
            partial(self._loss, run.rng("batches")),
        )
        for step, weights in descend(self._start, loss, schedule, self._xp, run):
            network = self._network(weights)
            result = validation.evaluate(*network.moments(validation.points.x), run.options)
            done = result.met and (
                step >= _PATIENCE * stopping.first_met
                and validation.has_close_correlations(network, run.options)
            )
            stopping.record(step, weights, result, keep=done)
            if done or step >= _MOST_PATIENCE * stopping.first_met:
                break
            if not is_last and stopping.should_prune(step):
                break
        return stopping

    @cached_property
    def _start(self) -> list[Floats]:
        """The initial layers, linear map, pseudo-observations and hyperparameters."""
        options, rng = self._data.run.options, self._data.run.rng("warp")
        e, m = self._embedding.width, len(self._rows)
        layers = initial_matrices(
            [e, *[options.width or _WIDTH] * (options.depth or _DEPTH), e], rng
        )
        layers[-1] *= _LAST_LAYER_SCALE
        spread = (
            math.sqrt(self._embedding(NUMPY, self._data.first_targets.x).var(axis=0).sum()) or 1.0
        )
        each = np.zeros((m, e)), np.zeros(m), np.zeros(m)
        return [*layers, np.eye(e) * _SPREAD / spread, *each, np.array([0.0, 0.0, 1.0, 0.0])]

    def _parts(self, weights: list[Tensor]) -> tuple[FeatureMap, InducingGP]:
        *layers, linear, positions, values, log_stds, (mean, log_std, log_alpha, log_noise) = (
            weights
        )
        feature_map = FeatureMap(
            linear, as_layers(layers), self._data.run.options.activation or "silu"
        )
        u, usual = self._at_rows
        variance, noise = torch.exp(2 * log_std), self._std * torch.exp(log_noise + log_stds / 2)
        return feature_map, InducingGP(
            feature_map(self._xp, u) + _POSITION_STEP * positions,
            usual + _VALUE_STEP * self._std * values,
            noise.square() + _LEAST_NOISE * variance,
            mean,
            variance,
            log_alpha.exp(),
        )

    @cached_property
    def _at_rows(self) -> tuple[Tensor, Tensor]:
        u, mean = self._embedding(NUMPY, self._rows.x), self._rows.mean - self._output.shift
        return self._xp.constant(u), self._xp.constant(mean / self._output.scale)

    @cached_property
    def _examples(self) -> list[Tensor]:
        targets, output = self._data.training_set(warm=False).targets, self._output
        variance = (targets.variance + self._data.first_targets.trainable_floor) / output.scale**2
        u, mean = self._embedding(NUMPY, targets.x), (targets.mean - output.shift) / output.scale
        return [self._xp.constant(column) for column in (u, mean, np.log(variance))]

    @cached_property
    def _groups(self) -> list[Tensor]:
        groups = self._data.training_set(warm=False).groups
        columns = self._embedding(NUMPY, groups.x), whiteners(groups.correlation)
        return [self._xp.constant(column) for column in columns]

    def _loss(self, rng: np.random.Generator, weights: list[Tensor]) -> Tensor:
        def drawn(columns: list[Tensor], count: int) -> list[Tensor]:
            rows = torch.from_numpy(rng.integers(len(columns[0]), size=count)).to(xp.device)
            return [column[rows] for column in columns]

        xp, (feature_map, gp) = self._xp, self._parts(weights)
        u, wanted, log_variance = drawn(self._examples, _BATCH)
        groups, whitener = drawn(self._groups, _GROUPS_IN_A_BATCH)
        mean, variance, correlation = gp.answers(feature_map(xp, u), feature_map(xp, groups))
        marginal = marginal_kl(mean - wanted, variance.log(), log_variance)
        return marginal + joint_kl(correlation, whitener)

    def _network(self, weights: list[Tensor]) -> DeepKernelPosterior:
        """Build the posterior from these weights, rounded as they will be stored."""
        xp = self._xp
        feature_map, gp = self._parts([xp.constant(weight).float().double() for weight in weights])
        layers = tuple(Layer(*map(xp.numpy, layer)) for layer in feature_map.layers)
        feature_map = FeatureMap(xp.numpy(feature_map.linear), layers, feature_map.activation)
        return DeepKernelPosterior(self._embedding, feature_map, gp.posterior(xp, self._output))
