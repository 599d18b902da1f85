"""A student's correlations, which a network mixes from the parts of its sparse GP."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from distill.backends.ops import Floats, Ops, Tensor
from distill.gp import draws
from distill.gp.draws import FEATURES, Draw
from distill.nn.layers import Layer, network
from distill.posterior.base import RESOLUTION, VARIANCE_FLOOR
from distill.posterior.sparse import TINY, SparseGP

# Every part but the first has this many signed weights. Beside a training input, the sign of a
# correlation depends on the direction, which one weight cannot express.
CHANNELS = 8
# Each of g and r is normalised by its own variance plus this share of the other, as it may be 0.
_SHARE_OF_THE_OTHER = 0.01
_PRODUCTS = 24  # A draw of r^2 sums this many products of two draws of r, so it is nearly Gaussian.


def weight_parts(terms: int) -> list[int]:
    """Return the part that each of the W weights belongs to, given the number of kernel terms."""
    return [0, *np.arange(1, 3 + terms).repeat(CHANNELS).tolist()]


class Parts(NamedTuple):
    """The parts of the correlation at N points, before they are mixed.

    Attributes:
        scales: N x P, which bring each part's variance to at most 1.
        diagonals: N x W, the variance that results, for the part of each weight.
        defaults: N x W, the weights with which the mixture is the sparse GP's own correlation.
    """

    z: Tensor
    phi: Tensor
    scales: Tensor
    diagonals: Tensor
    defaults: Tensor


@dataclass(frozen=True, eq=False)
class Correlations:
    """With `g(x, x')` and `r(x, x')` the explained and the residual covariance of `sparse`:

        correlation(x, x') = sum_p (w_p(x) . w_p(x')) part_p(x, x')

    The parts are g, r, r^2 and the kernel's `terms`, each normalised. The square of r reaches less
    far than r, as the residual does once the rows between the inducing points are seen. `layers`
    add to the default weights. Only covariances and draws need all this, and it runs in float64.
    """

    sparse: SparseGP
    terms: tuple[int, ...]
    layers: tuple[Layer, ...]

    @property
    def part_of_weight(self) -> list[int]:
        return weight_parts(len(self.terms))

    def parts_at(self, xp: Ops, z: Tensor) -> Parts:
        sparse, part_of_weight = self.sparse, self.part_of_weight
        phi = sparse.covariance(xp, z, xp.constant(self._inducing)) @ xp.constant(sparse.basis)
        terms = [term.diagonal(xp, z) for term in sparse.terms]
        prior = sum(terms)
        g = xp.sum_squares(phi * xp.constant(self.stds))
        r = xp.maximum(prior - xp.sum_squares(phi), VARIANCE_FLOOR * prior)
        least = RESOLUTION * prior + TINY
        of_g, of_r = g + _SHARE_OF_THE_OTHER * r + least, r + _SHARE_OF_THE_OTHER * g + least
        own = [terms[i] for i in self.terms]
        sizes = xp.concat([of_g, of_r, of_r * of_r, *(variance + least for variance in own)])
        diagonals = xp.columns(xp.concat([g, r, r * r, *own]) / sizes, part_of_weight)
        defaults = xp.sqrt(xp.concat([of_g, of_r]) / (of_g + of_r))
        defaults = defaults @ xp.constant(np.eye(2, len(part_of_weight)))
        return Parts(z, phi, 1 / xp.sqrt(sizes), diagonals, defaults)

    def between(self, xp: Ops, a: Parts, b: Parts) -> list[Tensor]:
        """Return each normalised part between the N points of `a` and the M of `b`, N x M."""
        sparse = self.sparse
        g = (a.phi * xp.constant(self.stds**2)) @ (across := xp.across(b.phi))
        r = sparse.covariance(xp, a.z, b.z) - a.phi @ across
        terms = (sparse.terms[i].cross_covariance(xp, a.z, b.z) for i in self.terms)
        return [
            xp.columns(a.scales, [i]) * part * xp.across(xp.columns(b.scales, [i]))
            for i, part in enumerate([g, r, r * r, *terms])
        ]

    def weights(
        self, xp: Ops, inputs: Tensor, defaults: Tensor, diagonals: Tensor, fade: Tensor = 1.0
    ) -> Tensor:
        """Return the N x W weights, scaled so that each point's correlation with itself is 1."""
        weights = defaults + fade * network(xp, inputs, self.layers, "silu")
        ones = xp.constant(np.ones((len(self.part_of_weight), 1)))
        return weights / xp.sqrt((weights * weights * diagonals) @ ones + TINY)

    def mixture(self, xp: Ops, a: Tensor, b: Tensor, parts: Sequence[Tensor]) -> Tensor:
        """Return the correlation, given the `weights` at both sets of points."""
        spans = (
            np.flatnonzero(np.equal(self.part_of_weight, i)).tolist() for i in range(len(parts))
        )
        return sum(
            (xp.columns(a, span) @ xp.across(xp.columns(b, span))) * part
            for span, part in zip(spans, parts, strict=True)
        )

    @property
    def stds(self) -> Floats:
        """The posterior std of the weight of each feature in `phi`."""
        return np.asarray(np.sqrt(self.sparse.variances.sum(axis=1)))

    def draw(self, rng: np.random.Generator) -> Draw:
        """Draw one function, which reads `z`, `phi`, and each weight times its part's scale.

        A draw of r is a draw of the prior, less what its values at the inducing points explain.
        """
        sparse, (m, d) = self.sparse, self._inducing.shape

        def normal(columns: int) -> Floats:
            return rng.normal(0, FEATURES**-0.5, (FEATURES, columns))

        # The two factors of a product must be independent, so each has random features of its own.
        features = [[term.random_features(rng) for term in sparse.terms] for _ in range(2)]
        priors = [normal(_PRODUCTS + CHANNELS), normal(_PRODUCTS)]
        explained = [
            sparse.basis.T @ (sum(term(self._inducing) for term in own) @ prior)
            for own, prior in zip(features, priors, strict=True)
        ]
        last_layer = self.stds * rng.standard_normal(m)
        of_terms = [normal(CHANNELS) for _ in self.terms]
        mixing = rng.choice([-1, 1], (CHANNELS, _PRODUCTS)) / np.sqrt(_PRODUCTS)

        from_phi = np.column_stack([last_layer, -explained[0], -explained[1]])
        linear, factor = 1 + CHANNELS, 1 + CHANNELS + _PRODUCTS  # These are ends of its columns.

        def values(basis: Floats) -> Floats:
            # A rollout calls this for one point at a time, so it takes few of NumPy's steps.
            z, parts = basis[:, :d], basis[:, d : d + m].dot(from_phi)
            first, second = ([term(z) for term in own] for own in features)
            parts[:, 1:factor] += sum(first[1:], first[0]).dot(priors[0])
            other = parts[:, factor:] + sum(second[1:], second[0]).dot(priors[1])
            squared = (parts[:, linear:factor] * other).dot(mixing.T)
            terms = [first[i].dot(own) for i, own in zip(self.terms, of_terms, strict=True)]
            parts = np.concatenate([parts[:, :linear], squared, *terms], axis=1)
            return np.asarray(np.vecdot(basis[:, d + m :], parts))

        return draws.in_blocks(values)

    @property
    def _inducing(self) -> Floats:
        return self.sparse.scaled_centres[: len(self.sparse.basis)]
