"""The distribution of the noise: how its variance varies, and how heavy its tails are."""

import math

import numpy as np
from scipy import special

from distill.backends.numpy_ops import NUMPY, blocks
from distill.backends.ops import Floats, Ops, Tensor
from distill.gp.prior import InputScaling
from distill.gp.scales import Envelope
from distill.records import Record


class NoiseProfile(Record):
    """A factor on the noise variance, which depends on the inputs and averages 1 over the rows."""

    input_scaling: InputScaling
    envelope: Envelope

    def __call__(self, xp: Ops, x: Tensor) -> Tensor:
        """Return the factor at transformed points, N x 1."""
        shift, scale = xp.constant(self.input_scaling.shift), xp.constant(self.input_scaling.scale)
        return self.envelope.diagonal(xp, (x - shift) / scale)

    def at(self, x: Floats) -> Floats:
        """Return the factor at any number of transformed points, as a flat array."""
        result = np.empty(len(x))
        for rows in blocks(len(x), len(self.envelope.centres)):
            result[rows] = self(NUMPY, x[rows])[:, 0]
        return result

    def log_gradient(self, x: Floats) -> Floats:
        """Return the gradient of the factor's logarithm at transformed points, N x d."""
        envelope, (shift, scale) = self.envelope, dict(self.input_scaling).values()
        z, dims = (x - shift) / scale, list(envelope.positions)
        offsets = (z[:, None, dims] - np.array(envelope.centres)) / envelope.lengthscale
        terms = envelope.weights * np.exp(-0.5 * (offsets * offsets).sum(axis=-1))
        terms *= terms.sum(axis=1, keepdims=True) < envelope.highest
        gradient = np.zeros(x.shape)
        gradient[:, dims] = -np.einsum("nm,nmd->nd", terms, offsets) / envelope.lengthscale
        return np.asarray(gradient / scale)


# Each function below is of Student's t with `dof` degrees of freedom, scaled to the stated variance
# or else to a variance of 1. A `dof` of None stands for the Gaussian.


def log_density(error: Floats, variance: Floats, dof: float | None) -> Floats:
    squared = error * error / variance
    if dof is None:
        return np.asarray(-0.5 * (squared + np.log(2 * math.pi * variance)))
    constant = -special.betaln(dof / 2, 0.5) - 0.5 * np.log((dof - 2) * variance)
    return np.asarray(constant - (dof + 1) / 2 * np.log1p(squared / (dof - 2)))


def quantile(probability: float, dof: float | None) -> float:
    if dof is None:
        return float(special.ndtri(probability))
    return float(special.stdtrit(dof, probability)) * math.sqrt((dof - 2) / dof)


def log_cdf(z: Floats, dof: float | None) -> Floats:
    if dof is None:
        return np.asarray(special.log_ndtr(z))
    return np.asarray(np.log(special.stdtr(dof, z * math.sqrt(dof / (dof - 2)))))
