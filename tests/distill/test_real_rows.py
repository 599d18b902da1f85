"""What a fit does by default with slips, decades, varying noise, steps, designs and fidelities."""

import numpy as np
import onnxruntime
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import stats

import distill
from tests.distill.test_rows import quietly, reopened

GRID = np.linspace(0.3, 5.7, 100)


def wave(rows, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.permutation(np.linspace(0, 6, rows))
    return x, 2 + np.sin(x) + rng.normal(0, 0.05, rows)


def teacher(model):
    return model.fidelity.outputs[0].teacher


def assert_alike(model, other, x=GRID, atol=0.01):
    ours, theirs = model.predict(x), other.predict(x)
    assert_allclose([ours.mean, ours.std], [theirs.mean, theirs.std], atol=atol)


@pytest.fixture(scope="module")
def clean():
    return distill.train(distill.Dataset(*wave(20)))


@pytest.fixture(scope="module")
def slipped(clean):
    with pytest.warns(distill.DistillWarning, match=r"counts for nothing until .*confirm=\[20\]"):
        return clean.observe([1.0], [28.4])


@pytest.fixture(scope="module")
def uneven():
    """40 recipes x 3 replicates, with a noise std from 0.5 to 5.5."""
    rng = np.random.default_rng(0)
    x = np.linspace(0, 1, 40).repeat(3)
    y = 20 * np.sin(3 * x) + (0.5 + 5 * x) * rng.normal(size=120)
    return distill.train(distill.Dataset(x, y))


def test_clean_rows_keep_the_plain_model(clean):
    plain = distill.train(distill.Dataset(*wave(20), log=[]), robust=False, noise="constant")
    assert_alike(clean, plain, atol=1e-9)
    assert (teacher(clean).choices, teacher(clean).outliers) == ((), None)


@pytest.mark.parametrize(("rows", "seed"), [(20, 1), (40, 2)])
@pytest.mark.parametrize("slip", [lambda y: 10 * y, lambda y: y + 1])
def test_one_slip_is_named_and_leaves_the_model_of_the_other_rows(rows, seed, slip):
    x, y = wave(rows, seed)
    with pytest.warns(distill.DistillWarning, match=r"outlying: 1 row \(0, counted from 0\)"):
        model = distill.train(distill.Dataset(x, [slip(y[0]), *y[1:]]))
    assert_alike(reopened(model), distill.train(distill.Dataset(x[1:], y[1:])))
    assert "Use this model with care" in repr(model)
    assert model.rows()["y"][0] == [slip(y[0])]
    assert "You can trust" in repr(model.redistill(forget=[0]))


def test_an_observed_slip_moves_nothing_before_or_after_a_refit(clean, slipped):
    assert_alike(reopened(slipped), clean, atol=1e-9)
    for refit in (False, True):
        later = reopened(quietly(slipped.redistill, refit=refit))
        assert_alike(later, clean)
        assert later.describe()["surprising"] == [20]


def test_a_slip_among_eight_rows_outlasts_a_refit():
    x = np.linspace(0, 1, 8)
    model = quietly(distill.train, distill.Dataset(x, [70, 76, 79, 83, 82, 81, 77, 74]))
    later = quietly(quietly(model.observe, [0.5], [820]).redistill, refit=True)
    assert later.predict([0.5]).mean.item() == pytest.approx(82.5, abs=2)


@pytest.mark.parametrize("distilled", [False, True])
def test_a_surprise_counts_once_it_is_repeated(slipped, distilled):
    model = quietly(slipped.redistill, refit=True) if distilled else slipped
    repeated = quietly(model.observe, [1.0], [28.3])
    assert repeated.predict([1.0]).mean.item() > 5
    assert quietly(repeated.redistill, refit=True).predict([1.0]).mean.item() > 20


def test_a_surprise_counts_once_it_is_confirmed(slipped):
    later = reopened(quietly(quietly(slipped.redistill, refit=True).redistill, confirm=[20]))
    for model in (later, quietly(later.redistill, refit=True)):
        assert teacher(model).outliers is None
        assert model.predict([1.0]).quantile(0.999, noisy=True).item() > 15


def test_surprises_count_at_once_without_robust_or_when_exact_or_all_alike(clean):
    plain = distill.train(distill.Dataset(*wave(20)), robust=False)
    everywhere = np.array([1.0, 3.0, 5.0])
    for model in (
        quietly(plain.observe, [1.0], [28.4]),
        quietly(clean.observe, [1.0], [28.4], noise_variance=0),
        quietly(clean.observe, everywhere, 28 + np.sin(everywhere)),
    ):
        assert model.predict([1.0]).mean.item() > 5


def test_a_doubted_new_best_is_suggested_again_until_it_is_settled(slipped):
    first, second = slipped.suggest(maximize="y0", count=2).x
    assert first == {"x0": 1.0} != second
    assert slipped.suggest(minimize="y0").x != [first]
    assert slipped.observe([1.0], [2.84]).suggest(maximize="y0").x != [first]


@pytest.fixture(scope="module")
def decades():
    rate = 10 ** np.random.default_rng(0).uniform(-6, -1, 30)
    return {"rate": rate}, (np.log10(rate) + 4) ** 2 + 20


def test_an_input_that_spans_decades_is_fitted_as_with_log(decades):
    model, x = reopened(distill.train(distill.Dataset(*decades))), [1e-5, 1e-4, 1e-2]
    assert (
        model.describe()["log"] == ["rate"] and "logarithm of 'rate'" in teacher(model).choices[0]
    )
    assert_alike(model, distill.train(distill.Dataset(*decades, log=["rate"])), x, 1e-9)
    assert not model.predict([0.0, -1.0]).in_domain.any()


@pytest.mark.parametrize("given", [{"log": []}, {"bounds": [0, 1]}])
def test_no_logarithm_is_taken_against_the_users_word(decades, given):
    data = distill.Dataset(*decades, log=given.get("log"))
    assert quietly(distill.train, data, given.get("bounds")).describe()["log"] == []


@pytest.mark.parametrize(("x", "y"), [(0.0, 40.0), (1e-4, -3.0)])
def test_a_row_without_a_logarithm_is_kept_and_the_next_fit_drops_it(decades, x, y):
    rate = decades[0]["rate"]
    model = distill.train(distill.Dataset({"rate": rate}, 3 * rate**0.9))
    assert model.describe()["log"] == ["rate", "y0"]
    with pytest.warns(distill.DistillWarning, match="has a value of 0 or less"):
        observed = reopened(model.observe([x], [y]))
    assert_alike(observed, model, [1e-3], 1e-12)
    later = reopened(quietly(observed.redistill))
    assert ("rate" if x == 0 else "y0") not in later.describe()["log"]
    assert later.rows()["y"] == observed.rows()["y"]
    assert_allclose(later.rows()["x"], observed.rows()["x"], rtol=1e-13)
    with pytest.raises(distill.DistillError, match="needs a refit"):
        observed.redistill(refit=False)


def test_a_refit_takes_up_a_logarithm_that_the_first_rows_did_not_show():
    x = np.linspace(0, 1, 30)
    model = quietly(distill.train, distill.Dataset(x[:6], 10 ** (4 * x[:6])), [0, 1])
    later = quietly(quietly(model.observe, x[6:], 10 ** (4 * x[6:])).redistill, refit=True)
    assert (model.describe()["log"], later.describe()["log"]) == ([], ["y0"])
    assert reopened(later).predict([0.55]).mean.item() == pytest.approx(10**2.2, rel=0.01)


def test_intervals_hold_where_it_is_quiet_and_where_it_is_noisy(uneven):
    x = np.array([0.1, 0.9])
    answer = reopened(uneven).predict(x)
    low, high = (answer.quantile(q, noisy=True)[:, 0] for q in (0.025, 0.975))
    truth = stats.norm(20 * np.sin(3 * x), 0.5 + 5 * x)
    assert ((truth.cdf(high) - truth.cdf(low) > 0.85) & (high - low < 6 * truth.std())).all()
    assert uneven.describe()["likelihoods"][0]["noise"] == "varying"
    std = np.sqrt(answer.variance + answer.noise_variance)
    dof = uneven.describe()["likelihoods"][0]["degrees_of_freedom"]
    measurement = stats.t(dof, answer.mean, std * np.sqrt((dof - 2) / dof))
    assert_allclose(answer.log_likelihood([1, 2]), measurement.logpdf([[1], [2]]))


def test_a_noise_that_few_rows_have_measured_does_not_rule_a_large_error_out():
    x = np.linspace(0, 1, 80)
    data = distill.Dataset(x, np.sin(4 * x) + np.random.default_rng(0).normal(0, 0.01 + x**2 / 2))
    answers = [
        distill.train(data, kernel="rbf", noise="varying", robust=robust).predict([0.1])
        for robust in ("auto", False)
    ]
    far = answers[1].mean + 10 * np.sqrt(answers[1].variance + answers[1].noise_variance)
    assert answers[0].log_likelihood(far) > answers[1].log_likelihood(far) + 15


def test_a_varying_noise_weights_observations_and_can_be_turned_off(uneven):
    for x in (0.1, 0.9):
        before = uneven.predict([x])
        after = uneven.observe([x], before.mean[0]).predict([x])
        assert_allclose(1 / after.variance, 1 / before.variance + 1 / before.noise_variance, 1e-5)
    assert_alike(uneven.redistill(), uneven, GRID / 6, 1e-6)
    assert not np.ptp(quietly(uneven.redistill, noise="constant").predict([0, 1]).noise_variance)


def test_a_varying_noise_reaches_every_export(uneven):
    x = np.array([[0.1], [0.9]])
    answer = uneven.predict(x)
    session = onnxruntime.InferenceSession(uneven.to_onnx())
    names = [output.name for output in session.get_outputs()]
    assert names == ["mean", "variance", "in_domain", "noise_variance"]
    assert_allclose(session.run(None, {"x": x})[-1], answer.noise_variance)
    assert_allclose(uneven.as_casadi()(x=0.9)["noise_variance"], answer.noise_variance[1:])
    noisy = uneven.as_botorch().posterior(torch.tensor(x), observation_noise=True).variance
    assert_allclose(noisy.detach(), answer.variance + answer.noise_variance, 1e-5)


def test_heavy_tails_widen_the_far_quantiles_of_a_measurement_alone():
    x = np.linspace(0, 6, 300)
    y = np.sin(x) + 0.05 * np.random.default_rng(0).standard_t(3, 300)
    model = quietly(distill.train, distill.Dataset(x, y), kernel="rbf", features="kernel")
    dof, answer = model.describe()["likelihoods"][0]["degrees_of_freedom"], model.predict([3.0])
    scale = np.sqrt((answer.variance + answer.noise_variance) * (dof - 2) / dof)
    assert dof <= 6
    assert_allclose(answer.quantile(0.999, noisy=True), stats.t.ppf(0.999, dof, answer.mean, scale))
    assert_allclose(answer.quantile(0.999), stats.norm.ppf(0.999, answer.mean, answer.std))


@pytest.mark.parametrize(
    ("function", "noise", "near"),
    [
        (lambda x: (100 * x + 60) % 360, 1.0, (2.9, 3.1)),
        (lambda x: np.sin(x) + 3 * np.exp(-(((x - 3) / 0.08) ** 2)), 0.05, (2.8, 3.2)),
    ],
    ids=["a step", "a narrow peak"],
)
def test_intervals_hold_beside_a_real_feature_whose_rows_are_no_outliers(function, noise, near):
    x, grid = np.linspace(0, 6, 120), np.linspace(*near, 100)
    y = function(x) + np.random.default_rng(0).normal(0, noise, 120)
    model = reopened(quietly(distill.train, distill.Dataset(x, y), features="kernel"))
    answer = model.predict(grid)
    assert np.mean(np.abs(answer.mean[:, 0] - function(grid)) < 2 * answer.std[:, 0]) > 0.8
    assert teacher(model).outliers is None
    assert np.median(model.predict(x).std) < noise


@pytest.mark.parametrize("seed", range(3))
def test_a_central_composite_design_gets_its_replicates_noise(seed):
    corners = [[a, b] for a in (-1, 1) for b in (-1, 1)]
    x = np.vstack([corners, 2**0.5 * np.eye(2), -(2**0.5) * np.eye(2), np.zeros((5, 2))])
    y = 60 + x @ [1.2, 0.6] - x**2 @ [1.5, 1.1] + np.random.default_rng(seed).normal(0, 0.2, 13)
    model = distill.train(distill.Dataset(x, y))
    ratio = np.sqrt(model.predict([0, 0]).noise_variance.item()) / y[8:].std(ddof=1)
    assert 0.6 < ratio < 1.6 and teacher(model).held_out.r2 > 0.8


@pytest.mark.parametrize("sign", [1, -1])
def test_a_coarse_simulator_helps_a_fine_one(sign):
    def fine(x):
        return (6 * x - 2) ** 2 * np.sin(12 * x - 4)

    coarse, few, grid = np.linspace(0, 1, 11), np.array([0, 0.4, 0.6, 1]), np.linspace(0, 1, 50)
    x = {"x": [*coarse, *few], "mesh": ["coarse"] * 11 + ["fine"] * 4}
    y = [*(sign * fine(coarse) / 2 + 10 * coarse - 10), *fine(few)]
    model = reopened(quietly(distill.train, distill.Dataset(x, y)))
    points = {"x": grid, "mesh": ["fine"] * 50}
    answer, draws = model.predict(points), model.sample(points, count=300)
    assert np.std(answer.mean[:, 0] - fine(grid)) < 0.05 * fine(grid).std()
    assert np.median(draws.std(axis=0) / answer.std) == pytest.approx(1, abs=0.25)


def test_the_hyperparameters_are_a_spec_in_the_users_units(clean):
    x, y = wave(20)
    spec = clean.describe()["hyperparameters"][0] | {"x": x, "y": y}
    assert spec["input_scaling"]["scale"] == [1] and "output_scaling" not in spec
    assert_alike(distill.train(spec), clean, atol=1e-6)
