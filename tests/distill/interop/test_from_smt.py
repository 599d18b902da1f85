import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from smt.applications import MFK
from smt.surrogate_models import KPLS, KRG

import distill
from tests import oracle

pytestmark = pytest.mark.filterwarnings("ignore")

RNG = np.random.default_rng(0)
X = RNG.uniform([0, 100], [2, 300], (22, 2))
Y = 50 + 8 * np.sin(4 * X[:, 0]) * np.cos(X[:, 1] / 40) + X[:, 1] / 9
FRESH = RNG.uniform([-1, 50], [3, 350], (40, 2))


def trained(kind=KRG, noise=0.0, **options):
    krg = kind(print_global=False, n_start=2, **options)
    krg.set_training_values(X, Y + noise * np.random.default_rng(1).standard_normal(len(Y)))
    krg.train()
    return krg


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"corr": "matern52"},
        {"corr": "matern32"},
        {"corr": "abs_exp"},
        {"corr": "pow_exp", "pow_exp_power": 2.0},
        {"noise": 1.0, "eval_noise": True, "hyper_opt": "Cobyla"},
        {"noise": 1.0, "noise0": [0.01]},
    ],
    ids=str,
)
def test_it_equals_kriging_with_its_trend(options):
    krg = trained(**options)
    model = distill.train(json.loads(json.dumps(distill.from_smt(krg))), target_kl=1e-9)
    answer, std = model.predict(FRESH), np.sqrt(krg.predict_variances(FRESH))
    assert np.abs((answer.mean - krg.predict_values(FRESH)) / std).max() < 1e-3
    assert_allclose(answer.std, std, rtol=1e-3)


@pytest.mark.parametrize("poly", ["linear", "quadratic"])
def test_a_sloping_trend_has_universal_krigings_variance(poly):
    krg = trained(poly=poly, corr="abs_exp")
    with pytest.warns(distill.DistillWarning, match="SMT's predict_variances"):
        answer = distill.train(distill.from_smt(krg), target_kl=1e-9).predict(FRESH)
    z = (np.vstack([X, FRESH]) - krg.X_offset) / krg.X_scale
    correlation = np.exp(-np.abs(z[:, None] - z[:22]) @ krg.optimal_theta)
    trend = np.column_stack([np.ones(len(z)), z, z**2, z.prod(axis=1)])[
        :, : 3 if poly == "linear" else 6
    ]
    both = np.hstack([correlation, trend])
    system = np.vstack([both[:22], np.pad(trend[:22].T, ((0, 0), (0, trend.shape[1])))])
    explained = (both[22:] * np.linalg.solve(system, both[22:].T).T).sum(axis=1)
    assert_allclose(answer.variance[:, 0], krg.optimal_par["sigma2"] * (1 - explained), rtol=1e-3)
    assert_allclose(answer.mean, krg.predict_values(FRESH), atol=1e-3)


def multi_fidelity(sizes, **options):
    mfk = MFK(print_global=False, n_start=2, theta0=[1.0, 1.0], corr="matern32", **options)
    for level, rows in enumerate(sizes):
        y = (0.5 + level / 2) * Y + 3 * np.cos(3 * level * X[:, 0]) + X[:, 1] / 50
        mfk.set_training_values(X[:rows], y[:rows], name=level if rows > sizes[-1] else None)
    mfk.train()
    return mfk


@pytest.mark.parametrize("sizes", [(22, 10), (22, 14, 8)])
def test_an_mfk_keeps_its_mean_at_the_finest_level_and_its_coarse_rows(sizes):
    mfk = multi_fidelity(sizes, theta_bounds=[0.1, 10])
    model = distill.train(json.loads(json.dumps(distill.from_smt(mfk))), target_kl=1e-9)
    answer = model.predict([[*point, len(sizes) - 1] for point in FRESH])
    assert np.abs((answer.mean - mfk.predict_values(FRESH)) / answer.std).max() < 0.01
    assert (answer.variance <= 1.01 * mfk.predict_variances(FRESH)).all()
    coarse = model.predict([[*point, 0] for point in X])
    assert_allclose(coarse.mean, mfk.y[0], atol=1e-3)


def test_what_a_spec_cannot_say_is_refused():
    for krg, words in (
        (trained(corr="pow_exp"), "only the correlations.*from_posterior"),
        (multi_fidelity((22, 10), rho_regr="linear"), "a constant rho"),
        (multi_fidelity((22, 14, 8)), "too close to singular"),
        (KPLS(print_global=False), "reads a KRG"),
        (KRG(print_global=False), r"call train\(\)"),
    ):
        with pytest.raises(distill.DistillError, match=words):
            distill.from_smt(krg)


@pytest.mark.parametrize("width", [1.0, 1e6, 1e9])
def test_a_wide_prior_does_not_let_a_wrong_kernel_pass_the_check(width):
    def spec(lengthscale):
        terms = [
            {"type": "rbf", "lengthscale": lengthscale},
            {"type": "constant", "variance": width},
        ]
        return oracle.spec_for({"type": "sum", "kernels": terms})

    x = np.random.default_rng(3).uniform(-3, 3, (20, 3))
    mean, variance = oracle.moments(spec(1.0), x)
    check = {"check": {"x": x, "mean": mean, "variance": variance, "tolerance": 1e-4}}
    assert distill.train(spec(1.0) | check).fidelity.target_met
    with pytest.raises(distill.DistillError, match="does not reproduce its own check"):
        distill.train(spec(1.02) | check)
