"""Build C with real compilers, and call a model's exported functions."""

import ctypes
import shutil
import subprocess

import numpy as np

from tests.service.harness import missing

CORTEX_M4 = ["-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"]
STRICT = ["-pedantic", "-Wall", "-Wextra", "-Werror"]


def build(compiler, *arguments):
    if not shutil.which(compiler):
        missing(compiler, ".ci/run names its package")
    done = subprocess.run([compiler, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[:3000]


def library_of(source, compiler="gcc", flags=("-std=c99", "-O0")):
    path = source.with_name(f"{source.stem}-{compiler}.so")
    build(compiler, *flags, *STRICT, "-shared", "-fPIC", source, "-o", path, "-lm")
    return ctypes.CDLL(str(path))


def answers_of(function, x, *sizes):
    """For each point, what the function returns; and then each of its arrays."""
    arrays = [np.full((len(x), size), np.nan) for size in sizes]
    rows = zip(np.ascontiguousarray(x, np.float64), *arrays, strict=True)
    return [function(*(ctypes.c_void_p(one.ctypes.data) for one in row)) for row in rows], *arrays
