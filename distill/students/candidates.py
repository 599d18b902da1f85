"""The settings of the student that are tried: with or without a network, and of each size."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from distill.posterior.corrected import CorrectedPosterior
from distill.posterior.kernel import KernelPosterior
from distill.posterior.local import MOST_IN_A_BLOCK
from distill.run import Run
from distill.runtime.graphs import operations_of
from distill.students.assembly import assemble
from distill.students.base import Student
from distill.students.centres import Centres
from distill.students.corrected import MOST_INDUCING_POINTS, CorrectedStudent
from distill.students.criteria import AIM
from distill.students.descent import Curve, Schedule
from distill.students.distillation_data import DistillationData
from distill.students.kernel import KernelStudent
from distill.students.slopes import answers_of
from distill.students.training import Trainer

# Each size has this many inducing points and centres in a block, and this width and depth.
_SIZES = ((64, 56, 64, 2), (160, 112, 96, 3), (MOST_INDUCING_POINTS, MOST_IN_A_BLOCK, 128, 3))
# Local GPs resolve the variance's dips at the rows, and are half of a prediction's time. A lean
# student has none. It is tried first, for a share of the steps, if all but a hundredth of the dips
# are shallow. With fewer centres it would save little, and with more a failed try would cost much.
_LEAN_SIZE, _LEAN_STEPS = (32, 0, 32, 2), 1 / 4
_LEAN_CENTRES, _SHALLOW = range(512, 2049), 8.0
_FIRST_PRUNING = 400  # Before this step, the shortfall's trend says little.


class Attempt(NamedTuple):
    """A candidate after training. `finish` does the work that only the chosen one needs."""

    shortfall: float
    finish: Callable[[Run], Student[Any]]
    curve: Curve = ()


def attempt_kernel(student: KernelPosterior, data: DistillationData, run: Run) -> Attempt:
    """Judge a sparse GP without a network. It can simply grow, so it must reach the aim."""
    run = run.part(0.0, 1.0, "trying kernel features")
    errors = data.errors_of(answers_of(student, data.oracle.sampler.domain))
    errors = errors._replace(correlation=data.validation.groups.correlation_error(student))
    run.report(1.0, errors.kl)
    return Attempt(errors.shortfall(run.options) / AIM, lambda _: KernelStudent(student))


class NetworkCandidate:
    """A sparse GP, and the hidden `widths` of the network that is to correct it.

    Attributes:
        operations: what the mean and the variance at one point will take.
    """

    def __init__(
        self, data: DistillationData, student: CorrectedPosterior, widths: tuple[int, ...]
    ) -> None:
        self._prior, self._widths, self._trainer = data.oracle.prior, widths, Trainer(student, data)
        untrained = self._trainer.posterior(self._trainer.start(widths))
        self._is_lean = student.sparse.local is None
        self.operations = operations_of(untrained, student.domain)

    def attempt(self, run: Run, *, is_last: bool) -> Attempt:
        """Train it. Any candidate but the last is given up once it is seen to fall short."""
        trainer, run = self._trainer, run.part(0.0, 1.0, "training the network")
        share = _LEAN_STEPS if self._is_lean and not trainer.is_warm else 1
        pruned_from = math.inf if is_last else _FIRST_PRUNING * share
        schedule = Schedule.of(
            run.options.effort, share=share, warm=trainer.is_warm, pruned_from=pruned_from
        )
        _, errors, curve = trainer.train(self._widths, schedule, run)
        if self._is_lean:  # Its slopes do worse at real rows, so they must reach the aim.
            errors = errors._replace(slope=errors.slope / AIM)

        def finish(run: Run) -> CorrectedStudent:
            student, worst = trainer.finish(run.part(0, 1, "training its correlations"))
            return CorrectedStudent.of(student, self._prior, worst)

        return Attempt(errors.shortfall(run.options), finish, curve)


def networks(centres: Centres) -> Iterator[tuple[NetworkCandidate, bool]]:
    """Yield the networks from the cheapest up, each with whether it is the last.

    The first ones have only the centres that the mean needs, and the others have one for each row.
    """
    data, options, rows = centres.data, centres.data.run.options, len(centres.rows)
    lean, *shapes = (
        (min(size, rows), min(block, rows), (options.width or width,) * (options.depth or depth))
        for size, block, width, depth in (_LEAN_SIZE, *_SIZES)
    )
    fewest, first = centres.fewest(), []
    if len(fewest) in _LEAN_CENTRES and np.quantile(centres.dips, 0.99) <= _SHALLOW:
        first.append(lean)
    if len(fewest) < rows:
        first.append(shapes[0])
    for size, block, widths in first:
        student = assemble(centres, fewest, min(size, len(fewest)), block)
        yield NetworkCandidate(data, student, widths), False
    for size, block, widths in dict.fromkeys(shapes):
        inducing = centres.pivots(size)
        student = assemble(centres, centres.completed(inducing), len(inducing), block)
        yield NetworkCandidate(data, student, widths), (size, block, widths) == shapes[-1]


def warm_start(old: CorrectedPosterior, data: DistillationData) -> NetworkCandidate | None:
    """Return a candidate with the weights of `old` and new centres, if the options allow."""
    options, widths = data.run.options, tuple(len(layer.bias) for layer in old.layers[:-1])
    wanted = zip(
        (options.width, options.depth, options.activation),
        (widths[0], len(widths), old.activation),
        strict=True,
    )
    same_kernel = old.sparse.prior.kernel.formula == data.oracle.prior.kernel.formula
    if not same_kernel or any(ours not in (None, theirs) for ours, theirs in wanted):
        return None
    centres = Centres(data, old.sparse.embedding)
    chosen = centres.positions_of(np.vstack([old.sparse.centres, data.new_points]))
    if not (
        len(chosen) and centres.are_few(len(chosen)) and centres.is_close(centres.mean(chosen))
    ):
        chosen = centres.completed(chosen)
    had = old.sparse.local.factors.shape[-1] if old.sparse.local else 0
    block = next(one for _, one, _, _ in (_LEAN_SIZE, *_SIZES) if one >= had)
    return NetworkCandidate(data, assemble(centres, chosen, old.size, block, old), widths)
