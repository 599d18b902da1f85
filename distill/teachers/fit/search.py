"""Fits a prior and a noise variance: standardise the rows, try several starts, keep the best."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.data.inputs import Inputs
from distill.domain.domain import Domain
from distill.errors import TrainingFailed
from distill.gp.kernels import Kernel, Sum
from distill.gp.prior import ConstantMean, InputScaling, OutputScaling, Prior
from distill.gp.rows import Rows
from distill.options import Options
from distill.run import Run
from distill.teachers.diagnostics import FEWEST_ROWS_TO_FIT
from distill.teachers.fit.cross_validation import cross_validate, has_few_rows
from distill.teachers.fit.evidence import Hyperparameters, Standardised, maximise
from distill.teachers.fit.families import (
    default_start,
    family_starts,
    tree_starts,
    with_second_term,
)
from distill.teachers.leave_one_out import CrossValidation

# Exact rows get this share of the bulk of y's variance as noise, since the kernel matrix must still
# be invertible.
_LEAST_STATED_NOISE = 1e-8
_FAR_SHARE = 0.1  # This share of the rows at each end of y does not count as its bulk.
_SAME_VALUE = 1e-12  # Rows that differ by less than this share of y's std show only rounding.
# With too few rows to fit it, the noise is its prior's centre: this share of y's variance.
_NOISE_OF_A_HANDFUL = 0.01
_NEIGHBOURS = 12  # A subset has clusters of this many rows, which tell fine detail from noise.
_SAME_OPTIMUM = 0.5  # Two fits of one kernel whose losses are within this many nats count as one.
_TOO_FAR_BEHIND = 25.0  # More rows seldom make up for this many nats, so such a start is dropped.
# A sum of two kernels must gain this many nats a row. Smaller gains did not hold up in
# cross-validation.
_LEAST_GAIN_OF_A_SECOND_TERM = 0.05
_ROWS_PER_PARAMETER = 10  # With fewer rows for each parameter, a second term fits the noise.
_MOST_ROWS_FOR_TWO_TERMS = 1_024  # Beyond this many rows, a second term doubles a fit's time.


@dataclass(frozen=True)
class _Budget:
    """Every start is fitted on `first_rows`, and the best `finalists` again on `final_rows`."""

    first_rows: int
    finalists: int
    final_rows: int
    iterations: int


_BUDGETS = {
    "fast": _Budget(256, 1, 800, 30),
    "balanced": _Budget(384, 2, 1500, 60),
    "thorough": _Budget(768, 3, 3000, 100),
}


class Fit(NamedTuple):
    """A prior and a new row's noise variance. Only a fit to few rows is cross-validated."""

    prior: Prior
    noise: float
    cross_validation: CrossValidation | None = None


def fit_prior(rows: Rows, domain: Domain, run: Run, *, validated: bool = True) -> Fit:
    """Fit a prior and a new row's noise variance. `rows.noise` is NaN where it is to be fitted."""
    inputs, kernel = domain.inputs, run.options.kernel
    input_scaling, output_scaling = input_scaling_of(rows.x, domain), OutputScaling.of(rows.y)
    scale = output_scaling.scale
    fitted = np.isnan(rows.noise)
    centred = Rows(rows.x, rows.y - output_scaling.shift, np.nan_to_num(rows.noise))
    sample = _standardised(centred, fitted, input_scaling, scale, 1.0)
    if isinstance(kernel, str):
        starts = family_starts(kernel, inputs, sample)
    else:
        starts = tree_starts(kernel, inputs, np.array(input_scaling.scale), scale)
    if (bulk := _bulk(rows.y, (start.kernel for start in starts))) < 1:
        sample = _standardised(centred, fitted, input_scaling, scale, bulk)
    # The best fit to a constant y, or to a handful of rows, is certain everywhere on no evidence.
    cross_validation = None
    if not np.ptp(sample.y):
        best = replace(starts[0], noise=1e-6)
    elif len(sample.y) < FEWEST_ROWS_TO_FIT:
        best = replace(starts[0], noise=_NOISE_OF_A_HANDFUL)
    else:
        two_terms = _may_have_two_terms(sample, inputs, run.options)
        best = _multi_start(starts, sample, run.part(0.0, 0.8), inputs if two_terms else None)
        if validated:
            best, cross_validation = _validated(best, sample, scale, inputs, run.part(0.8, 1.0))
    prior = Prior(
        kernel=best.kernel,
        mean=ConstantMean(value=best.mean),
        input_scaling=input_scaling,
        output_scaling=output_scaling,
    )
    return Fit(
        prior, best.noise * scale**2 if fitted.any() else float(rows.noise.mean()), cross_validation
    )


