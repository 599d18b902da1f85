"""Joins a model's rows into one table, though each output group keeps its own."""

from typing import Any

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.gp.rows import Rows
from distill.pipeline.distillation import Distillation
from distill.pipeline.observations import Observations
from distill.pipeline.output_group import OutputGroup
from distill.pipeline.row_index import Ids
from distill.teachers.exact import ExactTeacher


def first_table(model: Distillation) -> tuple[Ids, Observations]:
    """Return the ids and the values, in the user's units, of the kept rows and the failed runs."""
    inputs, origin = model.domain.inputs, model.origin
    ids = np.unique(np.concatenate([origin.failed_ids, *(one.row_ids for one in model.groups)]))
    x = np.zeros((len(ids), len(inputs)))
    y, noise = np.full((2, len(ids), len(model.output_names)), np.nan)
    for group in model.groups:
        if rows := _measurements(group):
            at = np.searchsorted(ids, group.row_ids)
            cells, shape = np.ix_(at, np.array(group.columns)), (len(at), len(group.columns))
            x[at], y[cells], noise[cells] = rows.x, rows.y.reshape(shape), rows.noise.reshape(shape)
    x = as_typed(inputs.untransform(x), inputs.logs)
    x[np.searchsorted(ids, origin.failed_ids)] = origin.failed_x.reshape(-1, len(inputs))
    return ids, Observations.of(x, y, noise, np.isin(ids, origin.failed_ids))


def all_rows(model: Distillation, observations: Observations) -> tuple[Ids, Observations]:
    """Return the first table's rows, and the observations that are not forgotten."""
    ids, table = first_table(model)
    kept = ~model.row_index.is_forgotten(observations)
    ids = np.concatenate([ids, model.row_index.ids(observations)[kept]])
    return ids, Observations.concatenate([table, observations[kept]])


def list_rows(model: Distillation, observations: Observations) -> dict[str, list[Any]]:
    """List every row as JSON, in the user's units, with None for what was not measured."""
    ids, rows = all_rows(model, observations)
    likelihoods, z = model.likelihoods, model.domain.inputs.transform(rows.x)
    own = likelihoods.measurement_noise(rows.y, likelihoods.noise_at(NUMPY, z))
    noise, gaps = np.where(np.isnan(rows.noise), own, rows.noise), np.isnan(rows.y)
    return {
        "id": ids.tolist(),
        "x": model.domain.inputs.decode(rows.x),
        "y": np.where(gaps, None, rows.y).tolist(),  # type: ignore[call-overload]
        "noise_variance": np.where(gaps, None, noise).tolist(),  # type: ignore[call-overload]
        "failed": (rows.failed > 0).tolist(),
    }


def _measurements(group: OutputGroup) -> Rows | None:
    """Return a group's rows with `y` and `noise` in the user's units. A fitted noise may be NaN."""
    if (rows := group.rows) is None:
        return None
    teacher, likelihoods = group.teacher, group.likelihoods
    if isinstance(teacher, ExactTeacher) and teacher.measured is not None:
        return Rows(rows.x, *teacher.measured.T)
    latent, noise = (one.reshape(-1, len(likelihoods)) for one in (rows.y, rows.noise))
    linked = [j for j, likelihood in enumerate(likelihoods) if not likelihood.is_identity]
    y = as_typed(likelihoods.inverse_link(NUMPY, latent), linked)
    if group.fits_likelihood and isinstance(teacher, ExactTeacher) and teacher.fitted_noise:
        return Rows(rows.x, y, np.full(y.shape, np.nan))
    return Rows(rows.x, y, likelihoods.measurement_noise(y, noise))


def as_typed(values: Floats, columns: list[int]) -> Floats:
    """Round these columns to 14 digits, since a logarithm and back makes 0.1 a little more."""
    if columns and len(values):
        values[:, columns] = np.char.mod("%.14g", values[:, columns]).astype(np.float64)
    return values
