"""Levels that are numbers, by index and by value, in the graphs and in BoTorch."""

import json

import numpy as np
import pytest
import torch
from botorch import optim
from botorch.acquisition import PosteriorMean
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import distill
from distill.backends.onnx_session import open_session
from distill.data.inputs import Input, Inputs
from distill.data.levels import indices_of
from tests import oracle
from tests.oracle import FLOAT64

CODES = [3, -2, 0.1, 1]
KERNEL = {
    "type": "product",
    "kernels": [{"type": "rbf", "dims": [1]}, {"type": "categorical", "dims": [0, 2]}],
}
RNG = np.random.default_rng(0)
# As `levels="value"` takes them: a code, a number, and the index of a text.
X = np.column_stack([np.tile(CODES, 6), RNG.uniform(0, 1, 24), RNG.integers(2, size=24)])
SPEC = {"kernel": KERNEL, "x": X, "y": 10 * X[:, 0] + X[:, 1] + X[:, 2], "noise_variance": 0.01}
INDEXED = np.column_stack([np.tile(range(4), 6), X[:, 1:]])


def trained(**options):
    named = {"x": [[a, b, "pq"[int(c)]] for a, b, c in X], "categories": {"x0": CODES}}
    return distill.train(SPEC | named, bounds={"x1": [0, 1]}, **options)


@pytest.fixture(scope="module")
def coded():
    return trained()


def run(file, x):
    return open_session(file).run(None, {"x": np.array(x, float)})


def metadata(file):
    entries = open_session(file).get_modelmeta().custom_metadata_map
    return {key: json.loads(value) for key, value in entries.items()}


def of_levels(levels):
    spec = {"kernel": {"type": "categorical"}, "noise_variance": 0, "categories": {"x0": levels}}
    return distill.train(spec | {"x": [[level] for level in levels], "y": range(len(levels))})


def test_by_value_the_answers_are_the_gps(coded):
    mean, variance = oracle.moments(SPEC, X)
    ours = run(coded.to_onnx(graph="gradient", levels="value"), X)
    assert_allclose([ours[0][:, 0], ours[1][:, 0]], [mean, variance], atol=FLOAT64)
    assert ours[2].all()
    step = np.array([0, 1e-5, 0])
    slope = (oracle.moments(SPEC, X + step)[0] - oracle.moments(SPEC, X - step)[0]) / 2e-5
    assert_allclose(ours[3][:, 0], np.outer(slope, [0, 1, 0]), atol=1e-6)
    points = torch.tensor(X[:, None], requires_grad=True)
    in_torch = coded.as_botorch(levels="value").subset_output([0]).posterior(points).mean
    assert_allclose(in_torch.detach().ravel(), mean, atol=FLOAT64)
    assert_allclose(torch.autograd.grad(in_torch.sum(), points)[0], ours[3], atol=FLOAT64)
    single = coded.as_botorch(levels="value").posterior(points.detach().float()).mean
    assert_allclose(single.ravel(), mean, atol=1e-4)


def test_every_graph_of_a_network_gives_the_same_by_value_as_by_index():
    model = trained(features="neural", width=4, effort="fast")
    model = model.observe([-2, 0.5, "q"], -18)
    for graph in ("predict", "gradient", "features"):
        by_value = run(model.to_onnx(graph=graph, levels="value"), X)
        by_index = run(model.to_onnx(graph=graph, levels="index"), INDEXED)
        for ours, theirs in zip(by_value, by_index, strict=True):
            assert_allclose(ours, theirs, atol=FLOAT64)


@pytest.mark.parametrize(
    ("levels", "wrong"), [("value", [0, 2, 1.4, 7, -1, 0.1001]), ("index", [4, 1.4, -1, -2])]
)
def test_what_is_no_level_is_flagged_or_refused(coded, levels, wrong):
    x = [[value, 0.5, 0] for value in wrong] + [[1, 0.5, 2], [1, 0.5, 0.5]]
    assert not run(coded.to_onnx(levels=levels), x)[2].any()
    for point in x:
        with pytest.raises(distill.DistillError, match="of the levels") as refusal:
            coded.as_botorch(levels=levels).posterior(torch.tensor([[1, 0.5, 0], point]))
        assert refusal.value.code == "unknown_level"


