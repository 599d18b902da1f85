import copy
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from distill import limits
from distill.errors import DistillError, InvalidInput, TooLarge, TrainingFailed
from distill.teachers.spec import SpecDocument, parse_spec
from tests.oracle import ONE_POINT

PAGE = Path(__file__).parents[3] / "docs" / "gp-spec.md"

MIXED = {
    "spec_version": 1,
    "kernel": {
        "type": "product",
        "kernels": [
            {"type": "matern", "nu": 1.5, "lengthscale": [2.0, 3.0], "dims": ["load", 2]},
            {"type": "sum", "kernels": [{"type": "categorical"}, {"type": "polynomial"}]},
        ],
    },
    "mean": {"type": "linear", "weights": [1.0, 0.0, -1.0], "bias": 0.5},
    "input_names": ["load", "alloy", "heat"],
    "output_name": "sag",
    "categories": {"alloy": ["steel", "brass"]},
    "input_scaling": {"shift": [1.0, 0.0, 20.0], "scale": 2.0},
    "output_scaling": {"shift": 3.0, "scale": 0.5},
    "bounds": {"load": [0.0, 5.0]},
    "x": [[1.0, "steel", 20.0], [2.5, "brass", 25.0]],
    "y": [0.3, 0.7],
    "noise_variance": [0.01, 0.03],
    "check": {"x": [[1.0, "brass", 20.0]], "mean": [0.0], "variance": [1.0], "tolerance": 1e-3},
}
INDUCING = {"x": [[0.0], [1.0]], "mean": [1.0, 2.0], "covariance": [[0.3, 0.1], [0.1, 0.2]]}
VARIATIONAL = {
    "kernel": {"type": "rbf"},
    "noise_variance": 0.1,
    "inducing": INDUCING | {"whitened": False, "jitter": 0.0},
}


def moments(spec, x):
    parsed = parse_spec(spec)
    return np.array(parsed.teachers[0].moments(parsed.inputs.encode(x)))


def with_kernel(**kernel):
    return ONE_POINT | {"kernel": kernel}


def with_inducing(**fields):
    return VARIATIONAL | {"inducing": VARIATIONAL["inducing"] | fields}


def test_the_one_point_spec():
    expected = [[0.8, 0.485225, 0], [0.2, 0.705696, 1]]
    np.testing.assert_allclose(moments(ONE_POINT, [0, 1, 10]), expected, atol=1e-6)


def test_every_optional_field():
    spec = parse_spec(MIXED)
    assert spec.inputs.names == ("load", "alloy", "heat")
    assert spec.inputs.items[1].levels == ("steel", "brass")
    assert spec.output_names == ("sag",)
    np.testing.assert_equal(spec.bounds, [[0, 5], [np.nan] * 2, [np.nan] * 2])
    (gp,) = spec.teachers
    assert gp.data.x.tolist() == [[1, 0, 20], [2.5, 1, 25]]
    assert gp.noise_variance == pytest.approx(0.02)
    assert gp.check.x.tolist() == [[1, 1, 20]]
    assert parse_spec(MIXED | {"prediction_noise_variance": 0}).teachers[0].noise_variance == 0


def test_one_noise_variance_is_kept_exactly():
    spec = ONE_POINT | {"x": [0, 1, 2], "y": [0, 0, 0], "noise_variance": 0.1}
    assert parse_spec(spec).teachers[0].noise_variance == 0.1


def test_only_the_kernel_and_the_mean_are_in_scaled_units():
    scaled = ONE_POINT | {
        "input_scaling": {"shift": 100, "scale": 10},
        "output_scaling": {"shift": 7, "scale": 2},
        "x": [[100]],
        "y": [9],
        "noise_variance": 1,
    }
    mean, variance = moments(ONE_POINT, [0, 1, 10])
    np.testing.assert_allclose(moments(scaled, [100, 110, 200]), [7 + 2 * mean, 4 * variance])


