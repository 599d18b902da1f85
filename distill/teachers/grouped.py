"""Averages many rows in groups of neighbours, so that an exact GP can hold their fine detail.

With as many groups as rows nothing is lost, so the result is continuous with the exact GP.
"""

import warnings
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.vq import kmeans2, vq

from distill.backends.numpy_ops import NUMPY, blocks
from distill.backends.ops import Floats
from distill.domain.domain import Domain
from distill.gp.prior import Prior
from distill.gp.rows import Rows
from distill.run import Run
from distill.teachers.geometry import InputGeometry

_ITERATIONS = 3  # Further iterations of k-means change the groups little.
_ROWS_PER_CENTRE = 6  # The centres are found on a sample with this many rows for each.
_MEMBERS = 24  # The error of a group's centre is estimated from at most this many of its rows.
_APART = 30.0  # Two levels of an input are this many lengthscales apart, so few groups mix them.


def average_groups(prior: Prior, rows: Rows, count: int, domain: Domain, run: Run) -> Rows:
    """Return at most `count` rows, each the average of a group of neighbours.

    A row's noise is its group's, plus the error of placing the average at the group's centre.
    """
    if len(rows.y) <= count:
        return rows
    rng = run.rng("groups of rows")
    levels = list(domain.inputs.categorical)
    metric = InputGeometry(domain, rows.x, prior, rng).inverse_lengthscales.copy()
    metric[levels] = _APART
    group = _cluster((rows.x - rows.x.mean(axis=0)) * metric, count, rng)
    # With the group as their input, the rows' x and y are averaged by precision, as replicates are.
    keyed = replace(rows, x=group[:, None].astype(float), y=np.column_stack([rows.x, rows.y]))
    merged = keyed.merged()
    shuffled = rng.permutation(len(group))
    order = shuffled[np.argsort(group[shuffled], kind="stable")]
    sizes = np.bincount(group)
    starts = np.cumsum(sizes) - sizes
    x = merged.y[:, :-1].copy()
    x[:, levels] = rows.x[order[starts]][:, levels]
    members = order[starts[:, None] + np.arange(_MEMBERS) % sizes[:, None]]
    weights = (np.arange(_MEMBERS) < sizes[:, None]) / np.minimum(sizes, _MEMBERS)[:, None]
    error = _centre_error(prior, x, rows.x[members], weights)
    return Rows(x, merged.y[:, -1], merged.noise + np.where(sizes > 1, error, 0.0))


def _cluster(u: Floats, count: int, rng: np.random.Generator) -> NDArray[np.intp]:
    """Return each row's group by k-means. The groups are numbered without gaps."""
    points = u.astype(np.float32)
    sample = points[rng.permutation(len(u))[: _ROWS_PER_CENTRE * count]]
    with warnings.catch_warnings(action="ignore"):  # It warns of empty clusters, which do no harm.
        centres = kmeans2(sample, sample[:count], _ITERATIONS, minit="matrix")[0]
    parts = [vq(points[rows], centres)[0] for rows in blocks(len(points), count)]
    return np.unique(np.concatenate(parts), return_inverse=True)[1]


def _centre_error(prior: Prior, centres: Floats, members: Floats, weights: Floats) -> Floats:
    """Return the prior variance of the function's average over a group less its central value."""
    z = prior.scale_inputs(NUMPY, np.concatenate([centres[:, None], members], axis=1))
    signed = np.pad(weights, ((0, 0), (1, 0)), constant_values=-1)
    error = np.empty(len(z))
    for rows in blocks(len(z), 4 * z.shape[1] ** 2):
        covariance = prior.covariance(NUMPY, z[rows], z[rows])
        error[rows] = np.einsum("gi,gij,gj->g", signed[rows], covariance, signed[rows])
    return np.maximum(error, 0)
