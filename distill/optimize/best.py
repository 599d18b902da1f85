"""Finds the best measured rows."""

import numpy as np
from numpy.typing import NDArray

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.optimize import pareto
from distill.optimize.history import History
from distill.optimize.problem import Goal, LatentGoal, losses_of
from distill.pipeline.state import ModelState

# A row counts as it was measured only within this many stds of the posterior mean. So exact results
# keep their order and their ties, while lucky noise and outliers gain little.
_BELIEVED = 0.5


def best_rows(goal: Goal, state: ModelState) -> list[int]:
    """Return the ids of the feasible rows that no other dominates, by the first objective."""
    model, history = state.distillation, History.of(state)
    latent = LatentGoal.of(goal, model)
    results = model.to_latent(history.rows).y[:, latent.concerns]
    measured = ~np.isnan(results).any(axis=1) & (history.rows.failed == 0)
    if not measured.any():
        return []
    y, ids = _believed(state, history, latent, measured), history.ids
    y = np.where(latent.concerns, model.likelihoods.link(NUMPY, y), 0.0)
    feasible = ((latent.limits[:, 0] <= y) & (y <= latent.limits[:, 1])).all(axis=1)
    losses = losses_of(y, latent.signs, latent.targets)
    losses, ids = losses[feasible][:, latent.signs != 0], ids[measured][feasible]
    front = pareto.front(losses)
    return [int(ids[(losses == one).all(axis=1)][0]) for one in front[np.argsort(front[:, 0])]]


def _believed(
    state: ModelState, history: History, goal: LatentGoal, rows: NDArray[np.bool_]
) -> Floats:
    """Return the results of these rows, drawn to the posterior mean, in the user's units."""
    from distill.optimize.warping import warped_gp  # SciPy's optimisers are slow to import.

    model, x, y = state.distillation, history.rows.x[rows], history.rows.y[rows]
    mean, variance = state.runtime.run(x, precision="float64")[:2]
    believed = _drawn(y, mean, variance)
    for i, group in enumerate(model.groups):
        if gp := warped_gp(state, history, goal, i, is_final=True):
            j, warp = group.columns.start, gp.warp
            mean, variance = gp.posterior.moments(model.domain.inputs.transform(x))
            own = _drawn(y[:, j], warp.shift + warp.scale * mean, warp.scale**2 * variance)
            own = own.clip(y[:, j].min(), y[:, j].max())  # A `log` output stays positive.
            is_good = (warp.low <= y[:, j]) & (y[:, j] <= warp.high)  # The warp is linear there.
            is_outlier = np.isin(history.ids[rows], state.outlier_ids[i])
            believed[:, j] = np.where(is_good | is_outlier, own, y[:, j])
    return believed


def _drawn(y: Floats, mean: Floats, variance: Floats) -> Floats:
    slack = _BELIEVED * np.sqrt(variance)
    return np.asarray(np.clip(y, mean - slack, mean + slack))
