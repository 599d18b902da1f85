"""The anchored networks that are worth trying for a teacher, and training one of them."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from distill.backends.threads import limit_threads
from distill.gp.prior import OutputScaling
from distill.options import Options
from distill.posterior.anchored import AnchoredNetwork
from distill.posterior.layers import Layer
from distill.posterior.mean_units import MeanUnits, Shifted
from distill.posterior.nearness import MARKS
from distill.run import Run
from distill.runtime.graphs import operations_of
from distill.students.anchored.correlations import untrained_correlations, with_correlations
from distill.students.anchored.landmarks import Landmarks
from distill.students.anchored.moments import MomentsTrainer
from distill.students.anchored.student import AnchoredStudent
from distill.students.course import Course
from distill.students.descent import Budget
from distill.students.mean import mean_units
from distill.students.plan import Plan, Result
from distill.students.projection import fallback
from distill.students.scorer import Scorer

_NARROW, _WIDE = (48, 2), (128, 3)  # Width and depth: what most variances need, and a last resort.
_FEWEST_UNITS, _MORE_UNITS = 128, 4  # Radial units. Each plan has so many times the last's.
_MOST_RADIAL_WEIGHTS = 2**18  # Over all parts, so that an ONNX file stays under 4 MB.


@dataclass(frozen=True, eq=False)
class AnchoredPlan(Plan):
    """Unless `warm`, only the shapes of the network's layers count."""

    course: Course
    network: AnchoredNetwork
    mean: MeanUnits
    warm: bool = False

    @cached_property
    def operations(self) -> int:
        return operations_of(Shifted(self.network, self.mean), self.course.scorer.sampler.box)

    def attempt(self, run: Run, *, last_hope: bool) -> Result:
        course, run = self.course, run.part(0.0, 1.0, "training the network")
        budget = Budget.of(run.options.effort, warm=self.warm)
        with limit_threads(1):
            trainer = MomentsTrainer(self.network, self.mean, self.warm, course, run)
            network, watch = trainer.train(budget, last_hope=last_hope)

        def finish(run: Run) -> AnchoredStudent:
            with limit_threads(1):
                part = run.part(0.0, 1.0, "training its correlations")
                whole = with_correlations(network, course, budget, part)
            outer = fallback(course.scorer, run)
            return AnchoredStudent.of(whole, outer, self.mean, course.scorer.sampler.box)

        return Result(watch.standing, finish, watch.curve)


def anchored_plans(course: Course) -> tuple[list[AnchoredPlan], AnchoredPlan]:
    """Narrow ones with ever more radial units; and a wide one, unless the options fix the shape."""
    (mean, enough), options = mean_units(course), course.run.options
    landmarks = Landmarks(course.scorer, course.run)
    counts = [_most_units(course.scorer, landmarks)]
    while counts[0] // _MORE_UNITS >= _FEWEST_UNITS:
        counts.insert(0, counts[0] // _MORE_UNITS)

    def plan(count: int, shape: tuple[int, int]) -> AnchoredPlan:
        embedding, nearness = landmarks.embedding, landmarks.nearness(count)
        width, depth = _sized(shape, options)
        widths = [embedding.width + sum(part.width for part in nearness), *[width] * depth, 2]
        network = AnchoredNetwork(
            embedding,
            nearness,
            tuple(Layer(np.zeros((a, b)), np.zeros(b)) for a, b in pairwise(widths)),
            options.activation or "silu",
            None if enough else OutputScaling(),
            1.0,
            untrained_correlations(course.scorer, embedding.width),
        )
        return AnchoredPlan(course, network, mean)

    narrow = [plan(count, _NARROW) for count in counts]
    fixed = _sized(_WIDE, options) == _sized(_NARROW, options)
    return narrow, narrow[-1] if fixed else plan(counts[-1], _WIDE)


def continuing(student: AnchoredStudent, course: Course) -> AnchoredPlan | None:
    """With `student`'s weights, and units for today's rows. None if the options forbid it."""
    old, options = student.network, course.run.options
    shape = (old.size, len(old.layers) - 1)
    if _sized(shape, options) != shape or options.activation not in (None, old.activation):
        return None
    landmarks = Landmarks(course.scorer, course.run, old)
    count = max(len(part.centres) for part in old.nearness) + len(course.news)
    nearness = landmarks.nearness(min(count, _most_units(course.scorer, landmarks)))
    mean = mean_units(course, len(student.mean.points))[0]
    return AnchoredPlan(course, replace(old, nearness=nearness), mean, warm=True)


def _most_units(scorer: Scorer, landmarks: Landmarks) -> int:
    weights = len(landmarks.nearness(1)) * (landmarks.embedding.width + 1 + MARKS)
    return min(scorer.teacher.size, max(_MOST_RADIAL_WEIGHTS // weights, 1))


def _sized(shape: tuple[int, int], options: Options) -> tuple[int, int]:
    return options.width or shape[0], options.depth or shape[1]
