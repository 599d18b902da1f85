"""Rows of very different prior variance, against elimination in exact fractions."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose

import distill
from distill.options import Options
from distill.run import Run
from distill.teachers.inducing import InducingTeacher
from distill.teachers.sparse import sparse_posterior
from distill.teachers.spec import parse_spec
from tests import oracle

pytestmark = pytest.mark.filterwarnings(
    "ignore:no training row lies inside", "ignore:.*lies far outside the bounds"
)

QUADRATIC = {"type": "polynomial", "degree": 2}


def exact(rows, at, offset=1, degree=2):
    """The mean and variance at `at`, given (x, y, noise) rows, for `(offset + x x')^degree`."""
    x = [Fraction(value) for value in [*(row[0] for row in rows), at]]
    table = [[(offset + a * b) ** degree for b in x] for a in x]
    for i, (_, y, noise) in enumerate([*rows, (at, 0, 0)]):
        table[i][i] += Fraction(noise)
        table[i].append(Fraction(y))
    for i in range(len(rows)):
        for j in range(i + 1, len(table) if table[i][i] else 0):
            share = table[j][i] / table[i][i]
            table[j] = [a - share * b for a, b in zip(table[j], table[i], strict=True)]
    return -float(table[-1][-1]), float(table[-1][-2])


def trained(rows, kernel=QUADRATIC):
    x, y, noise = np.array(rows, float).T
    spec = {"kernel": kernel, "x": x[:, None], "y": y, "noise_variance": noise}
    return distill.train(spec, bounds=[-3, 3])


def every_way(rows, kernel=QUADRATIC):
    together = one_by_one = trained(rows[:1], kernel)
    for x, y, noise in rows[1:]:
        one_by_one = one_by_one.observe([x], [y], noise_variance=noise)
    x, y, noise = np.array(rows[1:], float).T
    together = together.observe(x, y, noise_variance=noise)
    return one_by_one, together, together.redistill(), trained(rows, kernel)


def assert_right(models, expected, at=2):
    for model in models:
        prediction = model.predict([at])
        assert_allclose(prediction.mean.item(), expected[0], rtol=1e-5, atol=1e-5)
        assert_allclose(prediction.variance.item(), expected[1], rtol=1e-4, atol=1e-10)


@pytest.mark.parametrize(
    "rows",
    [
        [(0, 1, 0.01), (2, 3, 0.01), (9999, 1, 0.01)],
        [(9999, 1, 0.01), (0, 1, 0.01), (2, 3, 0.01)],
        [(0, 1, 0), (2, 3, 0), (9999, 1, 0)],
        [(0, 1, 0.01), (2, 3, 0), (2, 3, 0), (-1e7, 1, 0.01), (-1e7, 2, 0.01)],
    ],
    ids=["last", "first", "exact", "repeated"],
)
def test_a_far_row_spoils_no_other(rows):
    assert_right(every_way(rows), exact(rows, 2))


@pytest.mark.parametrize("seed", range(5))
def test_nor_does_it_among_random_rows(seed):
    rng = np.random.default_rng(seed)
    x = rng.permutation([*rng.uniform(-3, 3, 5), 10 ** rng.uniform(3, 8)])
    rows = list(zip(x, rng.normal(size=6), 10 ** rng.uniform(-4, 0, 6), strict=True))
    assert_right(every_way(rows), exact(rows, 2))


@pytest.mark.parametrize("noise", [0, 0.01])
def test_a_row_without_variance_says_nothing(noise):
    rows = [(1, 2, noise), (0, 0, 0), (3, 6, noise)]
    expected = exact([rows[0], rows[2]], 2, offset=0, degree=1)
    assert_right(every_way(rows, {"type": "linear"}), expected)
    rows[1] = (2e-17, 0, 0)  # A 0 but for rounding.
    assert_right([trained(rows, {"type": "linear"})], expected)


def test_exact_observations_where_all_is_known_change_nothing():
    x, new = np.linspace(0, 1, 40), np.random.default_rng(0).uniform(0, 1, 30)
    model = distill.train(oracle.ONE_POINT | {"x": x[:, None], "y": np.sin(x), "noise_variance": 0})
    prediction = model.observe(new, np.sin(new)).predict(x[:-1] + 0.01)
    assert_allclose(prediction.mean[:, 0], np.sin(x[:-1] + 0.01), atol=1e-6)


def test_a_sparse_teacher_keeps_its_near_rows():
    x = np.append(np.linspace(-3, 3, 12), 9999)
    spec = {"kernel": QUADRATIC, "x": x[:, None], "y": np.cos(x), "noise_variance": 0.01}
    gp = parse_spec(spec).teachers[0]
    inducing, _ = sparse_posterior(gp.prior, gp.data, Run(Options(device="cpu")))
    teacher = InducingTeacher(prior=gp.prior, data=inducing, noise_variance=0.01, fitted_noise=0.0)
    expected = exact([(a, np.cos(a), 0.01) for a in x], 2)
    assert_allclose(np.ravel(teacher.moments(np.array([[2.0]]))), expected, rtol=0.01)


@pytest.mark.parametrize("noise", [0.01, None])
def test_a_far_value_does_not_raise_the_noise_of_a_fit(noise):
    x = np.append(np.linspace(0, 2, 24), 9999)
    y = x**2 + np.random.default_rng(0).normal(0, 0.1, 25)
    data = distill.Dataset(x, y, noise_variance=noise, keep=["x0"])
    prediction = distill.train(data, bounds=[0, 2], kernel="polynomial").predict([0, 1, 2])
    assert_allclose(prediction.mean[:, 0], [0, 1, 4], atol=0.3)
    assert (prediction.std < 0.3).all()
