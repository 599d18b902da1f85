"""A neural student's starting point, and its weights as a flat list."""

import math
from dataclasses import replace

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats, Tensor
from distill.gp.prior import OutputScaling
from distill.options import Options
from distill.posterior.compact import FIRST_LOADING, CompactNetwork
from distill.posterior.layers import Layer
from distill.run import Run
from distill.students.compact.landmarks import moved_to, new_proximity
from distill.students.compact.student import RADIAL_UNITS_PER_WIDTH, RANK
from distill.students.coordinates import embedding_for
from distill.students.scorer import Scorer
from distill.students.targets import Targets

_LARGE_TEACHER = 2_000  # Beyond it there is more detail to learn, and speed to spare.
_FINE_TOLERANCE = 1e-3  # Of the output's std. A mean that must be closer needs more units.
_SMOOTHEST = 2.5  # The largest `nu` that the remainder's Matern kernel has.
_WIDENING_POINTS = 4_096  # Enough to settle one factor to a percent.
_MOST_RADIAL_WEIGHTS = 128  # Per unit of width, so that many inputs get fewer radial units.
_FIRST_GAIN, _HIDDEN_GAIN = 6.0, 2.0  # Times torch's default initial weights.


def new_network(scorer: Scorer, targets: Targets, run: Run) -> CompactNetwork:
    rng, options = run.rng("weights"), run.options
    thorough = options.effort == "thorough"
    # A mean that is off by this share of its range uses up the whole target.
    tolerance = targets.precision * math.sqrt(2 * options.target_kl)
    wide = thorough or scorer.teacher.size > _LARGE_TEACHER or tolerance < _FINE_TOLERANCE
    width = options.width or (128 if wide else 96)
    depth = options.depth or (4 if thorough else 3)
    embedding = embedding_for(scorer, targets.x)
    units = min(RADIAL_UNITS_PER_WIDTH * width, _MOST_RADIAL_WEIGHTS * width // embedding.width)
    proximity = new_proximity(scorer, embedding, max(units, 2), rng)

    def layer(fan_in: int, fan_out: int, gain: float = 1.0) -> Layer:
        limit = gain / math.sqrt(fan_in)
        return Layer(*(rng.uniform(-limit, limit, shape) for shape in ((fan_in, fan_out), fan_out)))

    first = layer(embedding.width + proximity.width, width, _FIRST_GAIN)
    first.weight[embedding.width :] *= 0.2
    head = layer(width, FIRST_LOADING + min(RANK, width))
    # The variance starts small, and mostly in the remainder.
    head.weight[:, 2:] *= 0.1
    head.bias[2:] *= 0.1
    head.bias[1] = -3.0
    return CompactNetwork(
        embedding,
        proximity,
        (first, *(layer(width, width, _HIDDEN_GAIN) for _ in range(depth - 1))),
        options.activation or "silu",
        head,
        np.ones(embedding.width),
        min(scorer.prior.kernel.smoothness, _SMOOTHEST),  # As rough as the teacher.
        OutputScaling(shift=float(targets.mean.mean()), scale=targets.scale),
    )


def continued(network: CompactNetwork, news: Floats) -> CompactNetwork:
    """The starting point after observations at the points `news`."""
    return replace(network, proximity=moved_to(network.proximity, network.embedding(NUMPY, news)))


def widened(network: CompactNetwork, targets: Targets) -> CompactNetwork:
    """With its covariance times the factor that minimises the marginal KL, if that is above 1.

    The joint KL answers imperfect correlations with a smaller variance, which is overconfident.
    """
    rows = np.flatnonzero(~np.isnan(targets.variance))[:_WIDENING_POINTS]
    ratio = np.mean(network.moments(targets.x[rows])[1] / targets.variance[rows])
    if not 0 < ratio < 1:
        return network
    # The output's scale multiplies the mean too, so the head's first column makes up for it.
    shrink = np.ones(len(network.head.bias))
    shrink[0] = math.sqrt(ratio)
    output = OutputScaling(shift=network.output.shift, scale=network.output.scale / shrink[0])
    head = ((part * shrink).astype(np.float32).astype(float) for part in network.head)  # As stored.
    return replace(network, head=Layer(*head), output=output)


def suits(network: CompactNetwork, options: Options) -> bool:
    """Whether training can go on from `network` under these options."""
    wanted = (options.width, options.depth, options.activation)
    actual = (network.size, len(network.hidden), network.activation)
    return all(ours in (None, theirs) for ours, theirs in zip(wanted, actual, strict=True))


def weights_of(network: CompactNetwork) -> list[Floats]:
    """What is trained. A bias is its layer's last row, so the two are preconditioned as one."""
    layers = (np.vstack(layer) for layer in (*network.hidden, network.head))
    return [*layers, network.closeness, np.hstack(network.proximity[2:])]


def with_weights(network: CompactNetwork, weights: list[Tensor]) -> CompactNetwork:
    *layers, closeness, radial = weights
    *hidden, head = (Layer(matrix[:-1], matrix[-1]) for matrix in layers)
    e = network.embedding.width
    proximity = network.proximity._replace(
        log_stretch=radial[:, :e], log_softness=radial[:, e : e + 1], log_mix=radial[:, e + 1 :]
    )
    return replace(
        network, proximity=proximity, hidden=tuple(hidden), head=head, closeness=closeness
    )
