"""The GP of `peers.py` in two compiled libraries."""

from typing import Any

import egobox
import numpy as np
import pylibkriging

from benchmarks.peers import Predictor, RbfGP
from distill.backends.ops import Floats


def with_egobox(gp: RbfGP) -> Predictor:
    """egobox has no noise, so it interpolates the GP's means. That leaves its time as it is."""
    theta = gp.x.std(axis=0, ddof=1) / gp.lengthscale
    builder = egobox.GpMix(theta_init=theta.tolist(), theta_n_start=0, seed=0)
    model = builder.fit(gp.x, gp.regressor().predict(gp.x))
    return lambda x: (model.predict(x), model.predict_var(x))


def with_libkriging(gp: RbfGP) -> Predictor:
    fixed = {
        "theta": np.full((1, gp.x.shape[1]), gp.lengthscale),
        "sigma2": gp.variance,
        "is_theta_estim": False,
        "is_sigma2_estim": False,
    }
    noise = np.full(len(gp.y), gp.noise)
    model = pylibkriging.Kriging(gp.y, gp.x, "gauss", optim="none", parameters=fixed, noise=noise)

    def predict(x: Floats) -> tuple[Any, Any]:
        mean, std = model.predict(x)[:2]
        return mean.ravel(), std.ravel() ** 2

    return predict