def test_arrays_and_data_frames():
    frame = pd.DataFrame(MIXED["x"], columns=MIXED["input_names"])
    spec = MIXED | {"x": frame, "y": np.array(MIXED["y"])[:, None], "input_names": None}
    np.testing.assert_array_equal(moments(spec, MIXED["x"]), moments(MIXED, MIXED["x"]))


def test_a_flat_x_has_as_many_rows_as_there_are_values():
    def shape(spec):
        return parse_spec(spec).teachers[0].data.x.shape

    assert shape(ONE_POINT | {"x": [0, 1]}) == (1, 2)
    assert shape(ONE_POINT | {"x": [0, 1], "y": [0, 1]}) == (2, 1)
    assert shape(with_inducing(x=[0, 1])) == (2, 1)
    assert shape(with_inducing(x=[0, 1], mean=[1], covariance=[[1]])) == (1, 2)


def test_inducing_points_that_are_not_whitened_state_the_posterior_there():
    spec = VARIATIONAL | {"output_scaling": {"shift": 5, "scale": 3}}
    np.testing.assert_allclose(moments(spec, [0, 1]), [[1, 2], [0.3, 0.2]])


def test_whitened_inducing_points():
    factor = np.linalg.cholesky([[1, np.exp(-0.5)], [np.exp(-0.5), 1]])
    expected = [factor @ INDUCING["mean"], np.diag(factor @ INDUCING["covariance"] @ factor.T)]
    np.testing.assert_allclose(moments(with_inducing(whitened=True), [0, 1]), expected)


@pytest.mark.parametrize(
    ("kernel", "categorical"),
    [
        ({"type": "categorical"}, (0, 1)),
        ({"type": "categorical", "dims": ["x1"]}, (1,)),
        ({"type": "sum", "kernels": [{"type": "categorical"}, {"type": "constant"}]}, (0, 1)),
        ({"type": "sum", "dims": [1], "kernels": [{"type": "categorical"}]}, (1,)),
        ({"type": "sum", "kernels": [{"type": "categorical", "dims": [0]}, {"type": "rbf"}]}, (0,)),
    ],
)
def test_a_categorical_kernel_marks_numeric_codes(kernel, categorical):
    assert parse_spec(with_kernel(**kernel) | {"x": [[3, 4]]}).inputs.categorical == categorical


def test_a_parents_dims_are_shared_out_by_kind():
    spec = with_kernel(type="sum", dims=[0, 1], kernels=[{"type": "categorical"}, {"type": "rbf"}])
    kernel = parse_spec(spec | {"x": [[1, "a", 2]]}).teachers[0].prior.kernel
    assert [child.dims for child in kernel.kernels] == [(1,), (0,)]


def test_outputs_share_their_levels_and_their_bounds():
    kernel = {"type": "sum", "kernels": [{"type": "rbf"}, {"type": "categorical"}]}
    first = with_kernel(**kernel) | {"x": [[0, "b"]], "bounds": [[0, 1], None]}
    second = with_kernel(**kernel) | {"x": [[0, "a"]], "bounds": {"x0": [-1, 0.5]}}
    spec = parse_spec([first, second])
    assert spec.output_names == ("y0", "y1")
    assert spec.inputs.items[1].levels == ("a", "b")
    assert [gp.data.x[0, 1] for gp in spec.teachers] == [1, 0]
    assert spec.bounds[0].tolist() == [-1, 1]


def without(spec, *names):
    return {name: value for name, value in spec.items() if name not in names}


