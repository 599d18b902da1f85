"""From rows to a prior and a noise variance: standardise, try several starts, keep the best."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.data.inputs import Inputs
from distill.errors import TrainingFailed
from distill.gp.kernels import Kernel, Sum
from distill.gp.prior import ConstantMean, InputScaling, OutputScaling, Prior
from distill.gp.rows import Rows
from distill.options import Options
from distill.posterior.box import Box
from distill.run import Run
from distill.teachers.fit.evidence import Hyperparameters, Standardised, maximise
from distill.teachers.fit.families import family_starts, first_start, tree_starts, with_detail
from distill.teachers.fit.few_rows import are_few, cross_validated
from distill.teachers.held_out import Folds
from distill.teachers.review import FEWEST_ROWS_TO_FIT

# Of the variance of the bulk of y: exact rows still need an invertible kernel matrix.
_LEAST_STATED_NOISE = 1e-8
_FAR_SHARE = 0.1  # Of the rows, at each end of y, that do not count as its bulk.
_SAME_VALUE = 1e-12  # Of y's std: rows that differ by less show only rounding.
_NOISE_OF_A_HANDFUL = 0.01  # Of y's variance: the centre of the noise's prior.
_NEIGHBOURS = 12  # Rows in a cluster of a subset; several, to tell detail from noise.
_SAME_OPTIMUM = 0.5  # Nats.
_OUT_OF_THE_RACE = 25.0  # Nats behind the best, which more rows seldom make up.
_WORTH_A_SECOND_PART = 0.05  # Nats a row. Smaller gains did not hold up in cross-validation.
_ROWS_PER_PARAMETER = 10  # With fewer, a second part fits the noise.
_MOST_ROWS_FOR_TWO_PARTS = 1_024  # Beyond them, a second part doubles a fit's time.


@dataclass(frozen=True)
class _Budget:
    heat_rows: int
    finalists: int
    final_rows: int
    iterations: int


_BUDGETS = {
    "fast": _Budget(256, 1, 800, 30),
    "balanced": _Budget(384, 2, 1500, 60),
    "thorough": _Budget(768, 3, 3000, 100),
}


class Fit(NamedTuple):
    """It has `folded` if the rows are few."""

    prior: Prior
    noise: float
    folded: Folds | None = None


def fit_prior(rows: Rows, box: Box, run: Run, *, validated: bool = True) -> Fit:
    """Fit a prior and a new row's noise variance. `rows.noise` is NaN where it is to be fitted."""
    inputs, kernel = box.inputs, run.options.kernel
    input_scaling, output_scaling = input_scaling_of(rows.x, box), OutputScaling.of(rows.y)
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
    folded = None
    if not np.ptp(sample.y):
        best = replace(starts[0], noise=1e-6)
    elif len(sample.y) < FEWEST_ROWS_TO_FIT:
        best = replace(starts[0], noise=_NOISE_OF_A_HANDFUL)
    else:
        two_parts = _may_have_two_parts(sample, inputs, run.options)
        best = _race(starts, sample, run.part(0.0, 0.8), inputs if two_parts else None)
        if validated:
            best, folded = _validated(best, sample, scale, inputs, run.part(0.8, 1.0))
    prior = Prior(
        kernel=best.kernel,
        mean=ConstantMean(value=best.mean),
        input_scaling=input_scaling,
        output_scaling=output_scaling,
    )
    return Fit(prior, best.noise * scale**2 if fitted.any() else float(rows.noise.mean()), folded)


def guess_prior(box: Box, options: Options, noise: float) -> Fit:
    """For no rows at all. `noise` is stated, or NaN."""
    inputs, scaling = box.inputs, input_scaling_of(box.bounds.mean(axis=1)[None], box)
    if isinstance(options.kernel, str):
        kernel = first_start(inputs).kernel
    else:
        kernel = tree_starts(options.kernel, inputs, np.array(scaling.scale), 1.0)[-1].kernel
    prior = Prior(kernel=kernel, input_scaling=scaling)
    return Fit(prior, _NOISE_OF_A_HANDFUL if math.isnan(noise) else noise)


def rough_loss(rows: Rows, box: Box, run: Run) -> float:
    """Minus the log probability of `rows.y` under a quickly fitted Matern kernel and noise."""
    output, fitted = OutputScaling.of(rows.y), np.ones(len(rows.y), bool)
    centred = Rows(rows.x, rows.y - output.shift, np.zeros(len(rows.y)))
    sample = _standardised(centred, fitted, input_scaling_of(rows.x, box), output.scale, 1.0)
    start = first_start(box.inputs)
    best = maximise(start, sample, _BUDGETS["fast"].iterations, run)
    return best.loss + len(sample.y) * math.log(output.scale)


