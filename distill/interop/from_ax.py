"""The model inside an Ax `Client` as a GP spec, in Ax's own names and units.

Ax passes parameters and metrics through transforms before its BoTorch model sees them. What those
do to each parameter is measured, and the result is checked against `Client.predict`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from ax.core.observation import ObservationFeatures
from ax.core.parameter import ChoiceParameter, FixedParameter, ParameterType, RangeParameter

from distill.backends.ops import Floats
from distill.errors import UnsupportedModel
from distill.interop.check import checked_specs, pointing_on
from distill.interop.drafts import Draft, behind_output_scaling, points_of
from distill.interop.from_botorch import read_botorch
from distill.interop.gpytorch_copy import exact_settings
from distill.interop.source import Source, missing_data, unsupported

_CHECKED = 48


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
        return [str(value) if isinstance(value, bool) else value for value in self.values]

    @property
    def line(self) -> tuple[float, float]:
        """A range's value, or its logarithm, is `start + slope * column`."""
        low, high = np.log(self.values) if self.own.log_scale else self.values
        slope = (high - low) / (self.table[1, 0] - self.table[0, 0])
        return low - slope * self.table[0, 0], slope

    def restored(self, x: Floats) -> list[Any]:
        """Its value in each of the model's rows."""
        if not self.is_range:
            gaps = np.abs(x[:, None, self.columns] - self.table).sum(axis=-1)
            return [self.levels[i] for i in gaps.argmin(axis=1)]
        values = self.line[0] + self.line[1] * x[:, self.columns[0]]
        values = np.exp(values) if self.own.log_scale else values
        return list((values.round() if _is_whole(self.own) else values).tolist())

    def drawn(self, rng: np.random.Generator) -> Any:
        if not self.is_range:
            return self.values[rng.integers(len(self.values))]
        (value,) = self.restored(np.full((1, self.columns[0] + 1), rng.uniform(*self.table[:, 0])))
        return self.own.cast(min(max(value, self.own.lower), self.own.upper))


@pointing_on()
def from_ax(client: Any) -> dict[str, Any] | list[dict[str, Any]]:
    """The spec of what `client.predict` predicts, or a list with one for each metric.

    Raises `UnsupportedModel` unless it reproduces those predictions.
    """
    if not hasattr(client, "configure_experiment"):
        raise unsupported(client, "from_ax reads an ax.api.client.Client")
    # The client offers no public way to its model, and Ax's own tutorials take this one.
    adapter = getattr(client._maybe_generation_strategy, "adapter", None)
    surrogate = getattr(getattr(adapter, "generator", None), "surrogate", None)
    if adapter is None or surrogate is None:
        raise missing_data(client, "complete more trials, and call get_next_trials once more")
    parameters = _parameters(client._experiment.search_space.parameters.values(), adapter)
    rng, names = np.random.default_rng(0), [one.own.name for one in parameters]
    points = [{one.own.name: one.drawn(rng) for one in parameters} for _ in range(_CHECKED)]
    with exact_settings():
        sources = read_botorch(surrogate.model)
        inner = np.concatenate([one.moments(_seen(adapter, points)) for one in sources], axis=-1)
        answers = client.predict(_completed(client, points))
    drafts = [draft for source in sources for draft in source.drafts]
    mean, std = np.array([[one[name] for name in adapter.outcomes] for one in answers]).T
    for j, name in enumerate(adapter.outcomes):
        scale = std[j].max() / math.sqrt(inner[1, :, j].max())
        shifts = mean[j] - scale * inner[0, :, j]
        if np.ptp(shifts) > 1e-6 * (scale + np.abs(mean[j]).max()):
            raise UnsupportedModel(
                f"Client: models the metric {name!r} through a transform that is not affine, as "
                "it does for an outcome constraint"
            )
        scaled = behind_output_scaling(drafts[j], float(shifts.mean()), scale)
        drafts[j] = _in_parameters(scaled, parameters) | {"input_names": names, "output_name": name}
    rows = [[str(v) if isinstance(v, bool) else v for v in point.values()] for point in points]
    return checked_specs([Source(drafts, lambda _: (mean.T, std.T**2), np.array(rows, object))])


def _completed(client: Any, points: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """With the parameters that Ax derives from the others."""
    every = client._experiment.search_space.parameters.values()
    derived = [one for one in every if one.name not in points[0]]
    return [point | {one.name: one.compute(point) for one in derived} for point in points]


def _seen(adapter: Any, points: Sequence[dict[str, Any]]) -> Floats:
    features = [ObservationFeatures(parameters=dict(point)) for point in points]
    return np.asarray(adapter.transform_observation_features(features), np.float64)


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
    """A GP of the model's columns as one of the parameters."""
    x, scaling = points_of(draft), draft.get("input_scaling", {"shift": 0.0, "scale": 1.0})
    shift, scale = (np.broadcast_to(scaling[key], x.shape[1]) for key in ("shift", "scale"))
    if "inducing" in draft or draft["mean"]["type"] != "constant":
        raise UnsupportedModel("Client: from_ax reads an exact GP with a constant mean")
    shifts, scales = np.zeros(len(parameters)), np.ones(len(parameters))
    for i, one in enumerate(parameters):
        if one.is_range:
            (start, slope), (column,) = one.line, one.columns
            shifts[i], scales[i] = start + slope * shift[column], slope * scale[column]
    ranges = [one for one in parameters if one.is_range]
    return draft | {
        "kernel": _kernel(draft["kernel"], parameters, shift, scale),
        "x": [list(row) for row in zip(*(one.restored(x) for one in parameters), strict=True)],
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
