"""A neural student's starting point, and its weights as torch parameters."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from distill.gp import kernels as k
from distill.gp.prior import OutputScaling
from distill.ops import Tensor
from distill.options import Options
from distill.posterior.embedding import Embedding
from distill.posterior.neural import Layer, NeuralPosterior
from distill.training.run import Run
from distill.training.targets import Targets, Teacher

_RANK = 64
_FIRST_LAYER_GAIN = 3.0


def architecture(options: Options) -> tuple[int, int]:
    """(width, depth)."""
    return options.width or 128, options.depth or (4 if options.effort == "thorough" else 3)


def new_network(teacher: Teacher, targets: Targets, run: Run) -> NeuralPosterior:
    rng, (width, depth) = run.rng("weights"), architecture(run.options)
    embedding = _embedding(teacher, targets)

    def layer(fan_in: int, fan_out: int, gain: float = 1.0) -> Layer:
        limit = gain / math.sqrt(fan_in)
        return Layer(*(rng.uniform(-limit, limit, shape) for shape in ((fan_in, fan_out), fan_out)))

    first = layer(embedding.width, width, _FIRST_LAYER_GAIN)
    head = layer(width, 2 + min(_RANK, width))
    head.weight[:, 2:] *= 0.1
    head.bias[2:] *= 0.1
    head.weight[:, 1] *= 4
    head.bias[1] = -3.0
    scale = math.sqrt(targets.mean.var() + targets.variance.mean())
    return NeuralPosterior(
        embedding,
        (first, *(layer(width, width) for _ in range(depth - 1))),
        run.options.activation or "silu",
        head,
        np.ones(embedding.width),
        _smoothness(teacher.prior.kernel),
        OutputScaling(shift=float(targets.mean.mean()), scale=scale),
    )


def suits(network: NeuralPosterior, options: Options) -> bool:
    """Whether training can go on from `network` under these options."""
    wanted = (options.width, options.depth, options.activation)
    actual = (network.size, len(network.hidden), network.activation)
    return all(ours in (None, theirs) for ours, theirs in zip(wanted, actual, strict=True))


def weights_of(network: NeuralPosterior) -> list[Tensor]:
    return [
        *(part for layer in (*network.hidden, network.head) for part in layer),
        network.closeness,
    ]


def map_weights(network: NeuralPosterior, change: Callable[[Tensor], Tensor]) -> NeuralPosterior:
    return with_weights(network, [change(weight) for weight in weights_of(network)])


def with_weights(network: NeuralPosterior, weights: list[Tensor]) -> NeuralPosterior:
    *hidden, head = (Layer(*weights[i : i + 2]) for i in range(0, len(weights) - 1, 2))
    return replace(network, hidden=tuple(hidden), head=head, closeness=weights[-1])


def _embedding(teacher: Teacher, targets: Targets) -> Embedding:
    """Inputs to which the teacher is less sensitive are scaled down, so they start out quiet."""
    sampler, prior = teacher.sampler, teacher.prior
    spread, sensitivity = targets.x.std(axis=0), sampler.sensitivity
    factor = np.zeros(len(spread))
    np.divide(sensitivity, spread * sensitivity.max(), out=factor, where=sensitivity > 0)
    periods = {
        (i, abs(period * prior.input_scaling.scale[i]))
        for node in prior.kernel.walk()
        if isinstance(node, k.Periodic)
        for i, period in zip(node.positions, node.period, strict=True)
    }
    inputs = sampler.box.inputs
    return Embedding(
        shift=tuple(targets.x.mean(axis=0).tolist()),
        factor=tuple(factor.tolist()),
        periods=tuple(sorted(periods)),
        levels=tuple((i, inputs.level_counts[i]) for i in inputs.categorical),
    )


def _smoothness(kernel: k.Kernel) -> float:
    """The remainder is as rough as the roughest part of the teacher."""
    return min((node.nu for node in kernel.walk() if isinstance(node, k.Matern)), default=2.5)
