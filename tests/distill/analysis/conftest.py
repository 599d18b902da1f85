import gzip
from pathlib import Path

import numpy as np
import pytest

import distill
from distill.hosting import HostedModel

FORMATS = Path(__file__).parents[2] / "formats"
# These have every kind of student, likelihood and input between them, and pending observations.
STORED = (
    "v1/network",
    "v2/anchored",
    "v2/comparison",
    "v2/loop",
    "v2/prior",
    "v2/shared",
    "v2/warped",
    "v3/binary",
    "v3/bounded",
    "v3/network",
    "v3/varying",
)


def stored_model(name):
    return distill.Model.from_bytes(gzip.decompress((FORMATS / f"{name}.distill.gz").read_bytes()))


@pytest.fixture(scope="session", params=STORED)
def stored(request):
    """A model of a number, a category and a number."""
    return stored_model(request.param)


@pytest.fixture
def as_given():
    """Turn encoded points into those that `predict` takes."""
    return lambda model, x: np.array(HostedModel.of(model).inputs.decode(x), dtype=object)
