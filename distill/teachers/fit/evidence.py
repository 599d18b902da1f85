"""Maximise a GP's marginal likelihood, with GPyTorch's kernels and a float64 Cholesky factor."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import gpytorch
import numpy as np
import torch
from scipy.linalg import lapack
from scipy.optimize import OptimizeResult, minimize

from distill.backends.ops import Floats
from distill.gp.kernels import Kernel
from distill.posterior.whitening import LEAST_NOISE
from distill.run import Run
from distill.teachers.fit.fittable import Fittable, Parameter

# Of `Standardised.bulk`. It keeps a noise-free function's kernel matrix invertible.
_LEAST_FITTED_NOISE = 1e-6
_MOST_FITTED_NOISE = 10.0  # In standardised units.
# Of each row's prior variance. The search has no second try, so it is well above rounding error.
_JITTER = 100 * LEAST_NOISE
_NOISE_PRIOR = (math.log(0.01), 3.0)
_SETTLED, _SETTLED_PER_ROW = 0.02, 1e-4  # Nats gained in each of the last few iterations.
_PATIENCE = 3
_CATCHING_UP = 30  # Iterations at the present gain.


@dataclass(frozen=True)
class Standardised:
    """Standardised rows.

    Attributes:
        noise: each row's stated variance.
        fitted: whether the fitted noise adds to it.
        bulk: the share of y's variance that a few far rows do not account for.
    """

    x: Floats
    y: Floats
    noise: Floats
    fitted: "np.typing.NDArray[np.bool_]"
    bulk: float = 1.0

    def __getitem__(self, rows: "np.typing.NDArray[np.intp]") -> "Standardised":
        return Standardised(
            self.x[rows], self.y[rows], self.noise[rows], self.fitted[rows], self.bulk
        )


@dataclass(frozen=True)
class Hyperparameters:
    """`loss` is minus the log of the marginal likelihood times the weak priors, plus a nat for
    each parameter, so that a larger kernel must earn its place.
    """

    kernel: Kernel
    noise: float
    mean: float = 0.0
    loss: float = math.inf


def maximise(
    start: Hyperparameters, sample: Standardised, iterations: int, run: Run, rival: float = math.inf
) -> Hyperparameters:
    """It gives up once it gains too slowly to catch up with the loss `rival`."""
    objective = _Objective(start, sample, run.device)
    history, settled = [math.inf] * _PATIENCE, max(_SETTLED, _SETTLED_PER_ROW * len(sample.y))

    def stop_when_settled(intermediate_result: OptimizeResult) -> None:
        history.append(intermediate_result.fun * len(sample.y))
        run.report((len(history) - _PATIENCE) / iterations)
        gain = (history[-_PATIENCE - 1] - history[-1]) / _PATIENCE
        if gain < max(settled, (history[-1] - rival) / _CATCHING_UP) or run.out_of_time:
            raise StopIteration

    with gpytorch.settings.lazily_evaluate_kernels(False):
        minimize(
            objective,
            objective.start,
            jac=True,
            method="L-BFGS-B",
            bounds=objective.limits,
            callback=stop_when_settled,
            options={"maxiter": iterations, "maxfun": 2 * iterations, "maxcor": 30},
        )
    return objective.best


class _Objective:
    """The loss per row and its gradient. It remembers the best point that it has seen."""

    def __init__(self, start: Hyperparameters, sample: Standardised, device: torch.device) -> None:
        self.best = start = Hyperparameters(start.kernel, start.noise, start.mean)
        self._x, self._y, self._stated, self._fitted = (
            torch.tensor(values, device=device)
            for values in (sample.x, sample.y, sample.noise, sample.fitted)
        )
        self._kernel = Fittable(start.kernel, device)
        self._log_noise = self._y.new_tensor([math.log(start.noise)], requires_grad=True)
        limits = (math.log(_LEAST_FITTED_NOISE * sample.bulk), math.log(_MOST_FITTED_NOISE))
        noise = Parameter(self._log_noise, *_NOISE_PRIOR, limits)
        self._parameters = [*self._kernel.parameters, noise]
        each = [p for p in self._parameters for _ in range(p.tensor.numel())]
        self._units = np.array([p.unit for p in each])
        self.limits = np.array([p.limits for p in each]) / self._units[:, None]
        values = self._flat([p.tensor for p in self._parameters]) / self._units
        self.start = np.clip(values, *self.limits.T)

    def __call__(self, point: Floats) -> tuple[float, Floats]:
        tensors = [p.tensor for p in self._parameters]
        values = self._y.new_tensor(point * self._units).split([t.numel() for t in tensors])
        for tensor, value in zip(tensors, values, strict=True):
            tensor.data = value.reshape(tensor.shape)
        n = len(self._y)
        gram = self._kernel.module(self._x).to_dense()
        noise = self._stated + self._fitted * self._log_noise.exp()
        noise = torch.maximum(noise, _JITTER * gram.detach().diagonal())
        with torch.no_grad():
            total = gram.clone()
            total.diagonal().add_(noise)
            solution = _solve(total, torch.stack([self._y, torch.ones_like(self._y)], dim=1))
            if solution is None or not solution.log_root.isfinite():
                # Finite, so that the line search steps back rather than giving up.
                return min(self.best.loss / n, 1e3) + 10.0, np.zeros_like(point)
            of_y, of_ones = solution.solved.T
            mean = of_y.sum() / of_ones.sum()  # The best constant mean, in closed form.
            alpha = of_y - mean * of_ones
            fit = 0.5 * (self._y - mean) @ alpha + solution.log_root
            # d loss / d K, which is cheaper than differentiating through the factorisation.
            slope = solution.half_inverse.addr_(alpha, alpha, alpha=-0.5)
        penalty = sum((((p.tensor - p.centre) / p.spread) ** 2).sum() / 2 for p in self._parameters)
        assert isinstance(penalty, torch.Tensor)
        outputs, slopes = [gram, noise, penalty], [slope, slope.diagonal(), torch.ones_like(fit)]
        gradient = self._flat(list(torch.autograd.grad(outputs, tensors, slopes)))
        loss = float(fit + penalty.detach()) + len(point)
        if loss < self.best.loss:
            fitted_noise = float(self._log_noise.detach().exp())
            self.best = Hyperparameters(self._kernel.fitted(), fitted_noise, float(mean), loss)
        return loss / n, np.nan_to_num(gradient) * self._units / n

    @staticmethod
    def _flat(tensors: list[torch.Tensor]) -> Floats:
        return np.asarray(torch.cat([t.detach().flatten() for t in tensors]).cpu().numpy())


class _Solution(NamedTuple):
    solved: torch.Tensor
    log_root: torch.Tensor  # Of the determinant.
    half_inverse: torch.Tensor  # Plus its transpose, it is the inverse.


def _solve(matrix: torch.Tensor, right: torch.Tensor) -> _Solution | None:
    """None unless `matrix`, which is overwritten, is positive definite."""
    if matrix.is_cuda:
        factor, failed = torch.linalg.cholesky_ex(matrix)
        if failed:
            return None
        solved, log_root = torch.cholesky_solve(right, factor), factor.diagonal().log().sum()
        return _Solution(solved, log_root, torch.cholesky_inverse(factor) / 2)
    # LAPACK in place and on one triangle takes two thirds of torch's time.
    factor, failed = lapack.dpotrf(matrix.numpy().T, lower=True, overwrite_a=True)
    if failed:
        return None
    solved = torch.from_numpy(lapack.dpotrs(factor, right.numpy(), lower=True)[0])
    log_root = torch.from_numpy(factor).diagonal().log().sum()
    triangle = torch.from_numpy(lapack.dpotri(factor, lower=True, overwrite_c=True)[0].T)
    triangle.diagonal().div_(2)
    return _Solution(solved, log_root, triangle)