def with_noise(rows: Rows, prior: Prior, default: float) -> Rows:
    floor = _LEAST_STATED_NOISE * _bulk(rows.y, [prior.kernel]) * prior.output_scaling.scale**2
    return replace(rows, noise=np.nan_to_num(rows.noise, nan=default).clip(floor))


def refit_prior(
    prior: Prior,
    noise: float,
    rows: Rows,
    fitted: NDArray[np.bool_],
    box: Box,
    run: Run,
    *,
    afresh: bool = False,
) -> Fit:
    """A fit from the present values. A linear mean stays, and the kernel's form unless `afresh`.

    `rows.noise` is stated. The rows in `fitted` also have `noise`, which is fitted again.
    """
    z = prior.scaled(NUMPY, rows.x)
    residual = (rows.y.T - prior.mean_at(NUMPY, z)[:, 0]).T
    if len(residual) < FEWEST_ROWS_TO_FIT or not np.ptp(residual):
        return Fit(prior, noise)
    # The fit's weak priors suit standardised data, which a spec's own scaling need not give.
    scale, old_scale = float(residual.std()), prior.output_scaling.scale
    stretch = np.array(input_scaling_of(z, None).scale)
    stretch[list(box.inputs.categorical)] = 1.0
    scaling = prior.input_scaling.model_copy(
        update={"scale": tuple((stretch * prior.input_scaling.scale).tolist())}
    )
    bulk = _bulk(residual, [prior.kernel])
    sample = _standardised(replace(rows, y=residual), fitted, scaling, scale, bulk)
    starts = tree_starts(prior.kernel.times(old_scale**2), box.inputs, stretch, scale)
    starts[0] = replace(starts[0], noise=max(noise / scale**2, 1e-6 * bulk), origin=starts[1])
    two_parts = False
    if afresh and isinstance(family := run.options.kernel, str):
        starts[1:] = family_starts(family, box.inputs, sample)
        two_parts = _may_have_two_parts(sample, box.inputs, run.options)
    best = _race(starts, sample, run.part(0.0, 0.8), box.inputs if two_parts else None)
    best, folded = _validated(best, sample, scale, box.inputs, run.part(0.8, 1.0))
    mean, ratio = prior.mean, old_scale / scale
    if isinstance(mean, ConstantMean):
        mean = ConstantMean(value=ratio * mean.value + best.mean)
    else:
        weights = tuple((ratio * stretch * mean.weights).tolist())
        mean = mean.model_copy(update={"weights": weights, "bias": ratio * mean.bias + best.mean})
    output = OutputScaling(shift=prior.output_scaling.shift, scale=scale)
    refitted = Prior(kernel=best.kernel, mean=mean, input_scaling=scaling, output_scaling=output)
    return Fit(refitted, best.noise * scale**2 if fitted.any() else noise, folded)


def _validated(
    best: Hyperparameters, sample: Standardised, scale: float, inputs: Inputs, run: Run
) -> tuple[Hyperparameters, Folds | None]:
    budget = _BUDGETS[run.options.effort]
    if not are_few(best, sample) or len(sample.y) > budget.final_rows or run.out_of_time:
        return best, None
    if sample.bulk < 1:  # A fold without the far rows would be fitted in their units.
        return best, None
    # With levels alone, a new row repeats an input, so repeats may vouch for one another.
    best, folded, widening = cross_validated(
        best, sample, bool(inputs.numeric), budget.iterations, run
    )
    rows = (np.transpose(folded) * [scale, scale**2, scale**2])[sample.of_rows]
    return best, Folds(rows, widening)


def _race(
    starts: list[Hyperparameters], sample: Standardised, run: Run, inputs: Inputs | None = None
) -> Hyperparameters:
    """Every start on a few rows, then the best few on more.

    With `inputs`, the first round's best plain kernel also runs with a second part.
    """
    budget, n = _BUDGETS[run.options.effort], len(sample.y)
    heat = sample[_subset(sample.x, budget.heat_rows, run)]
    ranked, detailed = _round(starts, heat, run.part(0.0, 0.35)), []
    if inputs and not run.out_of_time:
        plain = next(result for result in ranked if _is_plain(result.kernel))
        start, rival = with_detail(plain, inputs), ranked[0].loss
        detailed = [r for r in _round([start], heat, run.part(0.35, 0.4), rival) if r.loss < rival]
    if n > budget.heat_rows and not run.out_of_time:
        final = sample[_subset(sample.x, budget.final_rows, run)]
        finalists = _finalists(ranked)[: 1 if detailed else budget.finalists]
        ranked = _round(finalists, final, run.part(0.4, 0.7 if detailed else 1.0))
        detailed = _round(detailed, final, run.part(0.7, 1.0), ranked[0].loss)
    best = ranked[0]
    if detailed and best.loss - detailed[0].loss > _WORTH_A_SECOND_PART * max(n, 200):
        best = detailed[0]
    if not np.isfinite(best.loss):
        raise TrainingFailed(
            "no teacher could be fitted: the kernel matrix was singular at every start. Rows with "
            "the same input and different y need a noise variance above 0"
        )
    return best


