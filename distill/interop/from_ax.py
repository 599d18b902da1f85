"""Converts the GP inside an Ax `Client` to a GP spec, in the user's parameter names and units.

Ax transforms parameters and metrics before its BoTorch model sees them. This module finds what
those transforms do by applying them to known values, and checks the result against Ax's own
predictions.
"""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from ax.core.observation import ObservationFeatures
from ax.core.parameter import ChoiceParameter, FixedParameter, RangeParameter
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from distill.backends.ops import Floats
from distill.errors import DistillWarning, UnsupportedModel
from distill.interop.ax_experiment import AxExperiment
from distill.interop.ax_parameters import AxParameter, as_cell, as_input_constraint, input_fields
from distill.interop.check import checked_specs, suggest_from_posterior
from distill.interop.drafts import Draft, points_of, undo_output_scaling
from distill.interop.from_botorch import read_botorch
from distill.interop.gpytorch_copy import exact_settings
from distill.interop.source import SourceModel, unsupported

_CHECK_POINTS = 48
# This is a share of a column's range. A row that Ax has only rescaled is recovered this closely.
_ROUNDING = 1e-7


@suggest_from_posterior()
def from_ax(client: Any) -> dict[str, Any] | list[dict[str, Any]]:
    """Return the spec of Ax's GP of all completed trials, or a list with one for each metric.

    If the model that Ax last fitted holds exactly those trials, as they were measured, the spec
    equals `client.predict`. Otherwise Ax fits a new one, without winsorising, and the client is
    left as it was. Raises `UnsupportedModel` unless the spec reproduces that model's predictions.
    """
    if not hasattr(client, "configure_experiment"):
        raise unsupported(client, "from_ax reads an ax.api.client.Client")
    experiment = AxExperiment.of(client)
    source = _read(experiment, experiment.adapter) if experiment.adapter else None
    source = source or _read(experiment, experiment.refit())
    if source is None:
        raise unsupported(client, "Ax leaves out or changes some of the completed trials")
    for constraint in experiment.search_space.parameter_constraints:
        if constraint.constraint_dict.keys() <= source.drafts[0]["bounds"].keys():
            for draft in source.drafts:
                draft.setdefault("input_constraints", []).append(as_input_constraint(constraint))
        else:
            message = (
                f"{constraint} names a choice that is not evenly spaced, so it is not carried over "
                "and `suggest` may break it; give it `candidates` that keep it"
            )
            warnings.warn(message, DistillWarning, stacklevel=3)
    return checked_specs([source])


def _read(experiment: AxExperiment, adapter: Any) -> SourceModel | None:
    """Read the GPs of `adapter`. Return None unless their rows are exactly the completed trials."""
    all_parameters = experiment.search_space.parameters.values()
    parameters = _probe_parameters(all_parameters, adapter)
    rng = np.random.default_rng(0)
    names = [one.definition.name for one in parameters]
    points = [
        {one.definition.name: one.sample(rng) for one in parameters} for _ in range(_CHECK_POINTS)
    ]
    with exact_settings():
        sources = read_botorch(adapter.generator.surrogate.model)
        inner = np.concatenate(
            [one.moments(_model_inputs(adapter, points)) for one in sources], axis=-1
        )
        # Unlike `Client.predict`, the adapter also answers where a parameter constraint is broken.
        means, covariances = adapter.predict(_features(_with_derived(all_parameters, points)))
    drafts = [draft for source in sources for draft in source.drafts]
    mean = np.array([means[name] for name in adapter.outcomes])
    variance = np.array([covariances[name][name] for name in adapter.outcomes])
    for j, name in enumerate(adapter.outcomes):
        # Ax's predictions should be an affine map of its BoTorch model's. This recovers that map.
        scale = math.sqrt(variance[j].max() / inner[1, :, j].max())
        shifts = mean[j] - scale * inner[0, :, j]
        if np.ptp(shifts) > 1e-6 * (scale + np.abs(mean[j]).max()):
            raise UnsupportedModel(
                f"Client: models the metric {name!r} through a transform that is not affine, as "
                "it does for an outcome constraint"
            )
        if "inducing" in drafts[j] or drafts[j]["mean"]["type"] != "constant":
            raise UnsupportedModel("Client: from_ax reads an exact GP with a constant mean")
        draft = undo_output_scaling(drafts[j], float(shifts.mean()), scale)
        arms, y = experiment.measurements(name)
        if (
            len(y) != len(draft["y"])
            or (order := _match_rows(draft, _model_inputs(adapter, arms), y)) is None
        ):
            return None
        noise = np.asarray(draft["noise_variance"])
        drafts[j] = _draft_on_parameters(draft, parameters) | {
            "x": _table(arms, names),
            "y": y,
            "noise_variance": noise[order] if noise.ndim else noise,
            "input_names": names,
            "output_name": name,
        }
    return SourceModel(
        drafts,
        moments=lambda _: (mean.T, variance.T),
        points=np.array(_table(points, names), object),
    )


