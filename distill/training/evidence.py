"""Maximise a GP's marginal likelihood, with GPyTorch's kernels and a float64 Cholesky factor."""

import math
from dataclasses import dataclass

import gpytorch
import numpy as np
import torch
from scipy.optimize import OptimizeResult, minimize

from distill.gp.kernels import Kernel
from distill.ops import Floats
from distill.training.gpytorch_kernels import Fittable, Parameter
from distill.training.run import Run

# In standardised units. The floor keeps a noise-free function's kernel matrix invertible.
_NOISE_LIMITS = (math.log(1e-6), math.log(10.0))
_NOISE_PRIOR = (math.log(0.01), 3.0)
_SETTLED = 0.02  # Nats gained in each of the last few iterations.
_PATIENCE = 3


@dataclass(frozen=True)
class Sample:
    """Standardised rows. `noise` is each row's stated variance, or NaN for the fitted one."""

    x: Floats
    y: Floats
    noise: Floats

    def __getitem__(self, rows: "np.typing.NDArray[np.intp]") -> "Sample":
        return Sample(self.x[rows], self.y[rows], self.noise[rows])


@dataclass(frozen=True)
class Hyperparameters:
    """`loss` is minus the log of the marginal likelihood times the weak priors, plus a nat for
    each parameter, so that a larger kernel must earn its place.
    """

    kernel: Kernel
    noise: float
    mean: float = 0.0
    loss: float = math.inf


def maximise(start: Hyperparameters, sample: Sample, iterations: int, run: Run) -> Hyperparameters:
    objective = _Objective(start, sample, run.device)
    history = [math.inf] * _PATIENCE

    def stop_when_settled(intermediate_result: OptimizeResult) -> None:
        history.append(intermediate_result.fun * len(sample.y))
        run.report((len(history) - _PATIENCE) / iterations)
        if history[-_PATIENCE - 1] - history[-1] < _SETTLED * _PATIENCE or run.out_of_time:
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

    def __init__(self, start: Hyperparameters, sample: Sample, device: torch.device) -> None:
        self.best = start = Hyperparameters(start.kernel, start.noise, start.mean)
        self._x, self._y, self._stated = (
            torch.tensor(values, device=device) for values in (sample.x, sample.y, sample.noise)
        )
        self._kernel = Fittable(start.kernel, device)
        self._log_noise = self._y.new_tensor([math.log(start.noise)], requires_grad=True)
        noise = Parameter(self._log_noise, *_NOISE_PRIOR, _NOISE_LIMITS)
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
        noise = torch.where(self._stated.isnan(), self._log_noise.exp(), self._stated)
        with torch.no_grad():
            total = gram.clone()
            total.diagonal().add_(noise)
            factor, failed = torch.linalg.cholesky_ex(total)
            if failed or not factor.diagonal().isfinite().all():
                # Finite, so that the line search steps back rather than giving up.
                return min(self.best.loss / n, 1e3) + 10.0, np.zeros_like(point)
            inverse = torch.cholesky_inverse(factor)
            ones = inverse.sum(0)
            mean = ones @ self._y / ones.sum()  # The best constant mean, in closed form.
            alpha = torch.cholesky_solve((self._y - mean)[:, None], factor)[:, 0]
            fit = 0.5 * (self._y - mean) @ alpha + factor.diagonal().log().sum()
            # d loss / d K, which is cheaper than differentiating through the factorisation.
            slope = inverse.addr_(alpha, alpha, beta=0.5, alpha=-0.5).mT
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
