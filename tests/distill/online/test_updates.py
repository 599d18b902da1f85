"""Updated factors and tables against conditioning afresh, on random models of every kind."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from distill.backends.numpy_ops import NUMPY
from distill.gp.prior import Prior
from distill.gp.rows import Rows
from distill.online import evidence, factor
from distill.online.growing import Growing
from distill.online.sliding import Sliding, Window
from distill.posterior.base import RandomStream
from distill.posterior.conditioned import Conditioned
from distill.posterior.kernel import KernelPosterior
from distill.posterior.tracking import Discrepancy
from distill.runtime.graph_cache import GraphCache
from distill.runtime.graphs import Interface
from distill.runtime.runner import Runtime
from tests.random_models import BOX, INPUTS, models, points

PRIOR = Prior.parse({"kernel": {"type": "matern", "lengthscale": 2.0}}, "").resolve(INPUTS, "")
FINER = Prior.parse({"kernel": {"type": "rbf", "lengthscale": 0.5}}, "").resolve(INPUTS, "")
PRIORS = [KernelPosterior.of_prior(prior, np.zeros((1, 4))) for prior in (PRIOR, FINER)]


def rows_for(model, count):
    """The posterior that is conditioned, and rows for it, some of them outside the bounds."""
    rng = np.random.default_rng(model.seed)
    student = model.student.base if model.kind == "shared" else model.student
    x = points(rng, count, 2.1)
    y = student.marginals(NUMPY, x).mean + np.sin(x[:, :1]) * np.linspace(0, 9, count)[:, None]
    return student, Rows(x, y if model.kind == "shared" else y[:, 0], rng.uniform(0.1, 1, count))


def assert_answers(posterior, graphs, x, mean, variance):
    runtime = Runtime([posterior], graphs)
    ours = runtime.run(x, precision="float64")[:2]
    alone = runtime.run(x, variance=False, precision="float64")[0]
    at = posterior.marginals(NUMPY, x)
    answers = [*ours, at.mean, at.variance, *posterior.values(x), alone]
    for answer, truth in zip(answers, [mean, variance] * 3 + [mean], strict=True):
        np.testing.assert_allclose(answer, truth, atol=1e-7 * max(np.abs(truth).max(), 1))


@given(st.integers(2, 40), st.integers(1, 5))
def test_appending_and_dropping_give_the_whitener_of_the_rows_that_are_left(k, n):
    root = np.random.default_rng([k, n]).normal(size=(k + n, k + n + 3))
    covariance = root @ root.T

    def whitener(rows):
        return np.linalg.inv(np.linalg.cholesky(covariance[rows, rows])).T

    larger = factor.appended(whitener(slice(k)), covariance[:, k:])
    np.testing.assert_allclose(larger, whitener(slice(None)), atol=1e-10)
    np.testing.assert_allclose(factor.without_first(larger), whitener(slice(1, None)), atol=1e-10)
    assert factor.appended(whitener(slice(k)), covariance[:, k:] * -1) is None


@settings(max_examples=14)
@given(models())
def test_a_growing_factor_equals_conditioning_afresh(model):
    (student, rows), graphs = rows_for(model, 40), GraphCache(Interface(BOX))
    stream, x = None, points(np.random.default_rng(1), 6, 2.3)
    for count in (30, 31, 37, 37, 40):
        stream = Growing.of(rows[:count], graphs.tabulator(student), stream)
    afresh = Conditioned(student, rows).marginals(NUMPY, x)
    assert_answers(stream.posterior(student), graphs, x, afresh.mean, afresh.variance)


def slid(student, rows, graphs, ends, size=16):
    stream, times = None, np.arange(len(rows.y), dtype=float)
    for end in ends:
        own = slice(max(end - size, 0), end)
        window = Window(rows[own], times[own], times[own] % 11 == 0, end, size, 0)
        stream = Sliding.of(window, PRIORS, graphs.tabulator(student, *PRIORS), stream)
    return stream


@settings(max_examples=14)
@given(models())
def test_a_window_equals_the_textbook_formulas_however_its_rows_came(model):
    (student, rows), graphs = rows_for(model, 60), GraphCache(Interface(BOX))
    stream = slid(student, rows, graphs, [0, *range(1, 40), 42, 50, *range(51, 61)], size=48)
    assert stream.discrepancies == slid(student, rows, graphs, [60], size=48).discrepancies

    x, seen = points(np.random.default_rng(1), 6, 2.3), rows[12:]
    both, times = np.vstack([seen.x, x]), np.append(np.arange(12, 60), np.full(6, 60))
    (timescale, lasting, rough, smooth), finer = stream.discrepancies
    u = np.abs(times[:, None] - times) / timescale
    at = student.marginals(NUMPY, both)
    joint = student.covariance(NUMPY, at, at) + PRIOR.covariance(NUMPY, both, both) * (
        lasting + rough * np.exp(-u) + smooth * (1 + u) * np.exp(-u)
    )
    joint += finer.lasting * FINER.covariance(NUMPY, both, both)
    gain = np.linalg.solve(joint[:48, :48] + np.diag(seen.noise), joint[:48, 48:]).T
    mean = at.mean[48:] + gain @ (seen.y.reshape(48, -1) - at.mean[:48])
    variance = np.diag(joint[48:, 48:] - gain @ joint[:48, 48:])[:, None]
    assert_answers(stream.posterior(student), graphs, x, mean, variance)


@settings(max_examples=1, phases=["generate"])
@given(models().filter(lambda model: model.kind == "kernel"))
def test_the_draws_of_a_window_have_its_covariance(model):
    (student, rows), graphs = rows_for(model, 12), GraphCache(Interface(BOX))
    posterior = slid(student, rows, graphs, [12]).posterior(student)
    discrepancies = Discrepancy(5, 1, 2, 2), Discrepancy(5, 1)
    posterior = replace(posterior, discrepancies=discrepancies, known_whitening=None)
    at = posterior.marginals(NUMPY, np.vstack([rows.x[[0, -1]], rows.x[[0, -1]] * [0.9, 1, 1, 1]]))
    basis = posterior.draw_basis(NUMPY, at)
    draws = np.array([posterior.draw(RandomStream(0, i))(basis) for i in range(400)])
    std = np.sqrt(at.variance)
    error = (draws.T @ draws / len(draws) - posterior.covariance(NUMPY, at, at)) / (std * std.T)
    assert np.abs(error).max() < 0.25


@pytest.mark.parametrize(
    "sizes", [{}, {"lasting": 1e-6}, {"rough": 1.0}, {"smooth": 1e-2}], ids=str
)
def test_the_search_finds_the_discrepancy_that_made_the_rows(sizes):
    rng, times = np.random.default_rng(0), np.arange(100.0)
    x = points(rng, 100)
    kernel, noise = PRIOR.covariance(NUMPY, x, x), 1e-8 * np.eye(100)
    truth = noise + kernel * Discrepancy(100, **sizes).factors(times[:, None] - times)
    residuals = np.linalg.cholesky(truth) @ rng.standard_normal((100, 3))
    kernels = [kernel, FINER.covariance(NUMPY, x, x)]
    found, finer = evidence.likeliest(noise, kernels, residuals, times, 100)
    assert finer.size == 0
    for ours, true in zip(found, Discrepancy(100, **sizes), strict=True):
        assert true / 3.2 <= ours <= 3.2 * true
