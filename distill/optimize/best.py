"""Finds the best measured rows."""

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.optimize import pareto
from distill.optimize.problem import Goal, LatentGoal, losses_of
from distill.pipeline.listing import all_rows
from distill.pipeline.state import ModelState

# A row counts as it was measured only within this many stds of the posterior mean. So exact results
# keep their order and their ties, while lucky noise and outliers gain little.
_BELIEVED = 0.5


def best_rows(goal: Goal, state: ModelState) -> list[int]:
    """Return the ids of the feasible rows that no other dominates, by the first objective."""
    model = state.distillation
    latent = LatentGoal.of(goal, model)
    ids, rows = all_rows(model, state.observations)
    measured = ~np.isnan(rows.y[:, latent.concerns]).any(axis=1) & (rows.failed == 0)
    if not measured.any():
        return []
    mean, variance = state.runtime.run(rows.x[measured], precision="float64")[:2]
    slack = _BELIEVED * np.sqrt(variance)
    y = np.clip(rows.y[measured], mean - slack, mean + slack)
    y = np.where(latent.concerns, model.likelihoods.link(NUMPY, y), 0.0)
    feasible = ((latent.limits[:, 0] <= y) & (y <= latent.limits[:, 1])).all(axis=1)
    losses = losses_of(y, latent.signs, latent.targets)
    losses, ids = losses[feasible][:, latent.signs != 0], ids[measured][feasible]
    front = pareto.front(losses)
    return [int(ids[(losses == one).all(axis=1)][0]) for one in front[np.argsort(front[:, 0])]]
