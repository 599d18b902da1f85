"""Choose a student: the one that meets the target with the fewest operations a point."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from distill.backends.ops import Floats
from distill.options import Options
from distill.run import Run
from distill.runtime.graphs import operations_of
from distill.students.anchored.plans import anchored_plans, continuing
from distill.students.anchored.student import AnchoredStudent
from distill.students.base import Student
from distill.students.compact.plan import CompactPlan
from distill.students.compact.student import CompactStudent
from distill.students.course import Course
from distill.students.descent import Curve
from distill.students.kernel import KernelStudent
from distill.students.kernel_plans import kernel_operations, kernel_plans
from distill.students.mean import mean_units
from distill.students.plan import Plan, Result
from distill.students.projection import SIZES, whole
from distill.students.scorer import Scorer
from distill.students.shared import SharedStudent
from distill.students.warped.plan import WarpedPlan
from distill.teachers.shared import SharedTeacher

# A student is worth its error, and the time to try it, only if it saves a third of the operations
# of the next one that is surer to succeed.
_WORTHWHILE = 2 / 3
# A compact network takes about so many at the least, and no anchored one is much cheaper.
_LEAST_OF_A_NETWORK = 80_000
_SCORING, _ATTEMPTS = 0.1, 0.8  # The shares of the time by which each is done.


@dataclass(frozen=True)
class Previous:
    """The student that is being replaced, its options, and the points that it had not seen."""

    student: Student[Any]
    options: Options
    news: Floats


def choose_student(
    scorer: Scorer, previous: Previous | None, run: Run, shared: SharedTeacher | None = None
) -> tuple[Student[Any], Curve]:
    """For the scorer's teacher, or for the `shared` one whose `unit` that is."""
    if (rows := scorer.teacher.rows) and not len(rows.y):
        return KernelStudent(whole(scorer)), ()  # A prior takes its scale from the first rows.
    news = previous.news if previous else scorer.teacher.support[:0]
    scoring = run.part(0.0, _SCORING, "scoring measurement points")
    course = Course(scorer, news, replace(scoring, deadline=run.at(_ATTEMPTS / 2)))
    student, curve = _cheapest(course, previous, run)
    if shared:
        student = SharedStudent.of(student, mean_units(course, of=shared.mean)[0], shared.scales)
    return student, curve


def _cheapest(course: Course, previous: Previous | None, run: Run) -> tuple[Student[Any], Curve]:
    """Plans are tried from the cheapest up. If none meets the target, the closest is kept."""
    ladder = _Ladder(course, previous)
    results, done, timed = list[Result](), _SCORING, replace(run, deadline=run.at(_ATTEMPTS))
    for plan, last_hope in ladder.plans():
        # Nobody knows how many will be needed, so each has half of the progress that is left.
        part, done = timed.part(done, (done + _ATTEMPTS) / 2), (done + _ATTEMPTS) / 2
        if result := plan.attempt(part, last_hope=last_hope):
            results.append(result)
        if results and (results[-1].standing.passes or timed.out_of_time):
            break
    best = min(results, key=lambda one: (not one.standing.passes, one.standing.kl), default=None)
    if best is None or (ladder.ends_whole and not best.standing.passes):
        return KernelStudent(whole(course.scorer)), ()
    return best.finish(run.part(_ATTEMPTS, 1.0)), best.curve


class _Ladder:
    """`ends_whole` says that the teacher itself may serve, if no plan succeeds."""

    def __init__(self, course: Course, previous: Previous | None) -> None:
        self._course, self._features = course, course.run.options.features
        scorer, teacher = course.scorer, course.scorer.teacher
        self._previous = previous.student.trained if previous else None
        if teacher.prior is None and self._features == "auto":
            self._features = "neural"  # Kernel features hold a variance only with its own kernel.
        self.ends_whole = (
            self._features != "neural" and teacher.prior is not None and teacher.size <= SIZES[-1]
        )
        self._least, self._most = 0.0, math.inf
        if self.ends_whole:
            rank = teacher.units.factor.shape[1] if teacher.units else teacher.size
            self._most = _WORTHWHILE * kernel_operations(scorer, teacher.size, rank)
        if previous and previous.options == course.run.options:
            # A few more rows will not have made enough of a plan that lost the last time.
            self._least = _WORTHWHILE * operations_of(
                previous.student.trained.posterior, scorer.sampler.box
            )

    def plans(self) -> Iterator[tuple[Plan, bool]]:
        """Each with whether it is the last hope. Nothing is prepared before it is needed."""
        kernels = []
        if self._features != "neural":
            least = min(self._least, kernel_operations(self._course.scorer, SIZES[-1], 0))
            kernels = kernel_plans(self._course, least, self._most)
        if self._features == "kernel" or self._most <= _LEAST_OF_A_NETWORK:
            yield from ((plan, False) for plan in kernels)
            return
        if warm := self._warm():
            yield warm, False
        yield from ((plan, False) for plan in kernels if plan.operations <= _LEAST_OF_A_NETWORK)
        networks = self._networks()
        rest = [plan for plan in kernels if plan.operations > _LEAST_OF_A_NETWORK]
        for plan in sorted([*networks, *rest], key=lambda plan: plan.operations):
            yield plan, plan in networks[-1:] and not self.ends_whole

    def _warm(self) -> Plan | None:
        match self._previous:
            case AnchoredStudent():
                return continuing(self._previous, self._course)
            case CompactStudent():
                plan = CompactPlan(self._course, self._previous.posterior.inner)
                return plan if plan.warm else None
        return None

    def _networks(self) -> list[Plan]:
        """The cheapest first. The surest is an anchored network with a radial unit on every row."""
        (*fewer, surest), wide = anchored_plans(self._course)
        plans: list[Plan] = [surest] if wide is surest else [surest, wide]
        for plan in sorted([*fewer, CompactPlan(self._course)], key=lambda plan: -plan.operations):
            if self._least <= plan.operations <= _WORTHWHILE * plans[0].operations:
                plans.insert(0, plan)
        if self._course.scorer.teacher.prior is None:
            plans = sorted([*plans, WarpedPlan(self._course)], key=lambda plan: plan.operations)
        least = self._least if self.ends_whole else 0.0  # Otherwise one must be left to serve.
        return [plan for plan in plans if least <= plan.operations < self._most]
