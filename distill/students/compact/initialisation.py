"""Initialises a compact network, and converts its weights to and from a flat list."""

import math
from dataclasses import replace

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats, Tensor
from distill.gp.prior import OutputScaling
from distill.nn.layers import Layer
from distill.options import Options
from distill.posterior.compact_network import FIRST_LOADING, CompactNetwork
from distill.run import Run
from distill.students.compact.centres import move_centres, new_radial_features
from distill.students.compact.student import CENTRES_PER_WIDTH, RANK
from distill.students.coordinates import embedding_for
from distill.students.oracle import TeacherOracle
from distill.students.targets import Targets

# A teacher with more rows has more detail to learn, so its network is wider.
_LARGE_TEACHER = 2_000
_FINE_TOLERANCE = 1e-3  # So is one whose mean must be within this share of the output's std.
_SMOOTHEST = 2.5  # This is the largest `nu` that the remainder's Matern kernel has.
_CALIBRATION_POINTS = 4_096  # This many points settle the calibration factor to a percent.
# The centres hold at most this many numbers for each unit of width, so many inputs mean fewer
# centres.
_MOST_RADIAL_WEIGHTS = 128
# Initial weights are these multiples of torch's, in the first layer and in the others.
_FIRST_GAIN, _HIDDEN_GAIN = 6.0, 2.0


def new_network(oracle: TeacherOracle, targets: Targets, run: Run) -> CompactNetwork:
    rng, options = run.rng("weights"), run.options
    thorough = options.effort == "thorough"
    # A mean that is off by this share of its range uses up the whole target.
    tolerance = targets.precision * math.sqrt(2 * options.target_kl)
    wide = thorough or oracle.teacher.size > _LARGE_TEACHER or tolerance < _FINE_TOLERANCE
    width = options.width or (128 if wide else 96)
    depth = options.depth or (4 if thorough else 3)
    embedding = embedding_for(oracle, targets.x)
    centres = min(CENTRES_PER_WIDTH * width, _MOST_RADIAL_WEIGHTS * width // embedding.width)
    radial = new_radial_features(oracle, embedding, max(centres, 2), rng)

    def layer(fan_in: int, fan_out: int, gain: float = 1.0) -> Layer:
        limit = gain / math.sqrt(fan_in)
        return Layer(*(rng.uniform(-limit, limit, shape) for shape in ((fan_in, fan_out), fan_out)))

    first = layer(embedding.width + radial.width, width, _FIRST_GAIN)
    first.weight[embedding.width :] *= 0.2
    head = layer(width, FIRST_LOADING + min(RANK, width))
    # The variance starts small, and mostly in the remainder.
    head.weight[:, 2:] *= 0.1
    head.bias[2:] *= 0.1
    head.bias[1] = -3.0
    return CompactNetwork(
        embedding,
        radial,
        (first, *(layer(width, width, _HIDDEN_GAIN) for _ in range(depth - 1))),
        options.activation or "silu",
        head,
        np.ones(embedding.width),
        min(oracle.prior.kernel.smoothness, _SMOOTHEST),
        OutputScaling(shift=float(targets.mean.mean()), scale=targets.scale),
    )


def warm_start(network: CompactNetwork, new_points: Floats) -> CompactNetwork:
    """Return the network to start from, after observations at `new_points`."""
    return replace(
        network, radial=move_centres(network.radial, network.embedding(NUMPY, new_points))
    )


def calibrate_variance(network: CompactNetwork, targets: Targets) -> CompactNetwork:
    """Scale the covariance up by the factor that minimises the marginal KL, if that is above 1.

    The joint KL compensates for imperfect correlations by a smaller variance, which is
    overconfident.
    """
    rows = np.flatnonzero(~np.isnan(targets.variance))[:_CALIBRATION_POINTS]
    ratio = np.mean(network.moments(targets.x[rows])[1] / targets.variance[rows])
    if not 0 < ratio < 1:
        return network
    # The output's scale multiplies the mean too, so the head's first column makes up for it.
    shrink = np.ones(len(network.head.bias))
    shrink[0] = math.sqrt(ratio)
    output = OutputScaling(shift=network.output.shift, scale=network.output.scale / shrink[0])
    head = ((part * shrink).astype(np.float32).astype(float) for part in network.head)
    return replace(network, head=Layer(*head), output=output)


def suits(network: CompactNetwork, options: Options) -> bool:
    """Return whether training can continue from `network` under these options."""
    wanted = (options.width, options.depth, options.activation)
    actual = (network.size, len(network.hidden), network.activation)
    return all(ours in (None, theirs) for ours, theirs in zip(wanted, actual, strict=True))


def weights_of(network: CompactNetwork) -> list[Floats]:
    """List the trained arrays.

    A bias is its layer's last row, so they are preconditioned as one.
    """
    layers = (np.vstack(layer) for layer in (*network.hidden, network.head))
    return [*layers, network.closeness, np.hstack(network.radial[2:])]


def with_weights(network: CompactNetwork, weights: list[Tensor]) -> CompactNetwork:
    *layers, closeness, radial = weights
    *hidden, head = (Layer(matrix[:-1], matrix[-1]) for matrix in layers)
    e = network.embedding.width
    radial = network.radial._replace(
        log_stretch=radial[:, :e], log_softness=radial[:, e : e + 1], log_mix=radial[:, e + 1 :]
    )
    return replace(network, radial=radial, hidden=tuple(hidden), head=head, closeness=closeness)
