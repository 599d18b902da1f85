"""The speed of `model.predict`, against the exact GP's and against the machine's limits."""

import tracemalloc
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import count, product
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from threadpoolctl import threadpool_limits

import distill
from benchmarks import compiled_peers, peers
from benchmarks.problems import kernel_posterior_of, ripples
from benchmarks.results import Results, arguments, print_table
from benchmarks.timing import microseconds, time_ratios
from distill.backends.fusion import FusingTracer, unfused
from distill.backends.graph import Graph
from distill.backends.native.crossover import most_points
from distill.backends.native.lowering import Program
from distill.backends.onnx_session import compiled, open_session
from distill.backends.ops import Floats
from distill.backends.symbols import Op
from distill.options import Features
from distill.pipeline.state import ModelState
from distill.runtime.graphs import Interface, trace
from distill.students.kernel import KernelStudent

_PEERS = (
    ("scikit-learn", peers.with_sklearn, 1_000),
    ("GPyTorch, `fast_pred_var`", peers.with_gpytorch, 1_000),
    ("skl2onnx", peers.with_skl2onnx, 1_000),
    ("egobox", compiled_peers.with_egobox, 1_000),
    ("libKriging", compiled_peers.with_libkriging, 1_000),
    ("NumPy with a cached factor", peers.with_numpy, 7_400),
)
_LARGE_CALL, _MATRIX, _OUTPUTS = 100_000, 1024, 200
_LOOP = 10  # Observations, after which a network is distilled again.


def teacher(rows: int) -> peers.RbfGP:
    return peers.RbfGP(*ripples(rows), lengthscale=2.0, variance=8.0, noise=0.02)


def student(rows: int, results: Results, features: Features = "neural") -> distill.Model:
    def train() -> bytes:
        return distill.train(teacher(rows).spec, features=features).to_bytes()

    return distill.Model.from_bytes(results.file(f"prediction/{rows}-{features}.distill", train))


def of_concrete(data: Path, results: Results) -> tuple[distill.Model, distill.Model]:
    """The default model, and its teacher kept whole."""

    def train() -> bytes:
        with warnings.catch_warnings(action="ignore", category=distill.DistillWarning):
            return distill.train(distill.read_table(data / "concrete.csv")).to_bytes()

    model = distill.Model.from_bytes(results.file("prediction/concrete.distill", train))
    own = model._state.distillation
    gp = kernel_posterior_of(own.output_teachers[0])
    assert gp is not None
    whole = replace(own, groups=(replace(own.groups[0], student=KernelStudent(gp)),))
    return model, distill.Model(ModelState(whole, model._state.observations))


def sharing_a_kernel(results: Results) -> Iterator[list[str]]:
    """One point's time for many outputs that share a kernel, over that for the first alone."""
    x = ripples(1_000)[0]
    rng = np.random.default_rng(0)
    directions, phases = rng.normal(size=(8, _OUTPUTS)) / 2, rng.uniform(0, 6, _OUTPUTS)
    y = np.sin(x @ directions + phases) + 0.05 * rng.standard_normal((len(x), _OUTPUTS))

    def trained(p: int) -> distill.Model:
        def train() -> bytes:
            data = distill.Dataset(x, y[:, :p], log=[])
            return distill.train(data, kernel="rbf", shared_kernel=p > 1).to_bytes()

        return distill.Model.from_bytes(results.file(f"prediction/shared-{p}.distill", train))

    one, many = trained(1), trained(_OUTPUTS)
    for size in (1, 1000):
        times = microseconds(
            {"one": partial(one.predict, x[:size]), "many": partial(many.predict, x[:size])}
        )
        yield [
            f"{size:,}",
            *(f"{t:,.1f}" for t in times.values()),
            f"**{times['many'] / times['one']:.1f}**",
        ]


