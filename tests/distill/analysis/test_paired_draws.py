import tracemalloc

import numpy as np
import pytest

import distill
from distill.errors import InvalidInput, TooLarge
from distill.posterior.kernel import KernelPosterior
from distill.runtime import draws


def test_each_point_gets_the_draw_of_its_own_index(stored, points_in, as_given):
    x = as_given(stored, points_in(stored, 6, reach=0.99))
    x[1, 0] = stored.bounds[0, 1] * 1.03
    every = stored.sample(x.reshape(2, 3, -1), count=3, seed=4)
    paired = stored.sample(x.reshape(2, 3, -1), seed=4, paired=True)
    np.testing.assert_allclose(paired, every[:, range(3), range(3)], rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(stored.sample(x[:2], seed=4, paired=True), paired[0, :2], atol=1e-9)


def test_the_kept_draws_take_no_more_than_is_stated(stored, points_in, as_given):
    x = as_given(stored, points_in(stored, 2, reach=0.99))
    stored.sample(x, seed=1, paired=True)
    tracemalloc.start()
    stored.sample(x, seed=2, paired=True)
    used = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert used <= stored._state.draws.paired_bytes(2)


def test_a_rollout_makes_again_only_the_draws_that_do_not_fit(kernel, points_in, monkeypatch):
    x, made, draw = points_in(kernel, 5), [], KernelPosterior.draw
    expected = kernel.sample(x, paired=True)
    monkeypatch.setattr(draws, "PAIRED_BYTES", kernel._state.draws.paired_bytes(3))
    monkeypatch.setattr(
        KernelPosterior, "draw", lambda own, stream: made.append(stream.index) or draw(own, stream)
    )
    model = distill.Model.from_bytes(kernel.to_bytes())
    for _ in range(2):
        np.testing.assert_allclose(model.sample(x, paired=True), expected, atol=1e-9)
    assert made == [0, 1, 2, 3, 4, 3, 4]
    assert not np.isin(model.sample(x, seed=1, paired=True), expected).any()


def test_blocks_may_end_within_a_particles_batch(kernel, points_in, monkeypatch):
    x = points_in(kernel, 12).reshape(4, 3, 2)
    expected = kernel.sample(x, paired=True)
    monkeypatch.setattr(draws, "blocks", lambda n, _: (slice(i, i + 5) for i in range(0, n, 5)))
    np.testing.assert_allclose(kernel.sample(x, paired=True), expected, atol=1e-9)


def test_shapes_and_limits(kernel):
    for shape in ((0,), (0, 3), (3, 0), (1,)):
        assert kernel.sample(np.zeros((*shape, 2)), paired=True).shape == (*shape, 1)
    assert kernel.sample(np.zeros((3, 2)), count=3, paired=True).shape == (3, 1)
    with pytest.raises(InvalidInput, match="leave `count` out"):
        kernel.sample(np.zeros((3, 2)), count=2, paired=True)
    with pytest.raises(TooLarge, match="paired draws"):
        kernel.sample(np.broadcast_to(0.0, (10**9, 2)), paired=True)
