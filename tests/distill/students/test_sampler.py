import numpy as np
import pytest

from distill.options import Options
from distill.pipeline.task import prepare
from distill.students.sampler import Sampler
from tests import oracle

RNG = np.random.default_rng(0)
SCATTERED = RNG.uniform(-2, 2, (60, 3))
SWEPT = np.column_stack([np.repeat(SCATTERED[:6, :2], 10, axis=0), SCATTERED[:, 2]])


@pytest.mark.parametrize(("x", "shares"), [(SWEPT, (0.8, 1)), (SCATTERED, (0, 0.25))])
def test_points_follow_the_sweeps_of_a_designed_experiment(x, shares):
    spec = oracle.spec_for({"type": "rbf", "lengthscale": [20, 20, 0.5]}, rows=60) | {"x": x}
    task = prepare(spec, options=Options())
    points = Sampler(task.domain.transformed, x, task.source.teachers[0].prior, RNG).like_data(
        600, RNG
    )
    on_a_line = np.isin(points[:, :2], x[:, :2]).all(axis=1)
    assert len(points) == 600
    assert shares[0] <= on_a_line.mean() <= shares[1]
