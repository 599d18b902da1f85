"""The radial networks that are worth trying for a teacher, and the training of one."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from distill.backends.threads import limit_threads
from distill.gp.prior import OutputScaling
from distill.nn.fixed_radial import LOG_VARIANCES
from distill.nn.layers import Layer
from distill.options import Options
from distill.posterior.radial_network import RadialNetwork
from distill.posterior.with_mean import KernelMean, WithMean
from distill.run import Run
from distill.runtime.graphs import operations_of
from distill.students.candidate import Attempt, Candidate
from distill.students.descent import Schedule
from distill.students.distillation_data import DistillationData
from distill.students.mean import fit_kernel_mean
from distill.students.oracle import TeacherOracle
from distill.students.projection import fallback
from distill.students.radial.centres import CentrePlacement
from distill.students.radial.correlations import train_correlations, untrained_correlations
from distill.students.radial.moments import MomentsTrainer
from distill.students.radial.student import RadialStudent

# These are widths and depths. Most variances need only the first, and the second is a last resort.
_NARROW, _WIDE = (48, 2), (128, 3)
# The smallest candidate has at least this many centres, and each has this many times the previous
# one's.
_FEWEST_CENTRES, _CENTRE_GROWTH = 128, 4
# All radial features together have at most this many numbers, so that an ONNX file stays under 4
# MB.
_MOST_RADIAL_WEIGHTS = 2**18


@dataclass(frozen=True, eq=False)
class RadialCandidate(Candidate):
    """A radial network and its kernel mean.

    Unless `warm`, the network's weights are placeholders.
    """

    data: DistillationData
    network: RadialNetwork
    mean: KernelMean
    warm: bool = False

    @cached_property
    def operations(self) -> int:
        return operations_of(WithMean(self.network, self.mean), self.data.oracle.sampler.domain)

    def attempt(self, run: Run, *, is_last: bool) -> Attempt:
        data, run = self.data, run.part(0.0, 1.0, "training the network")
        schedule = Schedule.of(run.options.effort, warm=self.warm)
        with limit_threads(1):
            trainer = MomentsTrainer(self.network, self.mean, self.warm, data, run)
            network, stopping = trainer.train(schedule, is_last=is_last)

        def finish(run: Run) -> RadialStudent:
            with limit_threads(1):
                part = run.part(0.0, 1.0, "training its correlations")
                complete = train_correlations(network, data, schedule, part)
            outer = fallback(data.oracle, run)
            return RadialStudent.of(complete, outer, self.mean, data.oracle.sampler.domain)

        return Attempt(stopping.best, finish, stopping.curve)


def radial_candidates(data: DistillationData) -> tuple[list[RadialCandidate], RadialCandidate]:
    """Return narrow candidates with ever more centres, and a wide one.

    If the options fix the shape, the wide one is the last narrow one.
    """
    (mean, enough), options = fit_kernel_mean(data), data.run.options
    placement = CentrePlacement(data.oracle, data.run)
    counts = [_most_centres(data.oracle, placement)]
    while counts[0] // _CENTRE_GROWTH >= _FEWEST_CENTRES:
        counts.insert(0, counts[0] // _CENTRE_GROWTH)

    def candidate(count: int, shape: tuple[int, int]) -> RadialCandidate:
        embedding, radial = placement.embedding, placement.radial(count)
        width, depth = _sized(shape, options)
        widths = [embedding.width + sum(part.width for part in radial), *[width] * depth, 2]
        network = RadialNetwork(
            embedding,
            radial,
            tuple(Layer(np.zeros((a, b)), np.zeros(b)) for a, b in pairwise(widths)),
            options.activation or "silu",
            None if enough else OutputScaling(),
            1.0,
            untrained_correlations(data.oracle, embedding.width),
        )
        return RadialCandidate(data, network, mean)

    narrow = [candidate(count, _NARROW) for count in counts]
    fixed = _sized(_WIDE, options) == _sized(_NARROW, options)
    return narrow, narrow[-1] if fixed else candidate(counts[-1], _WIDE)


def warm_start(student: RadialStudent, data: DistillationData) -> RadialCandidate | None:
    """Return a candidate with `student`'s weights and new centres, if the options allow."""
    old, options = student.network, data.run.options
    shape = (old.size, len(old.layers) - 1)
    if _sized(shape, options) != shape or options.activation not in (None, old.activation):
        return None
    placement = CentrePlacement(data.oracle, data.run, old)
    count = max(len(part.centres) for part in old.radial) + len(data.new_points)
    radial = placement.radial(min(count, _most_centres(data.oracle, placement)))
    mean = fit_kernel_mean(data, len(student.mean.points))[0]
    return RadialCandidate(data, replace(old, radial=radial), mean, warm=True)


def _most_centres(oracle: TeacherOracle, placement: CentrePlacement) -> int:
    weights = len(placement.radial(1)) * (placement.embedding.width + 1 + LOG_VARIANCES)
    return min(oracle.teacher.size, max(_MOST_RADIAL_WEIGHTS // weights, 1))


def _sized(shape: tuple[int, int], options: Options) -> tuple[int, int]:
    return options.width or shape[0], options.depth or shape[1]
