import contextlib
import io
import json
import re
import struct
import subprocess
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import fmpy
import numpy as np
import pytest
from fmpy.fmi1 import FMICallException
from fmpy.validation import validate_fmu
from hypothesis import given, settings
from hypothesis import strategies as st

import distill
from distill.errors import DistillError, InvalidInput
from distill.exports.fmu import binaries
from distill.exports.fmu.variables import _distinct, as_xml_text
from distill.hosting import HostedModel
from tests.compilers import STRICT, build
from tests.distill.analysis.conftest import STORED, stored_model

HEADERS = Path(fmpy.__file__).parent / "c-code"
INTERFACES = ("ModelExchange", "CoSimulation")


def unpacked(model, folder, *flags, **options):
    """Export the sources alone, validate them, and compile them as an importer would."""
    model.export_fmu(folder / "unit.fmu", binaries="none", **options)
    assert validate_fmu(str(folder / "unit.fmu")) == []
    fmpy.extract(folder / "unit.fmu", folder)
    described = fmpy.read_model_description(folder)
    name = described.coSimulation.modelIdentifier
    library = folder / "binaries" / fmpy.platform / (name + fmpy.sharedLibraryExtension)
    library.parent.mkdir(parents=True)
    (file,) = described.buildConfigurations[0].sourceFileSets[0].sourceFiles
    source = folder / "sources" / file
    build("gcc", "-std=c99", *STRICT, *flags, "-shared", "-fPIC", source, "-o", library, "-lm")
    return folder


@contextlib.contextmanager
def instance(folder, interface="CoSimulation"):
    described = fmpy.read_model_description(folder)
    unit = fmpy.instantiate_fmu(str(folder), described, interface)
    unit.setupExperiment()
    unit.enterInitializationMode()
    unit.exitInitializationMode()
    yield unit, {one.name: one.valueReference for one in described.modelVariables}
    unit.freeInstance()


def spec_with(inputs, outputs, levels):
    """A tiny model of a number, a category for each list of levels, and the same GP throughout."""
    rows = [[i / 4, *(own[i % len(own)] for own in levels)] for i in range(5)]
    kernels = [{"type": "rbf"}, *[{"type": "categorical"}] * bool(levels)]
    shared = {
        "kernel": {"type": "product", "kernels": [*kernels, {"type": "constant"}]},
        "x": rows,
        "y": [0, 1, 3, 2, 5],
        "noise_variance": 0.01,
        "input_names": inputs,
        "categories": dict(zip(inputs[1:], levels, strict=True)),
    }
    return [shared | {"output_name": name} for name in outputs]


@pytest.fixture(scope="module")
def varying():
    return stored_model("v3/varying")


@pytest.fixture(scope="module")
def folder(varying, tmp_path_factory):
    return unpacked(varying, tmp_path_factory.mktemp("fmu"), "-I", HEADERS)


def assert_answers_match(model, folder):
    low, high = model.bounds.T
    inputs, outputs = model.input_names, model.output_names
    direction = (high - low) * [0.3, 0, -0.2]
    with instance(folder) as (unit, reference):
        for share, level in ((0.3, 0), (0.6, 1), (1.03, 1)):
            x = low + share * (high - low)
            x[1], numeric = level, [reference[inputs[0]], reference[inputs[2]]]
            unit.setReal(numeric, x[::2].tolist())
            unit.setInteger([reference[inputs[1]]], [level])
            around = x + np.outer([0, 1e-5, -1e-5], direction)
            expected = model.predict_encoded(around, precision="float64")
            assert unit.getBoolean([reference["in_domain"]]) == [share < 1]
            for suffix, field in (("", "mean"), ("_std", "std"), ("_noise_variance",) * 2):
                if outputs[0] + suffix in reference:
                    own = [reference[name + suffix] for name in outputs]
                    at, above, below = getattr(expected, field.lstrip("_"))
                    np.testing.assert_allclose(unit.getReal(own), at, rtol=1e-7)
                    slopes = unit.getDirectionalDerivative(own, numeric, direction[::2].tolist())
                    np.testing.assert_allclose(slopes, (above - below) / 2e-5, rtol=1e-3, atol=1e-6)


