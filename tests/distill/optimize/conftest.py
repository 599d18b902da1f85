import numpy as np
import pytest

import distill


@pytest.fixture(scope="session")
def start():
    """Return a function that makes a model without rows."""

    def start(bounds, outputs=("y",), **stated):
        names = {"input_names": list(bounds), "output_names": list(outputs)}
        return distill.train(distill.Dataset([], [], **names, **stated), bounds, effort="fast")

    return start


@pytest.fixture(scope="session")
def campaign():
    """Return a function that runs a loop, and gives its model, points and results."""

    def campaign(model, experiment, turns, **goal):
        xs, ys = [], []
        for _ in range(turns):
            x = model.suggest(**goal).x
            y = np.array([np.atleast_1d(experiment(**point)) for point in x], float)
            model = model.observe(x, y, failed=np.isnan(y).all(axis=1))
            model = model.redistill(refit=True) if model.refit_due else model
            xs, ys = xs + [list(point.values()) for point in x], [*ys, *y]
        return model, np.array(xs), np.array(ys)

    return campaign
