"""Posteriors of every kind with random weights and sizes, which take no training."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from hypothesis import strategies as st

from distill.data.inputs import Input, Inputs
from distill.gp.prior import OutputScaling, Prior
from distill.gp.rows import Rows
from distill.posterior import anchored, compact
from distill.posterior.base import LastLayer
from distill.posterior.blend import Blend
from distill.domain.domain import Domain
from distill.posterior.conditioned import Conditioned
from distill.nn.embedding import Embedding
from distill.posterior.kernel import KernelPosterior
from distill.nn.layers import Layer
from distill.posterior.linear import LinearPosterior
from distill.posterior.with_mean import KernelMean, WithMean
from distill.nn.fixed_radial import LOG_VARIANCES, FixedRadialFeatures
from distill.nn.learned_radial import LearnedRadialFeatures
from distill.posterior.scaled import Scales, Several
from distill.posterior.deep_kernel import FeatureMap, DeepKernelPosterior, deep_kernel_prior
from distill.posterior.whitening import whiten_prior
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
    e, (units, mixes, width, rank) = EMBEDDING.width, rng.integers(1, [90, 9, 70, 9]).tolist()
    logs = (rng.normal(size=(units, columns)) / 4 for columns in (e, 1, mixes))
    radial = LearnedRadialFeatures(np.full(e, 0.5), rng.normal(size=(units, e)), *logs)
    *hidden, head = layers(rng, e + radial.width, width, width, compact.FIRST_LOADING + rank)
    closeness = rng.uniform(size=e)
    return compact.CompactNetwork(
        EMBEDDING, radial, tuple(hidden), activation, head, closeness, 2.5, OUTPUT
    )


def anchored_network(rng, activation):
    e, (units, width) = EMBEDDING.width, rng.integers(1, [200, 60]).tolist()
    near = FixedRadialFeatures(np.full(e, 0.5), rng.normal(size=(units, e)), rng.normal(size=(units, LOG_VARIANCES)))
    shape = layers(rng, e + near.width, 20, anchored.SHAPE_WIDTH)
    correlations = anchored.Correlations(shape, rng.uniform(size=(anchored.BANDS, e)), 1.5)
    moments = layers(rng, e + near.width, width, 2)
    moments[-1].weight[:] /= 4
    return anchored.RadialNetwork(
        EMBEDDING, (near,), moments, activation, None, 0.7, correlations
    )


def warped_network(rng, activation):
    e, prior = EMBEDDING.width, deep_kernel_prior(EMBEDDING.width, rng.uniform(0.5, 5), OUTPUT)
    warp = FeatureMap(np.eye(e) / 2, layers(rng, e, int(rng.integers(1, 70)), e), activation)
    units = kernel_posterior(rng, prior, lambda rng, m: rng.normal(size=(m, e)))
    return DeepKernelPosterior(EMBEDDING, warp, units)


def fit_kernel_mean(rng, prior, outputs):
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
        if self.kind == "several":
            return self.student.conditioned(Rows(x, rng.normal(size=(count, 3)), noise))
        return Conditioned(self.student, Rows(x, rng.normal(size=count), noise))


@st.composite
def models(draw):
    kind = draw(st.sampled_from(["kernel", "compact", "anchored", "warped", "several", "linear"]))
    rng = np.random.default_rng(seed := draw(st.integers(0, 10_000)))
    factors = [draw(oracle.kernel_trees), *[{"type": "categorical"}] * draw(st.booleans())]
    tree = {"kernel": {"type": "product", "kernels": factors}}
    prior = Prior.parse(tree, "prior").resolve(INPUTS, "prior")
    activation = draw(st.sampled_from(["silu", "tanh", "relu", "leaky_relu"]))
    student = kernel_posterior(rng, prior)
    if kind == "compact":
        student = Blend(compact_network(rng, activation), student, BOX)
    elif kind == "warped":
        student = Blend(warped_network(rng, activation), student, BOX)
    elif kind == "linear":
        last = LastLayer(rng.normal(size=14), rng.normal(size=(14, 5)))
        student = LinearPosterior(EMBEDDING, layers(rng, EMBEDDING.width, 13), activation, last, 1)
    elif kind != "kernel":
        student = Blend(anchored_network(rng, activation), student, BOX)
        if kind == "anchored":
            student = WithMean(student, fit_kernel_mean(rng, prior, 1))
        else:
            student = Several(
                student, fit_kernel_mean(rng, prior, 3), Scales(*rng.uniform(1, 2, (2, 3)))
            )
    return RandomModel(kind, student, seed)
