"""Reads measured results, from arrays or from a table file, as a model's observations."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple, TypedDict

import numpy as np

from distill.backends.ops import Floats
from distill.data import counts
from distill.data.content import content_of
from distill.data.inputs import Level
from distill.data.marks import require_positive_outputs
from distill.data.numbers import floats, noise_like, targets
from distill.data.outputs import in_output_order
from distill.errors import InvalidInput
from distill.pipeline.distillation import Distillation
from distill.pipeline.observations import Observations
from distill.pipeline.task import require_every_output, require_one_relative_noise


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


def read_observations(
    model: Distillation, waiting: int, x: Any, y: Any, noise: Any
) -> Observations:
    """`waiting` observations have not been distilled in yet."""
    names, inputs = model.output_names, model.units.inputs
    p = len(names)
    for given, width in ((x, len(inputs)), (y, p), (noise, p)):
        counts.require_observable(counts.points_shape(given, width), waiting)
    x = inputs.encode(x)
    counts.require_observable(x.shape[:-1], waiting)  # Some forms show no size until read.
    if x.ndim != 2 or not len(x):
        raise InvalidInput(f"x: expected one or more rows, N x d, got shape {x.shape}")
    y = floats(in_output_order(y, names, "y"), "y", gaps=True)
    y = targets(y.reshape(1, p) if len(x) == 1 and y.shape == (p,) else y, len(x), "y")
    if y.shape[1] != p:
        raise InvalidInput(
            f"y: expected {p} outputs a point ({', '.join(names)}), got {y.shape[1]}"
        )
    require_positive_outputs(y, names, model.units.logs, "y")
    if model.shared:
        require_every_output(y)
    if noise is None:
        return Observations.of(x, y, np.full(y.shape, np.nan))
    noise = noise_like(in_output_order(noise, names, "noise_variance"), y, "noise_variance")
    if model.shared:
        require_one_relative_noise(model.units.measured(y, noise)[1], model.noise_variances)
    return Observations.of(x, y, noise)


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
