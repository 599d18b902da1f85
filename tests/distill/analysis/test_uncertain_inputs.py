import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import distill
from distill.analysis.cubature import gaussian_rule, node_count
from distill.analysis.input_covariance import covariance_roots
from distill.data.inputs import Input, Inputs
from distill.domain.domain import Domain
from distill.errors import InvalidInput, TooLarge
from tests import oracle
from tests.distill.analysis.conftest import stored_model

COVARIANCE = np.array([[0.3, -0.1], [-0.1, 0.2]])


def normal_points(count, dimensions):
    return special.ndtri(stats.qmc.Sobol(dimensions, seed=5).random(count))


def exact_moments(spec, x, covariance):
    """Girard's closed form for an RBF kernel and a Gaussian input."""
    rows, kernel = spec["x"], spec["kernel"]
    squares, scale = np.diag(np.square(kernel["lengthscale"])), kernel["variance"]
    inverse = np.linalg.inv(oracle.gram(kernel, rows, rows) + 0.05 * np.eye(len(rows)))
    alpha = inverse @ (spec["y"] - spec.get("mean", {}).get("value", 0))

    def overlap(points, width):
        density = stats.multivariate_normal(x, width + covariance).pdf(points)
        return density * np.sqrt(np.linalg.det(2 * np.pi * width))

    mean = scale * overlap(rows, squares) @ alpha
    apart = np.sqrt(oracle.gram(kernel, rows, rows) / scale)
    products = scale**2 * apart * overlap((rows[:, None] + rows) / 2, squares / 2)
    variance = scale - np.sum(inverse * products) + alpha @ products @ alpha - mean**2
    return mean + spec.get("mean", {}).get("value", 0), variance


@pytest.mark.parametrize("d", [1, 2, 4, 8])
def test_the_moments_are_those_of_the_closed_form(d):
    rbf = {"type": "rbf", "lengthscale": np.linspace(1, 1 + d / 3, d).tolist(), "variance": 2.0}
    spec, rng = oracle.spec_for(rbf, rows=30, inputs=d), np.random.default_rng(d)
    x, roots = rng.uniform(-1, 1, (6, d)), rng.normal(size=(6, d, d)) / np.sqrt(d)
    covariances = roots @ roots.mT * np.geomspace(1e-3, 0.5, 6)[:, None, None]
    answer = distill.train(spec).predict(x, input_covariance=covariances)
    mean, variance = np.transpose(list(map(exact_moments, [spec] * 6, x, covariances)))
    np.testing.assert_allclose(answer.std[:, 0], np.sqrt(variance), rtol=0.02)
    np.testing.assert_allclose((answer.mean[:, 0] - mean) / np.sqrt(variance), 0, atol=0.02)


def test_every_kind_of_model_agrees_with_sampling_its_inputs(stored, as_given):
    low, high = stored.bounds.T
    x, root = np.array([(low + high) / 2]).round(6), np.diag((high - low) * [0.05, 0, 0.1])
    x[0, 1], root[2, 0] = 1, 0.05 * (high - low)[2]
    answer = stored.predict(as_given(stored, x), input_covariance=root @ root.T)
    at = stored.predict_encoded(x + normal_points(2048, 3) @ root.T)
    std = np.sqrt(at.mean.var(axis=0) + at.variance.mean(axis=0))
    np.testing.assert_allclose(answer.std[0], std, rtol=0.02)
    np.testing.assert_allclose((answer.mean[0] - at.mean.mean(axis=0)) / std, 0, atol=0.02)
    np.testing.assert_allclose(answer.noise_variance[0], at.noise_variance.mean(axis=0), rtol=0.02)
    assert answer.in_domain.tolist() == [True]


