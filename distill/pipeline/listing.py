"""Joins a model's rows into one table, though each output group keeps its own."""

from typing import Any

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.pipeline.distillation import Distillation
from distill.pipeline.observations import Observations
from distill.pipeline.row_index import Ids


def first_table(model: Distillation) -> tuple[Ids, Observations]:
    """Return the ids and the values, in the user's units, of the rows that the teachers keep."""
    inputs, likelihoods = model.domain.inputs, model.likelihoods
    ids = np.unique(np.concatenate([group.row_ids for group in model.groups]))
    x = np.empty((len(ids), len(inputs)))
    y, noise = np.full((2, len(ids), len(likelihoods)), np.nan)
    for group in model.groups:
        if rows := group.rows:
            at = np.searchsorted(ids, group.row_ids)
            cells, shape = np.ix_(at, np.array(group.columns)), (len(at), len(group.columns))
            x[at], y[cells], noise[cells] = rows.x, rows.y.reshape(shape), rows.noise.reshape(shape)
    linked = [j for j, likelihood in enumerate(likelihoods) if not likelihood.is_identity]
    x = _as_typed(inputs.untransform(x), inputs.logs)
    y = _as_typed(likelihoods.inverse_link(NUMPY, y), linked)
    return ids, Observations.of(x, y, likelihoods.measurement_noise(y, noise))


def list_rows(model: Distillation, observations: Observations) -> dict[str, list[Any]]:
    """List every row as JSON, in the user's units, with None for what was not measured."""
    ids, table = first_table(model)
    kept = ~model.row_index.is_forgotten(observations)
    later = observations[kept]
    own = model.likelihoods.measurement_noise(later.y, model.likelihoods.noise_variances)
    noise = np.vstack([table.noise, np.where(np.isnan(later.noise), own, later.noise)])
    y = np.vstack([table.y, later.y])
    gaps = np.isnan(y)
    return {
        "id": np.concatenate([ids, model.row_index.ids(observations)[kept]]).tolist(),
        "x": model.domain.inputs.decode(np.vstack([table.x, later.x])),
        "y": np.where(gaps, None, y).tolist(),  # type: ignore[call-overload]
        "noise_variance": np.where(gaps, None, noise).tolist(),  # type: ignore[call-overload]
    }


def _as_typed(values: Floats, columns: list[int]) -> Floats:
    """Round these columns to 14 digits, since a logarithm and back makes 0.1 a little more."""
    if columns and len(values):
        values[:, columns] = np.char.mod("%.14g", values[:, columns]).astype(np.float64)
    return values
