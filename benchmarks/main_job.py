"""Real tables and an imported GP through a running service, scored on rows that it never saw."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import norm
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import distill
from benchmarks.problems import load, posterior, spec_of
from benchmarks.results import arguments, nats, print_table
from benchmarks.service import running_service
from distill.backends.ops import Floats

_NEURAL_RBF: dict[str, Any] = {"features": "neural", "kernel": "rbf"}


def distil(source: Any, **options: Any) -> tuple[distill.Model, list[str]]:
    with running_service() as service:
        service.client.distill(source, name="m", **options).wait()
        model = service.client.download("m")
    report = model.fidelity.outputs[0]
    return model, [
        f"{report.teacher.kind}, {report.teacher.kernel}",
        f"{report.features} {report.size}",
        nats(report.kl_data),
        nats(report.kl_domain),
        f"{report.correlation_error:.3f}",
    ]


def uploaded(path: Path, **options: Any) -> list[str]:
    return [*distil(path, **options)[1], "", ""]


def held_out(name: str, data: Path, **options: Any) -> list[str]:
    problem = load(name, data)
    model, row = distil(problem.dataset, **options)
    answer = model.predict(problem.test_x)

    def score(mean: Floats, variance: Floats) -> tuple[float, float]:
        std = np.sqrt(variance + answer.noise_variance[:, 0])
        rmse = np.sqrt(np.mean((mean - problem.test_y) ** 2))
        return rmse, norm.logpdf(problem.test_y, mean, std).mean()

    ours = score(answer.mean[:, 0], answer.variance[:, 0])
    teacher = posterior(spec_of(model._state.distillation.output_teachers[0], model.bounds))
    theirs = score(*teacher.moments(problem.test_x))
    return row + [f"{a:.3f} ({b:.3f})" for a, b in zip(ours, theirs, strict=True)]


def composite(data: Path) -> list[str]:
    """Rasmussen and Williams's trend, seasons, irregularities and noise, ten years ahead."""
    year, ppm = np.loadtxt(data / "co2.csv", delimiter=",", skiprows=1).T
    seasons = kernels.ExpSineSquared(1.0, 1.0, periodicity_bounds="fixed")
    kernel = 50.0**2 * kernels.RBF(50.0) + 2.0**2 * kernels.RBF(100.0) * seasons
    kernel += 0.5**2 * kernels.RationalQuadratic(1.0, 1.0)
    kernel += 0.1**2 * kernels.RBF(0.1) + kernels.WhiteKernel(0.1**2)
    regressor = GaussianProcessRegressor(kernel).fit(year[:, None], ppm - ppm.mean())
    spec = distill.from_sklearn(regressor)
    return [*distil(spec, bounds=[[year.min(), year.max() + 10]])[1], "", ""]


def main() -> None:
    given = arguments(__doc__).parse_args()
    data = given.data
    jobs = {
        "concrete.csv as it is, neural, RBF": partial(
            uploaded, data / "concrete.csv", **_NEURAL_RBF
        ),
        "concrete, neural, RBF": partial(held_out, "concrete", data, **_NEURAL_RBF),
        "co2": partial(held_out, "co2", data),
        "protein": partial(held_out, "protein", data),
        "co2 from scikit-learn, ten years ahead": partial(composite, data),
    }
    headings = ["Job", "Teacher", "Student", "`kl_data`", "`kl_domain`", "Correlation error"]
    headings += ["Test RMSE (teacher's)", "Test log-likelihood (teacher's)"]
    print_table(
        headings,
        ([name, *given.results.get(f"main_job/{name}", job)] for name, job in jobs.items()),
    )


if __name__ == "__main__":
    main()
