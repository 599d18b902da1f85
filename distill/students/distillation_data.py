"""The teacher's answers that all candidate students share. Each set is computed when needed."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from distill.backends.ops import Floats
from distill.options import Effort
from distill.run import Run
from distill.students.criteria import Errors
from distill.students.oracle import TeacherOracle
from distill.students.slopes import Answers, Sloped
from distill.students.targets import Groups, Targets, ValidationSet

_FIRST_POINTS = 6_144  # This is six points for each feature of the largest kernel student.
# Every check reads the first number of points near the data, as many across the bounds, and the
# slopes at the second.
_VALIDATION_POINTS, _VALIDATION_SLOPES = 1_536, 384
# The slopes' errors are judged a little above their median, so that the report's median is safe.
_SLOPE_QUANTILE = 0.6
# A network is trained on this many points, and on the slopes at the given share of that number.
_POINTS: dict[Effort, int] = {"fast": 12_000, "balanced": 30_000, "thorough": 96_000}
_SHARE_SLOPED = 1 / 5
_WARM_POINTS = 1 / 3  # A warm start has little left to learn, and takes this share of them.
_POINTS_PER_GROUP = 20  # With one group for this many points, they cost half what the points do.
# This share of extra groups spans two places. Without them, far points would be correlated by
# chance.
_SHARE_APART = 0.2
# This share of points near new observations is enough to move an average.
_SHARE_NEAR_NEW_POINTS = 0.15


@dataclass(frozen=True)
class DistillationData:
    """The measurement points of one distillation, with the teacher's answers.

    `new_points` were observed since the last student was trained. The posterior has changed most
    around them, and it will be queried there next, so they get points of their own.
    """

    oracle: TeacherOracle
    new_points: Floats
    run: Run
    _training_sets: dict[bool, Targets] = field(default_factory=dict)
    _training_slopes: dict[bool, Sloped] = field(default_factory=dict)

    @cached_property
    def validation(self) -> ValidationSet:
        held_out = self.oracle.validation_set(_VALIDATION_POINTS, "validation", self.run)
        if not len(self.new_points):
            return held_out
        near = self._near_new_points(len(held_out.near_data), self.run.rng("news"))
        return replace(
            held_out, near_data=held_out.near_data.join(self.oracle.targets(near, self.run))
        )

    @cached_property
    def validation_slopes(self) -> Sloped:
        x = self.run.rng("validation slopes").permutation(self.validation.near_data.x)
        return Sloped.at(x[:_VALIDATION_SLOPES], self.oracle, self.run)

    def errors_of(self, student: Answers) -> Errors:
        """Measure a student's KL and slopes on the validation set."""
        mean, variance = student(self.validation.points.x)[..., 0].T
        kl = float(np.max(self.validation.mean_kls(mean, variance)))
        return Errors(kl, self.validation_slopes.slope_error(student, _SLOPE_QUANTILE))

    @cached_property
    def first_targets(self) -> Targets:
        """A small set of targets, which is enough for a last layer that has a closed form."""
        x = self._points(_FIRST_POINTS, "first points")
        return self.oracle.targets(x, self.run, training=True)

    def training_set(self, *, warm: bool) -> Targets:
        """Return the first targets, the points of the slopes, and as many more as are missing."""
        if warm not in self._training_sets:
            known = self.first_targets.join(self.training_slopes(warm=warm))
            if (missing := self._count(warm) - len(known)) > 0:
                x = self._points(missing, "training points")
                known = known.join(self.oracle.targets(x, self.run, training=True))
            self._training_sets[warm] = known
        return self._training_sets[warm]

    def training_slopes(self, *, warm: bool) -> Sloped:
        if warm not in self._training_slopes:
            x = self._points(int(_SHARE_SLOPED * self._count(warm)), "slopes")
            self._training_slopes[warm] = Sloped.at(x, self.oracle, self.run, training=True)
        return self._training_slopes[warm]

    def groups(self, *, warm: bool) -> Groups:
        sampler, rng = self.oracle.sampler, self.run.rng("groups")
        count = self._count(warm or self.run.out_of_time) // _POINTS_PER_GROUP
        parts = [
            sampler.groups(count, rng),
            sampler.pairs_of_groups(int(_SHARE_APART * count), rng),
        ]
        if len(self.new_points):
            parts.append(sampler.groups_around(self._near_new_points(count, rng), rng))
        return self.oracle.groups(np.concatenate(parts), self.run, training=True)

    def _count(self, warm: bool) -> int:
        """Return the number of training points, which is up to half less for a large teacher."""
        count = int(_POINTS[self.run.options.effort] * (_WARM_POINTS if warm else 1))
        return max(self.oracle.affordable(count), count // 2)

    def _points(self, count: int, purpose: str) -> Floats:
        rng = self.run.rng(purpose)
        x = self.oracle.sampler.for_training(count, rng)
        if len(self.new_points):
            x = rng.permutation(np.concatenate([self._near_new_points(count, rng), x]))
        return x

    def _near_new_points(self, among: int, rng: np.random.Generator) -> Floats:
        return self.oracle.sampler.near(
            rng.choice(self.new_points, int(_SHARE_NEAR_NEW_POINTS * among)), rng
        )
