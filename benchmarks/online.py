"""Learning online in a window: the time of a step, and how well a drifting plant is followed."""

import runpy
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
from threadpoolctl import threadpool_limits

import distill
from benchmarks import peers
from benchmarks.prediction import teacher
from benchmarks.problems import ripples
from benchmarks.results import Results, arguments, print_table
from benchmarks.timing import microseconds
from distill.backends.ops import Floats

_ROWS, _WINDOW, _HORIZON, _NOISE = 800, 200, 15, 0.02
_STEPS, _JUDGED_EVERY, _SOLVES = 600, 10, 8
_PARTS = ("drift", "steps", "solver")


class Plant(NamedTuple):
    """`residual(x, wear)` gives two outputs on the cube from -1 to 1. A new plant's wear is 0."""

    inputs: int
    residual: Callable[[Floats, float], Floats]


def _cart_pole(x: Floats, wear: float) -> Floats:
    """The accelerations that friction adds to a cart and its pole."""
    position, speed, angle, rate, _ = x.T * np.array([[1.5], [1.2], [0.4], [2.0], [8.0]])
    drag = (1 + 0.3 * np.sin(3 * position)) * (0.5 * speed + np.tanh(3 * speed))
    cart = -(1 + wear / 2) * drag / (1 + 0.2 * np.sin(angle) ** 2)
    return np.column_stack([cart, -2 * np.cos(angle) * cart - 0.2 * (1 + wear / 2) * rate])


def _reactor(x: Floats, wear: float) -> Floats:
    """A stirred tank's rates of change, as its catalyst ages and its cooling jacket fouls."""
    concentration, temperature, coolant = 0.6 + 0.4 * x[:, 0], 350 + 20 * x[:, 1], x[:, 2]
    reaction = np.exp(-0.3 * wear + 8750 * (1 / 350 - 1 / temperature)) * concentration
    cooling = (1 - 0.2 * wear) * (temperature - 300 - 15 * coolant) / 50
    return np.column_stack([1 - concentration - reaction, reaction - cooling])