@pytest.mark.parametrize("k", [1, 3, 8, 12])
def test_the_rule_has_a_gaussians_moments(k):
    nodes, weights = gaussian_rule(k, node_count(k))
    np.testing.assert_allclose(weights @ nodes**3, 0, atol=1e-12)
    np.testing.assert_allclose((weights * nodes.T) @ nodes, np.eye(k), atol=1e-12)
    np.testing.assert_allclose(weights @ nodes**4, 3, rtol=0.03)


def test_a_point_is_answered_alike_in_any_call(kernel, points_in):
    x = points_in(kernel, 4)
    covariances = np.array([COVARIANCE, np.diag([0.1, 0]), np.zeros((2, 2)), np.ones((2, 2))])
    together = kernel.predict(x, input_covariance=covariances)
    for i in range(4):
        alone = kernel.predict(x[i], input_covariance=covariances[i])
        np.testing.assert_allclose(alone.variance[0], together.variance[i], rtol=1e-9)
    np.testing.assert_allclose(together.variance[2], kernel.predict(x[2]).variance[0], rtol=1e-9)
    batched = kernel.predict([x, x], input_covariance=covariances)
    np.testing.assert_allclose(batched.variance, [together.variance] * 2, rtol=1e-9)
    assert batched.in_domain.shape == (2, 4)
    means = kernel.predict(x, input_covariance=covariances, variance=False, gradient=True)
    np.testing.assert_allclose(means.mean, together.mean, rtol=1e-12)
    assert means.variance is None and means.variance_gradient is None
    assert kernel.predict(x[:0], input_covariance=COVARIANCE).variance.shape == (0, 1)


@pytest.fixture(scope="module")
def logarithmic():
    x = np.random.default_rng(0).uniform(0.2, 3, (12, 2))
    return distill.train(distill.Dataset(x, x.prod(axis=1) + 1, log=["x0", "y0"]), [[0.2, 3]] * 2)


@pytest.mark.parametrize("name", ["kernel", "logarithmic"])
def test_gradients_are_by_the_inputs_mean(name, request):
    model, x, step = request.getfixturevalue(name), np.array([1.5, 1.2]), 1e-4
    answer = model.predict(x, input_covariance=COVARIANCE / 10, gradient=True)
    above, below = (
        model.predict(x + sign * step * np.eye(2), input_covariance=COVARIANCE / 10)
        for sign in (1, -1)
    )
    for field in ("mean", "variance"):
        slopes = (getattr(above, field) - getattr(below, field)).T / (2 * step)
        np.testing.assert_allclose(getattr(answer, f"{field}_gradient")[0], slopes, rtol=1e-3)


def test_a_log_input_is_cut_off_at_0(logarithmic):
    answer = logarithmic.predict([1, 1], input_covariance=np.diag([1, 0]))
    first = stats.truncnorm(-1, np.inf, 1, 1).ppf((np.arange(500) + 0.5) / 500)
    expected = logarithmic.predict(np.column_stack([first, np.ones(500)])).mean.mean()
    assert answer.mean.item() == pytest.approx(expected, rel=0.02)
    assert not answer.in_domain.item()


def test_in_domain_says_when_much_of_the_mass_is_outside(kernel):
    x, covariance = [[2.5 - 0.1 * stds, 0] for stds in (2.2, 1.3, 0)], np.diag([0.01, 0.01])
    assert kernel.predict(x, input_covariance=covariance).in_domain.tolist() == [True, False, False]
    with pytest.raises(InvalidInput, match=r"x\[1\]: \d+% of this") as caught:
        kernel.predict(x, input_covariance=covariance, out_of_domain="error")
    assert caught.value.code == "out_of_domain"


def test_a_mixture_stays_in_its_domain_only_if_the_covariance_keeps_the_sum():
    x = np.random.default_rng(0).dirichlet([2, 2, 2], 12)
    whole = [{"sum": ["x0", "x1", "x2"], "min": 1, "max": 1}]
    model = distill.train(
        distill.Dataset(x, np.sin(4 * x[:, 0]), input_constraints=whole), [[0, 1]] * 3
    )
    covariances = 1e-3 * np.array([np.eye(3) - 1 / 3, np.eye(3)])
    answer = model.predict([[0.3, 0.3, 0.4]] * 2, input_covariance=covariances)
    assert answer.in_domain.tolist() == [True, False]


