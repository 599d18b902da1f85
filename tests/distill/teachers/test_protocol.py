"""A teacher that has nothing but what `Teacher` requires: no kernel, no rows, no stored form."""

import numpy as np
import pytest

import distill
from distill.backends.numpy_ops import NUMPY
from distill.options import Options
from distill.pipeline.distil import distil
from distill.pipeline.observations import Observations
from distill.pipeline.task import prepare
from distill.run import Run
from distill.teachers.base import Teacher
from distill.teachers.diagnostics import Review, TeacherReport
from distill.teachers.spec import Spec, parse_spec
from distill.teachers.surrogate_prior import prior_of
from tests import oracle

SPECS = [
    oracle.spec_for({"type": "matern", "nu": 2.5, "lengthscale": scales}, rows=40, inputs=2)
    for scales in ([1.0, 8.0], [1.5, 12.0])
]
BOX = prepare(SPECS[0], options=Options()).box


class Average(Teacher):
    """The mean of two independent GPs."""

    noise_variance, support = 0.05, SPECS[0]["x"]
    members = tuple(parse_spec(spec).teachers[0] for spec in SPECS)

    def moments(self, x, xp=NUMPY):
        mean, variance = np.mean([member.moments(x) for member in self.members], axis=0)
        return mean, variance / 2

    def joint(self, x, xp=NUMPY):
        (a, first), (b, second) = (member.joint(x) for member in self.members)
        return (a + b) / 2, (first + second) / 4

    def review(self, box, run, before=None):
        facts = {"rows": None, "size": self.size, "noise_variance": 0.05, "held_out": None}
        return Review(TeacherReport(kind="variational", kernel="none", **facts))


def test_it_is_distilled_and_what_it_lacks_is_refused():
    source = Spec(BOX.inputs, ("y",), (Average(),), BOX.bounds, (False,))
    options = Options(features="neural", effort="fast", width=32, target_kl=0.03)
    model = distill.Model(distil(prepare(source, options=options), None), Observations.none(2, 1))
    x = np.random.default_rng(0).uniform(*BOX.bounds.T, (300, 2))
    mean, variance = np.mean([oracle.moments(spec, x) for spec in SPECS], axis=0)
    assert oracle.kl(model.predict(x), mean, variance / 2).mean() < 0.03
    assert model.observe(x[:1], [0.0]).predict(x[0]).variance < model.predict(x[0]).variance
    for call, message in ((model.to_bytes, "no stored form"), (model.redistill, "observations")):
        with pytest.raises(distill.DistillError, match=message):
            call()


def test_its_lengthscales_are_measured_from_its_correlations():
    short, long = prior_of(Average(), BOX, Run(Options())).kernel.kernels[0].lengthscale
    assert 0.1 < short < 1.5
    assert 3 * short < long < 12


def test_one_that_lacks_a_required_part_cannot_be_made():
    with pytest.raises(TypeError, match="joint"):
        type("Partial", (Teacher,), {"moments": Average.moments, "review": Average.review})()
