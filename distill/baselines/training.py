"""Trains a comparison method's student on a teacher's rows."""

import math

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.backends.threads import limit_threads
from distill.baselines import dropout, paper
from distill.baselines.embedded import Embedded
from distill.baselines.linear import LinearPosterior
from distill.baselines.student import BaselineStudent
from distill.domain.domain import Domain
from distill.gp.pivots import pivots
from distill.gp.prior import OutputScaling
from distill.gp.rows import Rows
from distill.nn.embedding import Embedding
from distill.nn.layers import Layer
from distill.options import Method
from distill.posterior.base import LastLayer
from distill.posterior.blend import Blend
from distill.posterior.kernel import KernelPosterior
from distill.run import Run
from distill.students.oracle import TeacherOracle
from distill.students.projection import project, whole_teacher

FROM_GP = ("paper_fkl", "felbo_gp")

_LEAST_FIRST_NOISE = 1e-3  # The noise starts at no less than this share of y's variance.
# Measurement points are drawn from a pool of this size. The paper's 1.5 million fresh points would
# each cost a GP O(n^2).
_POOL = 20_000
# One row's weight is capped here, so that an exact row does not silence the others.
_MOST_WEIGHT = 1e4
# Data that span under this share of the bounds' width say nothing about an input's scale.
_LEAST_SPREAD = 1e-3
_FALLBACK_SIZE = 96  # A fallback of this size costs about as much as the network beside it.
_FALLBACK_CANDIDATES = 4_096


def train_baseline(oracle: TeacherOracle, rows: Rows, run: Run) -> tuple[BaselineStudent, int]:
    """Train the student of `options.method` on `rows`, and return it with its number of steps."""
    domain, noise = oracle.sampler.domain, oracle.teacher.noise_variance
    points = measurement_points(oracle, noise, rows, run.part(0, 0.1))
    network, steps = train_comparison(rows, noise, points, domain, run.part(0.1, 1))
    return BaselineStudent(Blend(network, _fallback(oracle, run), domain)), steps


def _fallback(oracle: TeacherOracle, run: Run) -> KernelPosterior:
    """Return the small sparse GP that answers outside the bounds. `project` says why it is safe."""
    if oracle.teacher.size <= _FALLBACK_SIZE:
        return whole_teacher(oracle)
    rng = run.rng("fallback")
    x = rng.permutation(oracle.teacher.support)[:_FALLBACK_CANDIDATES]
    *_, (chosen, _) = pivots(oracle.prior, x, np.ones(len(x)), _FALLBACK_SIZE, rng)
    return project(oracle, x[chosen])


def measurement_points(oracle: TeacherOracle, noise: float, rows: Rows, run: Run) -> Rows:
    """Return uniform points, with the functional prior's moments as `y` and `noise`."""
    method = run.options.method
    count = 0 if method in ("marginal_likelihood", "last_layer") else _POOL
    x = oracle.sampler.uniform(count, run.rng("pool"))
    if method in FROM_GP:
        gp = oracle.targets(x, run.part(0, 1, "scoring measurement points"), training=True)
        return Rows(gp.x, gp.mean, gp.variance + noise)
    output = OutputScaling.of(rows.y)
    return Rows(x, np.full(count, output.shift), np.full(count, output.scale**2))


def train_comparison(
    rows: Rows, noise: float, points: Rows, domain: Domain, run: Run, patience: float = math.inf
) -> tuple[LinearPosterior, int]:
    """Return the network and its number of steps. It learns its own noise in place of `noise`.

    Rows with another variance than `noise` keep their ratio to it. `patience` is passed to
    `paper.train`.
    """
    method, embedding = run.options.method, _embedding(rows.x, domain)
    output = OutputScaling.of(rows.y)
    shift, scale = output.shift, output.scale

    def sample(of: Rows, variance: Floats) -> Embedded:
        return Embedded(embedding(NUMPY, of.x).astype(np.float32), (of.y - shift) / scale, variance)

    ratio = rows.noise / noise if noise and np.ptp(rows.noise) else np.ones(len(rows.y))
    seen = sample(rows, ratio.clip(1 / _MOST_WEIGHT))
    with limit_threads(1):  # The matrices are too small to share out.
        if method == "last_layer":
            fit = dropout.train(seen, run)
        else:
            start = _first_noise(method, noise / scale**2)
            fit = paper.train(seen, sample(points, points.noise / scale**2), start, run, patience)
    weights = LastLayer(scale * fit.weights.mean, scale * fit.weights.factor)
    weights.mean[-1] += shift
    # The layers are rounded to float32, as the last layer saw them and as they are stored.
    matrices = (layer.astype(np.float32).astype(np.float64) for layer in fit.layers)
    hidden = tuple(Layer(matrix[:-1], matrix[-1]) for matrix in matrices)
    student = LinearPosterior(embedding, hidden, fit.activation, weights, fit.noise * scale**2)
    return student, fit.steps


def _first_noise(method: Method, teachers: float) -> float:
    """Return the starting noise variance, which the paper does not state.

    A start of 1 reproduces its training scores, but the fKL alone stalls from there.
    """
    return min(max(teachers, _LEAST_FIRST_NOISE), 1.0) if method == "paper_fkl" else 1.0


def _embedding(x: Floats, domain: Domain) -> Embedding:
    """Return standardised numbers and one-hot levels. This takes no hint from the teacher."""
    inputs, width = domain.inputs, domain.high - domain.low
    spread = np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), 0.0)
    spread = np.where(spread > _LEAST_SPREAD * width, spread, width / math.sqrt(12))
    spread[list(inputs.categorical)] = 0.0
    return Embedding(
        shift=tuple(x.mean(axis=0).tolist()),
        factor=tuple(np.divide(1, spread, out=np.zeros(len(spread)), where=spread > 0).tolist()),
        levels=tuple((i, inputs.level_counts[i]) for i in inputs.categorical),
    )
