"""Checks the covariances of Gaussian inputs, and factorises them."""

import math
from typing import Any

import numpy as np

from distill import limits
from distill.backends.ops import Floats
from distill.data import counts, frames
from distill.data.inputs import Inputs
from distill.data.numbers import floats
from distill.domain.domain import Domain
from distill.errors import InvalidInput
from distill.records import brief

_FIELD = "input_covariance"

# Matrices are judged as correlations, so that the inputs' units do not matter. One that went
# through float32 is asymmetric or indefinite by less than this.
_ROUNDING = 1e-5
# This share of the largest variance, relative to the bounds, is added to each variance before
# dividing by it. A variance of 0 may then be off by the rounding of the others.
_LEAST_SCALE = 1e-10
_NO_EIGENVALUE = 1e-13  # A correlation matrix's eigenvalues under this are rounding of 0.


def covariance_roots(value: Any, shape: tuple[int, ...], domain: Domain) -> Floats:
    """Return `L` with `L L' = covariance`: one, or one for each point of the batch `shape`.

    The result is 1 x d x d or `prod(shape)` x d x d. An input that is certain has a row and a
    column of zeros. `L` is the symmetric root of the correlations, with its rows scaled back. That
    exists for a singular matrix too, and changes continuously with it.
    """
    covariance = _matrices(value, shape, domain.inputs)
    widths = np.where(domain.high > domain.low, domain.high - domain.low, 1.0)
    variances = covariance.diagonal(axis1=1, axis2=2)
    largest = np.abs(variances / widths**2).max(axis=1, keepdims=True)
    scales = np.sqrt(np.abs(variances) + _LEAST_SCALE * largest * widths**2)
    scales = np.where(scales > 0, scales, np.finfo(float).tiny ** 0.25)
    correlation = covariance / scales[:, :, None] / scales[:, None, :]
    if (is_skew := np.abs(correlation - correlation.mT) > _ROUNDING).any():
        point, *pair = np.argwhere(is_skew)[0]
        first, second = (brief(domain.inputs.names[i]) for i in pair)
        raise InvalidInput(
            f"{_name(point, covariance)}: must be symmetric, but its two entries for {first} and "
            f"{second} differ"
        )
    values, vectors = np.linalg.eigh((correlation + correlation.mT) / 2)
    if (is_indefinite := values[:, 0] < -_ROUNDING).any():
        point = is_indefinite.argmax()
        name = brief(domain.inputs.names[np.abs(vectors[point, :, 0]).argmax()])
        raise InvalidInput(
            f"{_name(point, covariance)}: is not positive semi-definite. Look at the input {name}: "
            "a variance is negative, or the correlations are larger than any can be"
        )
    for i in domain.inputs.categorical:
        if variances[:, i].any():
            raise InvalidInput(
                f"{_FIELD}: {brief(domain.inputs.names[i])} is categorical, so it cannot be "
                "Gaussian; give it a variance of 0"
            )
    roots = (vectors * np.sqrt(values * (values > _NO_EIGENVALUE))[:, None, :]) @ vectors.mT
    is_uncertain = variances > 0
    return np.asarray((scales * is_uncertain)[:, :, None] * roots * is_uncertain[:, None, :])


def covariance_in_order(value: Any, inputs: Inputs) -> Any:
    """Put a labelled matrix in the order of the inputs, and leave any other as it is."""
    is_labelled = frames.is_frame(value) and frames.labels(value) != list(range(len(inputs)))
    return _by_name(value, inputs) if is_labelled else value


def _matrices(value: Any, shape: tuple[int, ...], inputs: Inputs) -> Floats:
    d = len(inputs)
    value = covariance_in_order(value, inputs)
    rows = math.prod(counts.points_shape(value, d))
    limits.require(rows * d, limits.COVARIANCE_VALUES, f"numbers in {_FIELD}", "Send fewer points.")
    array = floats(value, _FIELD)
    if array.size == 1 == d or array.shape in ((d, d), (1, d, d)):
        return array.reshape(1, d, d)
    if array.shape not in ((*shape, d, d), (*shape[-1:], d, d)):
        hint = ". For independent inputs, put the variances on a diagonal" if array.ndim < 2 else ""
        raise InvalidInput(
            f"{_FIELD}: expected the shape {(d, d)}, or {(*shape, d, d)} with one matrix for each "
            f"point, got {array.shape}{hint}"
        )
    limits.require(math.prod(shape) * d * d, limits.COVARIANCE_VALUES, f"numbers in {_FIELD}")
    return np.broadcast_to(array, (*shape, d, d)).reshape(-1, d, d)


def _by_name(frame: Any, inputs: Inputs) -> Floats:
    """Read a labelled matrix, as `DataFrame.cov` gives. The inputs that it lacks are certain."""
    labels = frames.labels(frame)
    positions = [inputs.position(str(label), _FIELD) for label in labels]
    rows = frames.row_labels(frame)
    if len(set(positions)) < len(labels) or rows not in (None, labels, list(range(len(labels)))):
        raise InvalidInput(f"{_FIELD}: its rows and columns must name the same inputs, in order")
    given = floats([frames.column(frame, label) for label in labels], _FIELD)
    if given.shape != (len(labels), len(labels)):
        raise InvalidInput(f"{_FIELD}: expected as many rows as columns")
    matrix = np.zeros((len(inputs), len(inputs)))
    matrix[np.ix_(positions, positions)] = given
    return matrix


def _name(point: object, covariances: Floats) -> str:
    return f"{_FIELD}[{point}]" if len(covariances) > 1 else _FIELD
