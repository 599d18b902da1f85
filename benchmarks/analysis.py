"""Uncertain inputs, paired draws, Sobol indices and the FMU, each against its reference."""

import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import fmpy
import numpy as np
from scipy import special, stats

import distill
from benchmarks.analysis_problems import FUNCTIONS, true_indices
from benchmarks.problems import posterior, spec_of
from benchmarks.results import Results, arguments, print_table
from distill.backends.ops import Floats
from distill.options import Features

_ROWS = {"Ishigami": 300, "Sobol's g": 1_000, "Borehole": 300, "Cart-pole": 800}
_NETWORKS, _ROWS_OF_NETWORKS = "Cart-pole, networks", 300
_FEW_ROWS, _SEEDS_OF_FEW_ROWS = 30, 20
_CASES, _REFERENCE_POINTS = 24, 4_096
_STDS = (0.02, 0.05, 0.1)  # Each input's std, as a share of its bounds, in a third of the cases.
_ALLOWED, _TRIALS, _PASSING = 0.05, 200, 0.95
_PARTICLES = 100

Row = list[object]


def model_of(
    name: str, rows: int, seed: int, results: Results, features: Features = "auto"
) -> distill.Model:
    def train() -> bytes:
        function, d = FUNCTIONS[name]
        x = np.random.default_rng(seed).random((rows, d))
        if rows == _FEW_ROWS:
            return distill.train(distill.Dataset(x, function(x)), [[0, 1]] * d).to_bytes()
        data = distill.Dataset(x, function(x), log=[])
        return distill.train(data, [[0, 1]] * d, effort="fast", features=features).to_bytes()

    kept = f"analysis/{name}-{rows}-{seed}{'' if features == 'auto' else features}.distill"
    return distill.Model.from_bytes(results.file(kept, train))


def seconds(call: Callable[[], object], repeats: int = 5) -> float:
    """Return the median CPU time, after one call that is not counted."""
    call()
    times = []
    for _ in range(repeats):
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return float(np.median(times))


def uncertain_inputs(model: distill.Model) -> Row:
    d, rng = len(model.input_names), np.random.default_rng(1)
    teachers = model._state.distillation.output_teachers
    exact = [posterior(spec_of(teacher, model.bounds)) for teacher in teachers]

    def moments(x: Floats) -> Floats:
        return np.array([one.moments(x) for one in exact]).T  # N x 2 x p

    def std(at: Floats) -> Floats:
        return np.asarray(np.sqrt(at[..., 0, :].var(axis=-2) + at[..., 1, :].mean(axis=-2)))

    centres, mixing = rng.uniform(0.25, 0.75, (_CASES, d)), rng.normal(size=(_CASES, d, d))
    roots = mixing / np.linalg.norm(mixing, axis=2, keepdims=True)
    roots *= np.resize(_STDS, _CASES)[:, None, None]
    z = special.ndtri(stats.qmc.Sobol(d, seed=1).random(_REFERENCE_POINTS))
    at = np.array([moments(x + z @ root.T) for x, root in zip(centres, roots, strict=True)])
    covariances, truth = roots @ roots.mT, std(at)
    ours = model.predict(centres, input_covariance=covariances).std
    plain = model.predict(centres, gradient=True)
    assert plain.mean_gradient is not None
    linear = np.sqrt(plain.variance + np.square(plain.mean_gradient @ roots).sum(axis=2))

    def passes(count: int) -> bool:
        trials = (at[:, rng.integers(_REFERENCE_POINTS, size=count)] for _ in range(_TRIALS))
        within = np.array([np.abs(std(one) / truth - 1) <= _ALLOWED for one in trials])
        return bool(within.mean(axis=0).min() >= _PASSING)

    count = next(n for n in (round(500 * 1.25**k) for k in range(30)) if passes(n))
    sampled = seconds(lambda: std(moments(centres[0] + rng.normal(size=(count, d)) @ roots[0].T)))
    own = seconds(lambda: model.predict(centres[0], input_covariance=covariances[0]), 25)
    errors = (f"{np.abs(one / truth - 1).max():.1%}" for one in (ours, linear))
    return [d, *errors, f"{1e3 * own:.2f} ms", f"{count:,}", f"{sampled / own:.0f}"]