def default_prior(domain: Domain, options: Options, noise: float) -> Fit:
    """Return the prior for no rows at all. `noise` is the stated variance, or NaN."""
    inputs, scaling = domain.inputs, input_scaling_of(domain.bounds.mean(axis=1)[None], domain)
    if isinstance(options.kernel, str):
        kernel = default_start(inputs).kernel
    else:
        kernel = tree_starts(options.kernel, inputs, np.array(scaling.scale), 1.0)[-1].kernel
    prior = Prior(kernel=kernel, input_scaling=scaling)
    return Fit(prior, _NOISE_OF_A_HANDFUL if math.isnan(noise) else noise)


def rough_loss(rows: Rows, domain: Domain, run: Run) -> float:
    """Return minus the log marginal likelihood under a quickly fitted Matern kernel."""
    output, fitted = OutputScaling.of(rows.y), np.ones(len(rows.y), bool)
    centred = Rows(rows.x, rows.y - output.shift, np.zeros(len(rows.y)))
    sample = _standardised(centred, fitted, input_scaling_of(rows.x, domain), output.scale, 1.0)
    start = default_start(domain.inputs)
    best = maximise(start, sample, _BUDGETS["fast"].iterations, run)
    return best.loss + len(sample.y) * math.log(output.scale)


def fill_noise(rows: Rows, prior: Prior, default: float) -> Rows:
    """Replace a noise of NaN by `default`, and keep every noise above the floor for exact rows."""
    floor = _LEAST_STATED_NOISE * _bulk(rows.y, [prior.kernel]) * prior.output_scaling.scale**2
    return replace(rows, noise=np.nan_to_num(rows.noise, nan=default).clip(floor))


def refit_prior(
    prior: Prior,
    noise: float,
    rows: Rows,
    fitted: NDArray[np.bool_],
    domain: Domain,
    run: Run,
    *,
    reselect: bool = False,
) -> Fit:
    """Fit again from the present values. A linear mean stays, as does the kernel unless `reselect`.

    `rows.noise` is the stated part. The rows in `fitted` also have `noise`, which is fitted again.
    """
    z = prior.scale_inputs(NUMPY, rows.x)
    residual = (rows.y.T - prior.mean_at(NUMPY, z)[:, 0]).T
    if len(residual) < FEWEST_ROWS_TO_FIT or not np.ptp(residual):
        return Fit(prior, noise)
    # The fit's weak priors suit standardised data, which a spec's own scaling need not give.
    scale, old_scale = float(residual.std()), prior.output_scaling.scale
    stretch = np.array(input_scaling_of(z, None).scale)
    stretch[list(domain.inputs.categorical)] = 1.0
    scaling = prior.input_scaling.model_copy(
        update={"scale": tuple((stretch * prior.input_scaling.scale).tolist())}
    )
    bulk = _bulk(residual, [prior.kernel])
    sample = _standardised(replace(rows, y=residual), fitted, scaling, scale, bulk)
    starts = tree_starts(prior.kernel.scale(old_scale**2), domain.inputs, stretch, scale)
    starts[0] = replace(starts[0], noise=max(noise / scale**2, 1e-6 * bulk), origin=starts[1])
    two_terms = False
    if reselect and isinstance(family := run.options.kernel, str):
        starts[1:] = family_starts(family, domain.inputs, sample)
        two_terms = _may_have_two_terms(sample, domain.inputs, run.options)
    best = _multi_start(starts, sample, run.part(0.0, 0.8), domain.inputs if two_terms else None)
    best, cross_validation = _validated(best, sample, scale, domain.inputs, run.part(0.8, 1.0))
    mean, ratio = prior.mean, old_scale / scale
    if isinstance(mean, ConstantMean):
        mean = ConstantMean(value=ratio * mean.value + best.mean)
    else:
        weights = tuple((ratio * stretch * mean.weights).tolist())
        mean = mean.model_copy(update={"weights": weights, "bias": ratio * mean.bias + best.mean})
    output = OutputScaling(shift=prior.output_scaling.shift, scale=scale)
    refitted = Prior(kernel=best.kernel, mean=mean, input_scaling=scaling, output_scaling=output)
    return Fit(refitted, best.noise * scale**2 if fitted.any() else noise, cross_validation)


