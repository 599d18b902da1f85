"""What a model holds: as much as is estimated, and only for as long as the model lives."""

import gc
import tracemalloc
import weakref

import numpy as np
import pytest

from distill.hosting import HostedModel
from tests.service import samples


@pytest.fixture(params=[samples.two_outputs, samples.network])
def model(request):
    model, x = request.param(), samples.points(600)
    return HostedModel.of(model).observe(x, x[:, : len(model.output_names)])


def test_the_estimate_counts_the_factors_of_pending_observations(model):
    model.without_graphs().sample([0, 0, 0])  # Imports what it needs.
    tracemalloc.start()
    try:
        model.sample([0, 0, 0])
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    costs = model.costs
    assert 0.8 * held < costs.model_bytes + costs.graph_bytes + costs.draw_bytes < 2 * held


def test_a_model_is_freed_without_the_garbage_collector(model):
    model = model.without_graphs()
    gc.collect()
    gc.disable()
    try:
        model.predict(np.array([[0, 0, 0], [9, 9, 9.0]]), gradient=True)
        factor = weakref.ref(model._state.posteriors[0]._whitening.whitener)
        del model
        assert factor() is None
    finally:
        gc.enable()
