"""The graph is neutral: a back end of a few lines, which knows nothing of ONNX, carries it out."""

import numpy as np
import pytest
import torch

from distill.backends.derivatives import gradient
from distill.backends.graph import Graph
from distill.backends.onnx_session import compiled
from distill.backends.ops import Ops
from distill.backends.symbols import Op
from distill.backends.torch_ops import TorchOps
from distill.backends.tracer import Tracer
from distill.runtime.graphs import Interface, trace
from tests.interpreter import interpret


@pytest.mark.parametrize("name", ["gradient", "features"])
def test_another_back_end_gives_onnx_runtimes_answers(model, name, points_in):
    graph = trace(
        Tracer(len(model.bounds), np.float64),
        model._state.posteriors,
        Interface(model._state.distillation.domain.transformed),
        name,
    )
    x = points_in(model, 20, reach=1.2)
    for ours, theirs in zip(interpret(graph, x), compiled(graph)(x), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-7, strict=True)


def formula(xp, x):
    rng = np.random.default_rng(0)
    weight, upper = rng.normal(size=(3, 200)), np.triu(rng.normal(size=(200, 200))) / 20
    h = xp.times_upper(xp.silu(xp.affine(x, weight, weight[0])), xp.constant(upper))
    soft = xp.softplus(xp.columns(h, [5, 2])) + 0.5
    parts = [xp.inverse_square(soft), xp.log(soft) / xp.sqrt(xp.sum_squares(h)), xp.tanh(xp.sin(x))]
    return xp.sum_squares(xp.minimum(xp.exp(-0.3 * xp.concat(parts)), 1.1))


def test_a_derivative_can_be_differentiated_again():
    xp, x = Tracer(3, np.float64), np.random.default_rng(1).normal(size=(5, 3))
    slope = gradient(xp, formula(xp, xp.x))
    rows = [gradient(xp, xp.columns(slope, [i])) for i in range(3)]
    (ours,) = compiled(Graph.of(xp.x, {"hessian": (xp.concat(rows), (3, 3))}))(x)
    hessian = torch.func.hessian(lambda p: formula(TorchOps(torch.device("cpu")), p[None]).sum())
    np.testing.assert_allclose(ours, [hessian(torch.tensor(p)).numpy() for p in x], atol=1e-9)


def test_equal_steps_are_taken_once_and_unused_ones_never():
    xp = Tracer(2, np.float64)
    xp.sin(xp.x)
    graph = Graph.of(xp.x, {"y": (xp.exp(2.0 * xp.x) + xp.exp(2.0 * xp.x), (2,))})
    assert [step.op for step in graph.steps] == [Op.INPUT, Op.CONSTANT, Op.MULTIPLY, Op.EXP, Op.ADD]


def test_array_operations_that_lack_one_cannot_be_made():
    with pytest.raises(TypeError, match="softplus"):
        type("Partial", (Ops,), {"exp": np.exp})()
