"""A model's rows as one table, though each output's teacher keeps its own."""

from typing import Any

import numpy as np

from distill.backends.ops import Floats
from distill.pipeline.distillation import Distillation
from distill.pipeline.ledger import Ids
from distill.pipeline.observations import Observations


def first_table(model: Distillation) -> tuple[Ids, Observations]:
    """Return the ids and the values, in the user's units, of the rows that the teachers keep."""
    units, ledger = model.units, model.ledger
    ids = np.unique(np.concatenate(ledger.ids))
    x = np.empty((len(ids), len(units.inputs)))
    y, noise = np.full((2, len(ids), len(model.teachers)), np.nan)
    for j, teacher in enumerate(model.teachers):
        if rows := teacher.rows:
            at = np.searchsorted(ids, ledger.ids[0 if model.shared else j])
            x[at], y[at, j], noise[at, j] = rows.x, rows.y, rows.noise
    x, y = _as_typed(units.inputs.unlogged(x), units.inputs.logs), units.values(y)
    y = _as_typed(y, np.flatnonzero(units.mask).tolist())
    return ids, Observations.of(x, y, _in_users_units(model, y, noise))


def listing(model: Distillation, observations: Observations) -> dict[str, list[Any]]:
    """List every row as JSON, in the user's units, with None for what was not measured."""
    (ids, table), kept = first_table(model), ~model.ledger.is_forgotten(observations)
    later = observations[kept]
    own = _in_users_units(model, later.y, model.noise_variances)
    noise = np.vstack([table.noise, np.where(np.isnan(later.noise), own, later.noise)])
    y = np.vstack([table.y, later.y])
    gaps = np.isnan(y)
    return {
        "id": np.concatenate([ids, model.ledger.of(observations)[kept]]).tolist(),
        "x": model.units.inputs.decode(np.vstack([table.x, later.x])),
        "y": np.where(gaps, None, y).tolist(),  # type: ignore[call-overload]
        "noise_variance": np.where(gaps, None, noise).tolist(),  # type: ignore[call-overload]
    }


def _in_users_units(model: Distillation, y: Floats, noise: Floats) -> Floats:
    """The inverse of `Units.measured`."""
    logs = model.units.mask
    return np.where(logs, y * y * np.expm1(np.where(logs, noise, 0.0)), noise)


def _as_typed(values: Floats, logs: list[int]) -> Floats:
    """A logarithm and back turns 0.001 into 0.0010000000000000002."""
    if logs and len(values):
        values[:, logs] = np.char.mod("%.14g", values[:, logs]).astype(np.float64)
    return values
