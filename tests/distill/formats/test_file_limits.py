"""Model files with a valid checksum, whose contents no training could have made."""

import gzip
import operator
import tracemalloc
from functools import cache, reduce
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import distill
from distill import limits
from tests.distill.formats.test_model_file import opened, sealed
from tests.formats.write import POINTS
from tests.service.samples import quietly

SAMPLES = Path(__file__).parents[2] / "formats"
# Between them, every kind of student and of teacher. None has a log output, which may overflow.
OF_RELEASE_2 = (
    "anchored",
    "comparison",
    "kernel",
    "network",
    "posterior",
    "prior",
    "shared",
    "warped",
)
NAMES = (*OF_RELEASE_2, "v3/network", "v3/posterior", "v3/varying")
WIDE = 30_000


@cache
def content(name):
    return gzip.decompress(
        (SAMPLES / f"{'' if '/' in name else 'v2/'}{name}.distill.gz").read_bytes()
    )


def resealed(manifest, tensors):
    """Only version 3 gives an output group its `names`."""
    return sealed(manifest, tensors, version=3 if "names" in manifest["outputs"][0] else 2)


def assert_refused(manifest, tensors, cause):
    data = resealed(manifest, tensors)
    tracemalloc.start()
    try:
        with pytest.raises(distill.DistillError, match=cause) as error:
            distill.Model.from_bytes(data)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert error.value.code == "bad_model_file"
    assert peak < 2**20 + 30 * len(data)


@pytest.mark.parametrize(
    ("name", "axes"),
    [
        ("network", {"network/{last}/weight": 1, "network/{last}/bias": 0}),
        ("network", {"network/0/weight": 1, "network/0/bias": 0, "network/1/weight": 0}),
        ("network", {"network/log_mix": 1, "network/0/weight": 0}),
        (
            "network",
            {
                f"network/{part}": 0
                for part in ("centres", "log_stretch", "log_softness", "log_mix")
            },
        ),
        ("anchored", {"anchored/0/weight": 1, "anchored/0/bias": 0, "anchored/1/weight": 0}),
        ("anchored", {"anchored/correlations/0/weight": 1, "anchored/correlations/0/bias": 0}),
        ("anchored", {"anchored/nearness/0/centres": 0, "anchored/nearness/0/marks": 0}),
        ("anchored", {"anchored/mean/points": 0, "anchored/mean/weights": 0}),
        ("warped", {"warped/0/weight": 1, "warped/0/bias": 0, "warped/1/weight": 0}),
        ("warped", {"warped/kernel/factor": 1}),
        ("v3/network", {"corrected/0/weight": 1, "corrected/0/bias": 0, "corrected/1/weight": 0}),
        ("v3/network", {"corrected/centres": 0, "corrected/weights": 0}),
        ("v3/network", {"corrected/variances": 0}),
        ("v3/network", {"corrected/factors": 1}),
        ("v3/network", {"corrected/radial/projections": 2}),
        ("v3/posterior", {"corrected/learned/0/weight": 1, "corrected/learned/0/bias": 0}),
        ("comparison", {"network/0/weight": 1, "network/0/bias": 0}),
        ("kernel", {"kernel/factor": 1}),
        ("shared", {"means/points": 0, "means/weights": 0}),
    ],
)
def test_a_student_that_is_too_large_along_any_axis_is_refused(name, axes):
    manifest, tensors = opened(content(name))
    last = (manifest["outputs"][0]["network"] or {}).get("depth")
    for key, axis in axes.items():
        array = tensors[key := f"0/{key.format(last=last)}"]
        shape = [WIDE if i == axis else size for i, size in enumerate(array.shape)]
        tensors[key] = np.zeros(shape, array.dtype)
    assert_refused(manifest, tensors, "has 30,000 .*, over the limit")


@pytest.mark.parametrize("name", ["kernel", "posterior"])
def test_a_teacher_with_too_many_distinct_rows_is_refused(name):
    manifest, tensors = opened(content(name))
    tensors["0/teacher/x"] = np.arange(WIDE)[:, None] * [1.0, 0.0, 0.0]
    if name == "kernel":
        tensors["0/teacher/y"] = tensors["0/teacher/noise"] = np.ones(WIDE)
        tensors["ledger/of/0"], manifest["ledger"]["table"] = np.arange(WIDE, dtype=float), WIDE
    assert_refused(manifest, tensors, "distinct rows are over the limit of 20,000")


def test_a_report_cannot_have_a_teacher_factorised_as_the_file_is_opened():
    manifest, tensors = opened(content("kernel"))
    manifest["fidelity"]["outputs"][0]["teacher"] |= {"rows": 0, "fitted": False}
    assert_refused(manifest, tensors, "'fit' contradicts its teacher")


@pytest.mark.parametrize(
    ("path", "value", "cause"),
    [
        ("likelihoods 0 noise_profile input_scaling shift", [0, 0], "noise_profile"),
        ("likelihoods 0 noise_profile input_scaling scale", [1, 0, 1], "noise_profile"),
        ("likelihoods 0 noise_profile envelope dims", [7], "noise_profile"),
        ("likelihoods 0 noise_profile envelope dims", None, "noise_profile"),
        ("likelihoods 0 noise_profile envelope weights", [1.0], "noise_profile"),
        ("likelihoods 0 noise_profile envelope centres", [[0.0] * 9], "noise_profile"),
        ("fit outliers ids", [-1], "outliers"),
        ("fit outliers ids", [60], "outliers"),
        ("fit outliers ids", [10**30], "outliers"),
        ("fit outliers observations", [-5], "outliers"),
    ],
)
def test_a_damaged_record_of_the_noise_is_named(path, value, cause):
    manifest, tensors = opened(content("v3/varying"))
    *parents, field = (int(key) if key.isdigit() else key for key in path.split())
    reduce(operator.getitem, parents, manifest["outputs"][0])[field] = value
    assert_refused(manifest, tensors, cause)