REFUSALS = [
    (None, r"gp: expected a GP spec .* from_gpytorch"),
    ([], r"gp: .* empty list"),
    ([ONE_POINT, 3], r"gp\[1\]: expected a GP spec"),
    (without(ONE_POINT, "kernel"), r"gp.kernel: is required"),
    (without(ONE_POINT, "noise_variance"), r"gp.noise_variance: is required"),
    (ONE_POINT | {"noise": 1}, r"gp: unknown field 'noise'"),
    (with_kernel(type="rfb"), r"gp.kernel: unknown type 'rfb' \(did you mean 'rbf'"),
    (with_kernel(lengthscale=1), r"gp.kernel: needs a 'type'"),
    (with_kernel(type="rbf", length_scale=1), r"did you mean 'lengthscale'"),
    (with_kernel(type="rbf", lengthscale=0), r"gp.kernel.*lengthscale.*greater than 0, got 0"),
    (with_kernel(type="rbf", lengthscale=[1, 2]), r"gp.kernel.lengthscale: .* got 2"),
    (with_kernel(type="rbf", variance=float("nan")), r"gp.kernel.*variance: .* finite"),
    (with_kernel(type="rbf", dims=[1]), r"gp.kernel.dims: .* got \[1\]"),
    (with_kernel(type="rbf", dims=["load"]), r"gp.kernel.dims: unknown input 'load'"),
    (with_kernel(type="matern", nu=2), r"gp.kernel.*nu: expected 0.5, 1.5 or 2.5"),
    (with_kernel(type="sum", kernels=[]), r"gp.kernel.*kernels: .* at least 1"),
    (with_kernel(type="rbf", lengthscale=1e-300) | {"x": [[1e30]]}, r"gp: the prior overflows"),
    (with_kernel(type="polynomial", degree=16) | {"x": [[1e30]]}, r"gp: the prior overflows"),
    (ONE_POINT | {"output_scaling": {"scale": 1e200}}, r"gp: the prior overflows"),
    (ONE_POINT | {"input_scaling": {"scale": 0}}, r"gp.input_scaling.scale: cannot be 0"),
    (ONE_POINT | {"mean": {"type": "linear", "weights": [1, 2]}}, r"gp.mean.weights: .* got 2"),
    (ONE_POINT | {"x": [[0, 1], [2]]}, r"gp.x: rows are ragged: gp.x\[1\]"),
    (ONE_POINT | {"x": [[float("nan")]]}, r"gp.x.*NaN"),
    (ONE_POINT | {"x": [], "y": []}, r"gp.x: has no rows"),
    (ONE_POINT | {"x": [[0, "1,5"]]}, r"gp.kernel: nothing reads the input 'x1'.*'1,5'"),
    (ONE_POINT | {"y": [1, 2]}, r"gp.y: has 2 rows, but x has 1"),
    (ONE_POINT | {"y": [[1, 2]]}, r"gp.y: has 2 columns.* one spec for each"),
    (ONE_POINT | {"noise_variance": -1}, r"gp.noise_variance: .* negative"),
    (ONE_POINT | {"noise_variance": [1, 2]}, r"gp.noise_variance: expected one number"),
    (ONE_POINT | {"bounds": [[1, 0]]}, r"gp.bounds\['x0'\]: low \(1\) is above high"),
    (ONE_POINT | {"input_names": ["a", "b"]}, r"input_names: has 2 names for 1 columns"),
    (ONE_POINT | {"check": {"x": [[0]], "mean": [1, 2], "variance": [1]}}, r"gp.check.mean: has 2"),
    (MIXED | {"check": MIXED["check"] | {"tolerance": 1}}, r"gp.check.tolerance: .* 0.01"),
    (MIXED | {"categories": {"alloy": ["steel"]}}, r"gp.x\['alloy'\]: unknown level 'brass'"),
    (VARIATIONAL | {"x": [[0]], "y": [0]}, r"gp: give either x and y or `inducing`"),
    (VARIATIONAL | {"inducing": INDUCING}, r"gp.inducing.whitened: is required"),
    (with_inducing(covariance=[[1]]), r"gp.inducing.covariance: expected 2 x 2"),
    (with_inducing(covariance=[[1, 0], [0.5, 1]]), r"gp.inducing.covariance: is not symmetric"),
    (with_inducing(covariance=[[1, 2], [2, 1]]), r"gp.inducing.covariance: .* semi-definite"),
    (with_inducing(x=[0, 0]), r"gp.inducing: .* singular; give the `jitter`"),
    ([ONE_POINT, ONE_POINT | {"x": [[0, 1]]}], r"gp: every output's x .* \[1, 2\]"),
    ([MIXED, MIXED], r"gp: output_name: 'sag' appears more than once"),
    ([MIXED, MIXED | {"input_names": ["a", "b", "c"]}], r"gp\[1\].input_names: differs"),
    ([MIXED, MIXED | {"categories": {"alloy": ["tin"]}}], r"gp\[1\].categories\['alloy'\]"),
]