def against_peers(
    concrete: distill.Model, whole: distill.Model, results: Results
) -> Iterator[list[str]]:
    x = ripples(1000, seed=1)[0]
    for name, build, rows in _PEERS:
        yield [name, f"{rows:,}", *_beside(student(rows, results), build(teacher(rows)), x)]
    exact = _as_a_peer(student(1_000, results, "kernel"))
    yield ["The exact GP in our runtime", "1,000", *_beside(student(1_000, results), exact, x)]
    gp = kernel_posterior_of(concrete._state.distillation.output_teachers[0])
    assert gp is not None
    x, rows = _uniform(concrete, 1000), gp.size
    yield ["concrete.csv: NumPy", f"{rows:,}", *_beside(concrete, peers.in_numpy(gp), x)]
    yield ["concrete.csv: our runtime", f"{rows:,}", *_beside(concrete, _as_a_peer(whole), x)]


def _as_a_peer(model: distill.Model) -> peers.Predictor:
    def predict(x: Floats) -> tuple[Floats, Floats]:
        answer = model.predict(x)
        return answer.mean, answer.variance

    return predict


def _beside(model: distill.Model, peer: peers.Predictor, x: Floats) -> list[str]:
    ours, (mean, variance) = model.predict(x), peer(x)
    # Both must answer the same question.
    assert np.median(np.abs(ours.mean.ravel() - mean.ravel()) / ours.std.ravel()) < 0.5
    row = [f"{np.median(np.sqrt(variance.ravel()) / ours.std.ravel()):.2f}"]
    for points in (x[:1], x):
        times = microseconds(
            {"ours": partial(model.predict, points), "theirs": partial(peer, points)}, seconds=2
        )
        row += [f"{times['ours']:,.1f} / {times['theirs']:,.0f}"]
        row += [f"**{times['theirs'] / times['ours']:,.1f}**"]
    return row


def in_a_loop(models: dict[str, distill.Model]) -> Iterator[list[str]]:
    """In scikit-learn's predictions at 1,000 rows."""
    reference = partial(peers.with_sklearn(teacher(1_000)), ripples(1, seed=1)[0])
    for name, model in models.items():
        x = _uniform(model, _LOOP + 1)
        y, seeds = model.predict(x).mean, count(1)

        def loop(model: distill.Model = model, x: Floats = x, y: Floats = y) -> None:
            for i in range(_LOOP):
                model = model.observe(x[i], y[i])
                model.predict(x[-1], gradient=True)

        def anew(model: distill.Model = model, x: Floats = x, seeds: Iterator[int] = seeds) -> None:
            model.sample(x[0], seed=next(seeds))

        calls: dict[str, Callable[[], object]] = {
            "observe": loop,
            "again": partial(model.sample, x[0]),
            "anew": anew,
        }
        times = microseconds({**calls, "reference": reference}, seconds=1)
        times["observe"] /= _LOOP
        yield [name, *(f"{times[call] / times['reference']:.2f}" for call in calls)]


def other_questions(models: dict[str, distill.Model]) -> Iterator[list[str]]:
    for (name, model), size in product(models.items(), (1, 1000)):
        x = _uniform(model, size)
        graph, predict = _graph(model), partial(model.predict, x)
        calls = {
            "gradient": partial(predict, gradient=True),
            "mean": partial(predict, variance=False),
            "float64": partial(predict, precision="float64"),
        }
        others = {"native": Program(graph).given(), "onnx": compiled(unfused(graph))}
        times = microseconds(
            {"value": predict, **calls, **{key: partial(run, x) for key, run in others.items()}}
        )
        ratios = (f"{times[call] / times['value']:.2f}" for call in calls)
        chosen = "native" if size <= most_points(graph) else "ONNX Runtime"
        between = f"{times['onnx'] / times['native']:.2f}"
        yield [name, f"{size:,}", f"{times['value']:,.1f}", *ratios, between, chosen]


def against_the_machine(models: dict[str, distill.Model]) -> Iterator[list[str]]:
    """One point is bound by reading the weights, and many by multiplying them."""
    products = _matrix_products()
    times = microseconds(products, seconds=2)
    fastest = products[min(times, key=times.__getitem__)]
    for name, model in models.items():
        x = _uniform(model, _LARGE_CALL)
        work, weights = _in_float32(_graph(model))
        calls = {str(threads): partial(model.predict, x, threads=threads) for threads in (1, 2)}
        times = microseconds(calls, seconds=1)
        share = np.median(work * len(x) / _MATRIX**3 / time_ratios(calls["1"], fastest, seconds=5))
        tracemalloc.start()
        model.predict(x, threads=1)
        memory = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        yield [
            name,
            f"{4 * weights // 1000:,}",
            f"{_share_of_reading(model, x[:1], weights):.0%}",
            f"{times['1'] / len(x):.2f}",
            f"{share:.0%}",
            f"{times['1'] / times['2']:.2f}",
            f"{memory / len(x):.0f}",
        ]


