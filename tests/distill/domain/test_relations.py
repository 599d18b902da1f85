"""Relations are found where the rows have them, and not where a small design only seems to."""

import itertools

import numpy as np
import pytest

from benchmarks import relations as tables
from distill.data.inputs import Input, Inputs
from distill.domain.relations import find_relations

RNG = np.random.default_rng(0)
SHARES = RNG.dirichlet(np.ones(4), 30)
LATTICE = np.array([one for one in itertools.product([0, 0.5, 1], repeat=3) if sum(one) == 1])
CODED = np.array(list(itertools.product([-1.0, 1], repeat=3)))
CELSIUS = RNG.uniform(20, 90, 20).round(1)
MAJOR, TRACE = RNG.integers(20, 50, (30, 2)), RNG.integers(10, size=30) / 10


def found_in(x):
    names = [*"abcdef", *map(str, range(x.shape[1]))][: x.shape[1]]
    return find_relations(Inputs(tuple(Input(name=name) for name in names)), x)


@pytest.mark.parametrize(
    ("x", "expected"),
    [
        (SHARES, ["a + b + c + d = 1"]),
        (SHARES.astype(np.float32).astype(float), ["a + b + c + d = 1"]),
        ((100 * SHARES).round(), ["a + b + c + d = 100"]),
        (np.char.mod("%.3g", 100 * SHARES).astype(float), ["a + b + c + d = 100"]),
        (np.c_[RNG.random(30), (250 * SHARES).round(1)], ["b + c + d + e = 250"]),
        (np.c_[MAJOR, 100 - MAJOR.sum(axis=1) - TRACE, TRACE], ["a + b + c + d = 100"]),
        (np.vstack([LATTICE, [0.333] * 3]), ["a + b + c = 1"]),
        (
            np.c_[CODED, [60, 9, 75] + CODED * [20, 2, 25]],
            ["d - 20 a = 60", "e - 2 b = 9", "f - 25 c = 75"],
        ),
        (
            np.c_[CELSIUS, CELSIUS + 273.15, (1.8 * CELSIUS + 32).round()],
            ["b - a = 273.15", "c - 1.8 a = 32"],
        ),
    ],
)
def test_a_relation_is_found_as_it_would_be_written(x, expected):
    assert list(map(str, found_in(x))) == expected


def test_new_rows_that_are_rounded_alike_meet_it():
    x = (100 * np.random.default_rng(1).dirichlet(np.ones(5), 5_000)).round(1)
    (relation,) = found_in(x[:30])
    assert np.abs(x.sum(axis=1) - 100).max() <= relation.rounding + 1e-9 <= 0.251


def test_one_row_among_many_refutes_it():
    x = np.random.default_rng(2).dirichlet(np.ones(3), 50_000)
    assert found_in(x)
    x[777] = 0.3
    assert not found_in(x)


def test_a_smooth_curve_and_a_mere_correlation_give_none():
    rng, at = np.random.default_rng(3), np.linspace(0, 1, 60)
    peaks = np.exp(-20 * (at - np.linspace(0, 1, 8)[:, None]) ** 2)
    assert not found_in((rng.random((100, 8)) @ peaks).round(5))
    assert not found_in((rng.normal(0, 30, (200, 1)) + rng.normal(0, 0.5, (200, 2))).round(1))


@pytest.mark.parametrize("kind", tables.WITHOUT)
def test_none_is_found_by_chance(kind):
    assert tables.share_found(tables.WITHOUT[kind], 40, seed=0) == 0
