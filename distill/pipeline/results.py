"""Reads a model's observations and points from arrays, data frames or table files."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict

import numpy as np

from distill import limits
from distill.backends.ops import Floats
from distill.data import counts, frames
from distill.data.alignment import aligned, aligned_flags
from distill.data.codes import is_code_here, suspected_codes
from distill.data.dates import nearest_days
from distill.data.failed_runs import Flags, read_results, with_failures
from distill.data.headings import match_all
from distill.data.inputs import Level
from distill.data.numbers import floats, is_number, noise_like
from distill.data.outputs import in_output_order
from distill.errors import InvalidInput, TooLarge
from distill.pipeline.distillation import Distillation
from distill.pipeline.listing import first_table
from distill.pipeline.observations import Observations
from distill.records import brief

# `distill.tables` needs pandas, which is large, so it is imported only where a table is read.
if TYPE_CHECKING:
    from distill.tables import ModelSchema, Points

_SAMPLE = 20  # This many values stand for a column's range when a code is told from a measurement.


class ReadingArguments(TypedDict, total=False):
    """The keywords that say how a table's cells are read, as in `read_table`."""

    missing: str | float | Sequence[str | float] | None
    keep: str | Sequence[str] | None
    decimal: str | None
    sheet: str | None
    encoding: str | None
    skip_rows: int | None


class Results(NamedTuple):
    """A table's rows in the form that `observe` takes, and the warnings from reading it."""

    x: list[list[Level]]
    y: Floats
    noise_variance: Any
    warnings: tuple[str, ...]
    failed: Flags | None = None
    trials: Floats | None = None


def read_observations(model: Distillation, x: Any, y: Any, noise: Any, failed: Any) -> Observations:
    """Check the arguments of `observe`, and encode them. A noise of NaN is the model's own."""
    names, inputs = model.output_names, model.domain.inputs
    p = len(names)
    for given, width in ((x, len(inputs)), (y, p), (noise, p)):
        _require_few_enough(counts.points_shape(given, width))
    has_frames = any(frames.is_frame(one) or frames.row_labels(one) for one in (x, y))
    x, y, noise = aligned(x, y, noise, names=[*inputs.names, *names])
    failed = aligned_flags(failed, x, y, names=[*inputs.names, *names])
    x = inputs.encode(x)
    _require_few_enough(x.shape[:-1])  # Some forms of x show their size only once encoded.
    if x.ndim != 2 or not len(x):
        raise InvalidInput(f"x: expected one or more rows, N x d, got shape {x.shape}")
    y, said = read_results(y, names)
    if len(x) == 1 and y.shape == (p,):
        y, said = y[None], said[None]
    elif np.isnan(y).all() and y.shape in ((), (len(x),)):  # A failed run needs no row of gaps.
        y, said = (np.broadcast_to(one.reshape(-1, 1), (len(x), p)) for one in (y, said))
    y, failed = with_failures(y, said, failed, len(x))
    if y.shape[1] != p:
        raise InvalidInput(
            f"y: expected {p} outputs a point ({', '.join(names)}), got {y.shape[1]}"
        )
    if has_frames or model.origin.reading.codes or model.origin.reading.missing:
        _require_no_codes(model, x, y, suspect_others=has_frames)
    for i, item in enumerate(inputs.items):
        if item.date:
            x[:, i] = nearest_days(x[:, i], *model.domain.bounds[i])
    model.likelihoods.require_possible(y, names, "y")
    if noise is None:
        noise = np.full(y.shape, np.nan)
    else:
        noise = in_output_order(noise, names, "noise_variance")
        noise = noise_like(noise, y, "noise_variance", gaps=True)
    for group in model.groups:
        group.require_observable(y, noise)
    return Observations.of(x, y, noise, failed)


def require_no_table_keywords(noise_std: Any, reading: Mapping[str, Any]) -> None:
    given = [*reading] if noise_std is None else [*reading, "noise_std"]
    if given:
        raise InvalidInput(f"{given[0]}: is only for a table, which is given without y")


def as_file(frame: Any) -> bytes:
    """Convert a data frame of results to the content of a table file."""
    from distill.tables import as_parquet

    _require_few_enough(frame.shape[:1])
    return as_parquet(frame)


def read_points(path: Any, model: Distillation, reading: Mapping[str, Any]) -> "Points":
    """Read the rows of a table file, with its columns matched to the model's inputs by name."""
    from distill.tables import parse_points, read_bytes

    return parse_points(read_bytes(path), os.fspath(path), _schema(model), **reading)


