import contextlib
import json
import pickle

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

import distill
from distill.data import container
from distill.formats import model_file
from distill.formats.observations_file import dump_observations, load_observations
from distill.hosting import HostedModel


def opened(data):
    tensors = safetensors.numpy.load(data)
    del tensors["checksum"]
    return json.loads(tensors.pop("manifest").tobytes())["content"], tensors


def sealed(manifest, tensors, version=model_file.VERSION):
    return container.pack(model_file.FORMAT, version, manifest, tensors)


def test_a_saved_model_opens_whole(model, points_in, tmp_path):
    model.save(tmp_path / "model")
    loaded, x = distill.load(tmp_path / "model"), points_in(model, 20, reach=1.5)
    assert loaded.describe() == model.describe()
    assert loaded.to_onnx() == model.to_onnx()
    np.testing.assert_array_equal(loaded.sample(x, count=2), model.sample(x, count=2))
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_observations_can_be_stored_apart(kernel, points_in):
    x = points_in(kernel, 8)
    model = kernel.observe(x[:5], 1000 + np.sin(x[:5]).sum(1)).redistill().observe(x[5], 1000)
    bare = HostedModel.of(model).student_file()
    with pytest.raises(distill.DistillError, match="observations do not fit"):
        distill.Model.from_bytes(bare)
    observations = load_observations(dump_observations(HostedModel.of(model).observations))
    assert HostedModel.from_student_file(bare, observations).to_bytes() == model.to_bytes()


@pytest.mark.parametrize("data", [b"", b"x,y\n1,2\n", pickle.dumps({"a": 1}), b"\xff" * 64])
def test_other_files_are_refused(data):
    with pytest.raises(distill.DistillError, match="not a gp-distill model file"):
        distill.Model.from_bytes(data)


@given(st.floats(0, 1, exclude_max=True), st.integers(1, 255))
def test_any_changed_byte_or_cut_is_detected(kernel, where, change):
    data = bytearray(kernel.to_bytes())
    position = int(where**4 * len(data))  # Most often in the header.
    data[position] ^= change
    for damaged in (data, data[:position]):
        with pytest.raises(distill.DistillError) as error:
            distill.Model.from_bytes(damaged)
        assert error.value.code == "bad_model_file"


def test_a_newer_format_is_refused_as_such(kernel):
    with pytest.raises(distill.DistillError, match="newer release") as error:
        distill.Model.from_bytes(sealed(*opened(kernel.to_bytes()), version=model_file.VERSION + 1))
    assert error.value.code == "newer_format"


@pytest.mark.parametrize("damage", [lambda a: a[1:], lambda a: a * np.nan, lambda a: a[None]])
@pytest.mark.parametrize("kind", ["mixed", "comparison"])
def test_every_array_is_checked_even_under_a_valid_checksum(request, kind, points_in, damage):
    model = request.getfixturevalue(kind)
    x = points_in(model, 1)
    manifest, tensors = opened(model.observe(x, model.predict(x).mean, noise_variance=1).to_bytes())
    may_be_nan = ("observed/noise", "observed/numbers", "unstated_ends")
    for name, array in tensors.items():
        if array.size and name not in may_be_nan:
            with pytest.raises(distill.DistillError, match="model file"):
                distill.Model.from_bytes(sealed(manifest, {**tensors, name: damage(array)}))


@settings(max_examples=150)
@given(st.data())
def test_any_manifest_gives_a_working_model_or_a_refusal(mixed, data):
    manifest, tensors = opened(mixed.to_bytes())
    parent, key = manifest, data.draw(st.sampled_from(["inputs", "outputs", "distilled"]))
    while isinstance(node := parent[key], dict | list) and node and data.draw(st.integers(0, 5)):
        keys = list(node) if isinstance(node, dict) else range(len(node))
        parent, key = node, data.draw(st.sampled_from(keys))
    parent[key] = data.draw(st.sampled_from([None, -1, 0, 2, 0.5, 99, "a", [], [7], {}, True]))
    with contextlib.suppress(distill.DistillError):
        prediction = distill.Model.from_bytes(sealed(manifest, tensors)).predict([0, 1, 9])
        assert np.isfinite([prediction.mean, prediction.variance]).all()


def test_file_errors_are_refusals(kernel, tmp_path):
    with pytest.raises(distill.DistillError, match=r"cannot read .*No such file"):
        distill.load(tmp_path / "missing")
    with pytest.raises(distill.DistillError, match=r"cannot write .*No such file"):
        kernel.save(tmp_path / "missing" / "model")
