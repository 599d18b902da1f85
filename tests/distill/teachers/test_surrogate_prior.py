"""A teacher without a kernel gets a rough prior, measured from its answers."""

import numpy as np

from distill.options import Options
from distill.pipeline.task import prepare
from distill.teachers.spec import parse_spec
from distill.teachers.surrogate_prior import estimate_prior
from tests import oracle

SPECS = [
    oracle.spec_for({"type": "matern", "nu": 2.5, "lengthscale": scales}, rows=40, inputs=2)
    for scales in ([1.0, 8.0], [1.5, 12.0])
]


def average_of_two_gps(x):
    (a, first), (b, second) = (parse_spec(spec).teachers[0].joint(x) for spec in SPECS)
    return (a + b) / 2, (first + second) / 4


def test_lengthscales_follow_the_correlations_and_the_variance_covers_the_answers():
    domain = prepare(SPECS[0], options=Options()).domain
    means, variances = np.array([-1.0, 0.0, 3.0]), np.array([0.5, 0.5, 7.0])
    prior = estimate_prior(average_of_two_gps, means, variances, domain, np.random.default_rng(0))
    short, long = prior.kernel.kernels[0].lengthscale
    assert 0.1 < short < 1.5
    assert 3 * short < long < 12
    assert (prior.output_scaling.shift, prior.output_scaling.scale) == (0, 4)
