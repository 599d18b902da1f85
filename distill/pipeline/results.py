"""A day's results as a table file, with its columns matched to a model's by name."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple, TypedDict

import numpy as np

from distill.backends.ops import Floats
from distill.data import counts
from distill.data.content import content_of
from distill.data.inputs import Level
from distill.data.numbers import floats
from distill.errors import InvalidInput
from distill.pipeline.distillation import Distillation


class ReadingArguments(TypedDict, total=False):
    """How a file's cells are read, as in `read_table`."""

    decimal: str | None
    sheet: str | None
    encoding: str | None
    skip_rows: int | None


class Results(NamedTuple):
    """As `observe` takes them."""

    x: list[list[Level]]
    y: Floats
    noise_variance: Any
    warnings: tuple[str, ...]


def require_no_table_keywords(noise_std: Any, reading: Mapping[str, Any]) -> None:
    if given := [*reading, *["noise_std"] * (noise_std is not None)]:
        raise InvalidInput(f"{given[0]}: is only for the path of a table, which is given without y")


def read_results(
    path: Any, model: Distillation, noise_variance: Any, noise_std: Any, reading: Mapping[str, Any]
) -> Results:
    if not isinstance(path, str | os.PathLike):
        raise InvalidInput("y: is required, unless x is the path of a table")
    content = content_of(path)
    return parse_results(content, os.fspath(path), model, noise_variance, noise_std, reading)


def parse_results(
    content: bytes,
    filename: str,
    model: Distillation,
    noise_variance: Any,
    noise_std: Any,
    reading: Mapping[str, Any],
) -> Results:
    """A noise is a number, or names one column, or one for each output."""
    from distill.tables import parse_points  # Late, since pandas is large.

    for name in reading.keys() - ReadingArguments.__optional_keys__:
        raise TypeError(f"observe() got an unexpected keyword argument {name!r}")
    if noise_variance is not None and noise_std is not None:
        raise InvalidInput("noise_variance, noise_std: give only one of them")
    noise = noise_variance if noise_std is None else noise_std
    named = [noise] if isinstance(noise, str) else noise
    named = named if isinstance(named, list | tuple) and named and isinstance(named[0], str) else []
    inputs, names = model.units.inputs, model.output_names
    if len(named) not in (0, 1, len(names)):
        raise InvalidInput(f"noise: has {len(named)} columns for {len(names)} outputs")
    points = parse_points(content, filename, inputs, names, named, **reading)
    counts.require_observable(points.x.shape[:-1], 0)
    y, columns = map(np.ascontiguousarray, np.hsplit(points.others, [len(names)]))
    if named:
        noise = columns * np.ones(y.shape)
    if noise_std is not None:
        noise = _squared(noise, "noise_std")
    return Results(inputs.decode(points.x), y, noise, points.warnings)


def _squared(std: Any, field: str) -> Floats:
    values = floats(std, field, gaps=True)
    if (values < 0).any():
        raise InvalidInput(f"{field}: cannot be negative, got {np.nanmin(values):g}")
    return values * values
