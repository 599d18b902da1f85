"""The teacher's answers that all candidate students share. Each set is computed when needed."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from distill.backends.ops import Floats
from distill.options import Effort
from distill.run import Run
from distill.students.descent import WARM_STEPS
from distill.students.oracle import TeacherOracle
from distill.students.targets import Groups, Targets, ValidationSet

_FIRST_POINTS = 8_192  # This is eight points for each feature of the largest kernel student.
# This is half as many as the report uses, since they are used at every check.
_VALIDATION_POINTS = 2_048
# A network is trained on about ten points for each of its weights. More effort means lower targets
# and larger networks.
_POINTS: dict[Effort, int] = {"fast": 16_000, "balanced": 48_000, "thorough": 160_000}
# A network that must learn the mean too gets this many times as many points with a mean alone,
# which are cheap.
_MEANS_PER_POINT = 2
# With one group for this many points, the groups cost about what the single points do.
_POINTS_PER_GROUP = 6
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

    @cached_property
    def validation(self) -> ValidationSet:
        held_out = self.oracle.validation_set(_VALIDATION_POINTS, "validation", self.run)
        if not len(self.new_points):
            return held_out
        near = self.near_new_points(len(held_out.near_data), self.run.rng("news"))
        return replace(
            held_out, near_data=held_out.near_data.join(self.oracle.targets(near, self.run))
        )

    @cached_property
    def first_targets(self) -> Targets:
        """A small set of targets, which is enough for a last layer that has a closed form."""
        return self.query(_FIRST_POINTS, "first points")

    def training_set(self, *, warm: bool) -> "TrainingSet":
        """Return a network's training set.

        A `warm` start takes fewer steps, and needs fewer points.
        """
        return self._training_sets[1 if warm else 0]

    def query(self, count: int, purpose: str) -> Targets:
        """Draw `count` training points, and query the teacher there."""
        rng = self.run.rng(purpose)
        x = self.oracle.sampler.for_training(count, rng)
        if len(self.new_points):
            x = rng.permutation(np.concatenate([self.near_new_points(count, rng), x]))
        return self.oracle.targets(x, self.run, training=True)

    def near_new_points(self, among: int, rng: np.random.Generator) -> Floats:
        return self.oracle.sampler.near(
            rng.choice(self.new_points, int(_SHARE_NEAR_NEW_POINTS * among)), rng
        )

    @cached_property
    def _training_sets(self) -> "tuple[TrainingSet, TrainingSet]":
        count = _POINTS[self.run.options.effort]
        return TrainingSet(self, count), TrainingSet(self, int(WARM_STEPS * count))


@dataclass(frozen=True)
class TrainingSet:
    """What a network is trained on: `count` points, or fewer if the teacher is large."""

    data: DistillationData
    count: int

    @cached_property
    def targets(self) -> Targets:
        first = self.data.first_targets
        more = self.data.oracle.affordable(self.count) - len(first)
        return first.join(self.data.query(more, "more points")) if more > 0 else first

    @cached_property
    def with_means(self) -> Targets:
        """The `targets`, and more points that have a mean but no variance."""
        oracle, run = self.data.oracle, self.data.run
        count = _MEANS_PER_POINT * self.count - len(self.targets)
        if count <= 0 or run.out_of_time:
            return self.targets
        x = oracle.sampler.for_training(count, run.rng("means"))
        return self.targets.join(oracle.means(x, run))

    @cached_property
    def groups(self) -> Groups:
        data, oracle, run = self.data, self.data.oracle, self.data.run
        sampler, rng = oracle.sampler, run.rng("groups")
        points = _VALIDATION_POINTS if run.out_of_time else oracle.affordable(self.count)
        count = points // _POINTS_PER_GROUP
        parts = [
            sampler.groups(count, rng),
            sampler.pairs_of_groups(int(_SHARE_APART * count), rng),
        ]
        if len(data.new_points):
            parts.append(sampler.groups_around(data.near_new_points(count, rng), rng))
        return oracle.groups(np.concatenate(parts), run, training=True)