def paired_draws(model: distill.Model) -> Row:
    x = np.random.default_rng(1).random((_PARTICLES, len(model.input_names)))
    seeds = iter(range(1, 100))
    times = (
        seconds(lambda: model.sample(x, count=_PARTICLES), 1),
        seconds(lambda: model.sample(x, seed=next(seeds), paired=True), 1),
        seconds(lambda: model.sample(x, paired=True), 15),
    )
    students = ", ".join(output.features for output in model.fidelity.outputs)
    return [students, *(f"{1e3 * one:,.0f} ms" for one in times)]


def sobol_indices(model: distill.Model, truth: Floats) -> Row:
    found = model.sensitivity()
    errors = np.abs(np.vstack([found["first"], found["total"]]) - truth).max(axis=1)
    return [*(f"{one:.3f}" for one in errors), f"{seconds(model.sensitivity, 1):.2f} s"]


def coverage(results: Results, truths: dict[str, Floats]) -> Iterator[Row]:
    for name, truth in truths.items():
        models = (model_of(name, _FEW_ROWS, seed, results) for seed in range(_SEEDS_OF_FEW_ROWS))
        found = [model.sensitivity() for model in models]
        ends = np.array([[one["first_interval"][0], one["total_interval"][0]] for one in found])
        holds = (ends[..., 0] <= truth) & (truth <= ends[..., 1])
        shares = (f"{one:.0%}" for one in holds.mean(axis=(0, 2)))
        yield [name, *shares, f"{np.diff(ends).mean():.2f}"]


def fmu(model: distill.Model) -> Row:
    times = np.linspace(0, 1, 101)
    x = 0.5 + 0.4 * np.sin(np.outer(times, np.arange(3, 3 + len(model.input_names))))
    signals = np.rec.fromarrays([times, *x.T], [(n, float) for n in ("time", *model.input_names)])
    expected, worst = model.predict(x, precision="float64"), 0.0
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.fmu")
        model.export_fmu(path, binaries="linux64")
        for interface in ("ModelExchange", "CoSimulation"):
            result = fmpy.simulate_fmu(
                str(path), fmi_type=interface, input=signals, output_interval=times[1]
            )
            # A co-simulation holds each input until the end of its step.
            late = int(interface == "CoSimulation")
            rows = np.searchsorted(result["time"], times[late:] - 1e-9)
            for j, name in enumerate(model.output_names):
                mean, std = expected.mean[: len(rows), j], expected.std[: len(rows), j]
                errors = [result[name][rows] - mean, result[f"{name}_std"][rows] - std]
                worst = max(worst, np.abs(errors / std).max())
    return [f"{worst:.0e}"]


def main() -> None:
    parser = arguments(__doc__, data=False)
    parts = ("inputs", "draws", "indices", "coverage", "fmu")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    given = parser.parse_args()
    warnings.simplefilter("ignore", distill.DistillWarning)
    models = {name: model_of(name, rows, 0, given.results) for name, rows in _ROWS.items()}
    models[_NETWORKS] = model_of("Cart-pole", _ROWS_OF_NETWORKS, 0, given.results, "neural")
    truths = {
        name: np.array(given.results.get(f"analysis/{name}", partial(_listed_indices, name)))
        for name in FUNCTIONS
        if name != "Cart-pole"
    }

    def table(headings: list[str], row: Callable[[str], Row], names: list[str]) -> None:
        rows = (
            [f"{name}, {_ROWS.get(name, _ROWS_OF_NETWORKS):,} rows", *row(name)] for name in names
        )
        print_table(["Problem", *headings], rows)

    if "inputs" in given.parts:
        headings = ["Inputs", "Largest error", "Linearised", "Time", "Samples", "Speed-up"]
        table(headings, lambda name: uncertain_inputs(models[name]), list(models))
    if "draws" in given.parts:
        headings = ["Students", "Unpaired", "Paired, first step", "Later steps"]
        table(headings, lambda name: paired_draws(models[name]), list(models))
    if "indices" in given.parts:
        headings = ["Largest error, first-order", "Total", "Time"]
        known = [name for name in models if name in truths]
        table(headings, lambda name: sobol_indices(models[name], truths[name]), known)
    if "coverage" in given.parts:
        headings = ["Function", "First-order intervals that hold", "Total", "Mean width"]
        print_table(headings, coverage(given.results, truths))
    if "fmu" in given.parts:
        table(["Largest error of the FMU, in stds"], lambda name: fmu(models[name]), list(models))


def _listed_indices(name: str) -> object:
    return true_indices(name).tolist()


if __name__ == "__main__":
    main()
