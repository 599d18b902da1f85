import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, WhiteKernel

import distill
from distill import limits
from tests import oracle

RNG = np.random.default_rng(0)
X, GRID = RNG.uniform(-2, 2, (80, 3)), RNG.uniform(-2, 2, (50, 3))


def truth(x):
    return np.sin(2 * x[:, 0]) + 0.3 * x[:, 1]


Y = truth(X) + 0.1 * RNG.standard_normal(80)


def fit(x, y, bounds=None, kernel="rbf", **fields):
    return distill.train(distill.Dataset(x, y, **fields), bounds, kernel=kernel)


@pytest.fixture(scope="module")
def plain():
    return fit(X, Y)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_fit_agrees_with_scikit_learns(plain):
    kernel = 1.0 * RBF([1.0] * 3) + WhiteKernel(0.1)
    mean, std = GaussianProcessRegressor(kernel).fit(X, Y).predict(GRID, return_std=True)
    prediction = plain.predict(GRID)
    np.testing.assert_allclose(prediction.mean[:, 0], mean, atol=0.06)
    total = np.sqrt(prediction.variance + prediction.noise_variance)
    np.testing.assert_allclose(total[:, 0], std, rtol=0.15)


def test_the_report_names_the_kernel_and_the_inputs_that_matter(plain):
    output = plain.fidelity.outputs[0]
    assert output.relevance["x0"] > output.relevance["x1"] > 0.05 > 0.005 > output.relevance["x2"]
    assert output.teacher.held_out.rmse == pytest.approx(0.11, abs=0.03)
    assert "exact GP on 80 rows, kernel rbf" in str(plain.fidelity)


def test_the_held_out_score_is_that_of_refitting_without_each_input():
    spec = oracle.spec_for({"type": "rbf", "lengthscale": 3.0}, noise=0.2)
    spec["x"][1] = spec["x"][0]
    scores = []
    for x, y in zip(spec["x"], spec["y"], strict=True):
        rest = (spec["x"] != x).any(axis=1)
        mean, variance = oracle.moments({**spec, "x": spec["x"][rest], "y": spec["y"][rest]}, [x])
        scores.append((y - mean[0], variance[0] + 0.2))
    error, variance = np.array(scores).T
    score = distill.train(spec).fidelity.outputs[0].teacher.held_out
    assert score.rmse == pytest.approx(np.sqrt(np.mean(error**2)))
    expected = -np.mean(error**2 / variance + np.log(2 * np.pi * variance)) / 2
    assert score.log_likelihood == pytest.approx(expected)


@pytest.mark.parametrize(("scale", "shift"), [(50_000, 7), (1e-9, 0), (1, 1e6)])
def test_answers_follow_the_units_of_y(plain, scale, shift):
    ours, theirs = fit(X, scale * Y + shift).predict(GRID), plain.predict(GRID)
    np.testing.assert_allclose((ours.mean - shift) / scale, theirs.mean, atol=1e-5)
    np.testing.assert_allclose(ours.std / scale, theirs.std, rtol=1e-4)


def test_neither_the_units_of_x_nor_the_order_of_rows_matter(plain):
    scale, shift = np.array([1e-8, 1e9, 1.0]), np.array([0.0, 0.0, 1.7e9])
    ours = fit((X * scale + shift)[::-1], Y[::-1]).predict(GRID * scale + shift)
    theirs = plain.predict(GRID)
    np.testing.assert_allclose([ours.mean, ours.std], [theirs.mean, theirs.std], atol=1e-3)


def test_outputs_keep_their_order_and_a_column_equals_a_vector(plain):
    both = fit(X, np.column_stack([100 - Y, Y])).predict(GRID[:4]).mean
    expected = plain.predict(GRID[:4]).mean[:, 0]
    np.testing.assert_allclose(both, np.column_stack([100 - expected, expected]), atol=1e-4)
    np.testing.assert_array_equal(fit(X, Y[:, None]).predict(GRID).mean, plain.predict(GRID).mean)