def test_values_and_derivatives_are_those_of_predict(varying, folder):
    assert_answers_match(varying, folder)
    names = [one.name for one in fmpy.read_model_description(folder).modelVariables]
    assert names[3:] == ["y0", "y0_std", "y0_noise_variance", "in_domain", "time"]


@pytest.mark.slow
@pytest.mark.parametrize("name", STORED)
def test_every_kind_of_model_answers_as_predict_does(name, tmp_path):
    model = stored_model(name)
    assert_answers_match(model, unpacked(model, tmp_path))


@pytest.mark.parametrize("interface", INTERFACES)
def test_a_simulation_follows_its_inputs_out_of_the_domain(varying, folder, interface):
    low, high = varying.bounds[0]
    ramp = np.array([(0, low), (1, high + (high - low) / 3)], [("time", float), ("x0", float)])
    result = fmpy.simulate_fmu(
        str(folder),
        fmi_type=interface,
        input=ramp,
        start_values={"x1": 1},
        output_interval=0.1,
        output=["x0", "x2", "y0", "y0_std", "in_domain"],
    )
    expected = varying.predict(
        {"x0": result["x0"], "x1": ["steel"] * len(result), "x2": result["x2"]}
    )
    np.testing.assert_allclose(result["y0"], expected.mean[:, 0], rtol=1e-7)
    np.testing.assert_allclose(result["y0_std"], expected.std[:, 0], rtol=1e-7)
    assert result["in_domain"].tolist() == expected.in_domain.tolist()
    assert result["time"][-1] == 1 and expected.in_domain[0] and not expected.in_domain[-1]


def test_instances_are_apart_and_states_are_restored(folder):
    with instance(folder) as (one, reference), instance(folder, "ModelExchange") as (other, _):
        x, y = [reference["x0"]], [reference["y0"]]
        start, state = one.getReal(y), one.getFMUState()
        one.setReal(x, [0.123])
        moved = one.getReal(y)
        assert other.getReal(y) == start != moved
        later = one.getFMUState()
        copy = other.deserializeFMUState(one.serializeFMUState(later))
        other.setFMUState(copy)
        one.setFMUState(state)
        assert (one.getReal(y), other.getReal(y)) == (start, moved)
        other.reset()
        assert other.getReal(y) == start
        for saved in (state, later, copy):
            one.freeFMUState(saved)


def test_bad_calls_are_errors_and_change_nothing(folder):
    with instance(folder) as (unit, reference):
        before = unit.getReal([reference["y0"]])
        for call in (
            lambda: unit.setInteger([reference["x1"]], [2]),
            lambda: unit.setReal([reference["x1"]], [1.0]),
            lambda: unit.setReal([reference["y0"]], [1.0]),
            lambda: unit.getReal([10**6]),
            lambda: unit.getDirectionalDerivative([reference["y0"]], [reference["x1"]], [1.0]),
            lambda: unit.deserializeFMUState(bytes(200)),
        ):
            with pytest.raises(FMICallException):
                call()
        assert unit.getReal([reference["y0"]]) == before
    described = fmpy.read_model_description(folder)
    described.guid = "{another}"
    with pytest.raises(Exception, match="instantiate"):
        fmpy.instantiate_fmu(str(folder), described)


def test_names_stay_text_and_levels_keep_their_numbers(tmp_path):
    markup = '"/><x a="&amp;*/ é\\'
    inputs = ["time", markup, "in_domain", "a\nb\x00"]
    levels = [["<p>", "q\t", "q\\t"], [8, 4], [0.1, 2]]
    model = distill.train(spec_with(inputs, ["y", "y_std"], levels))
    unpacked(model, tmp_path, name="../<aux>")
    described = fmpy.read_model_description(tmp_path)
    listed = described.modelVariables
    assert [one.name for one in listed] == [
        *("time", markup, "in_domain", r"a\nb\x00"),
        *("y", "y_std", "y_std_2", "y_std_std", "in_domain_2", "time_2"),
    ]
    items = [{item.name: item.value for item in one.declaredType.items} for one in listed[1:3]]
    assert items == [{"<p>": "0", r"q\t_2": "1", r"q\t": "2"}, {"8": "8", "4": "4"}]
    assert [float(listed[0].min), float(listed[0].max)] == model.bounds[0].tolist()
    facts = ElementTree.parse(tmp_path / "modelDescription.xml").findtext(".//Metadata")
    assert json.loads(facts)["inputs"] == inputs
    assert described.coSimulation.modelIdentifier == "model_____aux_"
    with instance(tmp_path) as (unit, _):
        unit.setReal([0, 3], [0.4, 2.0])
        unit.setInteger([1, 2], [1, 4])
        expected = model.predict([0.4, "q\t", 4, 2])
        assert unit.getReal([4, 6]) == pytest.approx([expected.mean[0, 0], expected.std[0, 0]])
        with pytest.raises(FMICallException):
            unit.setReal([3], [1.0])


