"""The settings of the student that are tried: with or without a network, and of each size."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from distill.posterior.blend import Blend
from distill.posterior.corrected import CorrectedPosterior
from distill.posterior.deep_kernel import DeepKernelPosterior
from distill.posterior.kernel import KernelPosterior
from distill.run import Run
from distill.runtime.graphs import operations_of
from distill.students.assembly import assemble
from distill.students.base import Student
from distill.students.caution import made_cautious
from distill.students.centres import Centres
from distill.students.coordinates import embedding_for
from distill.students.corrected import MOST_INDUCING_POINTS, CorrectedStudent
from distill.students.correction import CorrectionTrainer
from distill.students.criteria import AIM, TOLERATED
from distill.students.deep_kernel import DeepKernelStudent
from distill.students.descent import Curve, Schedule
from distill.students.distillation_data import DistillationData
from distill.students.kernel import KernelStudent
from distill.students.learned_kernel import KernelTrainer
from distill.students.projection import fallback

# Each size has this many inducing points, and this width and depth. Only the first may have fewer
# centres than rows.
_SIZES = ((64, 64, 2), (128, 64, 3), (256, 96, 3), (MOST_INDUCING_POINTS, 128, 3))
_FIRST_PRUNING = 400  # Before this step, the shortfall's trend says little.
# A learned kernel gets this multiple of the steps, and may rest on a plateau for the second share.
_KERNEL_STEPS, _PLATEAU = 2, 1 / 4


class Attempt(NamedTuple):
    """A candidate after training. `finish` does the work that only the chosen one needs."""

    shortfall: float
    finish: Callable[[Run], Student[Any]]
    curve: Curve = ()


def attempt_kernel(student: KernelPosterior, data: DistillationData, run: Run) -> Attempt:
    """Judge a sparse GP without a network. It can simply grow, so it must reach the aim."""
    errors = data.errors_of(student, correlations=True)
    run.report(1.0, errors.kl)
    return Attempt(errors.shortfall(run.options) / AIM, lambda _: KernelStudent(student))


def attempt_learned_kernel(data: DistillationData, run: Run) -> tuple[Attempt, DeepKernelPosterior]:
    """Fit a GP on learned coordinates to a teacher without a kernel."""
    trainer, run = KernelTrainer(data), run.part(0.0, 1.0, "training the network")
    schedule = Schedule.of(run.options.effort, share=_KERNEL_STEPS, warm=False)
    descent = trainer.train(
        trainer.start(), schedule._replace(pruned_from=_PLATEAU * schedule.steps), run
    )
    learned, errors, worst = trainer.posterior(descent.weights), descent.errors, None
    if errors.shortfall(run.options) <= TOLERATED:
        worst, least = trainer.audit()
        errors = errors._replace(least_ratio=least)
    blend = Blend(learned, fallback(data.oracle, run), data.oracle.sampler.domain)
    student = DeepKernelStudent(blend, worst_points=worst)
    return Attempt(errors.shortfall(run.options), lambda _: student, descent.curve), learned


@dataclass(frozen=True, eq=False)
class NetworkCandidate:
    """A sparse GP, and the hidden `widths` of the network that is to correct it."""

    data: DistillationData
    student: CorrectedPosterior
    widths: tuple[int, ...]

    @property
    def is_warm(self) -> bool:
        return bool(self.student.layers)

    @cached_property
    def operations(self) -> int:
        """The operations that the mean and the variance at one point will take."""
        untrained = self._trainer.posterior(self._trainer.start(self.widths))
        return operations_of(untrained, self.student.domain)

    def attempt(self, run: Run, *, is_last: bool) -> Attempt:
        """Train it. Unless it is the last candidate, it is given up once it is seen to fall short."""
        trainer, run = self._trainer, run.part(0.0, 1.0, "training the network")
        pruned_from = math.inf if is_last else _FIRST_PRUNING
        schedule = Schedule.of(run.options.effort, warm=self.is_warm, pruned_from=pruned_from)
        weights, errors, curve = trainer.train(trainer.start(self.widths), schedule, run)
        student = trainer.posterior(weights)
        if errors.shortfall(run.options) <= TOLERATED:
            errors = errors._replace(least_ratio=trainer.audit().least_ratio)

        def finish(run: Run) -> CorrectedStudent:
            worst, run = trainer.audit().x, run.part(0.0, 1.0, "training its correlations")
            complete = trainer.with_correlations(made_cautious(student, worst, self.data), run)
            return CorrectedStudent.of(complete, self.data.oracle.prior, worst)

        return Attempt(errors.shortfall(run.options), finish, curve)

    @cached_property
    def _trainer(self) -> CorrectionTrainer:
        return CorrectionTrainer(self.student, self.data, warm=self.is_warm)


def networks(
    data: DistillationData, learned: DeepKernelPosterior | None
) -> Iterator[tuple[NetworkCandidate, bool]]:
    """Yield the networks from the cheapest up, each with whether it is the last."""
    centres, options = Centres(data, learned), data.run.options
    embedding = learned.embedding if learned else embedding_for(data.oracle, data.first_targets.x)
    shapes = [
        (min(size, len(centres.rows)), (options.width or width,) * (options.depth or depth))
        for size, width, depth in _SIZES
    ]
    shapes = list(dict.fromkeys(shapes))
    for i, (size, widths) in enumerate(shapes):
        is_last, inducing = i == len(shapes) - 1, centres.pivots(size)
        chosen = centres.fewest() if i == 0 and not is_last else centres.completed(inducing)
        student = assemble(centres, chosen, len(inducing), embedding)
        yield NetworkCandidate(data, student, widths), is_last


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
    centres = Centres(data)
    chosen = centres.positions_of(np.vstack([old.sparse.centres, data.new_points]))
    if not (
        len(chosen) and centres.are_few(len(chosen)) and centres.is_close(centres.mean(chosen))
    ):
        chosen = centres.completed(chosen)
    return NetworkCandidate(
        data, assemble(centres, chosen, old.size, old.sparse.embedding, old), widths
    )
