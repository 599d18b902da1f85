"""The native runtime against the NumPy formulas, on random models of every kind."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest.mock import patch

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from distill.backends.native import lowering
from distill.backends.numpy_ops import NUMPY
from distill.runtime.graph_cache import GraphCache
from distill.runtime.graphs import Interface
from distill.runtime.runner import Runtime
from tests.random_models import BOX, models, points

TOLERANCES = {"float32": 3e-4, "float64": 1e-9}


def on(portable):
    return patch.object(lowering, "Program", partial(lowering.Program, portable=portable))


def moments(posterior, x):
    at = posterior.marginals(NUMPY, x)
    return np.array([at.mean, at.variance])


def assert_close(ours, expected, tolerance):
    np.testing.assert_allclose(ours, expected, atol=tolerance * max(np.abs(expected).max(), 1))


@given(models(), st.sampled_from([0, 1, 5, 33]), st.sampled_from(list(TOLERANCES)))
def test_moments_inside_and_outside_the_bounds(portable, model, observed, precision):
    posterior, x = model.observing(observed), points(np.random.default_rng(1), 23, reach=2.3)
    with on(portable):
        runtime = Runtime.latent([posterior], BOX)
        *ours, in_domain = runtime.run(x, precision=precision)
        alone, flags = runtime.run(x, variance=False, precision=precision)
    expected = moments(posterior, x)
    for answer, truth in zip([*ours, alone], [*expected, expected[0]], strict=True):
        assert_close(answer, truth, TOLERANCES[precision])
    assert in_domain.tolist() == flags.tolist() == (np.abs(x) <= 2).all(axis=1).tolist()


@settings(max_examples=25)
@given(models(), st.sampled_from([0, 3]))
def test_gradients_against_finite_differences(portable, model, observed):
    posterior, x = model.observing(observed), points(np.random.default_rng(2), 6, reach=2.2)
    with on(portable):
        runtime = Runtime.latent([posterior], BOX)
        exact = runtime.run(x, gradient=True, precision="float64")[3:]
        single = runtime.run(x, gradient=True)[3:]
        alone = runtime.run(x, variance=False, gradient=True, precision="float64")[2]
    steps = 1e-6 * np.eye(4)[:3]
    slopes = [(moments(posterior, x + h) - moments(posterior, x - h)) / 2e-6 for h in steps]
    for ours, rounded, expected in zip(exact, single, np.stack(slopes, -1), strict=True):
        assert_close(ours[..., :3], expected, 1e-6)
        assert_close(rounded, ours, 1e-3)
    assert_close(alone, exact[0], 1e-9)


@settings(max_examples=25)
@given(models(), st.booleans())
def test_one_graph_serves_any_observations(model, variance):
    graphs, x = GraphCache(Interface(BOX)), points(np.random.default_rng(3), 5, reach=2.2)
    Runtime([model.observing(1)], graphs).run(x, variance, precision="float64")
    with patch.object(lowering, "Program", None):
        for count in (1, 2, 32):
            posterior = model.observing(count, seed=count)
            ours = Runtime([posterior], graphs).run(x, variance, precision="float64")
            for answer, expected in zip(ours[:-1], moments(posterior, x), strict=False):
                assert_close(answer, expected, 1e-9)


@settings(max_examples=5)
@given(models())
def test_threads_share_a_model_and_its_graphs(model):
    graphs, x = GraphCache(Interface(BOX)), points(np.random.default_rng(4), 60, reach=2.1)
    posteriors = [model.observing(count) for count in (0, 2, 3, 40)]
    expected = [Runtime.latent([one], BOX).run(x, gradient=True) for one in posteriors]

    def agrees(turn):
        ours = Runtime([posteriors[turn % 4]], graphs).run(x, gradient=True)
        return all(map(np.array_equal, ours, expected[turn % 4]))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(agrees, range(12)))


@settings(max_examples=1)
@given(models())
def test_a_long_call_lets_other_threads_run(model):
    """With no switch between threads but a release, the other would only run after the call."""
    runtime, x = Runtime.latent([model.student], BOX), points(np.random.default_rng(5), 200_000)
    runtime.run(x[:1])
    (runner,), order, go = runtime._runners.values(), [], threading.Event()
    other = threading.Thread(target=lambda: go.wait() and order.append("other"))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1_000)
    try:
        other.start()
        go.set()
        for _ in range(100):
            runner.few(x)
            if order:
                break
        order.append("call")
    finally:
        sys.setswitchinterval(interval)
        other.join()
    assert order == ["other", "call"]
