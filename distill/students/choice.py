"""Choose a student: the one that meets the target with the fewest operations a point."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from distill.backends.ops import Floats
from distill.options import Options
from distill.posterior.kernel import KernelPosterior
from distill.run import Run
from distill.runtime.graphs import operations_of
from distill.students.base import Student
from distill.students.course import Course
from distill.students.kernel import KernelStudent
from distill.students.network import NetworkStudent
from distill.students.neural.correlations import LOG
from distill.students.neural.moments import Curve
from distill.students.neural.plans import Plan, Planner
from distill.students.projection import SIZES, projections, whole
from distill.students.scorer import Scorer
from distill.students.targets import Standing, correlation_aim

# An approximation must save a third of the whole teacher's operations to be worth its error.
_WORTHWHILE = 2 / 3


@dataclass(frozen=True)
class Previous:
    """The student that is being replaced, its options, and the points that it had not seen."""

    student: Student[Any]
    options: Options
    news: Floats


class _Result(NamedTuple):
    standing: Standing
    finish: Callable[[Run], tuple[Student[Any], Curve]]  # Work that only the winner needs.


class _Candidate(NamedTuple):
    operations: int
    attempt: Callable[[Run], _Result | None]


def choose_student(
    scorer: Scorer, previous: Previous | None, run: Run
) -> tuple[Student[Any], Curve]:
    """Candidates are tried from the cheapest up. If none meets the target, the closest is kept."""
    news = previous.news if previous else scorer.teacher.support[:0]
    contest = _Contest(
        Course(scorer, news, run.part(0.0, 0.1, "scoring measurement points")), previous
    )
    results, done = [], 0.1
    for candidate in contest.candidates():
        part = run.part(done, done := (done + 0.8) / 2)  # Nobody knows how many there will be.
        t0 = time.process_time()
        result = candidate.attempt(replace(part, deadline=run.at(0.8)))
        LOG.append(
            (
                candidate.operations // 1000,
                result and round(result.standing.kl, 4),
                round(time.process_time() - t0, 1),
            )
        )
        results += [result] if result else []
        if results and (results[-1].standing.met or run.part(0.0, 0.8).out_of_time):
            break
    best = min(results, key=lambda one: (not one.standing.met, one.standing.kl), default=None)
    if best is None or (contest.may_keep_whole and not best.standing.met):
        return KernelStudent(whole(scorer)), ()
    return best.finish(run.part(0.8, 1.0))


class _Contest:
    def __init__(self, course: Course, previous: Previous | None) -> None:
        self._course, self._options = course, course.run.options
        self._scorer, self._box = course.scorer, course.scorer.sampler.box
        teacher = self._scorer.teacher
        self.may_keep_whole = self._options.features != "neural" and teacher.size <= SIZES[-1]
        self._previous = previous
        self._ceiling = math.inf
        if self.may_keep_whole:
            rank = teacher.units.factor.shape[1] if teacher.units else teacher.size
            self._ceiling = _WORTHWHILE * self._kernel_operations(teacher.size, rank)

    def candidates(self) -> Iterator[_Candidate]:
        """Those that are cheaper than the whole teacher, and than none that lost the last time."""
        if self._options.features == "kernel":
            yield from self._kernels(self._floor())
            return
        planner, floor = Planner(self._course), self._floor()
        student = self._previous and self._previous.student
        if isinstance(student, NetworkStudent) and (plan := planner.continuing(student)):
            yield self._network(plan, last=False)
        kernels = [] if self._options.features == "neural" else self._kernels(floor)
        # Planning asks the teacher for thousands of points, which the cheapest may never need.
        least = planner.smallest().operations(self._box)
        yield from (one for one in kernels if one.operations <= least)
        plans = planner.plans() if least < self._ceiling else []
        networks = [self._network(plan, plan is plans[-1]) for plan in plans]
        rest = [one for one in networks if floor <= one.operations < self._ceiling]
        if not self.may_keep_whole and networks[-1] not in rest:
            rest.append(networks[-1])
        rest += [one for one in kernels if one.operations > least]
        yield from sorted(rest, key=lambda one: one.operations)

    def _floor(self) -> float:
        """A few more rows will not have made a student enough that lost to the previous one."""
        if self._previous is None or self._previous.options != self._options:
            return 0.0
        return _WORTHWHILE * operations_of(self._previous.student.posterior, self._box)

    def _network(self, plan: Plan, last: bool) -> _Candidate:
        def attempt(run: Run) -> _Result:
            run, hope = run.part(0.0, 1.0, "training the network"), last and not self.may_keep_whole
            network, standing, curve = plan.train(self._course, run, last_hope=hope)
            LOG.append(
                f"net M{plan.mean and len(plan.mean.points)}{'f' if plan.mean and plan.mean.single else ''} R{len(network.nearness[0].centres)} w{network.size} s{curve[-1][0]}"
            )

            def finish(run: Run) -> tuple[Student[Any], Curve]:
                run = run.part(0.0, 1.0, "training its correlations")
                return plan.finished(network, self._course, run), curve

            return _Result(standing, finish)

        return _Candidate(plan.operations(self._box), attempt)

    def _kernels(self, floor: float) -> list[_Candidate]:
        costs = {size: self._kernel_operations(size, size) for size in SIZES}
        sizes = [size for size, cost in costs.items() if floor <= cost < self._ceiling]
        students = cache(
            lambda: projections(self._scorer, self._course.first, sizes, self._course.run)
        )

        def attempt(run: Run) -> _Result | None:
            run, validation = run.part(0.0, 1.0, "trying kernel features"), self._course.validation
            if (student := next(students(), None)) is None:
                return None
            kl, met = validation.standing(*student.moments(validation.points.x), self._options)
            run.report(1.0, kl)
            met = met and validation.groups.correlation_error(student) <= correlation_aim(
                self._options
            )
            return _Result(Standing(kl, met), lambda _: (KernelStudent(student), ()))

        return [_Candidate(costs[size], attempt) for size in sizes]

    def _kernel_operations(self, size: int, rank: int) -> int:
        """Of a kernel student of this shape, without making one."""
        support = self._scorer.teacher.support
        points, ones = np.resize(support, (size, support.shape[1])), np.ones(size)
        square, factor = (np.broadcast_to(1.0, (size, columns)) for columns in (size, rank))
        blank = KernelPosterior(self._scorer.prior, points, ones, square, ones, factor)
        return operations_of(blank, self._box)
