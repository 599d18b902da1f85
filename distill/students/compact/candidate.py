"""Trains a compact network on the functional KL."""

import math
from functools import cache, cached_property

import numpy as np
import torch

from distill.backends.ops import Tensor
from distill.backends.threads import limit_threads
from distill.backends.torch_ops import TorchOps
from distill.posterior.blend import Blend
from distill.posterior.compact_network import CompactNetwork
from distill.run import Run
from distill.runtime.graphs import operations_of
from distill.students.candidate import Attempt, Candidate
from distill.students.compact.fkl import FunctionalKL
from distill.students.compact.initialisation import (
    calibrate_variance,
    new_network,
    suits,
    warm_start,
    weights_of,
    with_weights,
)
from distill.students.compact.student import CompactStudent
from distill.students.descent import EarlyStopping, Schedule, descend
from distill.students.distillation_data import DistillationData
from distill.students.projection import fallback

# Training goes on to this multiple of the steps that met the KL, for the correlations to catch up.
_PATIENCE = 1.5
# Where the teacher's std is under the first share of the mean's range, the learning rate falls with
# the root of that ratio. The ratio counts as at least the second number.
_PRECISE, _MOST_PRECISE = 0.05, 0.03


class CompactCandidate(Candidate):
    """A compact network.

    It starts from `previous` if that has the shape that the options ask for.
    """

    def __init__(self, data: DistillationData, previous: CompactNetwork | None = None) -> None:
        self._data, self.warm = data, bool(previous and suits(previous, data.run.options))
        if previous and self.warm:
            self._start = warm_start(previous, data.new_points)
        else:
            self._start = new_network(data.oracle, data.first_targets, data.run)

    @cached_property
    def operations(self) -> int:
        return operations_of(self._start, self._data.oracle.sampler.domain)

    def attempt(self, run: Run, *, is_last: bool) -> Attempt:
        data, run = self._data, run.part(0.0, 1.0, "training the network")
        with limit_threads(1):
            stopping = self._trained(run, is_last)

        def finish(run: Run) -> CompactStudent:
            network = calibrate_variance(
                with_weights(self._start, stopping.weights), data.first_targets
            )
            outer = fallback(data.oracle, run)
            return CompactStudent(Blend(network, outer, data.oracle.sampler.domain))

        return Attempt(stopping.best, finish, stopping.curve)

    def _trained(self, run: Run, is_last: bool) -> EarlyStopping:
        data, start, options = self._data, self._start, run.options
        xp, rng = TorchOps(run.device, torch.float32), run.rng("batches")
        schedule = Schedule.of(options.effort, warm=self.warm)
        share = np.clip(data.first_targets.precision / _PRECISE, _MOST_PRECISE, 1)
        schedule = schedule._replace(rate=schedule.rate * math.sqrt(share))
        training_set = data.training_set(warm=self.warm)
        kl = cache(lambda: FunctionalKL(start, training_set.with_means, training_set.groups, xp))
        stopping, validation = EarlyStopping(schedule, xp, run), data.validation

        def loss(weights: list[Tensor]) -> Tensor:
            return kl()(with_weights(start, weights), rng)

        for step, weights in descend(weights_of(start), loss, schedule, xp, run):
            network = with_weights(start, [xp.numpy(weight) for weight in weights])
            mean, variance = network.moments(validation.points.x)
            result = validation.evaluate(mean, variance, options)
            done = result.met and (
                step >= _PATIENCE * stopping.first_met
                or validation.has_close_correlations(network, options)
            )
            stopping.record(step, weights, result, keep=done)
            if done or (not is_last and stopping.should_prune(step)):
                break
        return stopping
