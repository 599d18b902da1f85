"""The model inside an Ax `Client` as a GP spec, in Ax's own names and units.

Ax passes parameters and metrics through transforms before its BoTorch model sees them. What those
do to each parameter is measured, and the result is checked against Ax's own predictions.
"""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from ax.core.observation import ObservationFeatures
from ax.core.parameter import ChoiceParameter, FixedParameter, ParameterType, RangeParameter
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from distill.backends.ops import Floats
from distill.errors import DistillWarning, UnsupportedModel
from distill.interop.ax_experiment import AxExperiment
from distill.interop.check import checked_specs, pointing_on
from distill.interop.drafts import Draft, behind_output_scaling, points_of
from distill.interop.from_botorch import read_botorch
from distill.interop.gpytorch_copy import exact_settings
from distill.interop.source import Source, unsupported

_CHECKED = 48
_ROUNDING = 1e-7  # Of a column's spread: a row that Ax has only rescaled comes back this close.


@dataclass(frozen=True)
class _Parameter:
    """At each of `values`, the model's `columns` hold a row of `table`. A range has its ends."""

    own: Any
    values: list[Any]
    columns: list[int]
    table: Floats

    @property
    def is_range(self) -> bool:
        return isinstance(self.own, RangeParameter)

    @property
    def levels(self) -> list[Any]:
        return list(map(_cell, self.values))

    @property
    def line(self) -> tuple[float, float]:
        """A range's value, or its logarithm, is `start + slope * column`."""
        low, high = np.log(self.values) if self.own.log_scale else self.values
        slope = (high - low) / (self.table[1, 0] - self.table[0, 0])
        return low - slope * self.table[0, 0], slope

    def drawn(self, rng: np.random.Generator) -> Any:
        """Return a random value, which for a range is uniform in the model's own scale."""
        if not self.is_range:
            return self.values[rng.integers(len(self.values))]
        value = self.line[0] + self.line[1] * rng.uniform(*self.table[:, 0])
        value = math.exp(value) if self.own.log_scale else float(value)
        value = round(value) if _is_whole(self.own) else value
        return self.own.cast(min(max(value, self.own.lower), self.own.upper))


@pointing_on()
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
    source = source or _read(experiment, experiment.fitted_anew())
    if source is None:
        raise unsupported(client, "Ax leaves out or changes some of the completed trials")
    specs = checked_specs([source])
    if constraints := experiment.search_space.parameter_constraints:
        message = (
            f"the parameter constraints {constraints} are not carried over, so `suggest` may "
            "propose points that break them; give it `candidates` that keep them"
        )
        warnings.warn(message, DistillWarning, stacklevel=3)
    return specs


def _read(experiment: AxExperiment, adapter: Any) -> Source | None:
    """Return the GPs of `adapter`, or None unless their rows are the completed trials."""
    every = experiment.search_space.parameters.values()
    parameters, rng = _parameters(every, adapter), np.random.default_rng(0)
    names = [one.own.name for one in parameters]
    points = [{one.own.name: one.drawn(rng) for one in parameters} for _ in range(_CHECKED)]
    with exact_settings():
        sources = read_botorch(adapter.generator.surrogate.model)
        inner = np.concatenate([one.moments(_seen(adapter, points)) for one in sources], axis=-1)
        # Unlike `Client.predict`, the adapter also answers where a parameter constraint is broken.
        means, covariances = adapter.predict(_features(_completed(every, points)))
    drafts = [draft for source in sources for draft in source.drafts]
    mean = np.array([means[name] for name in adapter.outcomes])
    variance = np.array([covariances[name][name] for name in adapter.outcomes])
    for j, name in enumerate(adapter.outcomes):
        scale = math.sqrt(variance[j].max() / inner[1, :, j].max())
        shifts = mean[j] - scale * inner[0, :, j]
        if np.ptp(shifts) > 1e-6 * (scale + np.abs(mean[j]).max()):
            raise UnsupportedModel(
                f"Client: models the metric {name!r} through a transform that is not affine, as "
                "it does for an outcome constraint"
            )
        if "inducing" in drafts[j] or drafts[j]["mean"]["type"] != "constant":
            raise UnsupportedModel("Client: from_ax reads an exact GP with a constant mean")
        draft = behind_output_scaling(drafts[j], float(shifts.mean()), scale)
        arms, y = experiment.measurements(name)
        if len(y) != len(draft["y"]) or (order := _order(draft, _seen(adapter, arms), y)) is None:
            return None
        noise = np.asarray(draft["noise_variance"])
        drafts[j] = _in_parameters(draft, parameters) | {
            "x": _table(arms, names),
            "y": y,
            "noise_variance": noise[order] if noise.ndim else noise,
            "input_names": names,
            "output_name": name,
        }
    return Source(drafts, lambda _: (mean.T, variance.T), np.array(_table(points, names), object))


