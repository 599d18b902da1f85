"""The networks that are worth trying for a teacher, and training one of them."""

import math
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from distill.backends.threads import torch_threads
from distill.gp.prior import OutputScaling
from distill.options import Effort
from distill.posterior.box import Box
from distill.posterior.layers import Layer
from distill.posterior.mean_units import MeanUnits, Shifted
from distill.posterior.nearness import MARKS, Nearness
from distill.posterior.network import NetworkPosterior
from distill.run import Run
from distill.runtime.graphs import operations_of
from distill.students.course import Course
from distill.students.network import NetworkStudent
from distill.students.neural.correlations import untrained_correlations, with_correlations
from distill.students.neural.descent import Budget
from distill.students.neural.landmarks import Landmarks
from distill.students.neural.mean import mean_units
from distill.students.neural.moments import MomentsTrainer, Trained
from distill.students.projection import fallback

_STEPS: dict[Effort, int] = {"fast": 1_000, "balanced": 4_000, "thorough": 16_000}
_RATE = 1e-2  # About the largest at which SOAP is steady on every teacher.
_WARM_SHARE = 1 / 4  # Of the steps and of the rate, for a network that has little left to learn.
# Width and depth: for the variance alone, and for the mean too or a variance that needs more.
_NARROW, _WIDE = (48, 2), (128, 3)
_FEWEST_UNITS, _MORE_UNITS = 128, 4  # Radial units. Each try has so many times as many as the last.
_UNITS_BESIDE_A_LEARNED_MEAN = 512  # They then cost about half of what the wide layers do.
_MOST_RADIAL_WEIGHTS = 2**18  # Over all parts, so that an ONNX file stays under 4 MB.


@dataclass(frozen=True, eq=False)
class Plan:
    """A network before its training. Without `mean`, it has to learn the mean itself."""

    network: NetworkPosterior
    mean: MeanUnits | None
    warm: bool = False

    def operations(self, box: Box) -> int:
        return operations_of(Shifted(self.network, self.mean) if self.mean else self.network, box)

    def train(self, course: Course, run: Run, *, last_hope: bool) -> Trained:
        budget = self._budget(run)
        if self.mean is None:  # Where the std is a tiny share of the mean's range, steps must be.
            precision = np.clip(course.first.precision / 0.05, 0.03, 1)
            budget = budget._replace(rate=budget.rate * math.sqrt(precision))
        with one_thread():
            trainer = MomentsTrainer(self.network, self.mean, self.warm, course, run)
            return trainer.train(budget, last_hope=last_hope)

    def finished(self, network: NetworkPosterior, course: Course, run: Run) -> NetworkStudent:
        """From the network that `train` gave."""
        with one_thread():
            network = with_correlations(network, course, self._budget(run), run)
        scorer = course.scorer
        return NetworkStudent.of(network, fallback(scorer, run), self.mean, scorer.sampler.box)

    def _budget(self, run: Run) -> Budget:
        share = _WARM_SHARE if self.warm else 1
        return Budget(int(share * _STEPS[run.options.effort]), share * _RATE)


def one_thread() -> AbstractContextManager[None]:
    """The matrices are small: a second thread gains little, and costs tenfold on a busy machine."""
    return torch_threads(1)


class Planner:
    def __init__(self, course: Course) -> None:
        self._course, self._options = course, course.run.options
        self._landmarks = Landmarks(course.scorer, course.run)

    def smallest(self) -> Plan:
        """It costs no more than any of `plans`, and is known without asking the teacher."""
        return Plan(self._network(self._landmarks.nearness(1), _NARROW), None)

    def plans(self) -> list[Plan]:
        """Ever more radial units beside the mean's units, and then more layers too."""
        mean, landmarks = mean_units(self._course), self._landmarks
        counts = [self._most_units]
        while counts[0] // _MORE_UNITS >= _FEWEST_UNITS:
            counts.insert(0, counts[0] // _MORE_UNITS)
        units = [landmarks.nearness(count) for count in counts]
        plans = [Plan(self._network(nearness, _NARROW), mean) for nearness in units]
        if self._sized(_WIDE) != self._sized(_NARROW):
            plans.append(Plan(self._network(units[-1], _WIDE), mean))
        few = landmarks.nearness(min(_UNITS_BESIDE_A_LEARNED_MEAN, counts[-1]))
        alone, box = Plan(self._network(few, _WIDE), None), self._course.scorer.sampler.box
        return [alone] * (alone.operations(box) < plans[len(units) - 1].operations(box)) + plans

    def continuing(self, student: NetworkStudent) -> Plan | None:
        """With `student`'s weights, and units for today's rows. None if the options forbid it."""
        course, old, options = self._course, student.network, self._options
        shape = (old.size, len(old.layers) - 1)
        if self._sized(shape) != shape or options.activation not in (None, old.activation):
            return None
        count = max(len(part.centres) for part in old.nearness) + len(course.news)
        count = min(count, self._most_units)
        network = replace(old, nearness=Landmarks(course.scorer, course.run, old).nearness(count))
        mean = mean_units(course, len(student.mean.points)) if student.mean else None
        return Plan(network, mean, warm=True)

    @cached_property
    def _most_units(self) -> int:
        weights = len(self._landmarks.nearness(1)) * (self._landmarks.embedding.width + 1 + MARKS)
        return min(self._course.scorer.teacher.size, max(_MOST_RADIAL_WEIGHTS // weights, 1))

    def _sized(self, shape: tuple[int, int]) -> tuple[int, int]:
        return self._options.width or shape[0], self._options.depth or shape[1]

    def _network(self, nearness: tuple[Nearness, ...], shape: tuple[int, int]) -> NetworkPosterior:
        embedding, (width, depth) = self._landmarks.embedding, self._sized(shape)
        widths = [embedding.width + sum(part.width for part in nearness), *[width] * depth, 2]
        return NetworkPosterior(
            embedding,
            nearness,
            tuple(Layer(np.zeros((a, b)), np.zeros(b)) for a, b in pairwise(widths)),
            self._options.activation or "silu",
            OutputScaling(),
            1.0,
            untrained_correlations(self._course.scorer, embedding.width),
        )
