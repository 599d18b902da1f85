"""What the converters' tests share: data, fresh points, and the comparison with a library."""

import json

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.teachers.spec import parse_spec

TOLERANCE = 1e-6  # Of the prior's scale.


def data(n=14, d=2, outputs=1):
    random = np.random.default_rng(n + d)
    x = random.uniform(size=(n, d))
    y = np.sin(3 * x @ random.normal(size=(d, outputs))) + 0.1 * random.normal(size=(n, outputs))
    return x, y


def fresh_points(x, coded=()):
    """Points next to the rows of `x`, between them and far away, which no check has used."""
    random = np.random.default_rng(1234)
    distances = np.repeat([0.003, 0.3, 2, 30], 5)[:, None] * np.ptp(x, axis=0)
    points = random.choice(x, len(distances)) + distances * random.normal(size=distances.shape)
    for i in coded:
        points[:, i] = random.choice(x[:, i], len(points))
    return points


def predict(spec, points):
    """The teacher's mean and variance, and the prior's variance: each N x p."""
    parsed = parse_spec(json.loads(json.dumps(spec, allow_nan=False)))
    x = parsed.inputs.encode(points)
    answers = []
    for gp in parsed.teachers:
        assert gp.check is not None
        gp.require_check()
        prior = gp.prior.variance_at(NUMPY, gp.prior.scale_inputs(NUMPY, x))[:, 0]
        answers.append([*gp.moments(x), prior])
    return np.array(answers).transpose(1, 2, 0)


def assert_equals_source(spec, points, mean, variance, tolerance=TOLERANCE):
    """`mean` and `variance` are the library's, with a column for each output."""
    ours, our_variance, prior = predict(spec, points)
    mean, variance = (np.asarray(a).reshape(len(points), -1) for a in (mean, variance))
    prior = np.maximum(prior, np.median(prior, axis=0))  # A linear kernel's is 0 at the origin.
    assert mean.shape == ours.shape
    assert isinstance(spec, dict if mean.shape[1] == 1 else list)
    np.testing.assert_array_less(np.abs(ours - mean), tolerance * np.sqrt(prior))
    np.testing.assert_array_less(np.abs(our_variance - variance), tolerance * prior)


def noise_variances(spec):
    return [gp.noise_variance for gp in parse_spec(spec).teachers]
