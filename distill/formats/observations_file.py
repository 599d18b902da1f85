"""Observations as stored arrays: within a model file, or as a batch in the service's database."""

from dataclasses import fields

import numpy as np

from distill.backends.ops import Floats
from distill.data import container
from distill.data.numbers import LARGEST
from distill.data.stored import Arrays, prefixed
from distill.errors import BadFile
from distill.formats.upgrade import upgrade_observations
from distill.pipeline.observations import LARGEST_NUMBER, Observations

FORMAT, VERSION = "gp-distill observations", 2


def dump_observations(observations: Observations) -> bytes:
    return container.pack(FORMAT, VERSION, None, observation_arrays(observations))


def load_observations(data: bytes) -> Observations:
    return read_observation_arrays(container.unpack(data, FORMAT, VERSION).arrays)


def observation_arrays(observations: Observations) -> dict[str, Floats]:
    columns = {field.name: getattr(observations, field.name) for field in fields(observations)}
    return prefixed("observed", columns)


def read_observation_arrays(arrays: Arrays) -> Observations:
    arrays = upgrade_observations(arrays).under("observed")
    x = arrays.take("x", None, None, largest=LARGEST)
    y = arrays.take("y", len(x), None, nan=True, largest=LARGEST)
    noise = arrays.take("noise", *y.shape, nan=True)
    if (noise < 0).any():
        raise BadFile("the model file has an observation with negative noise")
    numbers = arrays.take("numbers", len(x), nan=True)
    stated = np.nan_to_num(numbers)
    are_whole = (stated % 1 == 0) & (stated >= 0) & (stated < LARGEST_NUMBER)
    arrays.require(bool(are_whole.all()), "numbers")
    flags = {name: arrays.take(name, len(x)) for name in ("surprising", "far", "starts", "failed")}
    return Observations(x, y, noise, numbers, **flags)
