"""Selects a student: the one that meets the target with the fewest operations a point."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from distill.backends.ops import Floats
from distill.options import Options
from distill.run import Run
from distill.runtime.graphs import operations_of
from distill.students.base import Student
from distill.students.candidate import Attempt, Candidate
from distill.students.compact.candidate import CompactCandidate
from distill.students.compact.student import CompactStudent
from distill.students.deep_kernel.candidate import DeepKernelCandidate
from distill.students.descent import Curve
from distill.students.distillation_data import DistillationData
from distill.students.kernel import KernelStudent
from distill.students.kernel_candidates import kernel_candidates, kernel_operations
from distill.students.mean import fit_kernel_mean
from distill.students.oracle import TeacherOracle
from distill.students.projection import SIZES, whole_teacher
from distill.students.radial.candidates import radial_candidates, warm_start
from distill.students.radial.student import RadialStudent
from distill.students.shared import SharedStudent
from distill.teachers.base import SharedMeans

# A candidate is worth its error, and the time to try it, only if it takes at most this share of the
# operations of the next one, which is surer to succeed.
_WORTHWHILE = 2 / 3
_LEAST_OF_A_NETWORK = 80_000  # No network takes many fewer operations than this.
# Querying the teacher ends at the first of these shares of the time, and the attempts at the
# second.
_QUERIES, _ATTEMPTS = 0.1, 0.8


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
    student, curve = _cheapest(data, previous, run)
    if shared:
        student = SharedStudent.of(student, fit_kernel_mean(data, of=shared.mean)[0], shared.scales)
    return student, curve


def _cheapest(
    data: DistillationData, previous: PreviousStudent | None, run: Run
) -> tuple[Student[Any], Curve]:
    """Try candidates from the cheapest up. If none meets the target, the closest is kept."""
    order = _CandidateOrder(data, previous)
    timed = replace(run, deadline=run.at(_ATTEMPTS))
    attempts: list[Attempt] = []
    done = _QUERIES
    for candidate, is_last in order.candidates():
        # The number of attempts is unknown, so each gets half of the progress bar that is left.
        start, done = done, (done + _ATTEMPTS) / 2
        if attempt := candidate.attempt(timed.part(start, done), is_last=is_last):
            attempts.append(attempt)
        if attempts and (attempts[-1].result.passes or timed.out_of_time):
            break
    best = min(attempts, key=lambda one: (not one.result.passes, one.result.kl), default=None)
    if best is None or (order.can_keep_teacher and not best.result.passes):
        return KernelStudent(whole_teacher(data.oracle)), ()
    return best.finish(run.part(_ATTEMPTS, 1.0)), best.curve


class _CandidateOrder:
    """The candidates to try, in order.

    Attributes:
        can_keep_teacher: whether the teacher is small enough to serve itself, if all of them fail.
    """

    def __init__(self, data: DistillationData, previous: PreviousStudent | None) -> None:
        self._data = data
        self._features = data.run.options.features
        self._previous = previous.student.trained if previous else None
        oracle, teacher = data.oracle, data.oracle.teacher
        if not teacher.has_kernel and self._features == "auto":
            self._features = "neural"  # Kernel features give the right variance only for its own.
        self.can_keep_teacher = (
            self._features != "neural" and teacher.has_kernel and teacher.size <= SIZES[-1]
        )
        # Only candidates whose operations lie between these two are tried.
        self._least, self._most = 0.0, math.inf
        if self.can_keep_teacher:
            posterior = teacher.kernel_posterior
            rank = posterior.factor.shape[1] if posterior else teacher.size
            self._most = _WORTHWHILE * kernel_operations(oracle, teacher.size, rank)
        if previous and previous.options == data.run.options:
            # Skip students that were too small last time. A few new rows will not change that.
            last = operations_of(previous.student.trained.posterior, oracle.sampler.domain)
            self._least = _WORTHWHILE * last

    def candidates(self) -> Iterator[tuple[Candidate, bool]]:
        """Yield each candidate, and whether it is the last. None is built before it is needed."""
        kernels = []
        if self._features != "neural":
            least = min(self._least, kernel_operations(self._data.oracle, SIZES[-1], 0))
            kernels = kernel_candidates(self._data, least, self._most)
        if self._features == "kernel" or self._most <= _LEAST_OF_A_NETWORK:
            yield from ((one, False) for one in kernels)
            return
        if warm := self._warm_start():
            yield warm, False
        yield from ((one, False) for one in kernels if one.operations <= _LEAST_OF_A_NETWORK)
        networks = self._networks()
        rest = [one for one in kernels if one.operations > _LEAST_OF_A_NETWORK]
        for one in sorted([*networks, *rest], key=lambda one: one.operations):
            yield one, one in networks[-1:] and not self.can_keep_teacher

    def _warm_start(self) -> Candidate | None:
        match self._previous:
            case RadialStudent():
                return warm_start(self._previous, self._data)
            case CompactStudent():
                candidate = CompactCandidate(self._data, self._previous.posterior.network)
                return candidate if candidate.warm else None
        return None

    def _networks(self) -> list[Candidate]:
        """List the networks from the cheapest up. The surest has a radial centre on every row."""
        (*fewer, surest), wide = radial_candidates(self._data)
        networks: list[Candidate] = [surest] if wide is surest else [surest, wide]
        for one in sorted([*fewer, CompactCandidate(self._data)], key=lambda one: -one.operations):
            if self._least <= one.operations <= _WORTHWHILE * networks[0].operations:
                networks.insert(0, one)
        if not self._data.oracle.teacher.has_kernel:
            networks.append(DeepKernelCandidate(self._data))
            networks.sort(key=lambda one: one.operations)
        # If the teacher cannot serve, some network must, so none is skipped for being small.
        least = self._least if self.can_keep_teacher else 0.0
        return [one for one in networks if least <= one.operations < self._most]