PLANTS = {"cart-pole": Plant(5, _cart_pole), "reactor": Plant(3, _reactor)}
DRIFTS: dict[str, Callable[[int], float]] = {
    "none": lambda step: 0.0,
    "a step": lambda step: 1.0,
    "a ramp": lambda step: step / _STEPS * 2,
    "a step back": lambda step: float(step < _STEPS // 2),
}


def path(plant: Plant, count: int, seed: int) -> Floats:
    """A smooth path through the cube, as a controlled system takes."""
    rng = np.random.default_rng(seed)
    speeds, phases = rng.uniform(0.02, 0.2, (2, plant.inputs)), rng.uniform(0, 7, (2, plant.inputs))
    return np.asarray(np.sin(np.arange(count)[:, None, None] * speeds + phases).mean(axis=1))


def trained(name: str, results: Results) -> distill.Model:
    def train() -> bytes:
        plant, rng = PLANTS[name], np.random.default_rng(0)
        x = rng.uniform(-1, 1, (_ROWS, plant.inputs))
        data = distill.Dataset(x, plant.residual(x, 0) + rng.normal(0, _NOISE, (_ROWS, 2)))
        bounds = [[-1, 1]] * plant.inputs
        return distill.train(data, bounds, window=_WINDOW).to_bytes()

    return distill.Model.from_bytes(results.file(f"online/{name}.distill", train))


def following(model: distill.Model, plant: Plant, drift: str, seed: int) -> Floats:
    """The coverage and the squared error on the path ahead, with the window and by conditioning.

    Plain conditioning gets the same rows, and no discrepancy.
    """
    x, rng, wear = path(plant, _STEPS + _HORIZON, seed), np.random.default_rng(seed), DRIFTS[drift]
    scores = []
    for step in range(_STEPS):
        y = plant.residual(x[[step]], wear(step)) + rng.normal(0, _NOISE, 2)
        model = model.observe(x[[step]], y)
        if step >= _WINDOW and step % _JUDGED_EVERY == _JUDGED_EVERY - 1:
            ahead, state = x[step + 1 : step + 1 + _HORIZON], model._state
            truth, ours = plant.residual(ahead, wear(step + 1)), model.predict(ahead)
            plain = [
                one.posterior(state.pending).moments(ahead) for one in state.distillation.groups
            ]
            for mean, variance in ((ours.mean, ours.variance), np.transpose(plain, (1, 2, 0))):
                squares = (mean - truth) ** 2
                scores.append([np.mean(squares <= 4 * variance), squares.mean()])
    return np.asarray(np.reshape(scores, (-1, 2, 2)).mean(axis=0))


def drifting(results: Results, seeds: range) -> Iterator[list[str]]:
    for name, plant in PLANTS.items():
        model = trained(name, results)
        for drift in DRIFTS:
            ours, plain = np.mean([following(model, plant, drift, seed) for seed in seeds], axis=0)
            errors = f"{ours[1] ** 0.5:.4f}", f"**{(ours[1] / plain[1]) ** 0.5:.2f}**"
            yield [name, drift, f"**{ours[0]:.0%}**", f"{plain[0]:.0%}", *errors]


def timing(model: distill.Model, steps: int) -> list[str]:
    """A step is one observation and then predictions with gradients, on a slowly wearing plant."""
    plant, rng = PLANTS["cart-pole"], np.random.default_rng(0)
    x, seconds, memory = path(plant, steps + _HORIZON, 0), np.empty(steps), np.empty(steps)
    reference = partial(peers.with_sklearn(teacher(1_000)), ripples(1, seed=1)[0])
    process, references = psutil.Process(), []
    for step in range(steps):
        y = plant.residual(x[[step]], np.sin(step / 1000) ** 2) + rng.normal(0, _NOISE, 2)
        began = time.perf_counter()
        model = model.observe(x[[step]], y)
        model.predict(x[step : step + _HORIZON], gradient=True)
        seconds[step], memory[step] = time.perf_counter() - began, process.memory_info().rss
        if step % (steps // 10) == 0:
            references.append(microseconds({"it": reference}, seconds=0.05)["it"] / 1e6)
    seconds, memory, tenth = seconds[_WINDOW:], memory[_WINDOW:], (steps - _WINDOW) // 10
    median = np.median(seconds)
    return [
        " and ".join(f"{one.features}, m = {one.size}" for one in model.fidelity.outputs),
        f"{1e3 * median:.2f}",
        f"**{median / np.median(references):.1f}** ({seconds.mean() / np.median(references):.1f})",
        f"**{np.quantile(seconds, 0.99) / median:.2f}**",
        f"{np.median(seconds[-tenth:]) / np.median(seconds[:tenth]):.2f}",
        f"{(memory[-1] - memory[tenth]) / 1e6:+.1f}",
    ]


def solving(results: Results) -> Iterator[list[str]]:
    """The cart-pole of the example, in a closed loop that starts with a full window."""
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "casadi_mpc.py"))
    build, drive, horizon = example["Controller"], example["drive"], example["HORIZON"]
    file = results.file("online/example.distill", lambda: example["trained"]().to_bytes())
    fresh = distill.Model.from_bytes(file)
    size = len(fresh.parameters())
    native = fresh.as_casadi(parametric=True, native=True, points=horizon)
    full, log = drive(build(native, size), fresh, learns=True)
    yield ["Native and parametric, the whole run", *_milliseconds(log[:, -1]), ""]

    def snapshot(model: distill.Model) -> Callable[[Any, Any], Any]:
        function = model.as_casadi()
        return lambda points, _: function(points)

    others = {
        "Native and parametric": (native, full),
        "The plain CasADi expression": (snapshot(full), full),
        "The same, of a model without observations": (snapshot(fresh), fresh),
    }
    medians = []
    for name, (function, model) in others.items():
        seconds = drive(build(function, size), model, learns=False, steps=_SOLVES)[1][1:, -1]
        medians.append(np.median(seconds))
        yield [name, *_milliseconds(seconds), f"**{medians[-1] / medians[0]:.1f}**"]


def _milliseconds(seconds: Floats) -> list[str]:
    return [f"{1e3 * one:,.0f}" for one in np.quantile(seconds, [0.5, 0.99])]


def main() -> None:
    parser = arguments(__doc__, data=False)
    parser.add_argument("--steps", type=int, default=20_000, help="for the timing")
    parser.add_argument("--seeds", type=int, nargs=2, default=(10, 13), help="a range of paths")
    parser.add_argument("--parts", nargs="+", choices=_PARTS, default=_PARTS)
    given = parser.parse_args()
    warnings.simplefilter("ignore", distill.DistillWarning)
    results = given.results
    with threadpool_limits(1):
        if "drift" in given.parts:
            headings = ["Plant", "Drift", "Coverage", "Plain conditioning's", "RMSE", "Over its"]
            print_table(headings, drifting(results, range(*given.seeds)))
        if "steps" in given.parts:
            headings = ["Students", "Median, ms", "In scikit-learn's predictions (the mean)"]
            headings += ["p99 over median", "Last tenth over first", "Memory, MB"]
            print_table(headings, [timing(trained("cart-pole", results), given.steps)])
        if "solver" in given.parts:
            print_table(["Function", "Median, ms", "p99, ms", "Over native"], solving(results))


if __name__ == "__main__":
    main()
