"""The teacher's answers that all of its candidate students share. Each set is made when needed."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from distill.backends.ops import Floats
from distill.options import Effort
from distill.run import Run
from distill.students.descent import WARM_STEPS
from distill.students.scorer import Scorer
from distill.students.targets import Groups, HeldOut, Targets

_FIRST_POINTS = 8_192  # Eight for each feature of the largest kernel student.
_VALIDATION_POINTS = 2_048  # Half the report's, since they are asked at every check.
# For a network: some ten for each of its weights. Its size grows with the effort's lower targets.
_POINTS: dict[Effort, int] = {"fast": 16_000, "balanced": 48_000, "thorough": 160_000}
_MEANS_PER_POINT = 2  # For a network that must learn the mean too, whose points are cheap.
_POINTS_PER_GROUP = 6  # So that the groups cost the teacher about what the single points do.
_SHARE_APART = 0.2  # Of the groups. Without them, far points would be correlated by chance.
_SHARE_NEAR_NEWS = 0.15  # Enough to move an average, and leave the rest its weight.


@dataclass(frozen=True)
class Course:
    """`news` are the points that were observed since the last student.

    The posterior has changed most around them, and that is where it is asked next.
    """

    scorer: Scorer
    news: Floats
    run: Run

    @cached_property
    def validation(self) -> HeldOut:
        held_out = self.scorer.held_out(_VALIDATION_POINTS, "validation", self.run)
        if not len(self.news):
            return held_out
        near = self.near_news(len(held_out.data), self.run.rng("news"))
        return replace(held_out, data=held_out.data.join(self.scorer.targets(near, self.run)))

    @cached_property
    def first(self) -> Targets:
        """Enough for a last layer that has a closed form."""
        return self.scored(_FIRST_POINTS, "first points")

    def lessons(self, *, warm: bool) -> "Lessons":
        """For a network. One that is `warm` takes a share of the steps, and needs no more."""
        return self._lessons[warm]

    def scored(self, count: int, purpose: str) -> Targets:
        rng = self.run.rng(purpose)
        x = self.scorer.sampler.for_training(count, rng)
        if len(self.news):
            x = rng.permutation(np.concatenate([self.near_news(count, rng), x]))
        return self.scorer.targets(x, self.run, training=True)

    def near_news(self, among: int, rng: np.random.Generator) -> Floats:
        return self.scorer.sampler.near(rng.choice(self.news, int(_SHARE_NEAR_NEWS * among)), rng)

    @cached_property
    def _lessons(self) -> "tuple[Lessons, Lessons]":
        count = _POINTS[self.run.options.effort]
        return Lessons(self, count), Lessons(self, int(WARM_STEPS * count))


@dataclass(frozen=True)
class Lessons:
    """What a network is trained on: `count` points, or fewer if the teacher is large."""

    course: Course
    count: int

    @cached_property
    def targets(self) -> Targets:
        first = self.course.first
        more = self.course.scorer.affordable(self.count) - len(first)
        return first.join(self.course.scored(more, "more points")) if more > 0 else first

    @cached_property
    def with_means(self) -> Targets:
        """With more points that have a mean alone."""
        scorer, run = self.course.scorer, self.course.run
        count = _MEANS_PER_POINT * self.count - len(self.targets)
        if count <= 0 or run.out_of_time:
            return self.targets
        x = scorer.sampler.for_training(count, run.rng("means"))
        return self.targets.join(scorer.means(x, run))

    @cached_property
    def groups(self) -> Groups:
        course, scorer, run = self.course, self.course.scorer, self.course.run
        sampler, rng = scorer.sampler, run.rng("groups")
        points = _VALIDATION_POINTS if run.out_of_time else scorer.affordable(self.count)
        count = points // _POINTS_PER_GROUP
        parts = [
            sampler.groups(count, rng),
            sampler.pairs_of_groups(int(_SHARE_APART * count), rng),
        ]
        if len(course.news):
            parts.append(sampler.groups_around(course.near_news(count, rng), rng))
        return scorer.groups(np.concatenate(parts), run, training=True)