def _match_rows(draft: Draft, x: Floats, y: Floats) -> NDArray[np.intp] | None:
    """Return the position of each measurement among the draft's rows, or None if one is missing."""
    measured, held = np.column_stack([x, y]), np.column_stack([draft["x"], draft["y"]])
    spread = np.ptp(measured, axis=0) + _ROUNDING * np.abs(measured).max(axis=0)
    spread[spread == 0] = 1.0
    gaps = cdist(measured / spread, held / spread, "chebyshev")
    rows, order = linear_sum_assignment(gaps)
    return np.asarray(order) if gaps[rows, order].max() <= _ROUNDING else None


def _table(points: Sequence[dict[str, Any]], names: Sequence[str]) -> list[list[Any]]:
    return [[as_cell(point[name]) for name in names] for point in points]


def _with_derived(parameters: Any, points: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the points with the parameters that Ax derives from the others."""
    derived = [one for one in parameters if one.name not in points[0]]
    return [point | {one.name: one.compute(point) for one in derived} for point in points]


def _features(points: Sequence[dict[str, Any]]) -> list[Any]:
    return [ObservationFeatures(parameters=dict(point)) for point in points]


def _model_inputs(adapter: Any, points: Sequence[dict[str, Any]]) -> Floats:
    """Return the points as the columns that Ax gives its BoTorch model."""
    return np.asarray(adapter.transform_observation_features(_features(points)), np.float64)


def _probe_parameters(all_parameters: Any, adapter: Any) -> list[AxParameter]:
    """Find how `adapter` encodes each parameter, by varying one at a time. Skip derived ones."""
    choices: dict[str, tuple[Any, list[Any]]] = {}
    for one in all_parameters:
        if one.is_hierarchical or getattr(one, "logit_scale", False):
            raise unsupported(one, f"{one.name!r} has dependents or a logit scale")
        if isinstance(one, RangeParameter):
            choices[one.name] = (one, [one.lower, one.upper])
        elif isinstance(one, ChoiceParameter | FixedParameter):
            choices[one.name] = (one, list(getattr(one, "values", None) or [one.value]))
    first = {name: values[0] for name, (_, values) in choices.items()}
    found = []
    for name, (one, values) in choices.items():
        table = _model_inputs(adapter, [first | {name: value} for value in values])
        columns = np.flatnonzero(np.ptp(table, axis=0)).tolist()
        found.append(
            AxParameter(definition=one, values=values, columns=columns, table=table[:, columns])
        )
    return found


def _draft_on_parameters(draft: Draft, parameters: Sequence[AxParameter]) -> Draft:
    """Rewrite `draft`, whose kernel reads the model's columns, so that it reads `parameters`."""
    x = points_of(draft)
    scaling = draft.get("input_scaling", {"shift": 0.0, "scale": 1.0})
    shift, scale = (np.broadcast_to(scaling[key], x.shape[1]) for key in ("shift", "scale"))
    shifts, scales = np.zeros(len(parameters)), np.ones(len(parameters))
    for i, one in enumerate(parameters):
        if one.is_range:
            start, slope = one.line
            (column,) = one.columns
            shifts[i] = start + slope * shift[column]
            scales[i] = slope * scale[column]
    return draft | {
        "kernel": _kernel_on_parameters(draft["kernel"], parameters, shift, scale),
        "input_scaling": {"shift": shifts, "scale": scales},
        **input_fields(parameters),
    }


def _kernel_on_parameters(
    node: Draft, parameters: Sequence[AxParameter], shift: Floats, scale: Floats
) -> Draft:
    """Rewrite a kernel tree on the model's columns as one on `parameters`.

    An RBF kernel is a product over its columns. So each choice parameter becomes a factor of its
    own, an `embedded` kernel with a point for each level.
    """
    if "kernels" in node:
        return node | {
            "kernels": [_kernel_on_parameters(k, parameters, shift, scale) for k in node["kernels"]]
        }
    if "dims" not in node:
        return node
    dims = list(node["dims"])
    lengths = dict(zip(dims, np.broadcast_to(node["lengthscale"], len(dims)), strict=True))
    used = {i: one for i, one in enumerate(parameters) if set(one.columns) & set(dims)}
    ranges = {i: one.columns[0] for i, one in used.items() if one.is_range}
    on_ranges = node | {"dims": list(ranges), "lengthscale": [lengths[c] for c in ranges.values()]}
    if len(ranges) == len(used):
        return on_ranges
    if node["type"] != "rbf":
        raise UnsupportedModel(
            f"Client: a spec cannot express a {node['type']} kernel on choice parameters"
        )
    factors = [on_ranges | {"variance": 1.0}] if ranges else []
    for i, one in used.items():
        if not one.is_range:
            lengthscales = scale[one.columns] * [
                lengths.get(column, math.inf) for column in one.columns
            ]
            points = (one.table - shift[one.columns]) / lengthscales
            factors.append({"type": "embedded", "dims": [i], "points": points})
    return {"type": "product", "kernels": factors, "variance": node.get("variance", 1.0)}