def _validated(
    best: Hyperparameters, sample: Standardised, scale: float, inputs: Inputs, run: Run
) -> tuple[Hyperparameters, CrossValidation | None]:
    """Cross-validate a fit to few rows, which calibrates its variance. Leave others as they are."""
    budget = _BUDGETS[run.options.effort]
    if not has_few_rows(best, sample) or len(sample.y) > budget.final_rows or run.out_of_time:
        return best, None
    if sample.bulk < 1:  # A fold without the far rows would still be scaled by them.
        return best, None
    # With only categorical inputs, every new row is a replicate, so folds need not group them.
    best, cross_validation, calibration = cross_validate(
        best, sample, bool(inputs.numeric), budget.iterations, run
    )
    rows = (np.transpose(cross_validation) * [scale, scale**2, scale**2])[sample.inverse_index]
    return best, CrossValidation(rows, calibration)


def _multi_start(
    starts: list[Hyperparameters], sample: Standardised, run: Run, inputs: Inputs | None = None
) -> Hyperparameters:
    """Fit every start on a few rows, then the best few on more, and return the best.

    With `inputs`, the first round's best simple kernel is also tried with a second term added.
    """
    budget, n = _BUDGETS[run.options.effort], len(sample.y)
    first = sample[_subset(sample.x, budget.first_rows, run)]
    ranked, two_term = _fit_each(starts, first, run.part(0.0, 0.35)), []
    if inputs and not run.out_of_time:
        plain = next(result for result in ranked if _is_plain(result.kernel))
        start, loss_to_beat = with_second_term(plain, inputs), ranked[0].loss
        two_term = [
            r
            for r in _fit_each([start], first, run.part(0.35, 0.4), loss_to_beat)
            if r.loss < loss_to_beat
        ]
    if n > budget.first_rows and not run.out_of_time:
        final = sample[_subset(sample.x, budget.final_rows, run)]
        finalists = _finalists(ranked)[: 1 if two_term else budget.finalists]
        ranked = _fit_each(finalists, final, run.part(0.4, 0.7 if two_term else 1.0))
        two_term = _fit_each(two_term, final, run.part(0.7, 1.0), ranked[0].loss)
    best = ranked[0]
    if two_term and best.loss - two_term[0].loss > _LEAST_GAIN_OF_A_SECOND_TERM * max(n, 200):
        best = two_term[0]
    if not np.isfinite(best.loss):
        raise TrainingFailed(
            "no teacher could be fitted: the kernel matrix was singular at every start. Rows with "
            "the same input and different y need a noise variance above 0"
        )
    return best


def _fit_each(
    starts: list[Hyperparameters], sample: Standardised, run: Run, loss_to_beat: float = math.inf
) -> list[Hyperparameters]:
    """Fit each start, and return the results with the best first."""
    results: list[Hyperparameters] = []
    for i, start in enumerate(starts):
        if not (results and run.out_of_time):
            part = run.part(i / len(starts), (i + 1) / len(starts))
            iterations = _BUDGETS[run.options.effort].iterations
            results.append(maximise(start, sample, iterations, part, loss_to_beat))
            loss_to_beat = min(loss_to_beat, results[-1].loss)
    return sorted(results, key=lambda result: result.loss)


