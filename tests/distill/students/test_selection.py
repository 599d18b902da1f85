from unittest.mock import patch

import numpy as np
import pytest

import distill
from distill.runtime.graphs import operations_of
from distill.students import descent
from tests import oracle
from tests.networks import small_network

ROUGH = {"type": "matern", "nu": 0.5, "lengthscale": 0.5}
NEWS = np.random.default_rng(7).uniform(-2, 2, (5, 3))


def with_stages(train, *given, **options):
    progress = []
    model = train(*given, **options, progress=progress.append)
    fractions = [one.fraction for one in progress]
    assert (fractions[0] < 0.05, fractions[-1]) == (True, 1)
    assert np.diff(fractions).min() > -1e-12
    return model, [one.stage for one in progress]


def operations(model):
    return operations_of(model._state.posteriors[0], model._state.distillation.domain.transformed)


def test_a_teacher_that_costs_no_more_than_a_network_is_kept_whole_without_training():
    model, stages = with_stages(distill.train, oracle.spec_for(ROUGH, rows=200, noise=1e-4))
    assert (model.fidelity.features, model.fidelity.size) == ("kernel", 200)
    assert "training the network" not in stages


@pytest.mark.slow
def test_a_network_that_cannot_succeed_is_given_up_and_tried_again_only_for_new_options():
    spec = oracle.spec_for(ROUGH, rows=700, noise=1e-4)
    with patch("distill.students.candidates._SIZES", [(16, 16, 2, 1)]):
        model, stages = with_stages(distill.train, spec, effort="fast", target_kl=1e-5)
        assert 0 < stages.count("training the network") < 17  # As one that ran to its end would.
        assert (model.fidelity.features, model.fidelity.size) == ("kernel", 700)
        observed = model.observe(NEWS, model.predict(NEWS).mean)
        for options, expected in (({}, False), ({"width": 3}, True)):
            again, stages = with_stages(observed.redistill, **options)
            assert (again.fidelity.size, "training the network" in stages) == (705, expected)


def test_a_student_that_misses_is_given_more_inducing_points(spec):
    with patch("distill.students.candidates._SIZES", [(2, 2, 2, 1), (48, 30, 8, 1)]):
        model = distill.train(spec, features="neural", effort="fast")
    assert (model.fidelity.size, model.fidelity.target_met) == (48, True)


@pytest.mark.slow
def test_a_rough_teacher_gets_a_network_at_a_fraction_of_its_cost():
    spec = oracle.spec_for(ROUGH, rows=1500, noise=1e-4)
    model = distill.train(spec | {"y": spec["y"] / 9})
    assert (model.fidelity.features, model.fidelity.target_met) == ("neural", True)
    assert operations(model) < 1500**2 / 3


def test_distilling_again_goes_on_from_the_same_network(rough):
    again = rough.observe(NEWS, rough.predict(NEWS).mean + 0.05).redistill()
    (before,), (after,) = rough.fidelity.outputs, again.fidelity.outputs
    assert (after.features, after.size, after.target_met) == ("neural", before.size, True)
    assert after.curve[-1][0] <= before.curve[-1][0]
    assert after.curve[0][1] < before.curve[0][1] / 4


def test_the_gate_names_outliers_as_the_likely_cause(monkeypatch):
    monkeypatch.setitem(descent._STEPS, "fast", 12)  # No number of steps would pass this gate.
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (150, 2))
    y = np.sin(x).sum(axis=1) + 40 * (np.arange(150) < 2)
    data, plain = (
        distill.Dataset(x, y, log=[]),
        {"robust": False, "noise": "constant", "kernel": "rbf"},
    )
    with pytest.raises(distill.DistillError, match=r"likely cause: a few rows .*`robust`"):
        small_network(data, width=2, depth=1, max_kl=1e-9, **plain)