def results_from(
    x: Any,
    y: Any,
    model: Distillation,
    noise_variance: Any,
    noise_std: Any,
    reading: Mapping[str, Any],
    failed: Any = None,
) -> Results:
    """Return the arguments of `observe` as they are, or without `y`, read the table `x`."""
    if y is None and failed is not None and isinstance(x, str | os.PathLike):
        raise InvalidInput("failed: in a table, write the word `failed` in the result's cell")
    if y is not None or failed is not None:
        require_no_table_keywords(noise_std, reading)
        if y is None and frames.is_frame(x):
            has_results = match_all(model.output_names, list(map(str, frames.labels(x))))
            y = x if has_results else None
        return Results(x, y, noise_variance, (), failed)
    from distill.tables import read_bytes

    if frames.is_frame(x):
        content, name = as_file(x), "x"
    elif isinstance(x, str | os.PathLike):
        content, name = read_bytes(x), os.fspath(x)
    else:
        raise InvalidInput("y: is required, unless x is a table, or the runs are marked `failed`")
    return parse_results(content, name, model, noise_variance, noise_std, reading)


def parse_results(
    content: bytes,
    filename: str,
    model: Distillation,
    noise_variance: Any,
    noise_std: Any,
    reading: Mapping[str, Any],
) -> Results:
    """Read the measurements in a table file.

    A noise is a number, or names one column for all outputs, or a column for each.
    """
    from distill.tables import parse_measurements

    for name in reading.keys() - ReadingArguments.__optional_keys__:
        raise TypeError(f"observe() got an unexpected keyword argument {name!r}")
    if noise_variance is not None and noise_std is not None:
        raise InvalidInput("noise_variance, noise_std: give only one of them")
    noise = noise_variance if noise_std is None else noise_std
    named = [noise] if isinstance(noise, str) else noise
    named = named if isinstance(named, list | tuple) and named and isinstance(named[0], str) else []
    if len(named) not in (0, 1, outputs := len(model.output_names)):
        raise InvalidInput(f"noise: has {len(named)} columns for {outputs} outputs")
    found = parse_measurements(
        content,
        filename,
        _schema(model),
        # Outputs that share a kernel cannot each have a noise of their own.
        noise_columns=None if noise is None and len(model.groups) == outputs else named,
        is_variance=noise_std is None,
        **reading,
    )
    _require_few_enough(found.x.shape[:-1])
    if named or noise is None:
        noise = found.noise_variance
    elif noise_std is not None:
        noise = _squared(noise, "noise_std")
    points = model.domain.inputs.decode(found.x)
    return Results(points, found.y, noise, found.warnings, found.failed, found.trials)


def _schema(model: Distillation) -> "ModelSchema":
    from distill.tables import ModelSchema

    return ModelSchema(
        model.domain.inputs,
        model.output_names,
        model.origin.reading,
        _real_values(model),
        model.binary_names,
    )


def _real_values(model: Distillation) -> dict[str, Floats]:
    """Return values across the range of each numeric input, and of each output with rows."""
    inputs = model.domain.inputs
    grid = np.linspace(model.domain.low, model.domain.high, _SAMPLE)
    values = {inputs.names[i]: grid[:, i] for i in inputs.numeric}
    for name, column in zip(model.output_names, first_table(model)[1].y.T, strict=True):
        if len(measured := column[~np.isnan(column)]):
            values[name] = np.quantile(measured, np.linspace(0, 1, _SAMPLE), method="nearest")
    return values


def _require_no_codes(model: Distillation, x: Floats, y: Floats, *, suspect_others: bool) -> None:
    """Refuse a value that the training table used for "missing", since arrays lose no rows.

    With `suspect_others`, a value that only looks like a code is refused too, as it is in a file.
    """
    reading, inputs, real = model.origin.reading, model.domain.inputs, _real_values(model)
    stated = [float(code) for code in reading.missing if is_number(code)]
    columns = [("x", inputs.names[i], x[:, i]) for i in inputs.numeric]
    columns += [("y", name, values) for name, values in zip(model.output_names, y.T, strict=True)]
    for field, name, values in columns:
        where, known, is_kept = f"{field}[{brief(name)}]", real.get(name), name in reading.kept
        found = [code for code in reading.codes if is_code_here(code, known) and not is_kept]
        if len(coded := values[np.isin(values, [*stated, *found])]):
            cause = f"{coded[0]:.9g} meant a missing value in the model's training table"
            raise InvalidInput(f"{where}: {cause}; leave that row out")
        for code in suspected_codes(values, known) if suspect_others and not is_kept else ():
            if code.certainty != "possible":
                fix = "leave it out, or give one table with the column in `keep` if it is real"
                raise InvalidInput(f"{where}: {code}; {fix}")


def _require_few_enough(shape: tuple[int, ...]) -> None:
    if (rows := int(np.prod(shape, dtype=object))) > limits.OBSERVED_ROWS:
        raise TooLarge(
            f"rows in one call to observe: {rows:,} is over the limit of "
            f"{limits.OBSERVED_ROWS:,}. Send fewer at a time, or distil them as a dataset",
            code="too_many_observations",
        )


def _squared(std: Any, field: str) -> Floats:
    values = floats(std, field, gaps=True)
    if (values < 0).any():
        raise InvalidInput(f"{field}: cannot be negative, got {np.nanmin(values):g}")
    return values * values
