import ctypes
import json
import re
import subprocess

import numpy as np
import pytest
from hypothesis import given, settings

import distill
from distill import limits
from distill.backends.c_emitter import CSource
from distill.backends.numpy_ops import NUMPY
from distill.backends.tracer import Tracer
from distill.runtime.graphs import Interface, trace
from tests import oracle, random_models
from tests.compilers import CORTEX_M4, STRICT, answers_of, build, library_of
from tests.service.harness import ROOT
from tests.service.samples import quietly

MAIN = "int beam_check(void);\nint main(void) { return !beam_check(); }\n"


@pytest.fixture
def source(mixed, tmp_path):
    mixed.observe([0.0, 1, 0.0], [1.0, 1.0]).export_c(tmp_path / "beam.c", name="beam")
    return tmp_path / "beam.c"


def test_the_file_equals_predict_inside_and_outside_the_bounds(model, points_in, tmp_path):
    model.export_c(tmp_path / "m.c", name="beam")
    library, x = library_of(tmp_path / "m.c"), points_in(model, 30, reach=1.3)
    expected, p = model.predict(x, gradient=True), len(model.output_names)
    sizes = (p, p, p * x.shape[1], p * x.shape[1])
    names = ("mean", "variance", "mean_gradient", "variance_gradient")
    for function, count in ((library.beam_predict, 2), (library.beam_gradient, 4)):
        inside, *arrays = answers_of(function, x, *sizes[:count])
        assert inside == expected.in_domain.tolist()
        for name, array in zip(names, arrays, strict=False):
            truth = getattr(expected, name).reshape(len(x), -1)
            np.testing.assert_allclose(array, truth, atol=2 * oracle.FLOAT32, err_msg=name)
    assert library.beam_check() == 1
    assert answers_of(library.beam_predict, x[:1] * np.nan, p, p)[0] == [0]


@settings(max_examples=12)
@given(random_models.models())
def test_any_graph_in_c_follows_the_formulas(tmp_path_factory, model):
    posterior, source = model.observing(model.seed % 3), CSource("m")
    source.function(
        "at", trace(Tracer(4, np.float64), [posterior], Interface(random_models.BOX), "predict")
    )
    path = tmp_path_factory.mktemp("c") / "m.c"
    path.write_text("#include <math.h>\n" + source.text().replace("static int", "int"))
    x = random_models.points(np.random.default_rng(0), 9, reach=2.2)
    at = posterior.marginals(NUMPY, x)
    _, *ours = answers_of(library_of(path).m_at, x, *[at.mean.shape[1]] * 2)
    np.testing.assert_allclose(ours, [at.mean, at.variance], rtol=1e-7, atol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("compiler", "flags"),
    [
        ("gcc", ["-std=c99", "-O2"]),
        ("clang", ["-std=c99", "-O2"]),
        ("g++", ["-xc++", "-std=c++11", "-O1"]),
        ("clang++", ["-xc++", "-std=c++17"]),
    ],
)
def test_it_builds_strictly_and_passes_its_own_check(source, compiler, flags):
    assert library_of(source, compiler, flags).beam_check() == 1


@pytest.mark.slow
def test_it_links_for_a_cortex_m_with_no_heap_and_no_state(source):
    (main := source.with_name("main.c")).write_text(MAIN)
    flags, unit = [*CORTEX_M4, "-std=c99", "-Os", *STRICT], source.with_suffix(".o")
    build("arm-none-eabi-gcc", *flags, "-c", source, "-o", unit)
    build(
        "arm-none-eabi-gcc",
        *flags,
        "--specs=nosys.specs",
        unit,
        main,
        "-lm",
        "-o",
        main.with_suffix(""),
    )
    symbols = subprocess.check_output(["arm-none-eabi-nm", unit], text=True)
    assert set(re.findall(r" (\w) ", symbols)) == {"T", "t", "r", "U"}
    needed = set(re.findall(r" U (?!__aeabi)(\w+)", symbols))
    assert {name.removesuffix("f") for name in needed} <= {
        *["exp", "log", "log1p", "sqrt", "sin", "tanh", "rint", "fabs", "memcpy", "memset"]
    }


@pytest.mark.slow
def test_the_native_core_builds_with_clang(tmp_path):
    core = ROOT / "distill/backends/native/core"
    sources = [path for path in core.glob("*.c") if path.name != "module.c"]
    flags = ["-O1", *STRICT[1:], "-shared", "-fPIC", "-Wl,--no-undefined"]
    build("clang", *flags, *sources, "-lm", "-o", tmp_path / "core.so")
    assert b"portable_float32" in (tmp_path / "core.so").read_bytes()