def test_left_out_it_is_the_value(coded):
    assert coded.to_onnx() == coded.to_onnx(levels="value")
    mean = coded.as_botorch().posterior(torch.tensor(X[:, None])).mean
    assert_allclose(mean.ravel(), oracle.moments(SPEC, X)[0], atol=FLOAT64)
    index, value = (metadata(coded.to_onnx(levels=levels)) for levels in ("index", None))
    assert (index["format_version"], index["levels"]) == (3, "index")
    assert (value["format_version"], value["levels"], value["warnings"]) == (3, "value", [])


def test_numbers_among_text_go_by_index_unless_one_is_another_levels_index():
    mean, _, inside = run(of_levels(["none", 5]).to_onnx(), [[1], [5]])
    assert (mean[0, 0], inside.tolist()) == (pytest.approx(1), [True, False])
    ambiguous = of_levels([1, 2, "more"])
    for export in (ambiguous.to_onnx, ambiguous.as_botorch, ambiguous.as_casadi):
        with pytest.raises(distill.DistillError, match="set levels to 'index'"):
            export()
    assert run(ambiguous.to_onnx(levels="index"), [[1]])[0].item() == pytest.approx(1)


@given(st.lists(st.integers(-8, 8).map(lambda n: n / 2), min_size=1, max_size=6, unique=True))
def test_a_tensor_of_values_is_read_as_predict_reads_it(levels):
    inputs = Inputs((Input(name="a"), Input(name="level", levels=tuple(levels))))
    x = np.array([[[7.0, level] for level in reversed(levels)]])
    assert np.array_equal(indices_of(x, inputs, None, "x"), inputs.encode(x))
    with pytest.raises(distill.DistillError, match=r"of the levels.*got 4\.5"):
        indices_of(np.array([[0, 4.5]]), inputs, None, "x")


@pytest.mark.parametrize("levels", [[0, 1, 2], ["a", "b"]])
def test_where_the_two_are_the_same_nothing_is_said(levels):
    model = of_levels(levels)
    assert metadata(model.to_onnx())["warnings"] == []
    assert metadata(model.to_onnx(levels="value"))["format_version"] == 3


def test_text_that_spells_numbers_has_values_and_a_mixture_has_none():
    mean, _, inside = run(of_levels(["10", "2"]).to_onnx(levels="value"), [[2], [10], [1]])
    assert_allclose(mean[:2, 0], [1, 0], atol=1e-6)
    assert inside.tolist() == [True, True, False]
    for levels, message in (("value", "distinct numbers"), ("values", "did you mean")):
        with pytest.raises(distill.DistillError, match=message):
            of_levels(["none", 5]).to_onnx(levels=levels)


@pytest.mark.filterwarnings("ignore:Failed to (initialize using continuous|extract X_baseline)")
@pytest.mark.parametrize(("levels", "codes"), [("value", CODES), ("index", [0, 1, 2, 3])])
def test_botorchs_mixed_and_discrete_optimizers_find_the_best_level(coded, levels, codes):
    torch.manual_seed(0)
    best = PosteriorMean(coded.as_botorch(levels=levels))
    box = torch.tensor([[min(codes), 0, 0], [max(codes), 1, 1]], dtype=torch.float64)
    effort = {"q": 1, "num_restarts": 2, "raw_samples": 16}
    fixed = [{0: float(code), 2: 1.0} for code in codes]
    choices = [torch.tensor(one, dtype=torch.float64) for one in (codes, [0.2, 0.8], [0, 1])]
    found = [
        optim.optimize_acqf_mixed(best, box, fixed_features_list=fixed, **effort),
        optim.optimize_acqf_discrete(best, q=1, choices=torch.cartesian_prod(*choices)),
        optim.optimize_acqf_discrete_local_search(best, choices, **effort),
        optim.optimize_acqf_mixed_alternating(
            best, box, cat_dims={0: sorted(codes), 2: [0, 1]}, **effort
        ),
    ]
    assert [point[0, 0].item() for point, _ in found] == [codes[0]] * 4
