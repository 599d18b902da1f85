"""What it costs to compute all of a model in float32, its input included."""

import numpy as np

from distill.backends.graph import Graph
from distill.backends.numpy_ops import blocks
from distill.backends.onnx_session import compiled
from distill.backends.ops import Floats
from distill.errors import InvalidInput
from distill.exports.subject import Subject
from distill.posterior.units import Units, as_gaussian
from distill.students.targets import MOST_UNDER_HALF, Targets, variance_floor

_POINTS = 1_000  # Near the data, and again across the bounds.
_ADVICE = (
    "Float32 suits a teacher with some noise and inputs near their range's size. Try features "
    "'neural', or keep dtype 'float64' and a runtime that has true doubles"
)


def rounding_of(subject: Subject, graph: Graph) -> tuple[float, list[str]]:
    """The KL from the model to `graph`, and any warning. It is refused as a student would be."""
    options, x = subject.distillation.options, subject.points(_POINTS)
    means, variances = subject.moments(x)
    with np.errstate(all="ignore"):
        ours = _moments(graph, subject.as_given(x).astype(np.float32), variances, subject.units)
        kls, shares = [], []
        for j, prior in enumerate(subject.priors):
            floor = variance_floor(prior, x, means[:, j])
            model = Targets(x, means[:, j], variances[:, j] + floor, floor)
            mean, variance = (values[:, j] for values in ours)
            kls.append(model.kl(mean, variance).reshape(2, -1).mean(axis=1).max())
            shares.append(np.mean(model.std_ratio(variance) < 0.5))
    kl, share = float(np.max(kls)), float(np.max(shares))
    if not np.isfinite(kl):
        raise _refusal("its answers are not finite")
    if options.max_kl is not None and kl > options.max_kl:
        raise _refusal(f"its KL from the model is {kl:.2g}, above max_kl = {options.max_kl:g}")
    if options.max_kl is not None and share > MOST_UNDER_HALF:
        raise _refusal(f"its std is under half the model's at {share:.0%} of the points")
    warning = (
        f"in float32, the file's KL from the model is {kl:.2g}, above target_kl = "
        f"{options.target_kl:g}"
    )
    return kl, [warning] * (kl > options.target_kl)


def _moments(graph: Graph, x: Floats, variances: Floats, units: Units) -> tuple[Floats, Floats]:
    """The GP's, whatever the outputs are. A graph of the mean gets the model's `variances`."""
    run, parts = compiled(graph), []
    for rows in blocks(len(x), max(step.width for step in graph.steps)):
        named = dict(zip(graph.outputs, run(x[rows]), strict=True))
        finite = all(np.isfinite(values).all() for values in named.values())
        if "features" in named:
            features, weights, factor = named.values()
            mean = (features * weights).sum(axis=-1)
            variance = np.square(features.swapaxes(0, 1) @ factor).sum(axis=-1).T
        elif "variance" in named:
            mean, variance = as_gaussian(named["mean"], named["variance"], units.mask)
        else:
            mean, variance = named["mean"], variances[rows]
            mean = np.where(units.mask, np.log(mean, dtype=np.float64) - variance / 2, mean)
        parts.append((mean if finite else mean * np.nan, variance))
    columns = zip(*parts, strict=True)
    mean, variance = (np.concatenate(column, dtype=np.float64) for column in columns)
    return mean, variance


def _refusal(cause: str) -> InvalidInput:
    message = f"dtype: float32 is too coarse for this model: {cause}. {_ADVICE}"
    return InvalidInput(message, code="needs_float64")
