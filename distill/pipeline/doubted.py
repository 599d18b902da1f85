"""Finds the outliers that one more measurement at the same inputs would settle."""

import numpy as np

from distill.backends.ops import Floats
from distill.pipeline.listing import all_rows
from distill.pipeline.state import ModelState


def unrepeated_outliers(state: ModelState) -> tuple[Floats, Floats]:
    """Return their inputs, k x d, and their latent values, k x p with NaN where those count."""
    model = state.distillation
    if not any(len(ids) for ids in state.outlier_ids):
        return np.empty((0, len(model.domain.inputs))), np.empty((0, len(model.output_names)))
    ids, rows = all_rows(model, state.observations)
    y = np.full(rows.y.shape, np.nan)
    for group, outliers in zip(model.groups, state.outlier_ids, strict=True):
        for row in np.flatnonzero(np.isin(ids, outliers)):
            j = group.columns.start
            is_twin = np.isclose(rows.x, rows.x[row], rtol=1e-12, atol=0).all(axis=1)
            if (is_twin & ~np.isnan(rows.y[:, j])).sum() == 1:
                y[row, j] = model.likelihoods[j].latent_value(rows.y[row, j])
    doubted = ~np.isnan(y).all(axis=1)
    return rows.x[doubted], y[doubted]
