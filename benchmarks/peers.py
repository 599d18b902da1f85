"""One RBF GP's mean and variance, as each of the usual tools computes them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import gpytorch
import numpy as np
import torch
from scipy import linalg
from scipy.spatial.distance import cdist
from skl2onnx import to_onnx
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel

from distill.backends.numpy_ops import NUMPY
from distill.backends.onnx_session import open_session
from distill.backends.ops import Floats
from distill.gp.kernels import Radial
from distill.posterior.kernel import KernelPosterior

Predictor: TypeAlias = Callable[[Floats], tuple[Any, Any]]


@dataclass(frozen=True)
class RbfGP:
    x: Floats
    y: Floats
    lengthscale: float
    variance: float
    noise: float

    @property
    def spec(self) -> dict[str, Any]:
        kernel = {"type": "rbf", "lengthscale": self.lengthscale, "variance": self.variance}
        return {"kernel": kernel, "noise_variance": self.noise, "x": self.x, "y": self.y}

    def regressor(self) -> Any:
        kernel = ConstantKernel(self.variance) * RBF(self.lengthscale)
        regressor = GaussianProcessRegressor(kernel, alpha=self.noise, optimizer=None)
        return regressor.fit(self.x, self.y)


def with_sklearn(gp: RbfGP) -> Predictor:
    regressor = gp.regressor()

    def predict(x: Floats) -> tuple[Any, Any]:
        mean, std = regressor.predict(x, return_std=True)
        return mean, std**2

    return predict


def with_skl2onnx(gp: RbfGP) -> Predictor:
    """In float64, which its documentation advises for this model."""
    regressor = gp.regressor()
    regressor.predict(gp.x[:1], return_std=True)
    graph = to_onnx(regressor, gp.x[:1], options={"return_std": True})
    session = open_session(graph.SerializeToString())

    def predict(x: Floats) -> tuple[Any, Any]:
        mean, std = session.run(None, {"X": x})
        return mean, std**2

    return predict


def with_gpytorch(gp: RbfGP) -> Predictor:
    class Exact(gpytorch.models.ExactGP):  # type: ignore[misc]
        def forward(self, x: torch.Tensor) -> Any:
            return gpytorch.distributions.MultivariateNormal(x.new_zeros(len(x)), self.kernel(x))

    model = Exact(torch.tensor(gp.x), torch.tensor(gp.y), gpytorch.likelihoods.GaussianLikelihood())
    model.kernel = gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel())
    model.double().eval()
    model.likelihood.noise, model.kernel.outputscale = gp.noise, gp.variance
    model.kernel.base_kernel.lengthscale = gp.lengthscale

    def predict(x: Floats) -> tuple[Any, Any]:
        with torch.no_grad(), gpytorch.settings.fast_pred_var():
            answer = model(torch.from_numpy(x))
            return answer.mean.numpy(), answer.variance.numpy()

    return predict


def with_numpy(gp: RbfGP) -> Predictor:
    """With the inverse of the Cholesky factor cached."""
    scaled = gp.x / gp.lengthscale

    def kernel(x: Floats) -> Floats:
        squared = cdist(x / gp.lengthscale, scaled, "sqeuclidean")
        return np.asarray(gp.variance * np.exp(-0.5 * squared))

    factor = linalg.cholesky(kernel(gp.x) + gp.noise * np.eye(len(gp.x)), lower=True)
    inverse = np.ascontiguousarray(linalg.lapack.dtrtri(factor, lower=True)[0].T)
    weights = inverse @ (gp.y @ inverse)

    def predict(x: Floats) -> tuple[Any, Any]:
        similarity = kernel(x)
        whitened = similarity @ inverse
        return similarity @ weights, gp.variance - np.einsum("ij,ij->i", whitened, whitened)

    return predict


def in_numpy(gp: KernelPosterior) -> Predictor:
    """The same for a fitted teacher, whose kernel must be a sum of radial ones."""
    prior, scale = gp.prior, gp.prior.output_scaling.scale
    terms = [term for term in prior.kernel.scale(scale**2).terms() if isinstance(term, Radial)]
    shift, spread = np.array(prior.input_scaling.shift), np.array(prior.input_scaling.scale)
    lengths = [spread * term.lengthscale for term in terms]
    parts = list(zip(terms, lengths, [(gp.points - shift) / one for one in lengths], strict=True))
    mean, variance = prior.means(gp.points[:1]), prior.variances(gp.points[:1])

    def predict(x: Floats) -> tuple[Any, Any]:
        similarity = sum(
            term.variance * term._profile(NUMPY, cdist((x - shift) / length, rows, "sqeuclidean"))
            for term, length, rows in parts
        )
        whitened = similarity @ gp.whitener
        return mean + whitened @ gp.weights, variance - np.einsum("ij,ij->i", whitened, whitened)

    return predict
