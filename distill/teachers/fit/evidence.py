"""MAP estimation of a GP's hyperparameters: the marginal likelihood times weak log-normal priors.

The gradient comes from autograd through the kernel's own formula or, on few rows, from finite
differences of the kernel matrix.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, islice, pairwise, starmap
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.linalg import blas, block_diag, lapack
from scipy.optimize import OptimizeResult, minimize

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.backends.threads import threads_for
from distill.gp.kernels import Kernel
from distill.gp.node import Parameter
from distill.posterior.whitening import LEAST_NOISE
from distill.run import Run
from distill.teachers.fit.gram import Gram

# The fitted noise is at least this share of `Standardised.bulk`, which keeps a noise-free
# function's kernel matrix invertible.
_LEAST_FITTED_NOISE = 1e-6
_MOST_FITTED_NOISE = 10.0  # The fitted noise is at most this many times y's variance.
# Each row's noise is at least this share of its prior variance. A failed factorisation is not
# retried here, so it is well above rounding error.
_JITTER = 100 * LEAST_NOISE
# These are the mean and std of the prior on the log noise variance. It centres on a tenth of y's
# std, and is wide.
_NOISE_PRIOR = (math.log(0.01), 3.0)
# The mean of tied log lengthscales has at least this prior std, however many there are.
_LEAST_SPREAD_OF_A_MEAN = 1.0

# A fit to n rows stops when its last `_PATIENCE` iterations gained, on average, under the larger of
# the first number and n times the second, in nats.
_SETTLED, _SETTLED_PER_ROW, _PATIENCE = 0.02, 1e-4, 3
# It also stops if, at its present rate, it needs more iterations than this to beat the best start.
_MOST_ITERATIONS_BEHIND = 30
# Under this product of rows and parameters, finite differences in NumPy are quicker than torch's
# dispatch.
_MOST_FOR_DIFFERENCES = 500
# This step in a logarithm gives derivatives that are good to four digits, but for rounding.
_STEP = 1e-4
# A nearly singular matrix magnifies rounding. If a derivative could be off by more nats than this,
# autograd is used.
_MOST_ROUNDING = 0.1
_REMEMBERED_STEPS = 30  # Most kernels have fewer parameters, so L-BFGS is then as good as BFGS.


@dataclass(frozen=True)
class Standardised:
    """Standardised rows.

    Attributes:
        y: n values, or a column for each output that shares the kernel.
        noise: each row's stated variance.
        noise_weights: the multiple of the fitted noise that is added to each row's.
        bulk: a factor on the noise's floors. It is 1 for a stationary kernel, and otherwise the
            share of y's variance that a few far rows do not account for.
        inverse_index: for each of the user's rows, the position here that stands for it.
    """

    x: Floats
    y: Floats
    noise: Floats
    noise_weights: Floats
    bulk: float = 1.0
    inverse_index: "np.typing.NDArray[np.intp] | None" = None

    def __getitem__(self, rows: "np.typing.NDArray[np.intp]") -> "Standardised":
        return Standardised(
            self.x[rows], self.y[rows], self.noise[rows], self.noise_weights[rows], self.bulk
        )

    @property
    def leading(self) -> Floats:
        """The values `y`, or the first principal component of its columns."""
        if self.y.ndim == 1:
            return self.y
        left, values, _ = np.linalg.svd(self.y, full_matrices=False)
        return np.asarray(left[:, 0] * values[0])


@dataclass(frozen=True)
class Hyperparameters:
    """A kernel, a noise variance and a constant mean, for standardised rows.

    Attributes:
        loss: minus the log of the marginal likelihood times the weak priors, plus a nat for each
            parameter, as in the AIC.
        tie: the prior std of a kernel's log lengthscales about their own mean. Only a start has it.
        origin: the start that led here.
    """

    kernel: Kernel
    noise: float
    mean: float = 0.0
    loss: float = math.inf
    tie: float | None = None
    origin: "Hyperparameters | None" = None


def maximise(
    start: Hyperparameters,
    sample: Standardised,
    iterations: int,
    run: Run,
    loss_to_beat: float = math.inf,
) -> Hyperparameters:
    """Fit from `start` by L-BFGS-B. The fit stops early if it cannot reach `loss_to_beat`."""
    objective = _Objective(start, sample, run.device)
    history, settled = [math.inf] * _PATIENCE, max(_SETTLED, _SETTLED_PER_ROW * len(sample.y))

    def stop_when_settled(intermediate_result: OptimizeResult) -> None:
        history.append(intermediate_result.fun * len(sample.y))
        run.report((len(history) - _PATIENCE) / iterations)
        gain = (history[-_PATIENCE - 1] - history[-1]) / _PATIENCE
        if (
            gain < max(settled, (history[-1] - loss_to_beat) / _MOST_ITERATIONS_BEHIND)
            or run.out_of_time
        ):
            raise StopIteration

    with threads_for(len(sample.y)):
        minimize(
            objective,
            objective.start,
            jac=True,
            method="L-BFGS-B",
            bounds=objective.limits,
            callback=stop_when_settled,
            options={"maxiter": iterations, "maxfun": 2 * iterations, "maxcor": _REMEMBERED_STEPS},
        )
    return replace(objective.best, origin=start.origin or start)


class _Objective:
    """The loss per row and its gradient. It remembers the best point that it has seen.

    A point holds the logarithm of each of `parameters`, or a signed one's own value, divided by its
    `unit`. The last is the noise.
    """

    def __init__(self, start: Hyperparameters, sample: Standardised, device: torch.device) -> None:
        self._first, self._sample = start, sample
        self._best_loss = math.inf
        self._found: tuple[Floats, float] | None = None  # These are its logs and its mean.
        self._x, self._y, self._stated, self._fitted = (
            torch.tensor(values, device=device)
            for values in (sample.x, sample.y, sample.noise, sample.noise_weights)
        )
        n = len(sample.y)
        self._rhs = torch.cat([self._y.reshape(n, -1), self._y.new_ones(n, 1)], 1)
        self.parameters: list[Parameter] = []
        start.kernel.map_parameters(self.parameters.append)
        limits = (_LEAST_FITTED_NOISE * sample.bulk, _MOST_FITTED_NOISE)
        self.parameters.append(Parameter(start.noise, *_NOISE_PRIOR, limits))
        self._sizes = [np.size(one.value) for one in self.parameters]
        self._is_small = device.type == "cpu" and n * sum(self._sizes) < _MOST_FOR_DIFFERENCES
        table = [(one.centre, one.unit, *one.limits) for one in self.parameters]
        self._centre, self._unit, low, high = np.repeat(table, self._sizes, axis=0).T
        self._precision = block_diag(*(_precision(one, start.tie) for one in self.parameters))
        self._signed = np.repeat([one.signed for one in self.parameters], self._sizes)
        self.limits = self._logs_of(np.array([low, high])).T / self._unit[:, None]
        values = np.hstack([one.value for one in self.parameters])
        self.start = self._logs_of(np.clip(values, low, high)) / self._unit

    @property
    def best(self) -> Hyperparameters:
        if self._found is None:
            return Hyperparameters(self._first.kernel, self._first.noise, self._first.mean)
        logs, mean = self._found
        return Hyperparameters(self._kernel_at(logs), math.exp(logs[-1]), mean, self._best_loss)

    def __call__(self, point: Floats) -> tuple[float, Floats]:
        n, logs = len(self._y), point * self._unit
        found = self._by_differences(logs) if self._is_small else self._by_autograd(logs)
        if found is None:
            # The loss stays finite, so that the line search steps back rather than giving up.
            return min(self._best_loss / n, 1e3) + 10.0, np.zeros_like(point)
        evidence, gradient = found
        offset = logs - self._centre
        prior_gradient = self._precision @ offset
        loss = evidence.loss + offset @ prior_gradient / 2 + len(point)
        if loss < self._best_loss:
            self._best_loss, self._found = loss, (logs, evidence.mean)
        return loss / n, np.nan_to_num(gradient + prior_gradient) * self._unit / n

    def _by_autograd(self, point: Floats) -> "tuple[_Evidence, Floats] | None":
        logs = self._y.new_tensor(point, requires_grad=True)
        parts = zip(self.parameters, logs.split(self._sizes), strict=True)
        *values, fitted_noise = (part if one.signed else part.exp() for one, part in parts)
        remaining = iter(values)
        gram = Gram(self._first.kernel.map_parameters(lambda _: next(remaining)), self._x)
        noise = self._stated + self._fitted * fitted_noise
        diagonal = gram.diagonal + torch.maximum(noise, _JITTER * gram.diagonal.detach())
        upper, right = (a if a.is_cuda else a.numpy() for a in (gram.upper(diagonal), self._rhs))
        if (evidence := _evidence(upper, right, self._y.ndim > 1)) is None:
            return None
        gram_gradient = torch.as_tensor(evidence.gram_gradient, device=logs.device)
        return evidence, gram.gradient(logs, gram_gradient, diagonal).cpu().numpy()

    def _by_differences(self, logs: Floats) -> "tuple[_Evidence, Floats] | None":
        """Differentiate the kernel matrix numerically, unless rounding would mislead the search."""
        sample, (steps, parts, x, triangle) = self._sample, self._trials
        tried = self._values_of(logs + steps)
        values = (tried[..., part] for part in parts)
        with np.errstate(all="ignore"):
            grams = self._first.kernel.map_parameters(lambda _: next(values)).cross_covariance(
                NUMPY, x, x
            )
            gram, moved = grams[0], grams[1:]
            fitted, least = sample.noise_weights * math.exp(logs[-1]), _JITTER * gram.diagonal()
            matrix = gram + np.diag(np.maximum(sample.noise + fitted, least))
            if (evidence := _evidence(matrix, self._rhs.numpy(), sample.y.ndim > 1)) is None:
                return None
        weights = evidence.gram_gradient * triangle
        # If the difference quotient's rounding error is too large, autograd is used after all.
        if np.spacing(np.linalg.norm(gram * weights)) > _MOST_ROUNDING * _STEP:
            return self._by_autograd(logs)
        changes = (moved - gram).reshape(len(moved), -1) @ weights.ravel()
        of_noise = weights.diagonal() @ (fitted * (sample.noise + fitted > least))
        return evidence, np.append(changes / (_STEP * self._unit[:-1]), of_noise)

    @cached_property
    def _trials(self) -> tuple[Floats, list[slice], Floats, Floats]:
        """The steps to try, each parameter's columns, the inputs, and the weights of a triangle."""
        x, count = self._sample.x, len(self._unit)
        steps = _STEP * self._unit * np.eye(count, k=-1)[:, None]
        parts = list(starmap(slice, pairwise(accumulate(self._sizes, initial=0))))
        triangle = np.tri(len(x)).T - np.eye(len(x)) / 2
        return steps, parts, np.broadcast_to(x, (count, *x.shape)), triangle

    def _logs_of(self, values: Floats) -> Floats:
        return np.where(self._signed, values, np.log(np.where(self._signed, 1.0, values)))

    def _values_of(self, logs: Floats) -> Floats:
        return np.where(self._signed, logs, np.exp(logs))

    def _kernel_at(self, logs: Floats) -> Kernel:
        remaining = iter(self._values_of(logs).tolist())

        def plain(parameter: Parameter) -> Any:
            if isinstance(parameter.value, tuple):
                return tuple(islice(remaining, len(parameter.value)))
            return next(remaining)

        return self._first.kernel.map_parameters(plain)


