"""Assembles a corrected sparse GP, up to the weights of its networks."""

from dataclasses import replace

import numpy as np
from scipy.optimize import nnls

from distill.backends.numpy_ops import NUMPY, blocks
from distill.backends.ops import Floats, Ops, Tensor
from distill.gp.node import Node
from distill.nn.radial import MOST_COORDINATES, MOST_TERMS, RadialFeatures
from distill.posterior.corrected import CorrectedPosterior
from distill.posterior.correlations import Correlations
from distill.posterior.sparse import TINY, SparseGP
from distill.posterior.whitening import whiten
from distill.runtime.runner import evaluator
from distill.students.centres import Centres, Positions

_SAMPLE = 256  # This many points settle a median well enough.
_PAIRS = 1_024  # A term's lengthscales are measured on this many pairs of nearby points.
# A term gets no radial features if the inducing points leave less of it than this share of the
# teacher's variance, as they do of a polynomial.
_RESOLVED = 0.02
# A centre's noise is the first share of what its nearest neighbour leaves unexplained, plus the
# second multiple of the teacher's variance there, since no dip is narrower than a few of its stds.
_SOFTNESS, _NARROWEST_DIP = 0.15, 4.0
_NOISE_OF_A_TERM = 0.1  # A term's own whitener has this share of the teacher's variance as noise.
_LEAST_NOISE = 1e-8  # With this share of the variance as noise, the squared odds fit in float32.
_LEAST_VARIANCE = 1e-3  # A centre where a term vanishes counts as having this share of the usual.
_IMPORTANCE = (1e-6, 1e4)  # A row's importance is kept between these multiples of the median.
# A coordinate that varies by under this share of the most varying one gets no offset.
_LEAST_COORDINATE = 0.02
# Centres count as at least this share of the points' spread apart, so offsets fit in float32.
_LEAST_SPACING = 1e-3
# They also count as this many of the teacher's stds apart. Sharper offsets would only put ripples
# into the variance's gradient.
_DIP_IN_STDS = 8
# Float32 is used from this many centres on, if it changes the logarithms of the variance and of its
# parts by no more than these amounts, as a root mean square and at worst.
_FEWEST_FOR_FLOAT32, _USUAL_ROUNDING, _WORST_ROUNDING = 256, 2e-3, 3e-2


def assemble(
    centres: Centres,
    chosen: Positions,
    size: int,
    block: int,
    like: CorrectedPosterior | None = None,
) -> CorrectedPosterior:
    """Return a student with `size` inducing points, and local GPs of `block` centres each.

    With a `block` of 0 it has none of those. It has no layers, unless it takes those of `like`.
    """
    data, sparse = centres.data, centres.sparse_gp(chosen, size)
    terms = like.radial.terms if like else _unresolved_terms(sparse, centres)
    if len(sparse.terms) > 1:
        noise = _NOISE_OF_A_TERM * centres.variances[chosen[: len(sparse.basis)], 0] / sparse.std**2
        sparse = replace(sparse, whiteners=tuple((i, _whitener(sparse, i, noise)) for i in terms))
    projections = like.radial.projections if like else _projections(sparse, terms, centres)
    if block:
        places = sparse.embedding(NUMPY, sparse.centres) @ projections
        sparse = replace(sparse, local=centres.local_gps(chosen, places, block, sparse.std))
    radial = _radial_features(sparse, terms, projections, centres.variances[chosen])
    single = replace(sparse, float32=True)
    is_large = len(chosen) >= _FEWEST_FOR_FLOAT32
    if is_large and not sparse.learned and _suits_float32(single, centres):
        sparse = single
    usual_std = np.exp(np.log(data.first_targets.variance).mean() / 2)
    return CorrectedPosterior(
        sparse=sparse,
        radial=radial,
        layers=like.layers if like else (),
        activation=like.activation if like else data.run.options.activation or "silu",
        mean_scale=float(usual_std) if sparse.learned else 0.0,
        correlations=Correlations(sparse, terms, like.correlations.layers if like else ()),
        domain=data.oracle.sampler.domain,
    )


def _whitener(sparse: SparseGP, term: int, noise: Floats) -> Floats:
    """Return the whitener of one term's kernel features, at the inducing points."""
    z = sparse.scaled_centres[: len(sparse.basis)]
    return whiten(lambda: sparse.terms[term].cross_covariance(NUMPY, z, z), noise)[0]


def _unresolved_terms(sparse: SparseGP, centres: Centres) -> tuple[int, ...]:
    """Return the terms of the kernel that the inducing points explain least."""
    targets = centres.data.first_targets[:_PAIRS]
    inducing = sparse.scaled_centres[: len(sparse.basis)]
    z = sparse.coordinates(NUMPY, targets.x)

    def unresolved(i: int) -> float:
        term, whitener = sparse.terms[i], _whitener(sparse, i, np.zeros(len(inducing)))
        explained = NUMPY.sum_squares(term.cross_covariance(NUMPY, z, inducing) @ whitener)
        residual = (term.diagonal(NUMPY, z) - explained)[:, 0]
        return float(np.mean(np.log1p(residual.clip(0) * sparse.std**2 / targets.variance)))

    shares = np.array([unresolved(i) for i in range(len(sparse.terms))])
    first, *others = np.argsort(-shares, kind="stable")[:MOST_TERMS].tolist()
    return (first, *(i for i in others if shares[i] > _RESOLVED))