def _share_of_reading(model: distill.Model, x: Floats, weights: int) -> float:
    """BLAS's time for a vector times so many float32 weights, less an empty call's, over ours."""
    matrices = {"all": (weights // _MATRIX, _MATRIX), "none": (1, 1)}
    calls = {
        name: partial(np.dot, np.ones(shape, np.float32), np.ones(shape[1], np.float32))
        for name, shape in matrices.items()
    }
    times = microseconds({**calls, "ours": partial(model.predict, x)})
    return (times["all"] - times["none"]) / times["ours"]


def _uniform(model: distill.Model, size: int) -> Floats:
    low, high = model.bounds.T
    return np.random.default_rng(1).uniform(low, high, (size, len(low)))


def _graph(model: distill.Model) -> Graph:
    xp, box = (
        FusingTracer(len(model.bounds), np.float32),
        model._state.distillation.domain.transformed,
    )
    return trace(xp, model._state.posteriors, Interface(box), "predict", inside=True)


def _in_float32(graph: Graph) -> tuple[int, int]:
    """The products' multiply-adds, and their weights. One in float64 counts twice."""
    steps = [step for step in graph.steps if step.op in (Op.PRODUCT, Op.TRIANGULAR)]
    sizes = {
        step.operands[1]: graph.steps[step.operands[1]].detail.nbytes
        // (4 if step.op is Op.PRODUCT else 8)
        for step in steps
    }
    return sum(sizes[step.operands[1]] for step in steps), sum(sizes.values())


def _matrix_products() -> dict[str, partial[object]]:
    """A large float32 product in each library here. The fastest sets the machine's rate."""
    matrix = np.random.default_rng(0).random((_MATRIX, _MATRIX), np.float32)
    x, y = (helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, matrix.shape) for n in "xy")
    node, weight = (
        helper.make_node("MatMul", ["x", "w"], ["y"]),
        numpy_helper.from_array(matrix, "w"),
    )
    graph = helper.make_model(
        helper.make_graph([node], "product", [x], [y], [weight]),
        opset_imports=[helper.make_opsetid("", 17)],
        ir_version=8,
    )
    tensor = torch.from_numpy(matrix)
    return {
        "numpy": partial(np.matmul, matrix, matrix.copy()),
        "torch": partial(torch.matmul, tensor, tensor),
        "onnxruntime": partial(open_session(graph.SerializeToString()).run, None, {"x": matrix}),
    }


def main() -> None:
    given = arguments(__doc__).parse_args()
    concrete, whole = of_concrete(given.data, given.results)
    networks = {"1,000 rows": student(1_000, given.results), "concrete.csv": concrete}
    models = networks | {"Whole": student(1_000, given.results, "kernel")}
    torch.set_num_threads(1)
    with threadpool_limits(1):
        headings = ["Against", "n", "Its std over ours", "1 point, us", "Speed-up"]
        headings += ["1,000 points, us", "Speed-up"]
        print_table(headings, against_peers(concrete, whole, given.results))
        headings = ["Student", "Points", "Value, us", "With gradients", "Mean alone", "In float64"]
        print_table([*headings, "ONNX Runtime over native", "Chosen"], other_questions(models))
        headings = ["Points", "One output, us", f"{_OUTPUTS} outputs, us", "Ratio"]
        print_table(headings, sharing_a_kernel(given.results))
        headings = ["Student", "`observe`, then gradients", "A draw, again", "A new draw"]
        print_table(headings, in_a_loop(models))
        headings = ["Student", "Weights, kB", "One point: share of the limit", "Batch, us a point"]
        headings += ["Batch: share of the limit", "Speed-up on 2 threads", "Bytes a point"]
        print_table(headings, against_the_machine(models))


if __name__ == "__main__":
    main()
