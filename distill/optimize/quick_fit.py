"""Fits a Matern 5/2 GP to a few rows in milliseconds, without torch.

The search fits such GPs of its own: to a warped objective, and to whether runs fail. Their
hyperparameters are MAP estimates, with one lengthscale for each input.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import optimize
from scipy.linalg import lapack

from distill.backends.ops import Floats
from distill.domain.domain import Domain
from distill.gp import kernels
from distill.gp.prior import ConstantMean, InputScaling, Prior
from distill.gp.rows import Rows
from distill.posterior.kernel import KernelPosterior
from distill.posterior.whitening import whiten_prior

_FITTED_ROWS = 128  # Hyperparameters are fitted to at most this many rows.
_ITERATIONS, _SETTLED = 25, 0.1  # A fit ends once no slope exceeds this many nats for a factor e.
_MOST_STDS = 4.0  # A logarithm stays within this many stds of its prior's centre.
_JITTER = 1e-9  # Each row's noise is at least this share of the kernel's variance.


class LogNormalPrior(NamedTuple):
    """The prior on a hyperparameter: its median, and the std of its logarithm."""

    median: float
    spread: float


# A lengthscale's median is this share of the bounds' width, times the root of the number of inputs.
_LENGTHSCALE = LogNormalPrior(0.4, 1.0)


@dataclass(frozen=True)
class QuickFit:
    """A prior on transformed inputs, and the noise variance that was fitted with it."""

    prior: Prior
    noise: float

    def posterior(self, rows: Rows) -> KernelPosterior:
        """Condition on `rows`. A noise of NaN is the fitted one."""
        rows = rows.with_default_noise(self.noise)
        whitener, noise = whiten_prior(self.prior, rows.x, rows.noise)
        weights = (rows.y - self.prior.means(rows.x)) @ whitener
        return KernelPosterior(self.prior, rows.x, noise, whitener, weights, whitener[:, :0])


def evenly(count: int, most: int) -> NDArray[np.intp]:
    """Return at most `most` of `count` positions, evenly spaced."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.intp)


def default_fit(domain: Domain, variance: float) -> QuickFit:
    """Return the GP whose lengthscales are their prior's median."""
    d = len(domain.inputs)
    return QuickFit(_prior(domain, np.full(d, _LENGTHSCALE.median * math.sqrt(d)), variance, 0), 0)


def quick_fit(
    rows: Rows, domain: Domain, variance: LogNormalPrior, noise: LogNormalPrior
) -> QuickFit:
    """Fit to `rows` on the transformed `domain`. A noise of NaN is fitted.

    The constant mean has the kernel's variance as its prior's, and is integrated out.
    """
    rows, d = rows[evenly(len(rows.y), _FITTED_ROWS)], len(domain.inputs)
    is_level = np.array(domain.inputs.level_counts) > 0
    gaps = (rows.x[:, None] - rows.x) / _widths(domain)
    squares = np.where(is_level, gaps != 0, gaps * gaps).reshape(-1, d)
    stated, is_fitted, n = np.nan_to_num(rows.noise), np.isnan(rows.noise), len(rows.y)
    lengthscale = _LENGTHSCALE.median * math.sqrt(d), _LENGTHSCALE.spread
    medians, spreads = np.transpose([*[lengthscale] * d, variance, noise])
    centres = np.log(medians)
    # A level's term is `exp(-[l != l'] / lengthscale)`, and the others are scaled by its square.
    powers, kinds = np.where(is_level, 1.0, 2.0), np.stack([~is_level, is_level])

    def evidence(logs: Floats) -> tuple[float, Floats, float]:
        """Return minus the log posterior, its gradient, and the constant mean's estimate."""
        inverse, (amplitude, fitted) = np.exp(-powers * logs[:d]), np.exp(logs[d:])
        squared, mismatch = (kinds * inverse) @ squares.T
        s = np.sqrt(5 * squared)
        decay = amplitude * np.exp(-s - mismatch)
        matern = decay * (1 + s + s * s / 3)
        gram = matern + amplitude
        matrix = gram.reshape(n, n) + np.diag(stated + is_fitted * fitted + _JITTER * amplitude)
        root = lapack.dtrtri(lapack.dpotrf(matrix, lower=True, clean=True)[0], lower=True)[0]
        precision = root.T @ root
        alpha, offsets = precision @ rows.y, (logs - centres) / spreads
        loss = (rows.y @ alpha + offsets @ offsets) / 2 - np.log(root.diagonal()).sum()
        weights = (precision - np.outer(alpha, alpha)).ravel() / 2  # This is d loss / d gram.
        slopes = (np.stack([decay * (1 + s) * 5 / 3, matern]) * weights) @ squares
        of_noise = fitted * weights[:: n + 1] @ is_fitted
        gradient = np.append((kinds * slopes).sum(axis=0) * inverse, [weights @ gram, of_noise])
        return loss, gradient + offsets / spreads, amplitude * alpha.sum()

    logs = optimize.minimize(
        lambda logs: evidence(logs)[:2],
        centres,
        jac=True,
        method="L-BFGS-B",
        bounds=optimize.Bounds(centres - _MOST_STDS * spreads, centres + _MOST_STDS * spreads),
        options={"maxiter": _ITERATIONS, "gtol": _SETTLED},
    ).x
    values = np.exp(logs)
    return QuickFit(_prior(domain, values[:d], values[d], evidence(logs)[2]), float(values[-1]))


def _widths(domain: Domain) -> Floats:
    varies = np.isin(range(len(domain.inputs)), domain.varying)
    return np.where(varies, domain.high - domain.low, 1.0)


def _prior(domain: Domain, lengthscales: Floats, variance: float, mean: float) -> Prior:
    inputs = domain.inputs
    factors = [
        kind(dims=tuple(dims), lengthscale=tuple(lengthscales[list(dims)].tolist()))
        for kind, dims in (
            (kernels.Matern, inputs.numeric),
            (kernels.Categorical, inputs.categorical),
        )
        if dims
    ]
    kernel = kernels.Product(kernels=tuple(factors), variance=float(variance))
    scaling = InputScaling(shift=tuple(domain.low.tolist()), scale=tuple(_widths(domain).tolist()))
    prior = Prior(kernel=kernel, mean=ConstantMean(value=float(mean)), input_scaling=scaling)
    return prior.resolve(inputs, "prior")
