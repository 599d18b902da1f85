"""Chooses a sparse GP's centres among the teacher's rows, and fits it in closed form."""

from dataclasses import replace
from functools import cached_property
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.gp.pivots import pivots
from distill.nn.embedding import Embedding
from distill.posterior.learned_kernel import LearnedKernel
from distill.posterior.local import MOST_BLOCKS, LocalGPs
from distill.posterior.sparse import BANDS, SparseGP
from distill.posterior.whitening import whiten_prior
from distill.posterior.with_mean import KernelMean
from distill.runtime.runner import evaluator
from distill.students.criteria import allowed_kl
from distill.students.distillation_data import DistillationData
from distill.students.projection import best_weights, whole_teacher
from distill.students.targets import Targets

Positions: TypeAlias = NDArray[np.intp]

# The mean may use this share of the allowed KL. The variance is harder, and gets the rest.
_SHARE_OF_THE_MEAN = 0.15
_SHARE_OF_ROUNDING = 0.05  # Computing the mean in float32 may cost this further share.
# These numbers of centres are tried. The last solve takes seconds, and more would gain little.
_COUNTS = (128, 256, 384, 512, 768, 1024, 2048)
# Beyond this share of the rows, using all of them costs little more, and is exact.
_MOST_OF_THE_ROWS = 0.6
_JITTER = 0.01  # This share of the teacher's variance, as noise, keeps a whitener's entries small.
_REFINEMENTS = 5  # A cut between two blocks hardly moves after this many steps of 2-means.
_SAMPLE = 1_024  # This many points settle how the explained variance is shared among the features.


