"""The native runtime's core. All else about the package is in pyproject.toml."""

from pathlib import Path

import numpy
from setuptools import Extension, setup

CORE = Path("distill/backends/native/core")

core = Extension(
    "distill.backends.native._core",
    sources=sorted(map(str, CORE.glob("*.c"))),
    depends=sorted(map(str, CORE.glob("*.h"))),
    include_dirs=[numpy.get_include()],
    # The last two let the compiler fuse multiply-adds, and take square roots in vectors.
    extra_compile_args=[
        "-O3",
        "-g0",
        "-fvisibility=hidden",
        "-ffp-contract=fast",
        "-fno-math-errno",
    ],
    optional=True,  # Without GCC or Clang the install succeeds, and ONNX Runtime answers.
)

setup(ext_modules=[core])
