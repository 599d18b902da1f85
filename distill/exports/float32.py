"""Traces a model in float32 alone, its input included, and measures what that costs in accuracy."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from distill.backends.float_pairs import in_pairs
from distill.backends.graph import Graph
from distill.backends.numpy_ops import NUMPY, blocks
from distill.backends.onnx_session import compiled
from distill.backends.ops import Floats
from distill.backends.symbols import Op
from distill.backends.tracer import Tracer
from distill.errors import InvalidInput
from distill.exports.precision_check import with_precision_check
from distill.exports.source import ExportSource
from distill.likelihoods.outputs import Likelihoods
from distill.runtime.graphs import GraphName
from distill.students.targets import Targets, variance_floor

# A graph is measured at this many points near the data, as many across the bounds, and up to as
# many rows.
_POINTS = 1_000
# At one point, this KL is a std that is off by 1%, or a mean that is off by 1.4% of its std.
_NEGLIGIBLE_KL = 1e-4
# The default `target_kl` is always allowed, since a stricter one may be out of float32's reach.
_LEAST_ALLOWED_KL = 0.01
# Pairs take about 40 times the steps and 5 times the numbers, so larger graphs are not rewritten.
_MOST_STEPS_IN_PAIRS, _MOST_NUMBERS_IN_PAIRS = 3_000, 2**23
# On a bound, an output's variance is next to 0, so it counts as this share of the latent one.
_SATURATED = 1e-4
_ADVICE = (
    "Float32 keeps 7 digits of each input and output. Subtract any large offset from them, or keep "
    "dtype 'float64' and use a runtime that has true doubles"
)
# Rounding may halve the std at no more than this share of the points.
_MOST_UNDER_HALF = 0.01


@dataclass(frozen=True)
class Float32Graph:
    """A graph with its precision check, and its `kl` from the model.

    Attributes:
        pairs: whether it holds its inner values as pairs of float32.
    """

    graph: Graph
    pairs: bool
    kl: float
    warnings: list[str]


class _Rounding(NamedTuple):
    """How a graph's answers differ from the model's, for the worst output. NaN counts as infinite.

    Attributes:
        kl: the larger of the mean KLs near the data and across the bounds.
        worst_kl: the largest KL at any one point.
        share_under_half: the share of points at which its std is under half the model's.
    """

    kl: float
    worst_kl: float
    share_under_half: float


def float32_graph(source: ExportSource, name: GraphName) -> Float32Graph:
    """Trace the model in plain float32 if that is right at every point tried, and else in pairs.

    Raises:
        InvalidInput: if the graph is too far from the model even so.
    """

    def traced(dtype: type) -> Graph:
        xp = Tracer(len(source.inputs), np.float32, dtype)
        return with_precision_check(source.graph(xp, name, dtype="float32"))

    x, pairs = np.vstack([source.test_points(_POINTS), source.rows(_POINTS)]), False
    with np.errstate(all="ignore"):  # The measure finds whatever overflows.
        rounding = _rounding(source, graph := traced(np.float32), x)
        if rounding.worst_kl > _NEGLIGIBLE_KL and _suits_pairs(double := traced(np.float64)):
            finer = _rounding(source, paired := in_pairs(double), x)
            # Pairs are slower, and do not help where the rounding of x or y itself is the error.
            if 2 * finer.worst_kl < rounding.worst_kl:
                graph, rounding, pairs = paired, finer, True
    return Float32Graph(graph, pairs, rounding.kl, _judge(rounding, source))


def _suits_pairs(graph: Graph) -> bool:
    numbers = sum(step.detail.size for step in graph.steps if step.op is Op.CONSTANT)
    return len(graph.steps) <= _MOST_STEPS_IN_PAIRS and numbers <= _MOST_NUMBERS_IN_PAIRS


def _judge(rounding: _Rounding, source: ExportSource) -> list[str]:
    """Refuse a graph that is too coarse. If `max_kl` is null, return a warning instead."""
    options = source.state.distillation.options
    allowed = min(max(options.target_kl, _LEAST_ALLOWED_KL), options.max_kl or np.inf)
    finite = np.isfinite(rounding.worst_kl)
    if not finite:
        cause = "its answers are not finite"
    elif rounding.kl > allowed:
        cause = f"its KL from the model is {rounding.kl:.2g}, above {allowed:g}"
    elif (share := rounding.share_under_half) > _MOST_UNDER_HALF:
        cause = f"its std is under half the model's at {share:.0%} of the points"
    else:
        return []
    message = f"dtype: float32 is too coarse for this model: {cause}. {_ADVICE}"
    if finite and options.max_kl is None:
        return [message]
    raise InvalidInput(message, code="needs_float64")


def _rounding(source: ExportSource, graph: Graph, x: Floats) -> _Rounding:
    """Measure `graph` at `x`, which holds the source's test points and then its rows."""
    means, variances, _ = source.state.latent_runtime().run(x, precision="float64")
    ours = _moments(
        graph, source.as_given(x).astype(np.float32), means, variances, source.likelihoods
    )
    figures = []
    for j, prior in enumerate(source.priors):
        floor = variance_floor(prior, x, means[:, j])
        model = Targets(x, means[:, j], variances[:, j] + floor, floor)
        mean, variance = (values[:, j] for values in ours)
        kls, under_half = model.kl(mean, variance), model.std_ratio(variance) < 0.5
        averages = kls[: 2 * _POINTS].reshape(2, -1).mean(axis=1)
        figures.append([averages.max(), kls.max(), under_half.mean()])
    worst = np.max(figures, axis=0)
    return _Rounding(*np.where(np.isnan(worst), np.inf, worst).tolist())


def _moments(
    graph: Graph, x: Floats, means: Floats, variances: Floats, likelihoods: Likelihoods
) -> tuple[Floats, Floats]:
    """Run `graph`, and return latent moments that err as its own do, in stds and as a ratio.

    `means` and `variances` are the model's latent moments. A link cannot always be inverted, so
    the graph's errors are measured in the user's units, and then carried over to those.
    """
    run, parts = compiled(graph), []
    for rows in blocks(len(x), max(step.width for step in graph.steps)):
        named = dict(zip(graph.outputs, run(x[rows]), strict=True))
        finite = all(np.isfinite(values).all() for values in named.values())
        if "features" in named:
            features, weights, factor, _ = named.values()
            mean = (features * weights).sum(axis=-1)
            variance = np.square(features.swapaxes(0, 1) @ factor).sum(axis=-1).T
        else:
            true_mean, true_variance = likelihoods.moments(NUMPY, means[rows], variances[rows])
            floor = _SATURATED * variances[rows] * [one.is_censored for one in likelihoods]
            scale = variances[rows] / (true_variance + floor)
            mean = means[rows] + (named["mean"] - true_mean) * np.sqrt(scale)
            variance = (named.setdefault("variance", true_variance) + floor) * scale
        parts.append((mean if finite else mean * np.nan, variance))
    columns = zip(*parts, strict=True)
    mean, variance = (np.concatenate(column, dtype=np.float64) for column in columns)
    return mean, variance
