"""Pairs of float32 give the digits of NumPy's float64."""

import numpy as np
import pytest
from hypothesis import given, settings

from distill.backends.float_pairs import in_pairs
from distill.backends.graph import Graph
from distill.backends.numpy_ops import NUMPY
from distill.backends.onnx_session import compiled
from distill.backends.tracer import Tracer
from distill.runtime.graphs import Interface, trace
from tests import random_models

RNG = np.random.default_rng(0)
WIDE = RNG.normal(size=(1, 300))
UPPER = np.triu(RNG.normal(size=(300, 300))) / 300
FORMULAS = {
    "exp": lambda xp, x: xp.exp(-7.3 * x),
    "log": lambda xp, x: xp.log(x / 1.7),
    "sqrt": lambda xp, x: xp.sqrt(xp.maximum(x * 0.3 - 0.1, 0.0)),
    "sin": lambda xp, x: xp.sin(3.1 * x - 4),
    "quotient": lambda xp, x: xp.minimum(x / 3, 0.7) / (x + 0.1),
    "products": lambda xp, x: xp.sum_squares(xp.times_upper(x / 3 * WIDE, UPPER)),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_each_operation_keeps_thirteen_digits(name):
    x = np.random.default_rng(1).uniform(0.01, 3, (200, 1)).astype(np.float32)
    expected = FORMULAS[name](NUMPY, x.astype(float))
    # An output has only 7 digits, so the graph subtracts the expected value, given in three parts.
    parts = [expected.astype(np.float32)]
    for _ in range(2):
        parts.append((expected - np.sum(parts, axis=0, dtype=float)).astype(np.float32))
    xp = Tracer(4, np.float64)
    error = FORMULAS[name](xp, xp.columns(xp.x, [0]))
    for i in (1, 2, 3):
        error = error - xp.columns(xp.x, [i])
    run = compiled(in_pairs(Graph.of(xp.x, {"error": (error, (1,))})))
    assert np.abs(run(np.hstack([x, *parts]))[0]).max() < 1e-13


@pytest.mark.slow
@settings(max_examples=15)
@given(random_models.models())
def test_any_graph_in_pairs_gives_the_same_answers(model):
    graph = trace(
        Tracer(4, np.float32), [model.observing(2)], Interface(random_models.BOX), "predict"
    )
    x = random_models.points(np.random.default_rng(0), 9, reach=2.2).astype(np.float32)
    for ours, theirs in zip(
        compiled(in_pairs(graph))(x), compiled(graph)(x.astype(float)), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)
