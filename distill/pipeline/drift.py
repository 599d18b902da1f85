"""Tells a system that has drifted from a few mistaken observations."""

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.pipeline.state import ModelState
from distill.records import brief

# A run is this many surprising rows, among the second number of the latest observations.
_RUN, _RECENT = 3, 50
# Each row of a run lies this many stds from what the student alone predicts. That is less than a
# surprise, since the student may have been distilled again after the first of them.
_STDS = 3.0


def drift_warnings(state: ModelState) -> list[str]:
    """Describe a run of surprises on one side, for a model that has no window."""
    model = state.distillation
    recent = model.row_index.in_use(state.observations)[-_RECENT:]
    run = recent[(recent.surprising > 0) & (recent.far == 0)][-_RUN:]
    if model.options.window or len(run) < _RUN:
        return []
    latent = model.to_latent(run)
    with np.errstate(all="ignore"):
        each = [group.student.posterior.marginals(NUMPY, latent.x) for group in model.groups]
        mean, variance = (
            np.hstack([at.mean for at in each]),
            np.hstack([at.variance for at in each]),
        )
        own = model.likelihoods.noise_at(NUMPY, latent.x)
        noise = np.where(np.isnan(latent.noise), own, latent.noise)
        errors = (latent.y - mean) / np.sqrt(variance + noise)
    for side, sign in (("above", 1), ("below", -1)):
        for j in np.flatnonzero((sign * errors > _STDS).all(axis=0)):
            return [
                f"the last {_RUN} surprising rows all lie {side} the prediction of "
                f"{brief(model.output_names[j])}, which looks like drift. If the system changes "
                "over time, train or distil again with the option `window`, such as window=200; "
                "the model's std is otherwise too small"
            ]
    return []