@pytest.mark.parametrize(("function", "count"), [("predict", 2), ("gradient", 4)])
def test_any_result_may_overwrite_the_point(neural, function, count, tmp_path):
    neural.export_c(tmp_path / "m.c")
    call, sizes = getattr(library_of(tmp_path / "m.c"), f"model_{function}"), (1, 1, 2, 2)[:count]
    for point in ([0.5, 1.0], [2.6, 1.0], [9.0, -9.0]):
        (inside,), *expected = answers_of(call, [point], *sizes)
        for shared in range(count):
            x = np.array(point)
            results = [x[:n] if i == shared else np.empty(n) for i, n in enumerate(sizes)]
            assert call(*(ctypes.c_void_p(one.ctypes.data) for one in (x, *results))) == inside
            assert np.array_equal(np.hstack(results), np.hstack(expected)[0])


def test_the_noise_function_gives_the_noise_variance_of_a_prediction(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 3, (80, 2))
    y = np.sin(x[:, :1]) + 0.02 * np.exp(x[:, :1] * [1, 0]) * rng.standard_normal((80, 2))
    data = distill.Dataset(x, np.column_stack([y[:, 0], np.exp(y[:, 0]), y[:, 1]]), log=["y1"])
    model = quietly(distill.train, data, noise="varying", kernel="rbf", effort="fast")
    model.export_c(tmp_path / "m.c", name="beam")
    at = rng.uniform(-1, 4, (20, 2))
    expected = model.predict(at).noise_variance
    assert expected[:, 0].max() > 10 * expected[:, 0].min()
    noise = answers_of(library_of(tmp_path / "m.c").beam_noise, at, 3)[1]
    np.testing.assert_allclose(noise, expected, rtol=1e-6)


def test_the_check_notices_a_build_that_is_wrong(comparison, tmp_path):
    comparison.export_c(source := tmp_path / "beam.c", name="beam")
    assert library_of(source).beam_check() == 1
    source = source.rename(tmp_path / "wrong.c")  # A library of the same name would not be loaded.
    source.write_text(source.read_text().replace("tanhf(", "sinf("))
    assert library_of(source).beam_check() == 0


@pytest.mark.parametrize(("name", "prefix"), [("2 x-y.z", "model_2_x_y_z"), ("é*/", "model____")])
def test_users_names_stay_text(name, prefix, tmp_path):
    names = ["*/ int oops; /*", "a??/\n#error b\\", "\u202e $name %s \x00"]
    x = [[0.0, 1.0, "*/"], [1.0, 0.0, "/*"], [0.5, 0.2, "*/"]]
    data = distill.Dataset(x, [0, 1, 2], input_names=names, output_names=['"y" */'])
    with pytest.warns(distill.DistillWarning):
        model = distill.train(data, kernel="rbf")
    model.export_c(tmp_path / "m.c", name)
    assert getattr(library_of(tmp_path / "m.c"), f"{prefix}_check")() == 1
    text = (tmp_path / "m.c").read_text("ascii")
    assert json.loads(re.search(r"^ \* inputs: (.*)", text, re.MULTILINE)[1]) == names


def test_levels_go_by_value_or_by_index(tmp_path):
    codes = {"kernel": {"type": "categorical"}, "noise_variance": 0, "x": [1, 2, 3]}
    model = distill.train(codes | {"y": [10, 20, 30]})
    model.export_c(tmp_path / "index.c", levels="index")
    model.export_c(tmp_path / "value.c")
    for file, expected in (("index.c", 20), ("value.c", 10)):
        library = library_of(tmp_path / file)
        inside, mean, _ = answers_of(library.model_predict, [[1.0], [7.0]], 1, 1)
        assert (inside, mean[0, 0], library.model_check()) == ([1, 0], pytest.approx(expected), 1)


def test_a_model_past_the_limit_or_a_bad_name_is_refused(kernel, tmp_path, monkeypatch):
    for name in ("", None, "n" * 200):
        with pytest.raises(distill.DistillError, match="name"):
            kernel.export_c(tmp_path / "m.c", name)
    monkeypatch.setattr(limits, "SPELT_NUMBERS", 100)
    with pytest.raises(distill.DistillError, match="numbers in the model"):
        kernel.export_c(tmp_path / "m.c")
    assert not list(tmp_path.iterdir())