def _projections(sparse: SparseGP, terms: tuple[int, ...], centres: Centres) -> Floats:
    """Scale the embedding for each term, so that neighbouring centres are about 1 apart.

    The lengthscales are regressed from the term's correlations between nearby points, so any
    kernel has them: `-log correlation` is about a weighted sum of the squared differences.
    """
    rng, x = centres.data.run.rng("lengthscales"), centres.data.first_targets.x[:_PAIRS]
    pairs = np.stack([x, centres.data.oracle.sampler.near(x, rng)], axis=1)
    u, z = sparse.embedding(NUMPY, pairs), sparse.coordinates(NUMPY, pairs)
    at_centres, metrics = sparse.embedding(NUMPY, sparse.centres), []
    dip = _DIP_IN_STDS * np.sqrt(np.quantile(centres.variances[:, 0], 0.25)) / sparse.std
    for i in terms:
        squares = _squared_correlations(sparse.terms[i], z, z)[:, 0, 1]
        usable = (squares > 1e-6) & (squares < 1 - 1e-12)
        design = np.diff(u[usable], axis=1)[:, 0] ** 2 / -np.log(squares[usable])[:, None]
        sizes = np.linalg.norm(design, axis=0) + TINY
        weights = nnls(design / sizes, np.ones(len(design)))[0] if usable.any() else 0.0
        metric = np.sqrt(weights / sizes)
        spread = float(np.linalg.norm(metric * u[:, 0].std(axis=0)))
        scaled = at_centres * metric
        gaps = NUMPY.squared_distance(rng.permutation(scaled)[:_SAMPLE], scaled)
        spacing = np.sqrt(np.median(np.where(gaps > 1e-12 * spread**2, gaps, np.inf).min(axis=1)))
        spacing = np.clip(max(spacing, dip), _LEAST_SPACING * spread, spread)
        metrics.append(metric / (spacing or 1.0))
    reach = np.array(metrics) * u[:, 0].std(axis=0)
    relative = (reach / (reach.max(axis=1, keepdims=True) + TINY)).max(axis=0)
    count = np.clip(np.count_nonzero(relative > _LEAST_COORDINATE), 1, MOST_COORDINATES)
    kept = np.argsort(-relative, kind="stable")[:count]
    return np.stack([np.diag(one)[:, kept] for one in metrics])


def _radial_features(
    sparse: SparseGP, terms: tuple[int, ...], projections: Floats, variances: Floats
) -> RadialFeatures:
    """Give each centre its values. `variances` are the teacher's there, as `Centres` has them.

    A row's importance is the share of the variance that it removes, so a very noisy one has none.
    Rows that are one place for a term share their importance, since they tell little more than one.
    """
    z, u = sparse.scaled_centres, sparse.embedding(NUMPY, sparse.centres)
    removed = 1 - variances[:, :1] / variances[:, 1:]
    usual = np.median(removed)
    importance = np.clip(removed / usual, *_IMPORTANCE) if usual > 0 else np.ones_like(removed)
    logs = np.log(variances) - np.log(variances).mean(axis=0)
    dips = _NARROWEST_DIP * variances[:, 0] / sparse.std**2
    noisy, softness, values = [], [], []
    for i, projection in zip(terms, projections, strict=True):
        own = sparse.terms[i].diagonal(NUMPY, z)[:, 0]
        gaps = 1 - _squared_correlations(sparse.terms[i], z[:: 1 + len(z) // _SAMPLE], z)
        spacing = np.median(np.where(gaps > _LEAST_NOISE, gaps, 1.0).min(axis=1))
        variance = own * (1 + _SOFTNESS * spacing + _LEAST_NOISE) + dips
        noisy.append(np.maximum(variance, _LEAST_VARIANCE * (np.median(variance) + _LEAST_NOISE)))
        softness.append(np.median(1 - own / noisy[-1]))
        # A row far outside the bounds is near nothing, and would overflow.
        coordinates = np.clip(u @ projection, -10 / _LEAST_SPACING, 10 / _LEAST_SPACING)
        parts = (z[rows] for rows in blocks(len(z), 4 * len(z)))
        crowds = [_squared_correlations(sparse.terms[i], part, z) @ importance for part in parts]
        crowd = np.concatenate(crowds) + _IMPORTANCE[0]
        crowd /= np.median(crowd)
        columns = [np.ones(len(z)), logs, np.log(crowd), coordinates]
        values.append(importance / crowd * np.column_stack(columns))
    rounded = np.array(values, np.float32).astype(np.float64)
    return RadialFeatures(terms, np.array(softness), np.array(noisy), rounded, projections)


def _squared_correlations(term: Node, a: Floats, b: Floats) -> Floats:
    variances = term.diagonal(NUMPY, a) * term.diagonal(NUMPY, b).mT
    return np.asarray(term.cross_covariance(NUMPY, a, b) ** 2 / (variances + TINY**2))


def _suits_float32(sparse: SparseGP, centres: Centres) -> bool:
    """Compare the precisions at the validation points, and at rows, where the variance is least."""

    def formula(xp: Ops, x: Tensor) -> Tensor:
        at = sparse(xp, x, inside=True)
        return xp.concat([at.mean, xp.from_network(at.summaries)])

    points = centres.data.validation.points.x
    x = np.concatenate([points, sparse.centres[:_PAIRS]])
    with np.errstate(all="ignore"):  # What float32 cannot hold gives an error that is not finite.
        exact = np.concatenate([formula(NUMPY, part) for part in np.array_split(x, 16)])
        errors = np.abs(evaluator(formula, x.shape[1])(x) - exact)
        harmless = centres.survives_rounding(errors[: len(points), :1])
    logs = errors[:, 1:]
    return harmless and np.mean(logs**2) <= _USUAL_ROUNDING**2 and logs.max() <= _WORST_ROUNDING