def _round(
    starts: list[Hyperparameters], sample: Standardised, run: Run, rival: float = math.inf
) -> list[Hyperparameters]:
    """The best first."""
    results: list[Hyperparameters] = []
    for i, start in enumerate(starts):
        if not (results and run.out_of_time):
            part = run.part(i / len(starts), (i + 1) / len(starts))
            iterations = _BUDGETS[run.options.effort].iterations
            results.append(maximise(start, sample, iterations, part, rival))
            rival = min(rival, results[-1].loss)
    return sorted(results, key=lambda result: result.loss)


def _is_plain(kernel: Kernel) -> bool:
    return not kernel.periods and not any(isinstance(node, Sum) for node in kernel.walk())


def _may_have_two_parts(sample: Standardised, inputs: Inputs, options: Options) -> bool:
    if options.kernel != "auto" or not inputs.numeric:
        return False
    return _ROWS_PER_PARAMETER * (2 * len(inputs) + 3) <= len(sample.y) <= _MOST_ROWS_FOR_TWO_PARTS


def _finalists(ranked: list[Hyperparameters]) -> list[Hyperparameters]:
    kept = ranked[:1]
    for result in ranked[1:]:
        repeats = any(
            result.kernel.formula == other.kernel.formula
            and result.loss - other.loss < _SAME_OPTIMUM
            for other in kept
        )
        if not repeats and result.loss - ranked[0].loss < _OUT_OF_THE_RACE:
            kept.append(result)
    return kept


def _subset(x: Floats, count: int, run: Run) -> NDArray[np.intp]:
    """Random rows, and a third in clusters, without which fine detail would pass for noise."""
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
    """Sorted, with identical rows once: copies would say that there is no noise.

    Rounding y makes the fit the same in whatever units it came.
    """
    noise = np.maximum(rows.noise / scale**2, np.where(fitted, 0.0, _LEAST_STATED_NOISE * bulk))
    y = np.round(rows.y / scale, 7 - round(math.log10(bulk) / 2))
    table = np.column_stack([(rows.x - scaling.shift) / scaling.scale, y])
    _, first, of_rows = np.unique(table, axis=0, return_index=True, return_inverse=True)
    x = np.ascontiguousarray(table[first, : rows.x.shape[1]])
    return Standardised(x, y[first], noise[first], fitted[first], bulk, of_rows.ravel())


def _bulk(y: Floats, kernels: Iterable[Kernel]) -> float:
    """The share of y's variance that floors of the noise are taken from.

    All of it, if every row has the same prior variance. Otherwise a far row has a far y, so it is
    at most the squared range of the rows between the far ends.
    """
    if all(kernel.stationary for kernel in kernels):
        return 1.0
    far = math.ceil(_FAR_SHARE * y.size)
    inner = np.sort(y, axis=None)[far:-far]
    spread = np.ptp(inner) / (y.std() or 1.0) if len(inner) else 0.0
    return float(min(spread, 1.0) ** 2) if spread > _SAME_VALUE else 1.0


def input_scaling_of(x: Floats, box: Box | None) -> InputScaling:
    shift, scale = x.mean(axis=0), x.std(axis=0)
    constant = np.ptp(x, axis=0) <= 4 * np.finfo(float).eps * np.abs(shift)
    # The data say nothing about a constant input, so it is assumed to matter across its bounds.
    width = np.zeros(len(shift)) if box is None else (box.high - box.low) / np.sqrt(12)
    scale[constant] = np.where(width > 0, width, np.maximum(np.abs(shift), 1.0))[constant]
    if box is not None:
        shift[list(box.inputs.categorical)], scale[list(box.inputs.categorical)] = 0.0, 1.0
    return InputScaling(shift=tuple(shift.tolist()), scale=tuple(scale.tolist()))