def _order(draft: Draft, x: Floats, y: Floats) -> NDArray[np.intp] | None:
    """Return the position of each measurement among the draft's rows, or None if one is missing."""
    measured, held = np.column_stack([x, y]), np.column_stack([draft["x"], draft["y"]])
    spread = np.ptp(measured, axis=0) + _ROUNDING * np.abs(measured).max(axis=0)
    spread[spread == 0] = 1.0
    gaps = cdist(measured / spread, held / spread, "chebyshev")
    rows, order = linear_sum_assignment(gaps)
    return np.asarray(order) if gaps[rows, order].max() <= _ROUNDING else None


def _table(points: Sequence[dict[str, Any]], names: Sequence[str]) -> list[list[Any]]:
    return [[_cell(point[name]) for name in names] for point in points]


def _cell(value: Any) -> Any:
    """Return a parameter's value as a spec holds it. A spec's levels are numbers or text."""
    return str(value) if isinstance(value, bool) else value


def _completed(parameters: Any, points: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the points with the parameters that Ax derives from the others."""
    derived = [one for one in parameters if one.name not in points[0]]
    return [point | {one.name: one.compute(point) for one in derived} for point in points]


def _features(points: Sequence[dict[str, Any]]) -> list[Any]:
    return [ObservationFeatures(parameters=dict(point)) for point in points]


def _seen(adapter: Any, points: Sequence[dict[str, Any]]) -> Floats:
    """Return the points as the columns that Ax gives its BoTorch model."""
    return np.asarray(adapter.transform_observation_features(_features(points)), np.float64)


def _parameters(every: Any, adapter: Any) -> list[_Parameter]:
    choices: dict[Any, list[Any]] = {}
    for one in every:
        if one.is_hierarchical or getattr(one, "logit_scale", False):
            raise unsupported(one, f"{one.name!r} has dependents or a logit scale")
        if isinstance(one, RangeParameter):
            choices[one.name] = [one, [one.lower, one.upper]]
        elif isinstance(one, ChoiceParameter | FixedParameter):
            choices[one.name] = [one, list(getattr(one, "values", None) or [one.value])]
    first, found = {name: values[0] for name, (_, values) in choices.items()}, []
    for name, (one, values) in choices.items():
        table = _seen(adapter, [first | {name: value} for value in values])
        columns = np.flatnonzero(np.ptp(table, axis=0)).tolist()
        found.append(_Parameter(one, values, columns, table[:, columns]))
    return found


def _in_parameters(draft: Draft, parameters: Sequence[_Parameter]) -> Draft:
    """Return `draft`, whose kernel reads the model's columns, with one that reads `parameters`."""
    x, scaling = points_of(draft), draft.get("input_scaling", {"shift": 0.0, "scale": 1.0})
    shift, scale = (np.broadcast_to(scaling[key], x.shape[1]) for key in ("shift", "scale"))
    shifts, scales = np.zeros(len(parameters)), np.ones(len(parameters))
    for i, one in enumerate(parameters):
        if one.is_range:
            (start, slope), (column,) = one.line, one.columns
            shifts[i], scales[i] = start + slope * shift[column], slope * scale[column]
    ranges = [one for one in parameters if one.is_range]
    return draft | {
        "kernel": _kernel(draft["kernel"], parameters, shift, scale),
        "input_scaling": {"shift": shifts, "scale": scales},
        "categories": {one.own.name: one.levels for one in parameters if not one.is_range},
        "log": [one.own.name for one in ranges if one.own.log_scale],
        "integer": [one.own.name for one in ranges if _is_whole(one.own)],
        "bounds": {one.own.name: one.values for one in ranges},
    }


def _kernel(node: Draft, parameters: Sequence[_Parameter], shift: Floats, scale: Floats) -> Draft:
    """An RBF kernel is a product over its columns, so each choice can have a factor of its own."""
    if "kernels" in node:
        return node | {"kernels": [_kernel(k, parameters, shift, scale) for k in node["kernels"]]}
    if "dims" not in node:
        return node
    dims = list(node["dims"])
    lengths = dict(zip(dims, np.broadcast_to(node["lengthscale"], len(dims)), strict=True))
    read = {i: one for i, one in enumerate(parameters) if set(one.columns) & set(dims)}
    ranges = {i: one.columns[0] for i, one in read.items() if one.is_range}
    own = node | {"dims": list(ranges), "lengthscale": [lengths[c] for c in ranges.values()]}
    if len(ranges) == len(read):
        return own
    if node["type"] != "rbf":
        raise UnsupportedModel(f"Client: a spec cannot express a {node['type']} kernel of choices")
    factors = [own | {"variance": 1.0}] * bool(ranges)
    for i, one in read.items():
        if not one.is_range:
            units = scale[one.columns] * [lengths.get(column, math.inf) for column in one.columns]
            points = (one.table - shift[one.columns]) / units
            factors.append({"type": "embedded", "dims": [i], "points": points})
    return {"type": "product", "kernels": factors, "variance": node.get("variance", 1.0)}


def _is_whole(parameter: Any) -> bool:
    return bool(parameter.parameter_type is ParameterType.INT)