@pytest.mark.parametrize(
    ("name", "column", "value"),
    [("varying", 0, np.nan), ("varying", 1, -1.0), ("bounded", 0, 101.0), ("binary", 0, 0.5)],
)
def test_a_measurement_that_could_not_have_been_made_is_named(name, column, value):
    manifest, tensors = opened(content(f"v3/{name}"))
    tensors["0/teacher/measured"][3, column] = value
    assert_refused(manifest, tensors, "measured")


@pytest.mark.parametrize("position", [-1, 0.5, 7, None])
def test_a_local_gp_must_be_on_distinct_centres(position):
    manifest, tensors = opened(content("v3/network"))
    members = tensors["0/corrected/members"]
    members[0, 0] = members[0, 1] if position is None else position
    assert_refused(manifest, tensors, "members")


def nested(depth):
    return {"type": "sum", "kernels": [nested(depth - 1)]} if depth > 1 else {"type": "rbf"}


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("kernel", "cause"),
    [
        ({"type": "sum", "kernels": [{"type": "rbf"}] * 4_000}, "kernel nodes"),
        (nested(40), "kernel depth"),
        ({"type": "embedded", "dims": [1], "points": [[0.5] * 2_000] * 2}, "coordinates"),
    ],
)
def test_a_kernel_past_the_limits_is_refused(name, kernel, cause):
    manifest, tensors = opened(content(name))
    manifest["outputs"][0]["prior"]["kernel"] = kernel
    assert_refused(manifest, tensors, f"{cause}.* is over the limit")


def test_a_manifest_with_too_many_values_is_refused_unparsed(monkeypatch):
    monkeypatch.setattr(limits, "JSON_VALUES", 100_000)
    manifest, tensors = opened(content("kernel"))
    assert_refused(manifest | {"inputs": [[]] * 100_000}, tensors, "values, over the limit")


def test_the_largest_kernel_that_a_fit_can_make_opens(monkeypatch):
    monkeypatch.setattr(limits, "KERNEL_NODES", 2)
    monkeypatch.setattr(limits, "KERNEL_DEPTH", 2)
    data = distill.Dataset([[0.0, "a"], [1.0, "b"], [2.0, "a"]], [0.0, 1.0, 3.0])
    model = quietly(distill.train, data, kernel=nested(2))
    assert model.fidelity.outputs[0].teacher.kernel.endswith("* categorical")
    assert distill.Model.from_bytes(model.to_bytes()).describe() == model.describe()


@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e74, 1e74), (1e-100, 1e-90)])
def test_a_model_in_extreme_units_opens(x_unit, y_unit):
    x = np.linspace(1, 9, 4)[:, None]
    model = quietly(distill.train, distill.Dataset(x_unit * x, y_unit * np.sin(x)))
    again = distill.Model.from_bytes(model.to_bytes())
    np.testing.assert_array_equal(again.predict(x_unit * x).mean, model.predict(x_unit * x).mean)


@pytest.mark.parametrize("name", NAMES)
def test_a_huge_number_in_any_array_is_refused(name):
    manifest, tensors = opened(content(name))
    for key, array in tensors.items():
        if array.size:
            huge = array.astype(np.float64)
            huge.flat[0] = 1e300
            with pytest.raises(distill.DistillError, match=f"{key}.* 1e\\+300, over the limit"):
                distill.Model.from_bytes(resealed(manifest, tensors | {key: huge}))


def test_weights_that_overflow_only_together_and_in_float32_are_refused():
    manifest, tensors = opened(content("network"))
    tensors["0/network/log_mix"][:] = 100.0
    assert_refused(manifest, tensors, "answers at its own bounds are not finite")


NUMBERS = st.sampled_from([1e300, -1e300, 1e180, 1e60, -1e38, 1e8, 1e-300, 0.0, -1.0, 0.5, 10**6])


def number_places(node):
    """Each list or dict below `node` that holds a number, with that number's key."""
    for key in node if isinstance(node, dict) else range(len(node)):
        if isinstance(node[key], dict | list):
            yield from number_places(node[key])
        elif type(node[key]) in (int, float):
            yield node, key


@settings(max_examples=100)
@given(st.sampled_from(NAMES), st.data())
def test_any_mutation_gives_a_refusal_or_a_model_that_answers(name, data):
    manifest, tensors = opened(content(name))
    for _ in range(data.draw(st.integers(1, 2))):
        key = data.draw(st.sampled_from(sorted(tensors)))
        array = tensors[key].astype(np.float64)
        match data.draw(st.sampled_from(["field", "field", "number", "number", "shape"])):
            case "field":
                parent, field = data.draw(st.sampled_from(list(number_places(manifest["outputs"]))))
                parent[field] = data.draw(NUMBERS)
            case "number" if array.size:
                array.flat[data.draw(st.integers(0, array.size - 1))] = data.draw(NUMBERS)
            case "shape":
                axis = data.draw(st.integers(0, array.ndim - 1))
                array = array.repeat(data.draw(st.sampled_from([0, 2, 100])), axis)
        tensors[key] = array
    try:
        model = distill.Model.from_bytes(resealed(manifest, tensors))
        with np.errstate(all="ignore"):
            prediction = model.predict(POINTS[:2])
    except distill.DistillError:
        return
    assert np.isfinite([prediction.mean, prediction.variance]).all()
    assert distill.Model.from_bytes(model.to_bytes()).describe() == model.describe()
