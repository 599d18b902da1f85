"""The core's NEON path and the exported C, run under QEMU and held to the NumPy formulas."""

import shutil
import subprocess

import numpy as np
import pytest
from hypothesis import given, settings

from distill.backends.fusion import FusingTracer
from distill.backends.native.lowering import Program
from distill.backends.numpy_ops import NUMPY
from distill.runtime.graphs import Interface, trace
from tests import random_models
from tests.compilers import CORTEX_M4, STRICT, build
from tests.service.harness import PATIENCE, ROOT, missing

pytestmark = pytest.mark.slow

# A board has no operating system. Semihosting gives the program its `printf` and its exit status.
BOARD = ["-M", "mps2-an386", "-nographic", "-monitor", "none", "-serial", "none", "-semihosting"]
TARGETS = {
    "aarch64": (["aarch64-linux-gnu-gcc", "-static"], ["qemu-aarch64"]),
    "cortex-m4": (
        ["arm-none-eabi-gcc", *CORTEX_M4, "--specs=rdimon.specs", "-Wl,--section-start=.vectors=0"],
        ["qemu-system-arm", *BOARD, "-kernel"],
    ),
}
MAIN = """
#include <stdio.h>
int m_check(void);
int m_gradient(const double *, double *, double *, double *, double *);
#ifdef __thumb__
void _start(void);
static void reset(void) {
    *(volatile unsigned *)0xE000ED88 |= 0xF << 20; /* This turns the floating-point unit on. */
    _start();
}
__attribute__((section(".vectors"), used))
static void *const vectors[] = {(void *)0x20400000, reset};
#endif
static const double points[][3] = {%s};
int main(void) {
    for (unsigned i = 0; i < sizeof points / sizeof *points; i++) {
        double answers[16];
        printf("%%d", m_gradient(points[i], answers, answers + 2, answers + 4, answers + 10));
        for (int j = 0; j < 16; j++) printf(" %%.17g", answers[j]);
        printf("\\n");
    }
    return !m_check();
}
"""


def emulated(command, given=b""):
    if not shutil.which(command[0]):
        missing(command[0], ".ci/run names its package")
    return subprocess.run(
        command, input=given, capture_output=True, check=True, timeout=PATIENCE
    ).stdout


def moments(posteriors, x):
    each = [posterior.marginals(NUMPY, x) for posterior in posteriors]
    return np.array([np.hstack([at.mean for at in each]), np.hstack([at.variance for at in each])])


def slopes(posteriors, x, inputs):
    steps = 1e-6 * np.eye(x.shape[1])[inputs]
    changes = [moments(posteriors, x + h) - moments(posteriors, x - h) for h in steps]
    return np.stack(changes, -1) / 2e-6


def assert_close(ours, expected, tolerance):
    for one, truth in zip(ours, expected, strict=True):
        np.testing.assert_allclose(one, truth, atol=tolerance * max(np.abs(truth).max(), 1))


@pytest.fixture(scope="module")
def neon(tmp_path_factory):
    core, program = ROOT / "distill/backends/native/core", tmp_path_factory.mktemp("neon") / "core"
    sources = [path for path in core.glob("*.c") if path.name != "module.c"]
    flags = ["-O2", "-ffp-contract=fast", "-fno-math-errno", *STRICT[1:], "-static", f"-I{core}"]
    driver = ROOT / "tests/distill/native/driver.c"
    build("aarch64-linux-gnu-gcc", *flags, *sources, driver, "-lm", "-o", program)
    return program


@settings(max_examples=20)
@given(random_models.models())
def test_the_core_on_neon_gives_the_moments_and_their_gradients(neon, model):
    posteriors = [model.observing(model.seed % 2 * 13)]
    x = random_models.points(np.random.default_rng(0), 7, reach=2.2)
    expected, gradients = moments(posteriors, x), slopes(posteriors, x, [0, 1, 2])
    for dtype, tolerance in ((np.float64, 1e-9), (np.float32, 3e-4)):
        graph = trace(FusingTracer(4, dtype), posteriors, Interface(random_models.BOX), "gradient")
        *tables, arrays, scratch, _ = Program(graph).arguments()
        records = [*tables, np.array([scratch, len(arrays)]), *arrays, x]
        data = b"".join(np.int64(one.nbytes).tobytes() + one.tobytes() for one in records)
        answers = np.frombuffer(emulated(["qemu-aarch64", neon], data))
        ours, inside, of_both = np.split(answers, [expected.size, expected.size + len(x)])
        assert_close(ours.reshape(expected.shape), expected, tolerance)
        assert np.array_equal(inside, random_models.BOX.contains(x))
        of_both = of_both.reshape(*expected.shape, 4)[..., :3]
        assert_close(of_both, gradients, max(3 * tolerance, 1e-6))


@pytest.mark.parametrize("target", TARGETS)
def test_the_exported_c_gives_the_moments_and_their_gradients(target, mixed, points_in, tmp_path):
    (compiler, *flags), emulator = TARGETS[target]
    model, x = mixed.observe([0.0, 1, 0.0], [1.0, 1.0]), points_in(mixed, 8, reach=1.3)
    model.export_c(tmp_path / "m.c", name="m")
    rows = ", ".join("{" + ", ".join(map(repr, row)) + "}" for row in x.tolist())
    (tmp_path / "main.c").write_text(MAIN % rows)
    sources = [tmp_path / "m.c", tmp_path / "main.c"]
    build(compiler, *flags, "-std=c99", "-O1", *sources, "-lm", "-o", tmp_path / "m")
    answers = np.loadtxt(emulated([*emulator, tmp_path / "m"]).splitlines())

    posteriors = model._state.posteriors
    assert np.array_equal(answers[:, 0], model._state.distillation.domain.contains(x))
    assert_close(np.split(answers[:, 1:5], 2, axis=1), moments(posteriors, x), 3e-4)
    gradients = answers[:, 5:].reshape(-1, 2, 2, 3).swapaxes(0, 1)
    assert_close(gradients[..., [0, 2]], slopes(posteriors, x, [0, 2]), 1e-3)