def test_an_output_gives_way_to_an_input_and_to_the_time(tmp_path):
    model = distill.train(spec_with(["a"], ["a", "time"], []))
    result = fmpy.simulate_fmu(str(unpacked(model, tmp_path, name="CON")))
    assert result.dtype.names == ("time", "a_mean", "time_mean", "a_std", "time_std", "in_domain")
    assert (tmp_path / "sources" / "model_CON.c").exists()


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.text("a_2\\n\n\x00\uffff<", min_size=1, max_size=3), max_size=12))
def test_any_names_become_distinct_and_valid(names):
    distinct = _distinct(names)
    assert len(set(distinct)) == len(names)
    assert {name for name in names if as_xml_text(name) == name} <= set(distinct)
    for name in distinct:
        written = ElementTree.tostring(ElementTree.Element("v", name=name))
        assert ElementTree.fromstring(written).get("name") == name and "\n" not in name


def test_the_service_compiles_nothing_and_repeats_its_file(varying, folder, monkeypatch):
    monkeypatch.setattr(subprocess, "run", None)
    hosted = HostedModel.of(varying)
    assert hosted.exported("fmu", {}).content == (folder / "unit.fmu").read_bytes()
    with pytest.raises(InvalidInput, match="compiles nothing"):
        hosted.exported("fmu", {"binaries": "all"})


def test_without_the_compiler_only_asking_for_binaries_fails(
    varying, folder, tmp_path, monkeypatch
):
    monkeypatch.setattr(binaries.importlib.util, "find_spec", lambda name: None)
    varying.export_fmu(tmp_path / "plain.fmu")
    assert (tmp_path / "plain.fmu").read_bytes() == (folder / "unit.fmu").read_bytes()
    with pytest.raises(DistillError, match="`fmu` extra"):
        varying.export_fmu(tmp_path / "asked.fmu", binaries="win64")


def test_the_long_functions_are_the_ones_left_unoptimised(folder):
    code = (folder / "sources" / "model_model.h").read_bytes()
    assert len(binaries._GRAPH.findall(code)) == len(re.findall(rb"_anywhere\(const", code)) > 0


@pytest.mark.slow
def test_the_default_file_has_binaries_for_three_systems(varying, tmp_path):
    for name in ("one.fmu", "again.fmu"):
        varying.export_fmu(tmp_path / name)
    content = (tmp_path / "one.fmu").read_bytes()
    assert content == (tmp_path / "again.fmu").read_bytes()
    fmpy.extract(tmp_path / "one.fmu", tmp_path)
    assert_answers_match(varying, tmp_path)
    archive = zipfile.ZipFile(io.BytesIO(content))
    required = set(
        re.findall(r"fmi2FullName\((fmi2\w+)", (HEADERS / "fmi2Functions.h").read_text())
    )
    windows = archive.read("binaries/win64/model.dll")
    assert windows[struct.unpack_from("<I", windows, 0x3C)[0] :].startswith(b"PE\0\0\x64\x86")
    assert set(re.findall(r"(fmi2\w+)\0", windows.decode("latin1"))) == required
    mac = archive.read("binaries/darwin64/model.dylib")
    assert struct.unpack_from(">II", mac) == (0xCAFEBABE, 2)
    for part, processor in enumerate((0x1000007, 0x100000C)):
        listed, _, start, size, _ = struct.unpack_from(">5I", mac, 8 + 20 * part)
        assert (
            struct.unpack_from("<II", mac, start) == (0xFEEDFACF, processor) and listed == processor
        )
        assert required <= set(
            re.findall(r"_(fmi2\w+)\0", mac[start : start + size].decode("latin1"))
        )
