"""Posteriors of every kind with random weights and sizes, which take no training."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from hypothesis import strategies as st

from distill.backends.numpy_ops import NUMPY
from distill.baselines.linear import LinearPosterior
from distill.data.inputs import Input, Inputs
from distill.domain.domain import Domain
from distill.formats.old_networks import compact
from distill.formats.old_networks import radial as radial_parts
from distill.formats.old_networks.deep_kernel import DeepKernelPosterior
from distill.gp.prior import OutputScaling, Prior
from distill.gp.rows import Rows
from distill.nn.embedding import Embedding
from distill.nn.layers import Layer
from distill.nn.radial import LEADING_VALUES, RadialFeatures
from distill.posterior.base import LastLayer
from distill.posterior.blend import Blend
from distill.posterior.conditioned import Conditioned
from distill.posterior.corrected import CorrectedPosterior
from distill.posterior.correlations import Correlations, weight_parts
from distill.posterior.kernel import KernelPosterior
from distill.posterior.learned_kernel import LearnedKernel
from distill.posterior.local import LocalGPs
from distill.posterior.scaled import Scaled, Scales
from distill.posterior.sparse import BANDS, SparseGP
from distill.posterior.whitening import whiten_prior
from distill.posterior.with_mean import KernelMean, WithMean
from tests import oracle

INPUTS = Inputs(
    (Input(name="a"), Input(name="b"), Input(name="c"), Input(name="l", levels=(0, 1, 2)))
)
BOX = Domain(INPUTS, np.array([[-2.0, 2.0]] * 3 + [[0.0, 2.0]]))
EMBEDDING = Embedding(shift=(0.1,) * 4, factor=(1, 1, 1, 0), periods=((0, 1.5),), levels=((3, 3),))
OUTPUT = OutputScaling(shift=3.0, scale=2.0)


def points(rng, count, reach=2.0):
    return np.column_stack([rng.uniform(-reach, reach, (count, 3)), rng.integers(3, size=count)])


def layers(rng, *widths):
    shapes = pairwise(widths)
    return tuple(Layer(rng.normal(size=(a, b)) / a**0.5, rng.normal(size=b)) for a, b in shapes)


def kernel_posterior(rng, prior, points=points):
    m = int(rng.integers(1, 70))
    x = points(rng, m)
    whitener, noise = whiten_prior(prior, x, np.full(m, 0.1))
    factor = rng.normal(size=(m, rng.integers(4))) / 3
    return KernelPosterior(prior, x, noise, whitener, rng.normal(size=m), factor)


def compact_network(rng, activation):
    e, (centres, mixes, width, rank) = EMBEDDING.width, rng.integers(1, [90, 9, 70, 9]).tolist()
    logs = (rng.normal(size=(centres, columns)) / 4 for columns in (e, 1, mixes))
    radial = compact.LearnedRadialFeatures(np.full(e, 0.5), rng.normal(size=(centres, e)), *logs)
    *hidden, head = layers(rng, e + radial.width, width, width, compact.FIRST_LOADING + rank)
    closeness = rng.uniform(size=e)
    return compact.CompactNetwork(
        EMBEDDING, radial, tuple(hidden), activation, head, closeness, 2.5, OUTPUT
    )


def radial_network(rng, activation):
    e, (centres, width) = EMBEDDING.width, rng.integers(1, [200, 60]).tolist()
    near = radial_parts.FixedRadialFeatures(
        np.full(e, 0.5),
        rng.normal(size=(centres, e)),
        rng.normal(size=(centres, radial_parts.LOG_VARIANCES)),
    )
    shape = layers(rng, e + near.width, 20, radial_parts.HEAD_WIDTH)
    correlations = radial_parts.Correlations(shape, rng.uniform(size=(radial_parts.BANDS, e)), 1.5)
    moments = layers(rng, e + near.width, width, 2)
    moments[-1].weight[:] /= 4
    return radial_parts.RadialNetwork(
        EMBEDDING, (near,), moments, activation, None, 0.7, correlations
    )


def deep_kernel_network(rng, activation):
    e = EMBEDDING.width
    bending = layers(rng, e, int(rng.integers(1, 70)), e)
    kernel = LearnedKernel(np.eye(e) / 2, bending, activation, rng.uniform(0.5, 5), OUTPUT)
    centres = kernel_posterior(rng, kernel.prior, lambda rng, m: rng.normal(size=(m, e)))
    return DeepKernelPosterior(EMBEDDING, kernel, centres)


def corrected(rng, prior, activation):
    m, blocks, size, k, width = rng.integers(1, [40, 5, 40, 4, 60]).tolist()
    centres = points(rng, max(m, blocks * size))
    n = len(centres)

    def whitener(x):
        return whiten_prior(prior, x, prior.variances(x) / 10 + 0.01)[0]

    weights, variances = rng.normal(size=(n, 1)) / n, rng.uniform(0, 0.2, (m, BANDS))
    sparse = SparseGP(prior, centres, weights, whitener(centres[:m]), variances, EMBEDDING)
    members = rng.permutation(n)[: blocks * size]
    factors = [sparse.std * whitener(centres[own]) for own in np.split(members, blocks)]
    local = LocalGPs(members[None], np.array([factors])) if blocks > 1 else None
    sparse = replace(sparse, basis=sparse.std * sparse.basis, local=local)
    values = np.insert(rng.normal(size=(1, n, LEADING_VALUES - 1 + k)), 0, 1, axis=2)
    noisy = 1.2 * sparse.terms[0].diagonal(NUMPY, sparse.scaled_centres).T + 0.01
    projections = rng.normal(size=(1, EMBEDDING.width, k))
    radial = RadialFeatures((0,), np.array([0.2]), noisy, values, projections)
    inputs = sparse.summaries + radial.width + EMBEDDING.width
    network = layers(rng, inputs, width, 1)
    network[-1].weight[:] /= 8
    correlations = Correlations(sparse, (0,), layers(rng, inputs, 9, len(weight_parts(1))))
    return CorrectedPosterior(sparse, radial, network, activation, 0.0, correlations, BOX)


def kernel_mean(rng, prior, outputs):
    m = int(rng.integers(1, 150))
    weights = rng.normal(size=(m, outputs)) / m
    return KernelMean(prior, points(rng, m), weights, bool(rng.integers(2)))


@dataclass(frozen=True)
class RandomModel:
    kind: str
    student: Any
    seed: int

    def __repr__(self):
        return f"RandomModel({self.kind}, seed={self.seed})"

    def observing(self, count, seed=0):
        """After so many observations, some of them outside the bounds."""
        if not count:
            return self.student
        rng = np.random.default_rng([self.seed, seed])
        x, noise = points(rng, count, 2.1), np.full(count, 0.3)
        if self.kind == "shared":
            rows = Rows(x, rng.normal(size=(count, 3)), noise)
            return Scaled(Conditioned(self.student.base, rows), self.student.scales)
        return Conditioned(self.student, Rows(x, rng.normal(size=count), noise))


# The last three are of earlier releases, whose files still load.
KINDS = ("corrected", "shared", "kernel", "linear", "compact", "radial", "deep_kernel")


@st.composite
def models(draw):
    kind = draw(st.sampled_from(KINDS))
    rng = np.random.default_rng(seed := draw(st.integers(0, 10_000)))
    factors = [draw(oracle.kernel_trees), *[{"type": "categorical"}] * draw(st.booleans())]
    tree = {"kernel": {"type": "product", "kernels": factors}}
    prior = Prior.parse(tree, "prior").resolve(INPUTS, "prior")
    activation = draw(st.sampled_from(["silu", "tanh", "relu", "leaky_relu"]))
    student = kernel_posterior(rng, prior)
    if kind == "compact":
        student = Blend(compact_network(rng, activation), student, BOX)
    elif kind == "deep_kernel":
        student = Blend(deep_kernel_network(rng, activation), student, BOX)
    elif kind == "linear":
        last = LastLayer(rng.normal(size=14), rng.normal(size=(14, 5)))
        student = LinearPosterior(EMBEDDING, layers(rng, EMBEDDING.width, 13), activation, last, 1)
    elif kind == "radial":
        student = Blend(radial_network(rng, activation), student, BOX)
        student = WithMean(student, kernel_mean(rng, prior, 1))
    elif kind != "kernel":
        student = corrected(rng, prior, activation)
        if kind == "shared":
            means = WithMean(student, kernel_mean(rng, prior, 3), adds_base_mean=False)
            student = Scaled(means, Scales(*rng.uniform(1, 2, (2, 3))))
    return RandomModel(kind, student, seed)
