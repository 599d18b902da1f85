"""The speed of `model.predict` with a neural student on 8 inputs, against the exact GP's."""

import tracemalloc
from collections.abc import Iterator
from functools import partial
from itertools import chain

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from threadpoolctl import threadpool_limits

import distill
from benchmarks import peers
from benchmarks.problems import ripples
from benchmarks.results import Results, arguments, nats, print_table
from benchmarks.timing import microseconds, time_ratios
from distill.backends.onnx_session import open_session
from distill.options import Features

_PEERS = (
    ("scikit-learn", peers.with_sklearn, 1_000),
    ("GPyTorch, `fast_pred_var`", peers.with_gpytorch, 1_000),
    ("skl2onnx", peers.with_skl2onnx, 1_000),
    ("NumPy with a cached factor", peers.with_numpy, 7_400),
)
_ROWS = (1_000, 7_400, 20_000)
_LARGE_CALLS = {1_000: (10_000, 100_000, 1_000_000), 7_400: (10_000, 100_000)}
_MATRIX = 1024


def teacher(rows: int) -> peers.RbfGP:
    return peers.RbfGP(*ripples(rows), lengthscale=2.0, variance=8.0, noise=0.02)


def student(rows: int, results: Results, features: Features = "neural") -> distill.Model:
    def train() -> bytes:
        return distill.train(teacher(rows).spec, features=features).to_bytes()

    return distill.Model.from_bytes(results.file(f"prediction/{rows}-{features}.distill", train))


def against_peers(results: Results) -> Iterator[list[str]]:
    x = ripples(1000, seed=1)[0]
    for name, build, rows in _PEERS:
        model, peer = student(rows, results), build(teacher(rows))
        ours, (mean, variance) = model.predict(x), peer(x)
        # Both must answer the same question.
        np.testing.assert_allclose(ours.mean.ravel(), mean.ravel(), atol=0.2)
        row = [name, f"{rows:,}", f"{np.median(np.sqrt(variance) / ours.std.ravel()):.2f}"]
        for points in (x[:1], x):
            times = microseconds(
                {"ours": partial(model.predict, points), "theirs": partial(peer, points)}, seconds=1
            )
            row += [f"{times['ours']:,.0f} / {times['theirs']:,.0f}"]
            row += [f"**{times['theirs'] / times['ours']:,.1f}**"]
        yield row


def by_rows(models: dict[int, distill.Model]) -> Iterator[list[str]]:
    x = ripples(1000, seed=1)[0]
    one, many = (
        microseconds({f"{rows}": partial(model.predict, points) for rows, model in models.items()})
        for points in (x[:1], x)
    )
    for rows, model in models.items():
        sizes = (f"{len(model.to_onnx(graph=g)) // 1000:,}" for g in ("predict", "gradient"))
        times = (f"{times[f'{rows}']:,.0f}" for times in (one, many))
        yield [f"{rows:,}", f"{model.fidelity.size}", nats(model.fidelity.kl_data), *times, *sizes]


def with_gradients(model: distill.Model) -> Iterator[list[str]]:
    for count in (1, 1000):
        x = ripples(count, seed=1)[0]
        calls = {"value": partial(model.predict, x)}
        calls["gradient"] = partial(model.predict, x, gradient=True)
        calls["float64"] = partial(model.predict, x, precision="float64")
        times = microseconds(calls)
        ratios = (f"{times[name] / times['value']:.1f}" for name in ("gradient", "float64"))
        yield [f"{count:,}", f"{times['value']:,.0f}", *ratios]


def large_calls(model: distill.Model, counts: tuple[int, ...]) -> Iterator[list[str]]:
    work, products = _operations_per_point(model), _matrix_products()
    times = microseconds(products, seconds=2)
    product = products[min(times, key=times.__getitem__)]
    for count in counts:
        x = ripples(count, seed=1)[0]
        calls = {str(threads): partial(model.predict, x, threads=threads) for threads in (1, 2)}
        times = microseconds(calls, seconds=1)
        shares = work * count / (2 * _MATRIX**3) / time_ratios(calls["1"], product)
        tracemalloc.start()
        model.predict(x, threads=1)
        memory = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        yield [
            f"{model.fidelity.size}",
            f"{count:,}",
            f"{times['1'] / count:.2f}",
            "{:.0%} ({:.0%} to {:.0%})".format(*np.quantile(shares, [0.5, 0.25, 0.75])),
            f"{times['1'] / times['2']:.2f}",
            f"{memory / count:.0f}",
        ]


def _operations_per_point(model: distill.Model) -> int:
    """Twice the weights of the network's float32 matrix products; all other work counts as none."""
    graph = onnx.load_from_string(model.to_onnx()).graph
    sizes = {
        tensor.name: int(np.prod(tensor.dims))
        for tensor in graph.initializer
        if tensor.data_type == onnx.TensorProto.FLOAT
    }
    products = (node for node in graph.node if node.op_type in ("Gemm", "MatMul"))
    return 2 * sum(sizes.get(node.input[1], 0) for node in products)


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
    results = arguments(__doc__, data=False).parse_args().results
    models = {rows: student(rows, results) for rows in _ROWS}
    torch.set_num_threads(1)
    with threadpool_limits(1):
        headings = ["Against", "n", "Its std over ours", "1 point, us", "Speed-up"]
        print_table([*headings, "1,000 points, us", "Speed-up"], against_peers(results))
        headings = ["Points", "Value, us", "With gradients, times", "In float64, times"]
        print_table(headings, with_gradients(models[1_000]))
        headings = ["Width", "Points", "us a point", "Share of the float32 rate (quartiles)"]
        headings += ["Speed-up on 2 threads", "Bytes a point"]
        calls = (large_calls(models[rows], counts) for rows, counts in _LARGE_CALLS.items())
        print_table(headings, chain.from_iterable(calls))
        headings = ["n", "Width", "`kl_data`", "1 point, us", "1,000 points, us"]
        print_table([*headings, "`predict` graph, kB", "`gradient` graph, kB"], by_rows(models))


if __name__ == "__main__":
    main()
