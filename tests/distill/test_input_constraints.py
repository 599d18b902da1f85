"""Linear constraints and steps are part of a model's domain, from the table to every export."""

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import distill
from distill.errors import DistillWarning, InvalidInput
from distill.options import Options
from distill.pipeline.task import prepare
from tests.compilers import answers_of, library_of

pytestmark = pytest.mark.filterwarnings("ignore:every row has")

NAMES = ["a", "b", "c"]
X = (100 * np.random.default_rng(0).dirichlet(np.ones(3), 30)).round(1)
Y = np.sin(X[:, 0] / 30) + X[:, 1] / 50
TOTAL = {"sum": NAMES, "min": 100, "max": 100}
RATIO = {"sum": {"a": 1, "b": -2}, "max": 60}
SPEC = {
    "kernel": {"type": "rbf", "lengthscale": 60.0},
    "noise_variance": 0.01,
    "x": X,
    "y": Y,
    "input_names": NAMES,
    "bounds": [[0, 100]] * 3,
}
POINTS = np.array([[20, 30, 50], [33.3, 33.3, 33.3], [20, 30, 51], [90, 5, 5], [-1, 51, 50]])
INSIDE = [True, True, False, False, False]


def domain_of(x=X, bounds=None, **keywords):
    data = distill.Dataset(x, Y[: len(x)], input_names=NAMES, output_names=["y"], **keywords)
    return prepare(data, bounds=bounds, options=Options()).domain


def stated(model):
    return [(one["min"], one["max"]) for one in model.describe()["input_constraints"]]


@pytest.fixture(scope="module")
def model():
    with pytest.warns(DistillWarning) as told:
        trained = distill.train(SPEC | {"input_constraints": [RATIO], "steps": {"c": 0.5}})
    messages = " ".join(str(one.message) for one in told)
    assert "every row has a + b + c = 100" in messages and "a - 2 b <= 60 is broken" in messages
    return distill.Model.from_bytes(trained.to_bytes())


def test_they_are_described(model):
    described = model.describe()
    assert described["steps"] == {"c": 0.5}
    assert described["input_constraints"] == [
        RATIO | {"min": None, "found": False, "rounding": 0},
        TOTAL | {"sum": dict.fromkeys(NAMES, 1), "found": True, "rounding": pytest.approx(0.15)},
    ]


def test_a_point_that_breaks_one_is_outside(model):
    assert model.predict(POINTS).in_domain.tolist() == INSIDE
    assert_array_equal(model.predict(X).in_domain, X[:, 0] - 2 * X[:, 1] <= 60)
    with pytest.raises(InvalidInput, match=r"x\[2\]: .* a \+ b \+ c = 100"):
        model.predict(POINTS, out_of_domain="error")


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("log", [[], ["a", "c"]])
def test_an_onnx_file_agrees(model, log, dtype):
    if log:
        changes = {
            "log": log,
            "input_constraints": [RATIO | {"max": 79}],
            "x": np.add(X, [1, -2, 1]),
        }
        with pytest.warns(DistillWarning):
            model = distill.train(SPEC | changes | {"bounds": [[1, 100], [-2, 100], [1, 100]]})
    session = onnxruntime.InferenceSession(model.to_onnx(dtype=dtype))
    (inside,) = session.run(["in_domain"], {"x": POINTS.astype(dtype)})
    assert inside.tolist() == INSIDE


def test_a_c_file_agrees(model, tmp_path):
    model.export_c(tmp_path / "m.c", name="m")
    library = library_of(tmp_path / "m.c")
    assert answers_of(library.m_predict, POINTS, 1, 1)[0] == INSIDE and library.m_check() == 1


def test_finding_is_turned_off_or_overruled():
    assert not domain_of(input_constraints=[]).input_constraints
    (looser,) = domain_of(input_constraints=[TOTAL | {"min": 90}]).input_constraints
    assert str(looser) == "90 <= a + b + c <= 100"
    assert not domain_of(bounds=[[0, 20]] * 3).input_constraints


def test_a_table_is_matched_as_for_its_other_keywords(tmp_path):
    (tmp_path / "runs.csv").write_text("Resin (%),Filler (%),y\n20,70,1\n35,60,3\n50,20,2\n")
    at_most = [{"sum": ["resin", "FILLER"], "max": 100}]
    data = distill.read_table(tmp_path / "runs.csv", steps={"resin": 5}, input_constraints=at_most)
    assert data.steps == {"Resin (%)": 5}
    assert list(map(str, data.input_constraints)) == ["Resin (%) + Filler (%) <= 100"]
    assert distill.read_table(tmp_path / "runs.csv", input_constraints=[]).input_constraints == ()


