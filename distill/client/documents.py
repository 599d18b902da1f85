"""Converts arguments to the JSON and the form fields that the routes take."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from distill.client.transport import without_none
from distill.data.dataset import Dataset
from distill.data.inputs import Inputs
from distill.domain.bounds import parse_bounds
from distill.errors import InvalidInput
from distill.teachers.spec import parse_spec


def is_array_like(bounds: Any) -> bool:
    """Return whether `bounds` is an array, a tensor or SciPy's `Bounds`."""
    return hasattr(bounds, "tolist") or hasattr(bounds, "lb")


def plain_bounds(bounds: Any, source: Any) -> Any:
    """Convert array-like bounds to `{input: [low, high]}`, and leave others as they are.

    The type of an array decides how `train` reads its axes, and JSON would lose that type.
    """
    if not is_array_like(bounds):
        return bounds
    if isinstance(source, str | os.PathLike):
        raise InvalidInput("bounds: with a file, give {input: [low, high]}, or a list of pairs")
    inputs = source.inputs if isinstance(source, Dataset) else parse_spec(source).inputs
    return bounds_by_name(bounds, inputs)


def bounds_by_name(bounds: Any, inputs: Inputs) -> dict[str, list[float | None]]:
    return {
        name: [None if np.isnan(end) else end for end in ends]
        for name, ends in zip(inputs.names, parse_bounds(bounds, inputs).tolist(), strict=True)
        if not np.isnan(ends).all()
    }


def _open_ended(ends: Any) -> Any:
    """Replace a constraint's infinite ends by None, since JSON has no infinity."""
    if not isinstance(ends, Iterable) or isinstance(ends, str):
        return ends
    return [None if end == (np.inf if i else -np.inf) else end for i, end in enumerate(ends)]


def form_values(value: Any) -> list[str]:
    """Return the strings of a repeatable form field. An empty list is sent as one blank field."""
    several = isinstance(value, Iterable) and not isinstance(value, str)
    return [str(item) for item in (value if several else [value])] or [""]


def dataset_document(dataset: Dataset) -> dict[str, Any]:
    """Return the `dataset` field of POST /distill."""
    inputs = dataset.inputs
    columns = (*dataset.input_names, *dataset.output_names)
    document = {
        "x": inputs.decode(dataset.x) if inputs.categorical else dataset.x,
        "y": dataset.y,
        "noise_variance": dataset.noise_variance,
        "input_names": dataset.input_names,
        "output_names": dataset.output_names,
        "categories": {item.name: item.levels for item in inputs.items if item.levels},
        "dates": [item.name for item in inputs.items if item.date],
        "log": dataset.log if dataset.states_log else None,
        "binary": dataset.binary or None,
        "integer": dataset.integer or None,
        # The service checks the rows again, and reads later tables as this one was read.
        "keep": [name for name in columns if name in dataset.reading.kept],
        "reading": dataset.reading.model_dump(mode="json"),
        "doubts": dataset.doubts,
    }
    return without_none(document)


def goal_document(minimize: Any, maximize: Any, target: Any, constraints: Any) -> dict[str, Any]:
    if isinstance(constraints, Mapping):
        constraints = {key: _open_ended(ends) for key, ends in constraints.items()}
    goal = {"minimize": minimize, "maximize": maximize, "target": target}
    return goal | {"constraints": constraints}
