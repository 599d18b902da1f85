"""Place an anchored network's radial units on the teacher's rows."""

import math
from functools import cached_property

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.gp.prior import Prior
from distill.posterior.anchored import AnchoredNetwork
from distill.posterior.base import RESOLUTION
from distill.posterior.nearness import Nearness
from distill.run import Run
from distill.students.anchored.student import MOST_PARTS
from distill.students.coordinates import embedding_for, farthest_first, periods_of
from distill.students.scorer import Scorer

_SAMPLE = 1_024  # Points that settle a mean, a spread or a median spacing well enough.
# Of the bounds' reach. The units' squares then stay far above float32's smallest number.
_LEAST_SPACING = 1e-3
# Of the posterior's std at the rows. The std changes no faster than the prior's functions do, so
# no dip is narrower than that, and finer units would only put ripples into the variance's slope.
_NARROWEST_DIP = 8
# Rows of one noise have stds within this factor of the usual. Where this share have less, as single
# rows have among groups, their dips are the ones to resolve.
_ALIKE, _SHARPEST = 3, 0.05


class Landmarks:
    """Of one teacher. `like` is an earlier network, whose coordinates are kept."""

    def __init__(self, scorer: Scorer, run: Run, like: AnchoredNetwork | None = None) -> None:
        self._scorer, self._like = scorer, like
        self._sample = scorer.sampler.for_training(_SAMPLE, run.rng("embedding"))
        self.embedding = like.embedding if like else embedding_for(scorer, self._sample)
        self._rows = run.rng("landmarks").permutation(scorer.teacher.size)

    def nearness(self, count: int) -> tuple[Nearness, ...]:
        """For each part of the kernel, units on `count` of the rows."""
        u = self.embedding(NUMPY, self._scorer.teacher.support)
        parts = []
        for metric in self._metrics:
            rows = (
                self._rows
                if count >= len(u)
                else farthest_first(u * metric, int(self._rows[0]), count)
            )
            if self._like is None:
                metric = metric / self._spacing(u[rows] * metric, metric)
            # A row far outside the bounds is near nothing, and would overflow.
            centres = np.clip(u[rows] * metric, -10 / _LEAST_SPACING, 10 / _LEAST_SPACING)
            parts.append(Nearness(metric, centres, self._marks[rows]))
        return tuple(parts)

    @cached_property
    def _metrics(self) -> list[Floats]:
        """One metric cannot show the dips of two scales, so each term of a sum has its own."""
        if self._like:
            return [part.metric for part in self._like.nearness]
        prior, u = self._scorer.prior, self.embedding(NUMPY, self._sample)
        terms = (prior.model_copy(update={"kernel": term}) for term in prior.kernel.terms())
        metrics = sorted(map(self._metric, terms), key=lambda metric: -(u * metric).var(0).sum())
        return [metric for metric in metrics if metric.any()][:MOST_PARTS] or metrics[:1]

    def _metric(self, prior: Prior) -> Floats:
        """For each embedded coordinate, how fast the functions of `prior` change along it."""
        sampler, embedding, own = self._scorer.sampler, self.embedding, periods_of(prior)
        steepness, unit = sampler.steepness_of(prior), np.eye(len(embedding.factor))
        circles = [steepness[i] * p / (2 * np.pi) * ((i, p) in own) for i, p in embedding.periods]
        for i, period in own:  # What does not repeat shows after one whole period.
            steepness[i] = sampler.change(prior, period * unit[i])[i] / period
        # Two levels' indicators are the root of 2 apart.
        levels = [
            [sampler.change(prior, unit[i])[i] / math.sqrt(2)] * n for i, n in embedding.levels
        ]
        factor = np.where(embedding.factor, embedding.factor, np.inf)
        return np.concatenate([steepness / factor, circles, circles, *levels])

    def _spacing(self, centres: Floats, metric: Floats) -> float:
        """The usual distance from a centre to the nearest other one, unless the dips are wider."""
        squares = NUMPY.squared_distance(centres[: _SAMPLE // 4], centres)
        gaps = np.where(squares > 0, squares, np.inf).min(axis=1)
        reach = np.linalg.norm(self.embedding(NUMPY, self._sample) * metric, axis=1).max()
        sharp, usual = np.exp(np.quantile(self._marks[:, 0], [_SHARPEST, 0.5]) / 2)
        spacing = max(np.sqrt(np.median(gaps)), _NARROWEST_DIP * min(usual, _ALIKE * sharp))
        return float(np.clip(spacing, _LEAST_SPACING * reach, reach)) or 1.0

    @cached_property
    def _marks(self) -> Floats:
        teacher = self._scorer.teacher
        prior = self._scorer.prior.variances(teacher.support)[:, None]
        shares = np.transpose(teacher.at_support()) / np.where(prior > 0, prior, 1.0)
        return np.asarray(np.log(np.clip(shares, RESOLUTION, 1 / RESOLUTION)))
