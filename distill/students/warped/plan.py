"""Train a warped network on the functional KL.

Most posteriors that no spec can express are still a plain GP in some coordinates. So this student
is one: it learns the coordinates, and a place, a value and a noise for each of its units.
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
from distill.posterior.blend import Blend
from distill.posterior.layers import Layer
from distill.posterior.warped import Warp, WarpedNetwork
from distill.run import Run
from distill.runtime.graphs import operations_of
from distill.students.anchored.fkl import joint_kl, marginal_kl, whiteners
from distill.students.anchored.layers import as_layers, first_matrices
from distill.students.coordinates import embedding_for, farthest_first
from distill.students.course import Course
from distill.students.descent import Budget, Watch, descend
from distill.students.plan import Plan, Result
from distill.students.projection import fallback
from distill.students.warped.student import WarpedStudent
from distill.students.warped.units import Units

_WIDTH, _DEPTH = 64, 2
_MOST_UNITS = 320  # A step factorises their matrix. With more, an anchored network is cheaper too.
_BATCH, _GROUPS_IN_A_BATCH = 192, 12  # Their solves then take about as long as that factor.
_QUIET = 0.02  # Of the last layer's weights, so that the warp starts almost straight.
_SPREAD = 1.5  # Lengthscales: how far the points start from their centre, as in a usual fit.
_PLACE_UNIT = 0.1  # Of a lengthscale. Most units belong on their rows, so they move slowly.
_VALUE_UNIT = 3.0  # Of the teacher's std at its rows: about how far a row is from its mean.
_LEAST_NOISE = 1e-10  # Of the prior's variance, so that the units' matrix always has a factor.
# Times the steps that met the target: the KL is then still falling steeply, and the correlations
# may need longer yet.
_PATIENCE, _MOST_PATIENCE = 1.5, 3


class WarpedPlan(Plan):
    def __init__(self, course: Course) -> None:
        scorer, first = course.scorer, course.first
        self._course, self._xp = course, TorchOps(course.run.device)
        self._embedding = embedding_for(scorer, first.x)
        self._output = OutputScaling(shift=float(first.mean.mean()), scale=first.scale)
        support = scorer.teacher.support
        rows = farthest_first(self._embedding(NUMPY, support), 0, _MOST_UNITS)
        self._rows = scorer.targets(support[rows], course.run)
        self._std = math.sqrt(np.median(self._rows.variance) + first.trainable_floor) / first.scale

    @cached_property
    def operations(self) -> int:
        return operations_of(self._network(self._start), self._course.scorer.sampler.box)

    def attempt(self, run: Run, *, last_hope: bool) -> Result:
        course, run = self._course, run.part(0.0, 1.0, "training the network")
        with limit_threads(1):
            watch = self._trained(run, last_hope)

        def finish(run: Run) -> WarpedStudent:
            network = self._network(watch.weights)
            return WarpedStudent(
                Blend(network, fallback(course.scorer, run), course.scorer.sampler.box)
            )

        return Result(watch.standing, finish, watch.curve)

    def _trained(self, run: Run, last_hope: bool) -> Watch:
        budget, validation = Budget.of(run.options.effort, warm=False), self._course.validation
        watch, loss = Watch(budget, self._xp, run), partial(self._loss, run.rng("batches"))
        for step, weights in descend(self._start, loss, budget, self._xp, run):
            network = self._network(weights)
            standing = validation.standing(*network.moments(validation.points.x), run.options)
            done = standing.met and (
                step >= _PATIENCE * watch.first_met and validation.correlated(network, run.options)
            )
            watch.note(step, weights, standing, keep=done)
            if done or step >= _MOST_PATIENCE * watch.first_met:
                break
            if not last_hope and watch.hopeless(step):
                break
        return watch

    @cached_property
    def _start(self) -> list[Floats]:
        """The layers, the straight part, each unit's place, value and noise, and what all share."""
        options, rng = self._course.run.options, self._course.run.rng("warp")
        e, m = self._embedding.width, len(self._rows)
        layers = first_matrices([e, *[options.width or _WIDTH] * (options.depth or _DEPTH), e], rng)
        layers[-1] *= _QUIET
        spread = math.sqrt(self._embedding(NUMPY, self._course.first.x).var(axis=0).sum()) or 1.0
        each = np.zeros((m, e)), np.zeros(m), np.zeros(m)
        return [*layers, np.eye(e) * _SPREAD / spread, *each, np.array([0.0, 0.0, 1.0, 0.0])]

    def _parts(self, weights: list[Tensor]) -> tuple[Warp, Units]:
        *layers, linear, places, values, log_stds, (mean, log_std, log_alpha, log_noise) = weights
        warp = Warp(linear, as_layers(layers), self._course.run.options.activation or "silu")
        u, usual = self._at_rows
        variance, noise = torch.exp(2 * log_std), self._std * torch.exp(log_noise + log_stds / 2)
        return warp, Units(
            warp(self._xp, u) + _PLACE_UNIT * places,
            usual + _VALUE_UNIT * self._std * values,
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
        targets, output = self._course.lessons(warm=False).targets, self._output
        variance = (targets.variance + self._course.first.trainable_floor) / output.scale**2
        u, mean = self._embedding(NUMPY, targets.x), (targets.mean - output.shift) / output.scale
        return [self._xp.constant(column) for column in (u, mean, np.log(variance))]

    @cached_property
    def _groups(self) -> list[Tensor]:
        groups = self._course.lessons(warm=False).groups
        columns = self._embedding(NUMPY, groups.x), whiteners(groups.correlation)
        return [self._xp.constant(column) for column in columns]

    def _loss(self, rng: np.random.Generator, weights: list[Tensor]) -> Tensor:
        def drawn(columns: list[Tensor], count: int) -> list[Tensor]:
            rows = torch.from_numpy(rng.integers(len(columns[0]), size=count)).to(xp.device)
            return [column[rows] for column in columns]

        xp, (warp, units) = self._xp, self._parts(weights)
        u, wanted, log_variance = drawn(self._examples, _BATCH)
        groups, whitener = drawn(self._groups, _GROUPS_IN_A_BATCH)
        mean, variance, correlation = units.answers(warp(xp, u), warp(xp, groups))
        marginal = marginal_kl(mean - wanted, variance.log(), log_variance)
        return marginal + joint_kl(correlation, whitener)

    def _network(self, weights: list[Tensor]) -> WarpedNetwork:
        """With its layers rounded as they are stored."""
        xp = self._xp
        warp, units = self._parts([xp.constant(weight).float().double() for weight in weights])
        layers = tuple(Layer(*map(xp.numpy, layer)) for layer in warp.layers)
        warp = Warp(xp.numpy(warp.linear), layers, warp.activation)
        return WarpedNetwork(self._embedding, warp, units.posterior(xp, self._output))