def _is_plain(kernel: Kernel) -> bool:
    return not kernel.periods and not any(isinstance(node, Sum) for node in kernel.walk())


def _may_have_two_terms(sample: Standardised, inputs: Inputs, options: Options) -> bool:
    if options.kernel != "auto" or not inputs.numeric:
        return False
    return _ROWS_PER_PARAMETER * (2 * len(inputs) + 3) <= len(sample.y) <= _MOST_ROWS_FOR_TWO_TERMS


def _finalists(ranked: list[Hyperparameters]) -> list[Hyperparameters]:
    """Return the distinct results that are not too far behind the best."""
    kept = ranked[:1]
    for result in ranked[1:]:
        repeats = any(
            result.kernel.formula == other.kernel.formula
            and result.loss - other.loss < _SAME_OPTIMUM
            for other in kept
        )
        if not repeats and result.loss - ranked[0].loss < _TOO_FAR_BEHIND:
            kept.append(result)
    return kept


def _subset(x: Floats, count: int, run: Run) -> NDArray[np.intp]:
    """Choose random rows, a third of them in clusters so that fine detail cannot pass for noise."""
    if len(x) <= count:
        return np.arange(len(x))
    order = run.rng("subset").permutation(len(x))
    clusters = [
        np.argpartition(NUMPY.squared_distance(x[[i]], x)[0], _NEIGHBOURS)[:_NEIGHBOURS]
        for i in order[: count // 3 // _NEIGHBOURS]
    ]
    chosen = np.concatenate([*clusters, order[:count]])
    return chosen[np.sort(np.unique(chosen, return_index=True)[1])][:count]


def _standardised(
    rows: Rows, fitted: NDArray[np.bool_], scaling: InputScaling, scale: float, bulk: float
) -> Standardised:
    """Standardise and sort the rows, and drop exact copies, which would imply zero noise.

    Rounding y makes the fit the same in whatever units it came.
    """
    noise = np.maximum(rows.noise / scale**2, np.where(fitted, 0.0, _LEAST_STATED_NOISE * bulk))
    y = np.round(rows.y / scale, 7 - round(math.log10(bulk) / 2))
    table = np.column_stack([(rows.x - scaling.shift) / scaling.scale, y])
    _, first, inverse_index = np.unique(table, axis=0, return_index=True, return_inverse=True)
    x = np.ascontiguousarray(table[first, : rows.x.shape[1]])
    return Standardised(x, y[first], noise[first], fitted[first], bulk, inverse_index.ravel())


def _bulk(y: Floats, kernels: Iterable[Kernel]) -> float:
    """Return the share of y's variance that the floors of the noise are relative to.

    For a stationary kernel it is all of it. Otherwise a far input has a far y, which would dominate
    the variance, so the share is at most the squared range of the rows between the far ends.
    """
    if all(kernel.stationary for kernel in kernels):
        return 1.0
    far = math.ceil(_FAR_SHARE * y.size)
    inner = np.sort(y, axis=None)[far:-far]
    spread = np.ptp(inner) / (y.std() or 1.0) if len(inner) else 0.0
    return float(min(spread, 1.0) ** 2) if spread > _SAME_VALUE else 1.0


def input_scaling_of(x: Floats, domain: Domain | None) -> InputScaling:
    shift, scale = x.mean(axis=0), x.std(axis=0)
    constant = np.ptp(x, axis=0) <= 4 * np.finfo(float).eps * np.abs(shift)
    # The data say nothing about a constant input, so it is assumed to matter across its bounds.
    width = np.zeros(len(shift)) if domain is None else (domain.high - domain.low) / np.sqrt(12)
    scale[constant] = np.where(width > 0, width, np.maximum(np.abs(shift), 1.0))[constant]
    if domain is not None:
        shift[list(domain.inputs.categorical)], scale[list(domain.inputs.categorical)] = 0.0, 1.0
    return InputScaling(shift=tuple(shift.tolist()), scale=tuple(scale.tolist()))
