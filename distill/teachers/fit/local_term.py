"""A rough term of the kernel that acts only around a step or a narrow peak.

A stationary kernel must choose between the feature and the rest of the function, and is
overconfident beside the feature either way. The term is a Matern kernel times an envelope that is
centred on the rows that show the feature.
"""

import math

import numpy as np
from scipy.spatial import KDTree

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.data.inputs import Inputs
from distill.gp import kernels as k
from distill.gp.scales import Envelope
from distill.teachers.measurements import Indices

_MOST_INPUTS = 3  # Along more inputs, rows are too far apart to outline a feature.
_LEAST_RELEVANCE = 0.1  # An input with under this share of the highest relevance does not count.
_ADJACENT = 4  # Two rows lie together if one is among this many nearest to the other.
_SAME_JUMP = 0.6  # A jump of this share of the highest belongs to the same step.
_NOTABLE = 2.5  # A row may show a feature if its error is this many stds.
_MOST_ROWS = 32  # At most this many of the worst rows are centres.
# The rows of a feature make at least this share of the squared errors. A smaller one is more often
# a matter of noise that varies.
_LEAST_SHARE = 0.15
# The envelope's log variance rises by this much towards a centre, which switches the term off
# elsewhere. It would rise by the second number if it were not capped, so it has a plateau.
_RISE, _UNCAPPED_RISE = 12.0, 18.0


def relevant_inputs(relevance: Floats) -> list[int]:
    """Return the inputs along which a feature is placed, or none if they are too many."""
    dims = np.flatnonzero(relevance > _LEAST_RELEVANCE * relevance.max()).tolist()
    return list(dims) if len(dims) <= _MOST_INPUTS else []


def feature_rows(z: Floats, size: Floats) -> Indices:
    """Return the rows with large errors that lie together, or none if those matter little.

    Args:
        z: the rows' relevant inputs, standardised.
        size: each row's leave-one-out error, in stds.
    """
    rows = np.argsort(-np.abs(size))[:_MOST_ROWS]
    rows = rows[np.abs(size[rows]) > _NOTABLE]
    distance = NUMPY.squared_distance(z[rows], z)
    distance[distance == 0] = np.inf  # Replicates that disagree show noise, not a feature.
    nearest = np.argsort(distance, axis=1)[:, :_ADJACENT]
    rows = rows[np.isin(nearest, rows).any(axis=1)]
    return rows if size[rows] @ size[rows] > _LEAST_SHARE * size @ size else rows[:0]


def along_the_step(z: Floats, y: Floats, features: Indices) -> Indices:
    """Return the `features`, and the rows that have a neighbour across a jump nearly as high.

    In several inputs a step is a curve, and only the rows closest to it have large errors.
    """
    nearest = KDTree(z).query(z, min(2 * z.shape[1] + 1, len(z)))[1]
    jump = np.abs(y[nearest] - y[:, None]).max(axis=1)
    rows = np.flatnonzero(jump > _SAME_JUMP * jump[features].max())
    return np.union1d(features, rows[np.argsort(-jump[rows])[: 2 * _MOST_ROWS]])


def with_local_term(
    kernel: k.Kernel, z: Floats, dims: list[int], centres: Indices, variance: float, inputs: Inputs
) -> k.Kernel:
    """Add the term to `kernel`, with this `variance` around the standardised `z[centres]`."""
    points = np.unique(z[:, dims], axis=0)
    own = np.unique(z[centres][:, dims], axis=0)
    gaps = np.sqrt(np.sort(NUMPY.squared_distance(own, points), axis=1))
    spacing = float(np.median(gaps[:, min(_ADJACENT, len(points) - 1)]))
    envelope = Envelope(
        variance=math.exp(-_RISE),
        dims=tuple(dims),
        lengthscale=(spacing,),
        centres=tuple(map(tuple, own.tolist())),
        weights=(_UNCAPPED_RISE,) * len(own),
        highest=_RISE,
    )
    rough = k.Matern(nu=0.5, dims=tuple(dims), lengthscale=(spacing,), variance=variance)
    return k.Sum(kernels=(kernel, k.Product(kernels=(rough, envelope)))).resolve(inputs, "kernel")


def is_correlated(kernel: k.Kernel) -> bool:
    """Return whether the fitted term reaches from row to row. If not, it only imitates noise."""
    rough, envelope = list(kernel.walk())[-2:]
    assert isinstance(rough, k.Matern) and isinstance(envelope, Envelope)
    return max(rough.lengthscale) > envelope.lengthscale[0] / 2
