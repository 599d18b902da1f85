"""Places a radial network's centres on the teacher's rows, and chooses their metrics."""

import math
from functools import cached_property

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.gp.prior import Prior
from distill.nn.fixed_radial import FixedRadialFeatures
from distill.posterior.base import RESOLUTION
from distill.posterior.radial_network import RadialNetwork
from distill.run import Run
from distill.students.coordinates import embedding_for, farthest_first, periods_of
from distill.students.oracle import TeacherOracle
from distill.students.radial.student import MOST_TERMS

_SAMPLE = 1_024  # This many points settle a mean, a spread or a median spacing well enough.
# Centres count as at least this share of the domain's radius apart, so that the basis functions'
# squares stay far above float32's smallest number.
_LEAST_SPACING = 1e-3
# No dip is narrower than this many posterior stds at the rows, since the std changes no faster than
# the prior's functions do. Sharper basis functions would only put ripples into its gradient.
_NARROWEST_DIP = 8
# Rows with the same noise have stds within this factor of the median. If the following share of the
# rows has less, as single rows have among averaged groups, their dips are the ones to resolve.
_ALIKE, _SHARPEST = 3, 0.05


class CentrePlacement:
    """Builds radial features for one teacher.

    `like` is an earlier network, whose metrics are kept.
    """

    def __init__(self, oracle: TeacherOracle, run: Run, like: RadialNetwork | None = None) -> None:
        self._scorer, self._like = oracle, like
        self._sample = oracle.sampler.for_training(_SAMPLE, run.rng("embedding"))
        self.embedding = like.embedding if like else embedding_for(oracle, self._sample)
        self._rows = run.rng("landmarks").permutation(oracle.teacher.size)

    def radial(self, count: int) -> tuple[FixedRadialFeatures, ...]:
        """Return features with centres on `count` of the rows, for each term of the kernel."""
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
            parts.append(FixedRadialFeatures(metric, centres, self._log_variances[rows]))
        return tuple(parts)

    @cached_property
    def _metrics(self) -> list[Floats]:
        """A metric for each term of a sum, since one cannot show dips at two scales."""
        if self._like:
            return [part.metric for part in self._like.radial]
        prior, u = self._scorer.prior, self.embedding(NUMPY, self._sample)
        terms = (prior.model_copy(update={"kernel": term}) for term in prior.kernel.terms())
        metrics = sorted(map(self._metric, terms), key=lambda metric: -(u * metric).var(0).sum())
        return [metric for metric in metrics if metric.any()][:MOST_TERMS] or metrics[:1]

    def _metric(self, prior: Prior) -> Floats:
        """Return how fast the functions of `prior` change along each embedded coordinate."""
        sampler, embedding, own = self._scorer.sampler, self.embedding, periods_of(prior)
        inverse_lengthscales, unit = (
            sampler.inverse_lengthscales_of(prior),
            np.eye(len(embedding.factor)),
        )
        circles = [
            inverse_lengthscales[i] * p / (2 * np.pi) * ((i, p) in own)
            for i, p in embedding.periods
        ]
        for i, period in own:  # What does not repeat shows after one whole period.
            inverse_lengthscales[i] = sampler.change(prior, period * unit[i])[i] / period
        # Two levels' indicators are the root of 2 apart.
        levels = [
            [sampler.change(prior, unit[i])[i] / math.sqrt(2)] * n for i, n in embedding.levels
        ]
        factor = np.where(embedding.factor, embedding.factor, np.inf)
        return np.concatenate([inverse_lengthscales / factor, circles, circles, *levels])

    def _spacing(self, centres: Floats, metric: Floats) -> float:
        """Return the median distance between nearest centres, or the dips' width if larger."""
        squares = NUMPY.squared_distance(centres[: _SAMPLE // 4], centres)
        gaps = np.where(squares > 0, squares, np.inf).min(axis=1)
        reach = np.linalg.norm(self.embedding(NUMPY, self._sample) * metric, axis=1).max()
        sharp, usual = np.exp(np.quantile(self._log_variances[:, 0], [_SHARPEST, 0.5]) / 2)
        spacing = max(np.sqrt(np.median(gaps)), _NARROWEST_DIP * min(usual, _ALIKE * sharp))
        return float(np.clip(spacing, _LEAST_SPACING * reach, reach)) or 1.0

    @cached_property
    def _log_variances(self) -> Floats:
        teacher = self._scorer.teacher
        prior = self._scorer.prior.variances(teacher.support)[:, None]
        shares = np.transpose(teacher.support_variances()) / np.where(prior > 0, prior, 1.0)
        return np.asarray(np.log(np.clip(shares, RESOLUTION, 1 / RESOLUTION)))
