"""What a new kernel has to say about itself, and that it need say nothing anywhere else."""

from typing import Literal, get_args

import numpy as np
import pytest

import distill
from distill.backends.numpy_ops import NUMPY
from distill.gp import kernels
from distill.gp.draws import FEATURES, Spectrum
from distill.gp.prior import Prior
from distill.options import Options
from distill.pipeline.task import prepare
from distill.pipeline.training import train


class Cauchy(kernels.Radial):
    """`1 / (1 + r^2)`: an exponential mixture of Gaussians."""

    type: Literal["cauchy"] = "cauchy"

    @property
    def smoothness(self):
        return np.inf

    def _profile(self, xp, squared):
        return 1 / (1 + squared)

    def _spectrum(self, dimensions, rng):
        squared = 2 * rng.exponential(size=FEATURES) * rng.chisquare(dimensions, FEATURES)
        return Spectrum(squared, np.ones(FEATURES))


def test_one_class_is_fitted_distilled_differentiated_and_drawn_from(monkeypatch):
    # In the product it would be listed in `Kernel`, which is what these two fields check.
    monkeypatch.setattr("distill.teachers.fit.search.Prior", Prior.model_construct)
    options = Options(effort="fast").model_copy(update={"kernel": Cauchy()})
    x = np.linspace(0, 6, 25)
    task = prepare(distill.Dataset(x, np.sin(x), noise_variance=1e-4), options=options)
    model = distill.Model(train(task, None))
    assert model.fidelity.outputs[0].teacher.kernel == "cauchy"
    answer = model.predict([1.1, 4.4, 20], gradient=True)
    np.testing.assert_allclose(answer.mean[:2, 0], np.sin([1.1, 4.4]), atol=0.02)
    np.testing.assert_allclose(answer.mean_gradient[:2, 0, 0], np.cos([1.1, 4.4]), atol=0.05)
    assert model.sample([20], count=400).std() == pytest.approx(answer.std[2, 0], rel=0.15)


@pytest.mark.parametrize("part", ["smoothness", "_profile", "_spectrum"])
def test_a_kernel_that_lacks_a_part_fails_where_it_is_defined(part):
    body = {name: vars(Cauchy)[name] for name in {"smoothness", "_profile", "_spectrum"} - {part}}
    body |= {"__module__": __name__, "__annotations__": {"type": Literal["new"]}, "type": "new"}
    with pytest.raises(TypeError, match=f"the kernel New lacks .'{part}'"):
        type(Cauchy)("New", (kernels.Radial,), body)


@pytest.mark.parametrize("kind", get_args(get_args(kernels.Kernel)[0]))
def test_scaling_the_inputs_or_the_variance_changes_only_that(kind):
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.normal(size=(6, 2)), rng.integers(2, size=6)])
    inputs = distill.Dataset(x, x[:, 0], categories={"x2": [0, 1]}).inputs
    parts = {"kernels": (kernels.RBF(variance=2), kernels.Periodic(variance=3))}
    parts |= {"points": ((0.0,), (0.7,)), "loadings": (1.0, -0.5), "specific": (0.1, 0.2)}
    parts |= {"centres": ((0.5, -0.2, 1.0),), "weights": (2.0,)}
    kernel = kind(variance=1.5, **{name: parts[name] for name in parts.keys() & kind.model_fields})
    kernel, scale = kernel.resolve(inputs, ""), np.array([2.0, 0.3, 1.0])
    changed = kernel.rescale_inputs(scale).scale(7.0).cross_covariance(NUMPY, x / scale, x / scale)
    np.testing.assert_allclose(changed, 7 * kernel.cross_covariance(NUMPY, x, x))
