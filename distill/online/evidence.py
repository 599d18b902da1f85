"""Chooses the size of a discrepancy by the marginal likelihood of a window's rows."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np
from scipy.linalg import lapack

from distill.backends.ops import Floats
from distill.posterior.base import RESOLUTION
from distill.posterior.tracking import Discrepancy

# So few numbers need no more rows than this, so a search costs the same for any longer window.
_MOST_ROWS = 128
# The search moves each part's logarithm to the base 10, from this start and between these ends.
_START, _LOWEST, _HIGHEST = -3.0, -14.0, 3.0
_STEPS = (1.5, 0.5)
_PARTS, _MOST_PARTS = ("lasting", "smooth", "rough"), 2
_LEAST_GAIN = 0.1  # A step that gains fewer nats than this changes no prediction noticeably.
# A part is used only if it gains this many nats, as by Akaike's criterion. Without drift, the
# posterior is then that of plain conditioning.
_PRICE = 1.0


def thinned(count: int) -> slice | np.ndarray:
    """Choose among `count` rows in order of time: the latest ones, and a sample of the others."""
    if count <= _MOST_ROWS:
        return slice(count)
    latest = _MOST_ROWS // 2
    older = np.linspace(0, count - latest, _MOST_ROWS - latest, endpoint=False).astype(np.intp)
    return np.append(older, np.arange(count - latest, count))


def likeliest(
    covariance: Floats,
    kernels: Sequence[Floats],
    residuals: Floats,
    times: Floats,
    timescale: float,
) -> tuple[Discrepancy, ...]:
    """Return a discrepancy for each of `kernels`, which together best explain the k x p residuals.

    `covariance` is that of the residuals without a discrepancy, noise included. Only the first
    kernel's discrepancy may vary in time.
    """
    lags = np.subtract.outer(times, times)
    parts = {
        (0, name): kernels[0] * Discrepancy(timescale, **{name: 1.0}).factors(lags)
        for name in _PARTS
    }
    parts |= {(i, "lasting"): kernel for i, kernel in enumerate(kernels) if i}
    total = covariance + np.diag(RESOLUTION * kernels[0].diagonal())
    sizes: dict[tuple[int, str], float] = {}
    least, start = _cost(total.copy(), residuals), _START
    # Parts are added one at a time, for as long as the best of the others is worth its price.
    while len(sizes) < _MOST_PARTS:
        found = {}
        for name, part in parts.items():
            if name in sizes:
                continue
            found[name] = _line_search(total, part, residuals, start)
            start = start if sizes else found[name][1]
        name = min(found, key=found.__getitem__)
        cost, logarithm = found[name]
        if not cost + _PRICE < least:
            break
        least, sizes[name], start = cost, 10**logarithm, logarithm
        total += sizes[name] * parts[name]
    return tuple(
        Discrepancy(timescale, **{name: size for (j, name), size in sizes.items() if j == i})
        for i in range(len(kernels))
    )


def _line_search(
    covariance: Floats, part: Floats, residuals: Floats, start: float
) -> tuple[float, float]:
    """Return the least cost with a multiple of `part` added, and that multiple's logarithm."""
    cost = cache(lambda logarithm: _cost(covariance + 10**logarithm * part, residuals))
    at = start
    for step in _STEPS:
        for move in (-step, step):
            while _LOWEST <= at + move <= _HIGHEST and cost(at + move) < cost(at) - _LEAST_GAIN:
                at += move
    return cost(at), at


def _cost(covariance: Floats, residuals: Floats) -> float:
    """Return the negative log likelihood, less a constant. It overwrites `covariance`."""
    root, failed = lapack.dpotrf(covariance.T, lower=True, overwrite_a=True, clean=False)
    if failed:
        return math.inf
    whitened = lapack.dtrtrs(root, residuals, lower=True)[0]
    return float(np.vdot(whitened, whitened) / 2 + len(residuals.T) * np.log(root.diagonal()).sum())