class Centres:
    """The teacher's distinct rows, from which sets of centres are taken by their positions.

    A teacher without a kernel has a `learned` one in its place.

    Attributes:
        variances: n x 2, the teacher's variance at each row, and its leave-one-out variance.
    """

    def __init__(
        self, data: DistillationData, embedding: Embedding, learned: LearnedKernel | None = None
    ) -> None:
        self.data, self._embedding, self._learned = data, embedding, learned
        self.prior = learned.prior if learned else data.oracle.prior
        self.rows, first = np.unique(data.oracle.teacher.support, axis=0, return_index=True)
        floor = data.first_targets.trainable_floor
        self.variances = np.transpose(data.oracle.teacher.support_variances())[first] + floor
        self._pivots: Positions = np.empty(0, np.intp)
        rng, weights = data.run.rng("centres"), floor / self.variances[:, 0]
        self._rounds = pivots(self.prior, self._mapped(self.rows), weights, _COUNTS[-1], rng)

    @property
    def dips(self) -> Floats:
        """The factor by which each row lowers the teacher's variance at its own inputs."""
        return np.asarray(self.variances[:, 1] / self.variances[:, 0])

    def pivots(self, count: int) -> Positions:
        """Return the `count` rows that best explain the others, or fewer if the rank runs out."""
        while len(self._pivots) < count and (more := next(self._rounds, None)):
            self._pivots = more[0]
        return self._pivots[:count]

    def positions_of(self, x: Floats) -> Positions:
        """Return the positions of those points that are rows, in order and without repeats."""
        known = {row.tobytes(): i for i, row in enumerate(self.rows + 0.0)}
        found = (known.get(point.tobytes()) for point in x + 0.0)
        return np.array([i for i in dict.fromkeys(found) if i is not None], np.intp)

    def completed(self, first: Positions) -> Positions:
        """Return all rows, beginning with `first`."""
        return np.append(first, np.setdiff1d(np.arange(len(self.rows)), first))

    def are_few(self, count: int) -> bool:
        return count <= min(_MOST_OF_THE_ROWS * len(self.rows), _COUNTS[-1])

    def fewest(self, of: KernelMean | None = None) -> Positions:
        """Return the fewest centres that carry the teacher's mean, or the means `of`."""
        for count in filter(self.are_few, _COUNTS):
            chosen = self.pivots(count)
            if self.is_close(self.mean(chosen, of), of):
                return chosen
            if len(chosen) < count or self.data.run.out_of_time:
                break
        return self.completed(self._pivots)

    def mean(self, chosen: Positions, of: KernelMean | None = None) -> KernelMean:
        """Return the mean on these centres with the least fKL. On all rows, a GP's is exact."""
        prior, targets = self.prior, self.data.first_targets
        points = self._mapped(self.rows[chosen])
        if len(chosen) == len(self.rows) and not self._learned:
            exact = of or self._teachers_mean
            weights = np.zeros((len(self.rows), exact.weights.shape[1]))
            _, of_point = np.unique(exact.points, axis=0, return_inverse=True)
            np.add.at(weights, of_point.ravel(), exact.weights)
            return KernelMean(prior, points, weights[chosen])
        used, x = points[: _COUNTS[-1]], self._mapped(targets.x)
        whitener = whiten_prior(prior, used, np.zeros(len(used)))[0]
        residuals = _means(targets, of) - prior.means(x)[:, None]
        features = NUMPY.times_upper(self._kernel(x, used), whitener)
        fitted = best_weights(features, residuals, targets.variance)
        weights = prior.output_scaling.scale * (whitener @ fitted)
        return KernelMean(prior, points, np.pad(weights, ((0, len(points) - len(used)), (0, 0))))

    def is_close(self, mean: KernelMean, of: KernelMean | None = None) -> bool:
        points = self.data.validation.points
        errors = mean(NUMPY, self._mapped(points.x)) - _means(points, of)
        return self._kl(errors) <= _SHARE_OF_THE_MEAN * allowed_kl(self.data.run.options)

    def survives_rounding(self, errors: Floats) -> bool:
        """Return whether these errors of the means, at the validation points, are harmless."""
        return self._kl(errors) <= _SHARE_OF_ROUNDING * allowed_kl(self.data.run.options)

    def shared_mean(self, of: KernelMean) -> KernelMean:
        """Return the cheapest close copy of the means of outputs that share a kernel."""
        mean, x = self.mean(self.fewest(of), of), self.data.validation.points.x
        single = replace(mean, float32=True)
        with np.errstate(all="ignore"):  # What float32 cannot hold gives a KL that is not finite.
            harmless = self.survives_rounding(evaluator(single, x.shape[1])(x) - mean(NUMPY, x))
        return single if harmless else mean

    def sparse_gp(self, chosen: Positions, size: int) -> SparseGP:
        """Project the teacher onto the first `size` of these centres. It has no local GPs yet."""
        prior, centres, weights = self.prior, self.rows[chosen], self.mean(chosen).weights
        inducing, (basis, variances) = self._mapped(centres[:size]), self._projected(chosen[:size])
        sample = self.data.first_targets[:_SAMPLE]
        features = self._kernel(self._mapped(sample.x), inducing) @ basis
        shares = features**2 * variances / sample.variance[:, None]
        cumulative = np.cumsum(shares.mean(axis=0))
        bands = np.searchsorted(cumulative[-1] * np.arange(1, BANDS) / BANDS, cumulative)
        banded = variances[:, None] * np.eye(BANDS)[bands]
        sparse = SparseGP(prior, centres, weights, basis, banded, self._embedding, self._learned)
        return replace(sparse, basis=basis * sparse.std)

    def local_gps(self, chosen: Positions, places: Floats, size: int, std: float) -> LocalGPs:
        """Divide the centres into blocks of up to `size` neighbours, by T x M x k `places`.

        If they are too many, those with the deepest dips are taken.
        """
        members = np.argsort(-self.dips[chosen], kind="stable")[: MOST_BLOCKS * size]
        even = np.array_split(members, -(-len(members) // size))
        partitions = [_bisected(own, even) for own in places]
        factors = np.zeros((len(places), len(even), len(even[0]), len(even[0])))
        for t, b in np.ndindex(factors.shape[:2]):
            basis, variances = self._projected(chosen[partitions[t][b]])
            root = std * basis * np.sqrt((1 - variances).clip(0))
            factors[t, b, : len(root), : len(root)] = linalg.rq(root, mode="r")
        return LocalGPs(np.array([np.concatenate(own) for own in partitions]), factors)

    def _projected(self, chosen: Positions) -> tuple[Floats, Floats]:
        """Return a whitener at these rows, and the teacher's independent variances under it."""
        x, noise = self.rows[chosen], _JITTER * self.variances[chosen, 0]
        whitener, noise = whiten_prior(self.prior, self._mapped(x), noise)
        covariance = self.data.oracle.groups(x[None], self.data.run, training=True).covariance[0]
        variances, rotation = np.linalg.eigh(whitener.T @ (covariance + np.diag(noise)) @ whitener)
        return whitener @ rotation, np.maximum(variances, 0)

    def _mapped(self, x: Floats) -> Floats:
        """Return the points as `prior` takes them."""
        learned = self._learned
        return np.asarray(learned.coordinates(NUMPY, self._embedding(NUMPY, x))) if learned else x

    def _kernel(self, a: Floats, b: Floats) -> Floats:
        scaled = (self.prior.scale_inputs(NUMPY, x) for x in (a, b))
        return np.asarray(self.prior.covariance(NUMPY, *scaled))

    def _kl(self, errors: Floats) -> float:
        held_out = self.data.validation
        return float(np.max(held_out.averages(errors**2 / held_out.points.variance[:, None]))) / 2

    @cached_property
    def _teachers_mean(self) -> KernelMean:
        whole = whole_teacher(self.data.oracle)
        weights = whole.representer_weights * self.prior.output_scaling.scale
        return KernelMean(self.prior, whole.points, weights)


def _bisected(places: Floats, blocks: list[Positions]) -> list[Positions]:
    """Regroup the members of `blocks`, keeping their sizes, by repeated balanced 2-means."""
    if len(blocks) == 1:
        return blocks
    members, ends, half = np.concatenate(blocks), np.cumsum([*map(len, blocks)]), len(blocks) // 2
    x = places[members] - places[members].mean(axis=0)
    axis = np.linalg.eigh(x.T @ x).eigenvectors[:, -1]
    for _ in range(_REFINEMENTS):
        order = np.argsort(x @ axis, kind="stable")
        axis = x[order[ends[half - 1] :]].mean(axis=0)
    blocks = np.split(members[order], ends[:-1])
    return _bisected(places, blocks[:half]) + _bisected(places, blocks[half:])


def _means(targets: Targets, of: KernelMean | None) -> Floats:
    return np.asarray(of(NUMPY, targets.x)) if of else targets.mean[:, None]
