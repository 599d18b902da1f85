import json
import warnings

import numpy as np
import pytest
from scipy import stats

import distill
from distill.analysis.deviations import deviations
from distill.data.inputs import Input, Inputs
from distill.domain.domain import Domain
from distill.errors import InvalidInput, TooLarge
from distill.hosting import plots_of
from distill.report import sobol
from tests import oracle

ISHIGAMI = np.array([[0.3139, 0.4424, 0], [0.5576, 0.4424, 0.2437]])


def ishigami(x):
    return np.sin(x[:, 0]) * (1 + 0.1 * x[:, 2] ** 4) + 7 * np.sin(x[:, 1]) ** 2


def arrays(found):
    return np.vstack([found["first"], found["total"]])


def intervals(found):
    return np.vstack([found["first_interval"], found["total_interval"]])


def holds(found, truth):
    ends = intervals(found)
    return (ends[..., 0] <= truth) & (truth <= ends[..., 1])


@pytest.fixture(scope="module")
def sum_of_three():
    """`2 a + b` and a level's offset, whose variances in the unit square are 4, 1 and 8 / 12."""
    rng = np.random.default_rng(0)
    a, b, level = rng.random(40), rng.random(40), np.arange(40) % 3
    x = np.array([a, np.array(["p", "q", "r"])[level], b], dtype=object).T
    y = 2 * a + b + np.array([1, 2, 0])[level]
    data = distill.Dataset(x, y, input_names=["a", "kind", "b"], log=[])
    return distill.train(data, {"a": [0, 1], "b": [0, 1]})


def test_ishigamis_indices_are_those_of_the_closed_form():
    x = np.pi * (2 * stats.qmc.Sobol(3, seed=0).random(256) - 1)
    kernel = {"type": "rbf", "lengthscale": [3.0, 1.5, 4.0], "variance": 3000.0}
    spec = {"kernel": kernel, "x": x, "y": ishigami(x), "noise_variance": 1e-4}
    found = distill.train(spec, [[-np.pi, np.pi]] * 3).sensitivity()
    np.testing.assert_allclose(arrays(found), ISHIGAMI, atol=0.02)
    assert np.diff(intervals(found)).max() < 0.06


def test_a_category_is_a_factor_and_the_report_agrees(sum_of_three):
    found, expected = sum_of_three.sensitivity(), np.array([4, 8, 1]) / 13
    np.testing.assert_allclose(arrays(found), [expected] * 2, atol=0.01)
    relevance = list(sum_of_three.fidelity.outputs[0].relevance.values())
    np.testing.assert_allclose(relevance, expected, atol=0.03)
    plotted = json.loads(plots_of(sum_of_three.to_bytes(), 0))["sensitivity"]
    np.testing.assert_allclose(plotted["total_interval"], found["total_interval"][0], atol=1e-6)


def test_distributions_replace_the_uniform_ones(sum_of_three):
    distributions = {"a": stats.norm(0.5, 0.1), "kind": stats.bernoulli(0.1)}
    parts = np.array([4 * 0.1**2, 0.1 * 0.9, 1 / 12])
    found = sum_of_three.sensitivity(distributions=distributions)
    np.testing.assert_allclose(arrays(found), [parts / parts.sum()] * 2, atol=0.01)
    with pytest.warns(distill.DistillWarning, match=r"\['a'\]: 50% of it lies outside"):
        sum_of_three.sensitivity(distributions={"a": stats.uniform(0, 2)})


@pytest.mark.parametrize(
    ("distributions", "cause"),
    [
        ([stats.norm()], "expected {input name"),
        ({"c": stats.norm()}, "unknown input 'c'"),
        ({"a": (0, 1)}, "frozen scipy.stats"),
        ({"a": stats.beta}, "frozen scipy.stats"),
        ({"a": stats.norm([0, 1])}, "of one number"),
        ({"a": stats.norm(0, -1)}, "not finite"),
        ({"kind": stats.norm()}, "of the levels"),
    ],
)
def test_a_bad_distribution_is_refused_with_its_cause(sum_of_three, distributions, cause):
    with pytest.raises(InvalidInput, match=cause):
        sum_of_three.sensitivity(distributions=distributions)


