"""Choose a student for one teacher: one that meets the target first, and a fast one second."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np

from distill.backends.ops import Floats
from distill.options import Options
from distill.posterior.blend import Blend
from distill.posterior.kernel import KernelPosterior
from distill.posterior.neural import NeuralPosterior
from distill.run import Run
from distill.students.base import Student
from distill.students.kernel import KernelStudent
from distill.students.network import NetworkStudent
from distill.students.neural.descent import BUDGETS, Curve, train_network
from distill.students.neural.start import continued, new_network, suits, widened
from distill.students.projection import SIZES, fallback, growing_students, whole
from distill.students.sampler import GROUP_SIZE
from distill.students.scorer import Scorer
from distill.students.targets import HeldOut, Targets

_SMALL = 256  # Up to here, kernel features are about as fast as the network.
# A projection errs most where the variance is least, so on a grid of rows its KL can be ten times
# its average. While more kernel features are still fast, they grow to this share of the target.
_ROOM_TO_SPARE = 1 / 40
_KERNEL_POINTS = 8_192  # Eight for each feature of the largest kernel student.
_VALIDATION_POINTS = 2_048  # Half the report's, since they are asked at every check.
_SHARE_NEAR_NEWS = 0.15  # Enough to move an average, and leave the rest its weight.


@dataclass(frozen=True)
class Previous:
    """The student that is being replaced, its options, and the points that it had not seen."""

    student: Student[Any]
    options: Options
    news: Floats


@dataclass(frozen=True)
class _Candidate:
    student: Student[Any]
    kl: float
    good_enough: bool


class _Contest:
    """The students that have been judged on `validation` so far."""

    def __init__(self, validation: HeldOut, run: Run) -> None:
        self._validation, self._run = validation, run
        self._tried: list[_Candidate] = []

    @property
    def best(self) -> Student[Any]:
        return min(self._tried, key=lambda c: (not c.good_enough, c.kl)).student

    @property
    def won(self) -> bool:
        return any(candidate.good_enough for candidate in self._tried)

    @property
    def over(self) -> bool:
        return self.won or (bool(self._tried) and self._run.out_of_time)

    def enter(self, student: Student[Any]) -> float:
        kl, met, correlated = self._validation.judge(student.posterior, self._run.options)
        # A network has had its time to mend its correlations; kernel features can just grow.
        good_enough = met if student.features == "neural" else correlated
        self._tried.append(_Candidate(student, np.nan_to_num(kl, nan=np.inf), good_enough))
        return kl

    def enter_each(self, students: Iterator[KernelPosterior], part: Run | None = None) -> bool:
        """Until the contest is over, which is the result. The rest stay in `students`."""
        grow = False
        while (grow or not self.over) and (student := next(students, None)):
            kl = self.enter(KernelStudent(student))
            grow = student.size < _SMALL and kl > _ROOM_TO_SPARE * self._run.options.target_kl
            grow = grow and not self._run.out_of_time
            if part:
                part.report(student.size / SIZES[-1], kl)
        return self.over


def choose_student(
    scorer: Scorer, previous: Previous | None, run: Run, *, two_scales: bool = False
) -> tuple[Student[Any], Curve]:
    """`two_scales` says that the teacher is known to have detail that defeats a network."""
    features = run.options.features
    if features != "neural" and scorer.teacher.size <= _SMALL:
        return KernelStudent(whole(scorer)), ()
    scoring = run.part(0.0, 0.08, "scoring measurement points")
    news = previous.news if previous else scorer.teacher.support[:0]
    validation = _validation(scorer, news, scoring)
    x = scorer.sampler.for_training(_KERNEL_POINTS, run.rng("first points"))
    targets = scorer.targets(x, scoring, training=True)
    warm, contest = _warm_start(previous, run), _Contest(validation, run)
    hopeless = two_scales and scorer.teacher.size <= SIZES[-1]
    first = SIZES[-1] if hopeless else _beat_a_network(previous, run)
    small, large = _kernel_students(scorer, targets, first, run)
    untried = iter(()) if features == "neural" else chain(small, large)
    # If a network was needed before, a few more rows will not have made a small kernel enough.
    if features == "kernel" or (features == "auto" and not warm):
        contest.enter_each(small, run.part(0.08, 0.12, "trying kernel features"))
    curve: Curve = ()
    if features != "kernel" and not contest.over:
        replaced, part = partial(contest.enter_each, untried), run.part(0.12, 0.94)
        network, curve = _neural(scorer, targets, validation, warm, news, replaced, part)
        if not contest.won:
            contest.enter(network)
    if features != "neural" and not contest.over:
        contest.enter_each(untried, run.part(0.94, 1.0, "trying larger kernel features"))
    return contest.best, curve if contest.best.features == "neural" else ()


def _validation(scorer: Scorer, news: Floats, run: Run) -> HeldOut:
    """With extra points near `news`, or the average would hide the few places that changed."""
    validation = scorer.held_out(_VALIDATION_POINTS, "validation", run)
    if not len(news):
        return validation
    rng, count = run.rng("news"), int(_SHARE_NEAR_NEWS * len(validation.data))
    near = scorer.targets(scorer.sampler.near(rng.choice(news, count), rng), run)
    return replace(validation, data=validation.data.join(near))


def _kernel_students(
    scorer: Scorer, targets: Targets, first: int, run: Run
) -> tuple[Iterator[KernelPosterior], Iterator[KernelPosterior]]:
    """Those as fast as a network or of up to `first` features, then the larger ones.

    Each is built when it is asked for.
    """
    students, sizes = growing_students(scorer, targets, run), list(SIZES)
    if (rows := scorer.teacher.size) <= SIZES[-1]:
        # Kept whole, the teacher needs one matrix product where a projection needs two.
        sizes = [*(m for m in SIZES if 2 * m * m < rows**2), rows]
        students = chain(islice(students, len(sizes) - 1), map(whole, [scorer]))
    count = max(SIZES.index(_SMALL) + 1, sum(m <= first for m in sizes))
    return islice(students, count), students


def _beat_a_network(previous: Previous | None, run: Run) -> int:
    """The size up to which kernel features won the last time, and need not win again."""
    if previous and previous.options == run.options and previous.student.features == "kernel":
        return next((m for m in SIZES if m >= previous.student.posterior.size), SIZES[-1])
    return _SMALL


def _warm_start(previous: Previous | None, run: Run) -> NeuralPosterior | None:
    if previous and isinstance(previous.student, NetworkStudent):
        network = previous.student.posterior.inner
        return network if suits(network, run.options) else None
    return None


def _neural(
    scorer: Scorer,
    targets: Targets,
    validation: HeldOut,
    warm: NeuralPosterior | None,
    news: Floats,
    replaced: Callable[[], bool],
    run: Run,
) -> tuple[NetworkStudent, Curve]:
    budget = BUDGETS[run.options.effort]
    budget = budget.warm() if warm else budget
    sampler, rng = scorer.sampler, run.rng("more points")
    affordable = scorer.affordable(budget.points)
    x = sampler.for_training(max(affordable - len(targets), 1_024), rng)
    groups = sampler.groups(affordable // 32, rng)
    if len(news):  # The posterior has changed most around them, and that is where it is asked next.
        count = int(_SHARE_NEAR_NEWS * affordable)
        x = np.concatenate([sampler.near(rng.choice(news, count), rng), x])
        centres = rng.choice(news, count // (4 * GROUP_SIZE))
        groups = np.concatenate([groups, sampler.groups_around(centres, rng)])
    scoring = run.part(0.0, 0.2, "scoring measurement points")
    targets = targets.join(scorer.targets(x, scoring, training=True))
    groups = groups[:64] if scoring.out_of_time else groups
    scored_groups = scorer.groups(groups, scoring, training=True)
    start = continued(warm, news) if warm else new_network(scorer, targets, run)
    budget = budget.suited_to(targets.precision)
    if affordable < budget.points and not scoring.out_of_time:
        cheap = sampler.for_training(budget.points - affordable, rng)
        targets = targets.join(scorer.means(cheap, scoring))
    training = run.part(0.2, 1.0, "training the network")
    network, curve = train_network(
        start, targets, scored_groups, validation, budget, replaced, training
    )
    blend = Blend(widened(network, targets), fallback(scorer, run), sampler.box)
    return NetworkStudent(blend), curve