def test_a_labelled_covariance_goes_by_its_labels(kernel):
    frame = pd.DataFrame(COVARIANCE, index=["x0", "x1"], columns=["x0", "x1"])
    for labelled, plain in (
        (frame.iloc[::-1, ::-1], COVARIANCE),
        (frame.iloc[1:, 1:], np.diag([0, 0.2])),
    ):
        answers = (kernel.predict([0, 1], input_covariance=one) for one in (labelled, plain))
        assert next(answers).variance == next(answers).variance
    with pytest.raises(InvalidInput, match="same inputs, in order"):
        kernel.predict([0, 1], input_covariance=frame.iloc[::-1])


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.integers(0, 10_000), st.integers(1, 5), st.sampled_from([np.float64, np.float32]))
def test_roots_reproduce_singular_covariances_in_any_units(seed, rank, dtype):
    rng = np.random.default_rng(seed)
    widths = 10.0 ** rng.integers(-8, 8, 5)
    factor = (widths * rng.choice([0, 1e-3, 0.1], 5))[:, None] * rng.normal(size=(5, rank))
    inputs = Inputs(tuple(Input(name=name) for name in "abcde"))
    domain, covariance = Domain(inputs, np.outer(widths, [0, 1])), factor @ factor.T
    (root,) = covariance_roots(covariance.astype(dtype), (1,), domain)
    stds = np.sqrt(covariance.diagonal())
    assert (np.abs(root @ root.T - covariance) <= 1e-5 * np.outer(stds, stds)).all()


@pytest.mark.parametrize(
    ("covariance", "cause"),
    [
        ([[1, 2], [2, 1]], "not positive semi-definite"),
        ([[1, 0], [0, -1e-9]], "not positive semi-definite.*'x1'"),
        ([[1, 1e-3], [1e-3, 0]], "not positive semi-definite"),
        ([np.eye(2), -np.eye(2)], r"input_covariance\[1\]: is not positive"),
        ([[1, 0.5], [0, 1]], "symmetric"),
        ([1, 1], "on a diagonal"),
        (0.1, "expected the shape"),
        ([np.eye(2)] * 3, r"\(2, 2, 2\)"),
        ([[1, 0], [0, np.nan]], "finite"),
        ("wide", "expected a number"),
    ],
)
def test_a_bad_covariance_is_refused_with_its_cause(kernel, covariance, cause):
    with pytest.raises(InvalidInput, match=cause):
        kernel.predict(np.zeros((2, 2)), input_covariance=covariance)


def test_a_category_cannot_be_uncertain():
    with pytest.raises(InvalidInput, match="'x1' is categorical"):
        stored_model("v2/shared").predict([1, "steel", 0], input_covariance=np.eye(3))


def test_what_the_moments_cannot_give_is_refused(kernel):
    answer = kernel.predict([0, 0], input_covariance=COVARIANCE)
    for call in (lambda: answer.quantile(0.9), lambda: answer.log_likelihood([1000])):
        with pytest.raises(InvalidInput, match="not Gaussian"):
            call()
    with pytest.raises(InvalidInput, match="cannot be combined"):
        kernel.predict([0, 0], input_covariance=COVARIANCE, covariance=True)


def test_too_large_a_call_is_refused_before_it_is_read(kernel):
    points, covariances = np.broadcast_to(0.0, (10**9, 2)), np.broadcast_to(0.0, (10**9, 2, 2))
    for x, covariance in ((points, COVARIANCE), ([0, 0], covariances)):
        with pytest.raises(TooLarge):
            kernel.predict(x, input_covariance=covariance)