def test_levels_can_be_relabelled_and_an_unknown_one_is_refused():
    level = np.arange(80) % 3

    def rows(x, labels):
        return [[*point, labels[i]] for point, i in zip(x[:, :2].tolist(), level, strict=False)]

    first, second = (fit(rows(X, labels), Y + level) for labels in ("abc", "cab"))
    prediction = first.predict(rows(GRID, "abc"))
    np.testing.assert_allclose(prediction.mean, second.predict(rows(GRID, "cab")).mean, atol=1e-5)
    assert np.sqrt(np.mean((prediction.mean[:, 0] - truth(GRID) - level[:50]) ** 2)) < 0.15
    with pytest.raises(distill.DistillError, match="unknown level 'd'"):
        first.predict([0, 0, "d"])


def test_levels_alone_are_enough():
    model = fit([["a"], ["b"]] * 10, [1, 5] * 10 + 0.1 * Y[:20], kernel="auto")
    np.testing.assert_allclose(model.predict(["a", "b"]).mean[:, 0], [1, 5], atol=0.1)


def test_stated_noise_discounts_the_noisy_rows():
    noise = np.where(np.arange(80) < 10, 9.0, 0.01)
    model = fit(X, Y + 3 * (noise > 1), noise_variance=noise)
    prediction = model.predict(GRID)
    assert np.sqrt(np.mean((prediction.mean[:, 0] - truth(GRID)) ** 2)) < 0.12
    np.testing.assert_allclose(prediction.noise_variance, noise.mean())


def test_copied_rows_do_not_drive_the_noise_to_zero(plain):
    copied = fit(np.vstack([X, X]), np.append(Y, Y), kernel="rbf")
    noise = copied.predict(GRID).noise_variance
    np.testing.assert_allclose(noise, plain.predict(GRID).noise_variance, rtol=1e-3)


@pytest.mark.parametrize("rows", [1, 5])
def test_a_constant_y_gives_its_value_and_stays_uncertain_elsewhere(rows):
    with pytest.warns(distill.DistillWarning, match="every row has the value 3"):
        model = fit(X[:rows], [3] * rows, kernel="auto")
    prediction = model.predict([X[0], X[0] + 50])
    np.testing.assert_allclose(prediction.mean, 3)
    assert 0 < prediction.std[0, 0] < 0.01 < 1 < prediction.std[1, 0] < np.inf


def test_a_constant_column_is_no_reason_for_confidence():
    model = fit(np.column_stack([X[:, :2], np.full(80, 0.5)]), Y, bounds={"x2": [0, 1]})
    prediction = model.predict([[0, 0, 0.5], [0, 0, 0.9]])
    assert prediction.in_domain.all()
    assert 2 * prediction.variance[0, 0] < prediction.variance[1, 0] < np.inf


def test_a_teacher_of_noise_is_called_poor():
    with pytest.warns(distill.DistillWarning, match="the teacher itself is poor"):
        fit(X, np.random.default_rng(1).standard_normal(80))


def seasons(t):
    return 0.01 * (t - 1990) ** 2 + 3 * np.sin(2 * np.pi * t) + np.cos(4 * np.pi * t)


@pytest.mark.parametrize(
    "kernel",
    [
        "auto",
        {
            "type": "sum",
            "kernels": [{"type": "rbf", "lengthscale": 30}, {"type": "periodic", "period": 1.003}],
        },
    ],
)
def test_seasons_are_found_and_carried_past_the_data(kernel):
    t = np.sort(np.random.default_rng(2).uniform(1990, 2020, 150))
    y = seasons(t) + 0.2 * np.random.default_rng(3).standard_normal(150)
    model, future = fit(t, y, kernel=kernel), np.linspace(2020, 2022, 40)
    assert "periodic" in model.fidelity.outputs[0].teacher.kernel
    assert np.sqrt(np.mean((model.predict(future).mean[:, 0] - seasons(future)) ** 2)) < 0.5


