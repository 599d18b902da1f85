"""Train a compact network on the functional KL, until it meets the target or cannot."""

import math
from functools import cache, cached_property

import numpy as np
import torch

from distill.backends.ops import Tensor
from distill.backends.threads import limit_threads
from distill.backends.torch_ops import TorchOps
from distill.posterior.blend import Blend
from distill.posterior.compact import CompactNetwork
from distill.run import Run
from distill.runtime.graphs import operations_of
from distill.students.compact.fkl import FunctionalKL
from distill.students.compact.start import (
    continued,
    new_network,
    suits,
    weights_of,
    widened,
    with_weights,
)
from distill.students.compact.student import CompactStudent
from distill.students.course import Course
from distill.students.descent import Budget, Watch, descend
from distill.students.plan import Plan, Result
from distill.students.projection import fallback

_PATIENCE = 1.5  # Times the steps that met the target, for the correlations to catch up.
# Where the teacher's std is under this share of the mean's range, the rate falls with its root, but
# to no less than for the second share of it.
_PRECISE, _MOST_PRECISE = 0.05, 0.03


class CompactPlan(Plan):
    """`previous` is a network to go on from, if it suits the options."""

    def __init__(self, course: Course, previous: CompactNetwork | None = None) -> None:
        self._course, self.warm = course, bool(previous and suits(previous, course.run.options))
        if previous and self.warm:
            self._start = continued(previous, course.news)
        else:
            self._start = new_network(course.scorer, course.first, course.run)

    @cached_property
    def operations(self) -> int:
        return operations_of(self._start, self._course.scorer.sampler.box)

    def attempt(self, run: Run, *, last_hope: bool) -> Result:
        course, run = self._course, run.part(0.0, 1.0, "training the network")
        with limit_threads(1):
            watch = self._trained(run, last_hope)

        def finish(run: Run) -> CompactStudent:
            network = widened(with_weights(self._start, watch.weights), course.first)
            outer = fallback(course.scorer, run)
            return CompactStudent(Blend(network, outer, course.scorer.sampler.box))

        return Result(watch.standing, finish, watch.curve)

    def _trained(self, run: Run, last_hope: bool) -> Watch:
        course, start, options = self._course, self._start, run.options
        xp, rng = TorchOps(run.device, torch.float32), run.rng("batches")
        budget = Budget.of(options.effort, warm=self.warm)
        share = np.clip(course.first.precision / _PRECISE, _MOST_PRECISE, 1)
        budget = budget._replace(rate=budget.rate * math.sqrt(share))
        lessons = course.lessons(warm=self.warm)
        kl = cache(lambda: FunctionalKL(start, lessons.with_means, lessons.groups, xp))
        watch, validation = Watch(budget, xp, run), course.validation

        def loss(weights: list[Tensor]) -> Tensor:
            return kl()(with_weights(start, weights), rng)

        for step, weights in descend(weights_of(start), loss, budget, xp, run):
            network = with_weights(start, [xp.numpy(weight) for weight in weights])
            mean, variance = network.moments(validation.points.x)
            standing = validation.standing(mean, variance, options)
            done = standing.met and (
                step >= _PATIENCE * watch.first_met or validation.correlated(network, options)
            )
            watch.note(step, weights, standing, keep=done)
            if done or (not last_hope and watch.hopeless(step)):
                break
        return watch
