"""Converts arguments to the JSON and the form fields that the routes take."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from distill.client.transport import without_none
from distill.data.alignment import aligned, aligned_flags
from distill.data.dataset import Dataset
from distill.data.failed_runs import read_results
from distill.data.frames import is_frame, labels
from distill.data.headings import match_all
from distill.data.input_constraints import InputConstraint
from distill.data.inputs import Inputs
from distill.data.outputs import in_output_order
from distill.domain.bounds import parse_bounds
from distill.errors import InvalidInput
from distill.records import brief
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
        "steps": dataset.steps or None,
        "input_constraints": constraint_documents(dataset.input_constraints),
        "failed": dataset.failed if dataset.failed.any() else None,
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


def constraint_documents(given: Any) -> Any:
    """Convert the records of a dataset's `input_constraints` to JSON. Others stay as they are."""
    if not isinstance(given, list | tuple):
        return given
    return [one.model_dump() if isinstance(one, InputConstraint) else one for one in given]


def distribution_document(given: Any, name: str) -> Any:
    """Convert a frozen `scipy.stats` distribution to its name and its parameters."""
    if isinstance(given, Mapping | Sequence):
        return given
    from scipy import stats  # The caller has imported it already.

    family: Any = getattr(given, "dist", None)
    # A subclass can have the name of one of SciPy's own, and another density.
    is_scipys = hasattr(family, "name") and type(family) is type(getattr(stats, family.name, None))
    if not is_scipys:
        raise InvalidInput(
            f"distributions[{brief(name)}]: the service takes only SciPy's own frozen "
            f"distributions, got {brief(given)}; `download` the model to use another"
        )
    names = [*(family.shapes or "").replace(",", " ").split(), "loc", "scale"]
    return {"type": family.name, **dict(zip(names, given.args, strict=False)), **given.kwds}


def unlabelled_results(
    inputs: list[str], outputs: list[str], x: Any, y: Any, noise_variance: Any, failed: Any
) -> dict[str, Any]:
    """Match the rows and the outputs of data frames by their labels, which JSON would lose."""
    if y is None and is_frame(x) and match_all(outputs, list(map(str, labels(x)))):
        y = x
    x, y, noise_variance = aligned(x, y, noise_variance, names=[*inputs, *outputs])
    failed = aligned_flags(failed, x, y, names=[*inputs, *outputs])
    if hasattr(y, "to_dict"):
        values, says_failed = read_results(y, outputs)
        y = np.where(says_failed, "failed", values.astype(object))
    if hasattr(noise_variance, "to_dict"):
        noise_variance = in_output_order(noise_variance, outputs, "noise_variance")
    return {"x": x, "y": y, "noise_variance": noise_variance, "failed": failed}
