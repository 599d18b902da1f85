"""Kernels with more structure than one family has. A fit tries them from its best simple kernel."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from distill.data.inputs import Inputs
from distill.gp import kernels as k
from distill.gp.scales import Coregion
from distill.teachers.fit.evidence import Hyperparameters, Standardised
from distill.teachers.fit.families import MOST_INPUTS_FOR_A_FINE_START, with_levels

# A second term starts with the first lengthscale, or with the second where inputs are few and rows
# are closer.
_SECOND_TERM = (0.5, 0.1)
# A second term must gain this many nats a row, and the next number in all. Smaller gains did not
# hold up in cross-validation.
_GAIN_A_ROW, _LEAST_GAIN = 0.05, 10.0
_ROWS_PER_PARAMETER = 10  # With fewer rows for each parameter, a second term fits the noise.
_MOST_ROWS_FOR_TWO_TERMS = 1_024  # Beyond this many rows, a second term doubles a fit's time.
_MOST_SETTINGS = 5  # A central composite design, the finest usual one, has this many for a factor.
_MOST_LEVELS = 8  # More levels have too many loadings for their rows to settle.
_MOST_FACTORS = 2  # Only this many categorical inputs are tried, since each takes three fits.
# A loss charges a nat for each parameter. With learned scales between levels, this many are idle:
# each term's variance, and the discrepancy of the level that the others are measured against.
_IDLE_PARAMETERS = 3.0


class Extension(NamedTuple):
    """A start, and the nats by which its fit must beat the best simple kernel."""

    start: Hyperparameters
    margin: float


def extensions(plain: Hyperparameters, inputs: Inputs, sample: Standardised) -> Iterator[Extension]:
    """Yield the extensions that these rows are worth trying."""
    if not inputs.numeric:
        return
    n = len(sample.y)
    if _ROWS_PER_PARAMETER * (2 * len(inputs) + 3) <= n <= _MOST_ROWS_FOR_TWO_TERMS:
        yield Extension(_with_second_term(plain, inputs), max(_GAIN_A_ROW * n, _LEAST_GAIN))
    if is_designed(inputs, sample):
        yield _quadratic_trend(inputs)
    counts = {i: np.bincount(sample.x[:, i].astype(int)) for i in inputs.categorical}
    factors = [
        i
        for i, rows in counts.items()
        if 2 <= len(rows) == inputs.level_counts[i] <= _MOST_LEVELS and rows.min() >= 2
    ]
    for i in sorted(factors, key=lambda i: len(counts[i]))[:_MOST_FACTORS]:
        for kernel in _coregionalised(plain.kernel, inputs, i, int(counts[i].argmax())):
            yield Extension(Hyperparameters(kernel, min(plain.noise, 0.01)), -_IDLE_PARAMETERS)


def _with_second_term(fitted: Hyperparameters, inputs: Inputs) -> Hyperparameters:
    """Return a start that explains some of the noise by an RBF term with its own lengthscales."""
    d = len(inputs.numeric)
    lengthscale = _SECOND_TERM[1 if d <= MOST_INPUTS_FOR_A_FINE_START else 0] * math.sqrt(d)
    detail = with_levels(k.RBF(lengthscale=(lengthscale,), variance=fitted.noise), inputs)
    both = k.Sum(kernels=(fitted.kernel, detail)).resolve(inputs, "kernel")
    return Hyperparameters(both, fitted.noise / 2)


def is_designed(inputs: Inputs, sample: Standardised) -> bool:
    """Return whether each factor has a few settings, and there are runs enough for a quadratic."""
    d, runs = len(inputs.numeric), len(np.unique(sample.x, axis=0))
    settings = [len(np.unique(sample.x[:, i].round(2))) for i in inputs.numeric]
    terms = (d + 1) * (d + 2) // 2
    return 3 <= max(settings) <= _MOST_SETTINGS and terms <= runs <= _ROWS_PER_PARAMETER * terms


def _quadratic_trend(inputs: Inputs) -> Extension:
    """Return a quadratic plus a small Matern term, which keeps the variance honest between runs.

    Such a design was laid out for a quadratic, so the trend's parameters cost it no nats.
    """
    d = len(inputs.numeric)
    trend = k.Polynomial(lengthscale=(math.sqrt(d),))
    rest = k.Matern(lengthscale=(math.sqrt(d),), variance=0.01)
    kernel = with_levels(k.Sum(kernels=(trend, rest)), inputs)
    return Extension(Hyperparameters(kernel, 0.01), -(d + 2.0))


def _coregionalised(plain: k.Kernel, inputs: Inputs, i: int, base: int) -> Iterator[k.Kernel]:
    """Yield `a_l a_l' k1 + [l = l'] b_l k2` over the levels of input i, from three starts.

    All levels share the function of k1, each at its own scale, and each has a discrepancy of its
    own, which is smooth or linear. With b = 0 for a coarse simulator, this is Kennedy and O'Hagan's
    model. The level `base`, which has the most rows, starts so.
    """
    levels, root = inputs.level_counts[i], math.sqrt(len(inputs.numeric))
    others = tuple(j for j in inputs.categorical if j != i)
    rest = (k.Categorical(dims=others, lengthscale=(3.0,)),) if others else ()
    shared = Coregion(dims=(i,), loadings=(1.0,) * levels)
    own = Coregion(dims=(i,), specific=tuple(1e-3 if j == base else 1.0 for j in range(levels)))
    fitted = next(node for node in plain.walk() if isinstance(node, k.Radial))
    fresh = k.RBF(lengthscale=(0.5 * root,))
    smooth, linear = k.RBF(lengthscale=(2 * root,), variance=0.3), k.Linear(offset=1.0)
    for first, second in (
        (fitted, smooth),
        (fresh, smooth),
        (fresh, linear),
    ):
        terms = k.Product(kernels=(first, shared, *rest)), k.Product(kernels=(second, own, *rest))
        yield k.Sum(kernels=terms).resolve(inputs, "kernel")
