"""Selects a student: the one that meets the target with the fewest operations a point."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from distill.backends.ops import Floats
from distill.options import Options
from distill.posterior.kernel import KernelPosterior
from distill.run import Run
from distill.runtime.graphs import operations_of
from distill.students import candidates
from distill.students.base import Student
from distill.students.candidates import Attempt
from distill.students.centres import Centres
from distill.students.corrected import CorrectedStudent
from distill.students.criteria import TOLERATED
from distill.students.descent import Curve
from distill.students.distillation_data import DistillationData
from distill.students.kernel import KernelStudent
from distill.students.learned_kernel import learn_kernel
from distill.students.oracle import TeacherOracle
from distill.students.projection import SIZES, projections, whole_teacher
from distill.students.shared import SharedStudent
from distill.teachers.base import SharedMeans

# A candidate is worth its error, and the time to try it, only if it takes at most this share of the
# operations of the whole teacher.
_WORTHWHILE = 2 / 3
_LEAST_OF_A_NETWORK = 120_000  # No network takes many fewer operations than this.
# These are the shares of the time at which querying the teacher, learning a kernel for one that has
# none, and the attempts end.
_QUERIES, _KERNEL, _ATTEMPTS = 0.1, 0.45, 0.8


@dataclass(frozen=True)
class PreviousStudent:
    """The student that is being replaced, its options, and the points that it had not seen."""

    student: Student[Any]
    options: Options
    new_points: Floats


def select_student(
    oracle: TeacherOracle, previous: PreviousStudent | None, shared: SharedMeans | None, run: Run
) -> tuple[Student[Any], Curve]:
    """Train a student of the oracle's teacher. With `shared`, it serves all of those outputs."""
    teacher = oracle.teacher
    if teacher.rows is not None and not len(teacher.rows.y):
        # A prior is kept whole, since it takes its scale from the first observations.
        return KernelStudent(whole_teacher(oracle)), ()
    new_points = previous.new_points if previous else teacher.support[:0]
    querying = run.part(0.0, _QUERIES, "scoring measurement points")
    data = DistillationData(oracle, new_points, replace(querying, deadline=run.at(_ATTEMPTS / 2)))
    student, curve = _Selection(data, previous).cheapest(run)
    if shared:
        centres = Centres(data, oracle.embedding(data.first_targets.x))
        student = SharedStudent.of(student, centres.shared_mean(shared.mean), shared.scales)
    return student, curve


class _Selection:
    """Tries candidates from the cheapest up, among those from `_least` to `_most` operations."""

    def __init__(self, data: DistillationData, previous: PreviousStudent | None) -> None:
        self._data, self._features = data, data.run.options.features
        self._previous = previous.student.trained if previous else None
        teacher, domain = data.oracle.teacher, data.oracle.sampler.domain
        if not teacher.has_kernel and self._features == "auto":
            self._features = "neural"  # Kernel features give the right variance only for its own.
        self._can_keep_teacher = (
            self._features != "neural" and teacher.has_kernel and teacher.size <= SIZES[-1]
        )
        self._least, self._most = 0.0, math.inf
        if self._can_keep_teacher:
            whole = teacher.kernel_posterior
            rank = whole.factor.shape[1] if whole else teacher.size
            self._most = _WORTHWHILE * self._kernel_operations(teacher.size, rank)
        same = previous is not None and previous.options == data.run.options
        if same and isinstance(self._previous, KernelStudent | CorrectedStudent):
            # Skip students that were too small last time. A few new rows will not change that.
            self._least = _WORTHWHILE * operations_of(self._previous.posterior, domain)

    def cheapest(self, run: Run) -> tuple[Student[Any], Curve]:
        """Return the first student that passes; failing that, the teacher or else the closest."""
        timed = replace(run, deadline=run.at(_ATTEMPTS))
        done = _QUERIES if self._data.oracle.teacher.has_kernel else _KERNEL
        best: Attempt | None = None
        for attempt in self._candidates(run):
            # The number of attempts is unknown, so each gets half of the progress bar that is left.
            start, done = done, (done + _ATTEMPTS) / 2
            latest = attempt(timed.part(start, done))
            best = latest if best is None or latest.shortfall < best.shortfall else best
            if best.shortfall <= 1 or timed.out_of_time:
                break
        if best is None or (self._can_keep_teacher and best.shortfall > TOLERATED):
            return KernelStudent(whole_teacher(self._data.oracle)), ()
        return best.finish(run.part(_ATTEMPTS, 1.0)), best.curve

    def _candidates(self, run: Run) -> Iterator[Callable[[Run], Attempt]]:
        """Yield the training of each candidate. None is built before it is needed."""
        data, kernels = self._data, self._kernel_students()
        if self._features == "kernel" or self._most <= _LEAST_OF_A_NETWORK:
            yield from kernels(math.inf)
            return
        previous = (
            self._previous.corrected if isinstance(self._previous, CorrectedStudent) else None
        )
        if previous and (warm := candidates.warm_start(previous, data)):
            yield partial(warm.attempt, is_last=False)
        yield from kernels(_LEAST_OF_A_NETWORK)
        embedding, learned = data.oracle.embedding(data.first_targets.x), None
        if not data.oracle.teacher.has_kernel:
            learning = run.part(_QUERIES, _KERNEL, "learning a kernel")
            learned = learn_kernel(data, embedding, learning)
        for network, is_last in candidates.networks(Centres(data, embedding, learned)):
            if network.operations >= self._most:
                break
            yield from kernels(network.operations)
            # If the teacher cannot serve, some network must, so the last is never skipped.
            is_last = is_last and not self._can_keep_teacher
            if is_last or network.operations >= self._least:
                yield partial(network.attempt, is_last=is_last)
        yield from kernels(math.inf)

    def _kernel_students(self) -> Callable[[float], Iterator[Callable[[Run], Attempt]]]:
        """Return a function that yields the untried kernel students of up to so many operations."""
        least = min(self._least, self._kernel_operations(SIZES[-1], 0))
        sizes = () if self._features == "neural" else SIZES
        costs = {size: self._kernel_operations(size, size) for size in sizes}
        costs = {size: cost for size, cost in costs.items() if least <= cost < self._most}
        students, untried = projections(self._data, list(costs)), list(costs.values())

        def up_to(operations: float) -> Iterator[Callable[[Run], Attempt]]:
            while untried and untried[0] <= operations and (student := next(students, None)):
                untried.pop(0)
                yield partial(candidates.attempt_kernel, student, self._data)

        return up_to

    def _kernel_operations(self, size: int, rank: int) -> int:
        """Count the operations of a kernel student of this shape, without computing one."""
        oracle, ones = self._data.oracle, np.ones(size)
        points = np.resize(oracle.teacher.support, (size, oracle.teacher.support.shape[1]))
        square, factor = (np.broadcast_to(1.0, (size, columns)) for columns in (size, rank))
        blank = KernelPosterior(oracle.prior, points, ones, square, ones, factor)
        return operations_of(blank, oracle.sampler.domain)
