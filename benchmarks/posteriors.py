"""Models that no spec can express, distilled through `from_posterior` with default options."""

import time
import warnings
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import gpytorch
import numpy as np
import torch
from botorch.fit import fit_fully_bayesian_model_nuts, fit_gpytorch_mll
from botorch.models import MultiTaskGP, SingleTaskGP, SingleTaskMultiFidelityGP
from botorch.models.fully_bayesian import SaasFullyBayesianSingleTaskGP
from botorch.models.map_saas import EnsembleMapSaasSingleTaskGP
from botorch.models.transforms.input import Warp
from gpytorch.mlls import ExactMarginalLogLikelihood
from threadpoolctl import threadpool_limits

import distill
from benchmarks.problems import branin, hartmann
from benchmarks.results import arguments, nats, print_table
from benchmarks.timing import microseconds
from distill.backends.ops import Floats

_FRESH = 1_000


def _rows(function: Callable[[Floats], Floats], x: Floats) -> tuple[torch.Tensor, torch.Tensor]:
    y = function(x)
    y = y / y.std() + 0.05 * np.random.default_rng(1).standard_normal(len(y))
    return torch.tensor(x), torch.tensor(y[:, None])


def _unit(rows: int, inputs: int) -> Floats:
    return np.random.default_rng(0).random((rows, inputs))


def _among_idle(x: Floats) -> Floats:
    return branin(x[:, :2] * 15 - [5, 0])


def _fitted(model: Any) -> Any:
    return fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model)).model


def warped() -> Any:
    rows = _rows(lambda x: hartmann(x**2), _unit(150, 6))
    unit = torch.tensor([[0.0] * 6, [1.0] * 6]).double()
    return _fitted(SingleTaskGP(*rows, input_transform=Warp(6, list(range(6)), bounds=unit)))


def multi_task() -> Any:
    x = np.column_stack([_unit(150, 6), np.arange(150) % 3])
    rows = _rows(lambda x: hartmann(x[:, :6]) * (1 + x[:, 6] / 4) + x[:, 0] * x[:, 6] / 5, x)
    return _fitted(MultiTaskGP(*rows, task_feature=-1))


def multi_fidelity() -> Any:
    rows = _rows(
        lambda x: hartmann(x[:, :6]) + (1 - x[:, 6]) * np.sin(3 * x[:, 0]) / 4, _unit(150, 7)
    )
    return _fitted(SingleTaskMultiFidelityGP(*rows, data_fidelities=[6]))


def map_saas() -> Any:
    return _fitted(EnsembleMapSaasSingleTaskGP(*_rows(_among_idle, _unit(150, 20))))


def bayesian_saas() -> Any:
    model = SaasFullyBayesianSingleTaskGP(*_rows(_among_idle, _unit(60, 20)))
    fit_fully_bayesian_model_nuts(
        model, warmup_steps=128, num_samples=128, thinning=8, disable_progbar=True
    )
    return model


class _Deep(gpytorch.models.ExactGP):  # type: ignore[misc]
    def __init__(self, x: torch.Tensor, y: torch.Tensor) -> None:
        super().__init__(x, y[:, 0], gpytorch.likelihoods.GaussianLikelihood())
        linear, self.mean = torch.nn.Linear, gpytorch.means.ConstantMean()
        self.layers = torch.nn.Sequential(linear(x.shape[1], 32), torch.nn.Tanh(), linear(32, 3))
        self.kernel = gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel())

    def forward(self, x: torch.Tensor) -> Any:
        z = self.layers(x)
        return gpytorch.distributions.MultivariateNormal(self.mean(z), self.kernel(z))


def deep_kernel() -> Any:
    x, y = _rows(hartmann, _unit(300, 6))
    model = _Deep(x, y).double()
    evidence = ExactMarginalLogLikelihood(model.likelihood, model)
    optimiser = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(150):
        optimiser.zero_grad()
        (-evidence(model(x), y[:, 0])).backward()
        optimiser.step()
    return model.eval()


MODELS = {
    "Warped inputs": warped,
    "Multi-task": multi_task,
    "Multi-fidelity": multi_fidelity,
    "MAP SAAS": map_saas,
    "Fully Bayesian SAAS": bayesian_saas,
    "Deep kernel": deep_kernel,
}


@torch.no_grad()
def moments(model: Any, x: Floats) -> tuple[Floats, Floats]:
    """As its own library gives them."""
    posterior = getattr(model, "posterior", model)(torch.tensor(x))
    mean = getattr(posterior, "mixture_mean", posterior.mean)
    variance = getattr(posterior, "mixture_variance", posterior.variance)
    return mean.numpy().ravel(), variance.numpy().ravel()


def measure(name: str) -> list[str]:
    torch.manual_seed(0)
    teacher, tasks = MODELS[name](), name == "Multi-task"
    d = teacher.train_inputs[0].shape[-1]
    start = time.perf_counter()
    model = distill.train(distill.from_posterior(teacher), [[0, 1]] * (d - tasks) + [None] * tasks)
    seconds, rng = time.perf_counter() - start, np.random.default_rng(2)
    x, beyond = rng.random((_FRESH, d)), rng.uniform(-1, 2, (_FRESH, d))
    if tasks:
        x[:, -1] = beyond[:, -1] = rng.integers(3, size=_FRESH)
    ours, (mean, variance) = model.predict(x), moments(teacher, x)
    ratio = ours.variance[:, 0] / variance
    kl = ((ours.mean[:, 0] - mean) ** 2 / variance + ratio - 1 - np.log(ratio)).mean() / 2
    outside = model.predict(beyond)
    ratios = outside.std[:, 0] / np.sqrt(moments(teacher, beyond)[1])
    torch.set_num_threads(1)
    row = [
        nats(kl),
        nats(model.fidelity.kl_domain),
        f"{model.fidelity.outputs[0].correlation_error:.3f}",
    ]
    row.append(f"{ratios[~outside.in_domain].min():.2f}")
    for points in (x[:1], x):
        with threadpool_limits(1):
            times = microseconds(
                {"ours": partial(model.predict, points), "its": partial(moments, teacher, points)}
            )
        row.append(f"{times['its'] / times['ours']:,.0f}")
    return [*row, f"{seconds:.0f}"]


def main() -> None:
    results = arguments(__doc__, data=False).parse_args().results
    warnings.simplefilter("ignore")
    headings = ["Teacher", "KL on fresh points", "The report's", "Correlation error"]
    headings += ["Least std ratio outside"]
    # BoTorch's fully Bayesian models need NumPyro and JAX, which are optional.
    names = [name for name in MODELS if MODELS[name] is not bayesian_saas or find_spec("numpyro")]
    print_table(
        [*headings, "Speed-up, 1 point", "1,000 points", "Seconds to distil"],
        ([name, *results.get(f"posteriors/{name}", partial(measure, name))] for name in names),
    )


if __name__ == "__main__":
    main()