def _precision(parameter: Parameter, tie: float | None) -> Floats:
    """Return the precision matrix of the prior on a parameter's logarithms."""
    d = np.size(parameter.value)
    if tie is None or not parameter.tied:
        return np.eye(d) / parameter.spread**2
    of_the_mean = max(parameter.spread**2 / d, _LEAST_SPREAD_OF_A_MEAN**2)
    return (np.eye(d) - 1 / d) / tie**2 + 1 / (d**2 * of_the_mean)


class _Evidence(NamedTuple):
    loss: float  # This is minus the log marginal likelihood.
    mean: float
    gram_gradient: Any  # This is twice d loss / d K, in the upper triangle.


def _evidence(upper: Any, right: Any, shared: bool) -> _Evidence | None:
    """Return the marginal likelihood and its derivative, or None if the factorisation fails.

    `upper` is the upper triangle of `K + noise`, and is overwritten. `right` holds y's columns and
    a column of ones. Both are NumPy's arrays, or torch's on a GPU.
    """
    on_cpu, n, y = isinstance(upper, np.ndarray), len(right), right[:, :-1]
    xp: Any = np if on_cpu else torch
    if on_cpu:  # LAPACK in place and on one triangle takes two thirds of torch's time.
        factor, failed = lapack.dpotrf(upper.T, lower=True, overwrite_a=True)
    else:
        factor, failed = torch.linalg.cholesky_ex(upper.triu() + upper.triu(1).T)
    if failed or not math.isfinite(half_log_determinant := float(xp.log(factor.diagonal()).sum())):
        return None
    if on_cpu:
        solved = lapack.dpotrs(factor, right, lower=True)[0]
    else:
        solved = torch.cholesky_solve(right, factor)
    of_y, of_ones = solved[:, :-1], solved[:, -1:]
    mean = of_y.sum(0) / of_ones.sum()  # The best constant mean has this closed form.
    alpha = of_y - mean * of_ones
    squares = ((y - mean) * alpha).sum(0)
    # Outputs that share the kernel each get their best scale too, and their losses are averaged.
    variance = squares / n + _JITTER if shared else xp.ones_like(squares)
    loss = float(0.5 * (squares / variance + n * xp.log(variance)).mean()) + half_log_determinant
    alpha = alpha / xp.sqrt(variance * len(variance))
    if on_cpu:
        inverse = lapack.dpotri(factor, lower=True, overwrite_c=True)[0]
        gram_gradient = blas.dsyrk(-1.0, alpha, 1.0, inverse, lower=True, overwrite_c=True).T
    else:
        gram_gradient = torch.cholesky_inverse(factor).addmm_(alpha, alpha.T, alpha=-1)
    return _Evidence(loss, float(mean.mean()), gram_gradient)
