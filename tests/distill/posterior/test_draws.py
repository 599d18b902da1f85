import numpy as np
import pytest

import distill
from tests import oracle

COUNT = 400


def assert_moments_match(model, x):
    draws, prediction = model.sample(x, count=COUNT), model.predict(x, covariance=True)
    for output, covariance in enumerate(prediction.covariance):
        std = prediction.std[:, output]
        scores = (draws[..., output] - prediction.mean[:, output]) / std
        assert np.abs(scores.mean(0)).max() < 4 / np.sqrt(COUNT)
        expected = covariance / np.outer(std, std)
        np.testing.assert_allclose(scores.T @ scores / COUNT, expected, atol=4 * np.sqrt(2 / COUNT))
        # A typical draw has the spread too, not only the average over a few wild ones.
        assert 0.55 < np.median(np.abs(scores)) < 0.8


def test_draws_have_the_predicted_moments(model, points_in):
    x = points_in(model, 5)
    x[1, 0], x[2, 0] = model.bounds[0, 1] + 0.15, model.bounds[0, 1] + 1
    x[3] = x[0] + 0.2 * (np.arange(x.shape[1]) == 0)
    assert_moments_match(model, x)


@pytest.mark.parametrize(
    "kernel",
    [
        *oracle.LEAVES,
        {
            "type": "sum",
            "kernels": [{"type": "product", "kernels": oracle.LEAVES[5:7]}, oracle.LEAVES[8]],
        },
    ],
    ids=lambda kernel: kernel["type"],
)
def test_every_kernel_can_be_drawn(kernel):
    x = np.array([[0, 0, 0], [0.3, 0.2, 0], [3, -3, 1.0]])
    assert_moments_match(distill.train(oracle.spec_for(kernel, rows=6)), x)


@pytest.mark.parametrize("nu", [1.5, 2.5])
def test_draws_keep_their_spread_between_dense_exact_data(nu):
    x = np.linspace(0, 1, 60)
    kernel = {"type": "matern", "nu": nu}
    model = distill.train({"kernel": kernel, "x": x[:, None], "y": x, "noise_variance": 1e-12})
    assert_moments_match(model, (x[10:13] + x[11:14]) / 2)


def test_a_draw_is_one_function_whatever_else_is_asked(model, points_in):
    x = points_in(model, 12, reach=1.3)
    draws = model.sample(x, count=5, seed=3)
    np.testing.assert_allclose(model.sample(x[4], count=2, seed=3), draws[:2, 4:5], atol=1e-9)
    np.testing.assert_allclose(model.sample(x[::-1], count=5, seed=3)[:, ::-1], draws, atol=1e-9)
    batched = model.sample(x.reshape(3, 4, -1), count=5, seed=3)
    np.testing.assert_allclose(batched[1], draws[:, 4:8], atol=1e-9)
    assert not np.isin(model.sample(x, count=5, seed=4), draws).any()


@pytest.mark.parametrize("options", [{"count": 0}, {"count": 1.5}, {"seed": -1}, {"count": 10**6}])
def test_bad_draws_are_refused_by_name(kernel, options):
    with pytest.raises(distill.DistillError, match=next(iter(options))):
        kernel.sample([0, 0], **options)
