"""The tables and test functions of the benchmarks, and their teachers."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

import distill
from benchmarks.made_up import MADE_UP
from benchmarks.results import Results
from benchmarks.trajectory import track
from distill.backends.ops import Floats
from distill.gp.rows import Rows
from distill.options import Options
from distill.pipeline import teaching
from distill.pipeline.task import prepare
from distill.posterior.kernel import KernelPosterior
from distill.run import Run
from distill.teachers.base import StoredTeacher
from distill.teachers.exact import ExactTeacher
from distill.teachers.gp import GPTeacher
from distill.teachers.inducing import InducingTeacher
from distill.teachers.spec import parse_spec

KERNELS = {
    "yacht": "rbf",
    "boston": "rbf",
    "energy": "rbf",
    "concrete": "rbf",
    "wine": "rbf",
    "power": "matern52",
    "kin8nm": "rbf",
    "airfoil": "matern52",
    "hartmann": "matern52",
    "branin": "matern52",
    "co2": "auto",
}

# Dixon and Szego's six-dimensional Hartmann function, on the unit cube.
HARTMANN_MINIMUM = -3.322368
_HARTMANN_OPTIMUM = (0.20169, 0.150011, 0.476874, 0.275332, 0.311652, 0.6573)
_DEPTHS = np.array([1.0, 1.2, 3.0, 3.2])
_STEEPNESS = np.array(
    [
        [10, 3, 17, 3.5, 1.7, 8],
        [0.05, 10, 17, 0.1, 8, 14],
        [3, 3.5, 1.7, 10, 17, 8],
        [17, 8, 0.05, 10, 0.1, 14],
    ]
)
_WELLS = 1e-4 * np.array(
    [
        [1312, 1696, 5569, 124, 8283, 5886],
        [2329, 4135, 8307, 3736, 1004, 9991],
        [2348, 1451, 3522, 2883, 3047, 6650],
        [4047, 8828, 8732, 5743, 1091, 381],
    ]
)


def hartmann(x: Floats) -> Floats:
    return np.asarray(-np.exp(-(_STEEPNESS * (x[:, None] - _WELLS) ** 2).sum(-1)) @ _DEPTHS)


def branin(x: Floats) -> Floats:
    a, b = x.T
    valley = b - 5.1 / (4 * np.pi**2) * a**2 + 5 / np.pi * a - 6
    return np.asarray(valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(a) + 10)


def ripples(rows: int, seed: int = 0) -> tuple[Floats, Floats]:
    """Any number of noisy rows of a smooth function in which all of 8 inputs matter."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, (rows, 8))
    y = np.sin(2 * x).sum(axis=1) + (x[:, :4] * x[:, 4:]).sum(axis=1)
    return x, y + 0.1 * rng.standard_normal(rows)


@dataclass(frozen=True)
class Problem:
    name: str
    x: Floats
    y: Floats
    test_x: Floats
    test_y: Floats
    bounds: list[list[float]] | None = None
    noise_variance: float | None = None
    kernel: dict[str, Any] | None = None  # Of a made-up teacher, which is not fitted.

    @property
    def dataset(self) -> distill.Dataset:
        return distill.Dataset(self.x, self.y, noise_variance=self.noise_variance)

    @property
    def fresh_x(self) -> Floats:
        """The test inputs, less those that repeat a training input."""
        seen = {row.tobytes() for row in self.x}
        return self.test_x[[row.tobytes() not in seen for row in self.test_x]]


def load(name: str, data: Path, split: int = 0) -> Problem:
    """A split of a table, or a random tenth where it has no splits; or a test function."""
    rng = np.random.default_rng(split)
    if name in MADE_UP:
        x, rows, kernel, noise = MADE_UP[name](rng)
        x = rng.permutation(x)
        y, bounds = np.sin(3 * x).sum(axis=1) / 2, [[0.0, 1.0]] * x.shape[1]
        return Problem(name, x[:rows], y[:rows], x[rows:], y[rows:], bounds, noise, kernel)
    if "-" in name:  # "protein-9000" is 9,000 random rows of protein.
        source, count = name.split("-")
        whole = load(source, data, split)
        some = rng.permutation(len(whole.y))[: int(count)]
        return replace(whole, name=name, x=whole.x[some], y=whole.y[some])
    if name == "hartmann":  # As after a while of optimising: a fifth of the rows near the optimum.
        near = np.clip(_HARTMANN_OPTIMUM + 0.05 * rng.standard_normal((200, 6)), 0, 1)
        x = np.concatenate([rng.random((800, 6)), near])
        y = hartmann(x) + 0.01 * rng.standard_normal(len(x))
        return Problem(name, x[::2], y[::2], x[1::2], y[1::2], [[0, 1]] * 6)
    if name == "track":  # The test rows are the laps that follow.
        x, y = track(1_500, rng)
        return Problem(name, x[:1_200], y[:1_200], x[1_200:], y[1_200:])
    if name == "branin":
        x = rng.uniform([-5, 0], [10, 15], (540, 2))
        y = branin(x)
        return Problem(name, x[:40], y[:40], x[40:], y[40:], [[-5, 10], [0, 15]], 0.0)
    table = np.loadtxt(data / f"{name}.csv", delimiter=",", skiprows=1)
    splits, test = data / f"{name}.splits.json", np.zeros(len(table), bool)
    if splits.exists():
        test[json.loads(splits.read_text())["test"][split]] = True
    else:
        test[rng.permutation(len(table))[: len(table) // 10]] = True
    return Problem(name, table[~test, :-1], table[~test, -1], table[test, :-1], table[test, -1])


def fitted_spec(problem: Problem, kernel: str, results: Results, **others: Any) -> dict[str, Any]:
    """The teacher that `distill.train` fits to the training rows, so that all seeds share it."""

    if problem.kernel:
        given = {"x": problem.x, "y": problem.y, "noise_variance": problem.noise_variance}
        return {"kernel": problem.kernel, "bounds": problem.bounds, **given}

    def fit() -> dict[str, Any]:
        data, options = problem.dataset, Options.parse({"kernel": kernel, **others}, "options")
        task = prepare(data, bounds=problem.bounds, options=options)
        fitted = teaching.fit_teacher(task, data, range(1), Run(options))
        return spec_of(fitted.prepared.stored, task.domain.bounds)

    name = "-".join([problem.name, kernel, *(f"{key}={value}" for key, value in others.items())])
    return dict(results.get(f"teachers/{name}", fit))


def spec_of(teacher: StoredTeacher, bounds: Floats) -> dict[str, Any]:
    assert isinstance(teacher, ExactTeacher | InducingTeacher)
    prior, data = teacher.prior, teacher.data
    spec = prior.model_dump(mode="json") | {"bounds": bounds.tolist()}
    if isinstance(data, Rows):
        noise = data.noise.tolist() if np.ptp(data.noise) else float(data.noise[0])
        rows = {"x": data.x.tolist(), "y": data.y.tolist(), "noise_variance": noise}
        return spec | rows | {"prediction_noise_variance": teacher.noise_variance}
    inducing = {name: getattr(data, name).tolist() for name in ("x", "mean", "covariance")}
    inducing |= {"whitened": True, "jitter": data.jitter / prior.output_scaling.scale**2}
    return spec | {"inducing": inducing, "noise_variance": teacher.noise_variance}


def posterior(spec: dict[str, Any]) -> KernelPosterior:
    return kernel_posterior_of(parse_spec(spec).teachers[0])


def kernel_posterior_of(teacher: object) -> KernelPosterior:
    assert isinstance(teacher, GPTeacher) and teacher.kernel_posterior is not None
    return teacher.kernel_posterior