def test_every_kind_of_model_agrees_with_scipy_on_its_mean(stored):
    (low, high), p = stored.bounds.T, len(stored.output_names)
    marginals = [stats.uniform(a, b - a) for a, b in zip(low, high, strict=True)]
    marginals[1] = stats.randint(0, 2)
    tolerance = 0.02
    if stored.describe()["integer"]:
        tolerance = 0.06  # One wild observation gives this model's mean a sharp peak.
        marginals[2] = stats.randint(low[2], high[2] + 1)
    expected = stats.sobol_indices(
        func=lambda x: stored.predict_encoded(x.T).mean.T, n=2048, dists=marginals, random_state=1
    )
    found = stored.sensitivity()
    for name in ("first", "total"):
        reference = getattr(expected, f"{name}_order").reshape(p, 3)
        np.testing.assert_allclose(found[name], reference, atol=tolerance)
        assert found[f"{name}_interval"].shape == (p, 3, 2)
    assert holds(found, arrays(found)).all()
    assert 0 <= intervals(found).min() < intervals(found).max() <= 1


def test_a_model_without_rows_knows_nothing():
    data = distill.Dataset([], [], input_names=["a", "b", "held"], output_names=["y"])
    with warnings.catch_warnings(action="ignore", category=distill.DistillWarning):
        model = distill.train(data, [[0, 1], [0, 1], [2, 2]])
    found = model.sensitivity()
    assert not arrays(found).any()
    assert (intervals(found)[:, :2, 1] > 0.8).all()
    assert (intervals(found)[:, 2, 1] < 1e-3).all()


def test_the_seed_alone_decides_the_answer(kernel):
    first, again, other = (intervals(kernel.sensitivity(seed=seed)) for seed in (1, 1, 2))
    assert (first == again).all() and (first != other).any()
    np.testing.assert_allclose(first, other, atol=0.04)


def test_the_deviations_have_the_posteriors_correlations(kernel, spec):
    rng = np.random.default_rng(0)
    a, b = rng.uniform(-2.5, 2.5, (2, 6, 2))
    b[0, 0] = a[0, 0]  # One point of the first mixed design is then a point of `a`.
    at_a, at_b, *at_mixed = deviations(kernel._state.posteriors[0], a, b, 40_000, rng)
    for points, values in zip(sobol.mixed(a, b), at_mixed, strict=True):
        covariance = oracle.posterior(spec, np.vstack([a, b, points]))[1]
        stds, draws = np.sqrt(covariance.diagonal()), np.vstack([at_a, at_b, values])
        np.testing.assert_allclose(np.cov(draws), covariance / np.outer(stds, stds), atol=0.04)


def test_inputs_take_only_their_own_settings():
    items = Input(name="whole", integer=True), Input(name="stepped", step=0.1), Input(name="any")
    domain = Domain(Inputs(items), np.array([[0.9, 3.1], [0, 0.3], [0, 1]]))
    x = sobol.uniform_in_bounds(domain, np.repeat((np.arange(12)[:, None] + 0.5) / 12, 3, axis=1))
    assert x[:, 0].tolist() == [1] * 4 + [2] * 4 + [3] * 4
    np.testing.assert_allclose(x[:, 1], np.repeat([0, 0.1, 0.2, 0.3], 3))


def test_tied_inputs_are_refused_but_keep_their_relevance():
    x = np.column_stack([np.random.default_rng(0).dirichlet([1, 1, 1], 20), np.linspace(0, 1, 20)])
    whole = [{"sum": ["x0", "x1", "x2"], "min": 1, "max": 1}]
    model = distill.train(distill.Dataset(x, 3 * x[:, 0] + x[:, 0] ** 2, input_constraints=whole))
    with pytest.raises(InvalidInput, match=r"vary independently.*x0 \+ x1 \+ x2"):
        model.sensitivity()
    relevance = model.fidelity.outputs[0].relevance
    assert relevance["x0"] > 0.5 and relevance["x3"] < 0.01
    assert json.loads(plots_of(model.to_bytes(), 0))["sensitivity"] is None


def test_too_many_indices_are_refused(kernel, monkeypatch):
    monkeypatch.setattr("distill.limits.SOBOL_INDICES", 1)
    with pytest.raises(TooLarge, match="inputs x outputs"):
        kernel.sensitivity()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*the teacher itself is poor")
def test_on_30_rows_the_intervals_hold_the_truth_about_as_often_as_they_claim():
    held = []
    for seed in range(200, 224):
        x = np.random.default_rng(seed).uniform(-np.pi, np.pi, (30, 3))
        model = distill.train(distill.Dataset(x, ishigami(x)), [[-np.pi, np.pi]] * 3)
        held.append(holds(model.sensitivity(), ISHIGAMI))
    assert np.mean(held) > 0.85