def test_steps_count_from_the_lowest_row():
    assert domain_of(steps={"b": 0.1}).low[1] == X[:, 1].min()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"input_constraints": [{"sum": ["a", "bb"], "max": 1}]}, "unknown input 'bb'"),
        ({"input_constraints": [{"sum": NAMES}]}, "needs `min`, `max` or both"),
        ({"input_constraints": [{"sum": "a + b", "max": 1}]}, "expected a list of inputs"),
        ({"input_constraints": [TOTAL | {"min": 101}]}, r"min \(101\) is above max"),
        ({"input_constraints": [{"sum": ["a", "b"], "min": 201}]}, "a . b >= 201, given a from 0"),
        (
            {"input_constraints": [TOTAL, RATIO, {"sum": ["b", "c"], "min": 120}]},
            r"meets a \+ b \+ c = 100 together with b \+ c >= 120, given",
        ),
        ({"input_constraints": [TOTAL], "steps": dict.fromkeys(NAMES, 3)}, "in steps of 3"),
        ({"input_constraints": [TOTAL | {"min": 0.2, "max": 0.8}], "integer": NAMES}, "steps of 1"),
        ({"steps": {"a": 0}}, "expected a number above 0"),
        ({"steps": {"a": 0.5}, "integer": ["a"]}, "listed in `integer`"),
    ],
)
def test_what_cannot_be_met_is_refused(keywords, message):
    with pytest.raises(InvalidInput, match=message):
        domain_of([], [[0, 100]] * 3, **keywords)


def test_they_survive_a_refit_and_new_bounds(model):
    again = model.redistill(refit=True, bounds={"a": [10, 50]})
    assert stated(again) == stated(model) and again.describe()["steps"] == {"c": 0.5}
    with pytest.raises(InvalidInput, match=r"bounds: no setting meets .* \(found in the rows\)"):
        model.redistill(bounds=[[0, 30]] * 3)


def test_a_slip_leaves_a_relation_and_evidence_widens_it(model):
    with pytest.warns(DistillWarning, match=r"breaks a \+ b \+ c = 100"):
        slipped = model.observe([20, 30, 60], model.predict([20, 30, 60]).mean)
    assert stated(slipped.redistill()) == stated(model)
    with pytest.warns(DistillWarning, match=r"now 100 <= a \+ b \+ c <= 110"):
        assert slipped.redistill(confirm=[30]).predict([20, 30, 55]).in_domain.all()
    x = [[20, 30, 45], [30, 30, 30], [10, 40, 55]]
    with pytest.warns(DistillWarning):
        assert stated(model.observe(x, model.predict(x).mean).redistill())[1] == (90, 105)


def test_observations_that_are_rounded_more_coarsely_come_inside(model):
    x = [[33, 33, 33], [21, 41, 39], [12, 44, 43]]
    again = model.observe(x, model.predict(x).mean).redistill()
    assert stated(again) == stated(model) and again.predict(x).in_domain.all()


def test_a_refit_finds_what_a_forgotten_row_hid():
    hidden = distill.train(SPEC | {"x": np.vstack([[20, 30, 60], X[1:]])})
    assert stated(hidden) == [] and stated(hidden.redistill(forget=[0], refit=True)) == [(100, 100)]


@pytest.mark.slow
def test_a_network_is_not_overconfident_off_the_constraints():
    rng = np.random.default_rng(0)
    x = rng.dirichlet(np.ones(4), 300)
    kernel = {"type": "matern", "nu": 1.5, "lengthscale": 0.7}
    spec = {"kernel": kernel, "noise_variance": 1e-4, "x": x, "y": np.sin(4 * x).sum(axis=1)}
    network, exact = (distill.train(spec, features=kind) for kind in ("neural", "kernel"))
    off = rng.dirichlet(np.ones(4), 3_000) * (1 + 10 ** rng.uniform(-4, 0, (3_000, 1)))
    ours, theirs = network.predict(off), exact.predict(off)
    assert not ours.in_domain.any()
    assert np.sqrt(ours.variance / theirs.variance).min() > 0.7
    assert (np.abs(ours.mean - theirs.mean) / np.sqrt(ours.variance)).max() < 1
    slopes = network.predict(off[:50], gradient=True, precision="float64").variance_gradient
    ends = (network.predict(off[:50] + h, precision="float64").variance for h in (1e-7, -1e-7))
    assert_allclose(slopes.sum(axis=-1), np.subtract(*ends) / 2e-7, rtol=1e-3, atol=1e-6)
    assert_allclose(network.as_casadi()(off[0])[1], ours.variance[:1], rtol=1e-3)