@pytest.mark.parametrize(("spec", "message"), REFUSALS, ids=[message for _, message in REFUSALS])
def test_refusals_name_the_field_and_the_cause(spec, message):
    with pytest.raises(InvalidInput, match=message):
        parse_spec(spec)


@pytest.mark.parametrize(
    ("spec", "code", "message"),
    [
        (without(ONE_POINT, "x", "y"), "missing_data", r"training data is missing \(x and y\)"),
        (without(ONE_POINT, "y"), "missing_data", r"training data is missing \(y\)"),
        (ONE_POINT | {"spec_version": 4, "new": 1}, "newer_format", "upgrade"),
    ],
)
def test_refusals_with_a_code_of_their_own(spec, code, message):
    with pytest.raises(InvalidInput, match=message) as refusal:
        parse_spec(spec)
    assert refusal.value.code == code


def test_limits():
    deep = {"type": "rbf"}
    for _ in range(5000):
        deep = {"type": "sum", "kernels": [deep]}
    rows = np.zeros(limits.SPEC_ROWS + 1)
    for spec, what in [
        (with_kernel(**deep), "kernel depth"),
        (with_kernel(type="sum", kernels=[{"type": "rbf"}] * limits.KERNEL_NODES), "kernel nodes"),
        ([ONE_POINT] * (limits.OUTPUTS + 1), "outputs"),
        (ONE_POINT | {"x": np.zeros((1, limits.INPUTS + 1))}, "inputs in gp.x"),
        (ONE_POINT | {"x": rows, "y": rows}, "rows in gp.x"),
        (with_inducing(x=rows, mean=rows), "rows in gp.inducing.x"),
    ]:
        with pytest.raises(TooLarge, match=what):
            parse_spec(spec)


WORDS = st.sampled_from(
    [
        *SpecDocument.model_fields,
        "type",
        "dims",
        "kernels",
        "categorical",
        "load",
        "steel",
        "x0",
        "",
    ]
)
SCALARS = (
    st.sampled_from([None, True, 0, 1, -1, 1e-300, 1e70, 1e300, 10**400, "1"])
    | st.floats()
    | st.integers()
    | WORDS
    | st.text(max_size=3)
)
JSON = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=6,
)


def places(value):
    """Every (container, key) in a JSON value."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


@st.composite
def damaged_specs(draw):
    specs = [ONE_POINT, MIXED, VARIATIONAL, [ONE_POINT, VARIATIONAL]]
    root = [json.loads(json.dumps(draw(st.sampled_from(specs))))]
    for _ in range(draw(st.integers(1, 2))):
        every = list(places(root))
        container, key = every[draw(st.integers(0, len(every) - 1))]
        if container is not root and draw(st.integers(0, 4)) == 0:
            del container[key]
        else:
            container[key] = copy.deepcopy(draw(SCALARS | JSON))
    return root[0]


@settings(max_examples=600, deadline=None, derandomize=True)
@given(damaged_specs())
def test_any_json_gives_a_usable_spec_or_a_refusal(value):
    try:
        spec = parse_spec(value)
    except DistillError:
        return
    for gp in spec.teachers:
        assert np.isfinite(gp.moments(gp.data.x)).all()


def test_a_wrong_check_fails():
    (gp,) = parse_spec(MIXED).teachers
    with pytest.raises(TrainingFailed) as failure:
        gp.require_check()
    assert failure.value.code == "check_failed"


def test_the_reference_names_every_field_and_its_examples_are_valid():
    page = PAGE.read_text(encoding="utf-8")
    for model in [schema := SpecDocument.model_json_schema(), *schema["$defs"].values()]:
        for name, field in model["properties"].items():
            assert f"`{field.get('const', name)}`" in page
    examples = re.findall(r"```json\n(.*?)```", page, re.DOTALL)
    assert examples
    for example in examples:
        for gp in parse_spec(json.loads(example)).teachers:
            gp.require_check()
