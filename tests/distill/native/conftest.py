import os
from pathlib import Path

import pytest

from distill.backends.native import _core


@pytest.fixture(scope="session", autouse=True)
def the_sanitizers_watch_a_core_that_was_built_for_them():
    if "libasan" in os.environ.get("LD_PRELOAD", ""):
        library = Path(_core.__file__).read_bytes()
        assert b"__asan_init" in library
        assert b"__ubsan_handle" in library


@pytest.fixture(scope="module", params=[False, True], ids=["widest", "portable"])
def portable(request):
    return request.param
