import numpy as np
import pytest

from distill.teachers.fit.seasons import find_seasons


def seasons(x, y):
    return find_seasons((x - x.mean(0)) / x.std(0), y / y.std(), range(x.shape[1]), insist=False)


@pytest.mark.parametrize("seed", range(8))
def test_a_well_with_the_rows_that_an_optimizer_leaves_in_it_is_no_season(seed):
    rng = np.random.default_rng(seed)
    centre = rng.uniform(0.2, 0.8, 5)
    x = np.concatenate([rng.random((800, 5)), centre + 0.05 * rng.standard_normal((200, 5))])
    assert seasons(x, np.exp(-8 * ((x - centre) ** 2).sum(axis=1))) == []


@pytest.mark.parametrize(("cycles", "noise"), [(3.5, 0.5), (30, 2.0)])
def test_a_few_clear_cycles_are_one_and_so_are_many_faint_ones(cycles, noise):
    rng, t = np.random.default_rng(0), np.linspace(0, cycles, 600)
    (season,) = seasons(t[:, None], t**2 / 9 + np.sin(2 * np.pi * t) + rng.normal(0, noise, 600))
    assert season.period * t.std() == pytest.approx(1, rel=0.05)