@pytest.mark.parametrize(
    ("kernel", "y"),
    [
        ("matern12", Y),
        ("rational_quadratic", Y),
        ("linear", X @ [1, -2, 0] + Y / 10),
        ("polynomial", X[:, 0] * X[:, 1] + Y / 10),
        ("periodic", np.sin(6 * X[:, 0]) + (Y - truth(X))),
        (
            {
                "type": "product",
                "kernels": [{"type": "constant"}, {"type": "rbf", "dims": ["x0", "x1"]}],
            },
            Y,
        ),
    ],
)
def test_every_family_fits_data_of_its_kind(kernel, y):
    assert fit(X, y, kernel=kernel).fidelity.outputs[0].teacher.held_out.r2 > 0.85


def test_many_rows_get_a_sparse_teacher_that_agrees_with_the_exact_one(monkeypatch):
    x = RNG.uniform(-2, 2, (600, 2))
    data = distill.Dataset(x, truth(x) + 0.1 * RNG.standard_normal(600))
    exact = distill.train(data, kernel="rbf", effort="fast")
    monkeypatch.setattr(limits, "EXACT_ROWS", 500)
    sparse = distill.train(data, kernel="rbf", effort="fast")
    ours, theirs = (model.fidelity.outputs[0].teacher for model in (sparse, exact))
    assert (ours.kind, ours.rows, theirs.kind) == ("sparse", 600, "exact")
    assert "sparse GP on 600 rows" in str(sparse.fidelity)
    assert ours.held_out.log_likelihood == pytest.approx(theirs.held_out.log_likelihood, abs=0.01)
    expected = exact.predict(GRID[:, :2])
    prediction = distill.Model.from_bytes(sparse.to_bytes()).predict(GRID[:, :2])
    assert oracle.kl(prediction, expected.mean[:, 0], expected.variance[:, 0]).mean() < 0.02


@pytest.mark.parametrize("rows", [2, 3, 4])
def test_a_handful_of_rows_gives_no_certainty_between_them(rows):
    x = np.linspace(0, 3, rows)
    with pytest.warns(distill.DistillWarning, match="too few to fit a kernel"):
        model = distill.train(distill.Dataset(x, 1 + 0.5 * x))
    assert model.predict([6.0]).std[0, 0] > 0.5 * np.std(0.5 * x)


def test_exact_rows_that_disagree_are_named():
    data = distill.Dataset([0.0, 1.0, 2.0, 1.0], [0.0, 1.0, 2.0, 1.5], noise_variance=0)
    with pytest.raises(distill.DistillError, match="is 0 for rows 1 and 3"):
        distill.train(data)


@pytest.mark.parametrize("source", ["rows.csv", np.ones((3, 2))])
def test_a_path_or_an_array_is_pointed_to_its_reader(source):
    with pytest.raises(distill.DistillError, match=r"Dataset\(x, y\).*read_table"):
        distill.train(source)


@pytest.mark.parametrize(("detail", "parts"), [(0.1, 2), (0.0, 1)])
def test_a_second_part_is_added_only_for_detail_on_a_second_scale(detail, parts):
    rng = np.random.default_rng(4)
    batch = rng.integers(20, size=650)  # As in concrete: each mix is tested at several ages.
    x = np.column_stack([rng.uniform(-2, 2, 650), batch / 5])
    f = 3 * np.sin(2 * x[:, 0] + x[:, 1]) + detail * rng.standard_normal(20)[batch]
    y = f + 0.03 * rng.standard_normal(650)
    model = fit(x[:150], y[:150], kernel="auto")
    assert model.fidelity.outputs[0].teacher.kernel.count("+") == parts - 1
    prediction = model.predict(x[150:])
    error = np.abs(prediction.mean[:, 0] - f[150:])
    assert np.median(error) < 0.04
    assert np.mean(error < 1.96 * prediction.std[:, 0]) > 0.85
