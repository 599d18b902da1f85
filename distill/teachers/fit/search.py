"""Fits a prior and a noise variance: standardise the rows, try several starts, keep the best."""

import math
from dataclasses import dataclass, replace

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.data.inputs import Inputs
from distill.domain.domain import Domain
from distill.errors import TrainingFailed
from distill.gp.kernels import Kernel, Sum
from distill.gp.prior import ConstantMean, OutputScaling, Prior
from distill.gp.rows import Rows
from distill.options import Family, Options
from distill.run import Run
from distill.teachers.diagnostics import FEWEST_ROWS_TO_FIT
from distill.teachers.fit.cross_validation import cross_validate, has_few_rows
from distill.teachers.fit.evidence import Hyperparameters, Standardised, maximise
from distill.teachers.fit.extensions import extensions, is_designed
from distill.teachers.fit.families import (
    MOST_INPUTS_FOR_A_FINE_START,
    default_start,
    family_starts,
    tree_starts,
)
from distill.teachers.fit.standardise import (
    WeightedRows,
    bulk_of,
    input_scaling_of,
    standardised,
    subset,
)
from distill.teachers.leave_one_out import CrossValidation

# With too few rows to fit it, the noise is its prior's centre: this share of y's variance.
_NOISE_OF_A_HANDFUL = 0.01
_SAME_OPTIMUM = 0.5  # Two fits of one kernel whose losses are within this many nats count as one.
_TOO_FAR_BEHIND = 25.0  # More rows seldom make up for this many nats, so such a start is dropped.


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


@dataclass(frozen=True)
class Fit:
    """A prior, and the noise variance that was fitted with it.

    Attributes:
        loss: as in `Hyperparameters`, for the rows that were used, in their own units.
        origin: the start that led here, in the prior's standard units.
        cross_validation: the result for a fit to few rows.
    """

    prior: Prior
    noise: float
    loss: float = math.inf
    origin: Hyperparameters | None = None
    cross_validation: CrossValidation | None = None

    def with_kernel(self, kernel: Kernel) -> "Fit":
        """Return a start with this kernel, from which folds start too."""
        return Fit(self.prior.model_copy(update={"kernel": kernel}), self.noise)


def fit_prior(data: WeightedRows, domain: Domain, run: Run) -> Fit:
    """Fit a prior and the noise, from every start that `options.kernel` allows."""
    inputs, kernel, rows = domain.inputs, run.options.kernel, data.rows
    frame = _default_fit(rows, domain).prior
    sample = standardised(data, frame, 1.0)
    if isinstance(kernel, str):
        starts = family_starts(kernel, inputs, sample)
    else:
        scales = np.array(frame.input_scaling.scale), frame.output_scaling.scale
        starts = tree_starts(kernel, inputs, *scales)
    if (bulk := bulk_of(rows.y, [starts[0].kernel])) < 1:
        sample = standardised(data, frame, bulk)
    # The best fit to a constant y, or to a handful of rows, is certain everywhere on no evidence.
    if not np.ptp(sample.y):
        return _as_fit(replace(starts[0], noise=1e-6), frame, sample)
    if len(sample.y) < FEWEST_ROWS_TO_FIT:
        return _as_fit(replace(starts[0], noise=_NOISE_OF_A_HANDFUL), frame, sample)
    return _as_fit(_multi_start(starts, sample, inputs, kernel == "auto", run), frame, sample)


def default_prior(domain: Domain, options: Options, noise: float) -> Fit:
    """Return the prior for no rows at all. `noise` is the stated variance, or NaN."""
    inputs, scaling = domain.inputs, input_scaling_of(domain.bounds.mean(axis=1)[None], domain)
    if isinstance(options.kernel, str):
        kernel = default_start(inputs).kernel
    else:
        kernel = tree_starts(options.kernel, inputs, np.array(scaling.scale), 1.0)[-1].kernel
    prior = Prior(kernel=kernel, input_scaling=scaling)
    return Fit(prior, _NOISE_OF_A_HANDFUL if math.isnan(noise) else noise)


def rough_fit(data: WeightedRows, domain: Domain, run: Run, family: Family = "matern52") -> Fit:
    """Quickly fit one family. It judges rows and transforms before a kernel is chosen."""
    frame = _default_fit(data.rows, domain).prior
    sample = standardised(data, frame, 1.0)
    starts = family_starts(family, domain.inputs, sample)
    starts = starts[: 2 if len(domain.inputs.numeric) <= MOST_INPUTS_FOR_A_FINE_START else 1]
    options = run.options.model_copy(update={"effort": "fast"})
    quick = replace(run, options=options, listener=None)
    return _as_fit(_fit_each(starts, sample, quick)[0], frame, sample)


def refit_prior(
    old: Fit, data: WeightedRows, domain: Domain, run: Run, *, reselect: bool = False
) -> Fit:
    """Fit again from the `old` values. A linear mean stays, and the kernel unless `reselect`."""
    prior, rows = old.prior, data.rows
    z = prior.scale_inputs(NUMPY, rows.x)
    residual = (rows.y.T - prior.mean_at(NUMPY, z)[:, 0]).T
    if len(residual) < FEWEST_ROWS_TO_FIT or not np.ptp(residual):
        return Fit(prior, old.noise)
    # The fit's weak priors suit standardised data, which a spec's own scaling need not give.
    scale, old_scale = float(residual.std()), prior.output_scaling.scale
    stretch = np.array(input_scaling_of(z, None).scale)
    stretch[list(domain.inputs.categorical)] = 1.0
    scaling = prior.input_scaling.model_copy(
        update={"scale": tuple((stretch * prior.input_scaling.scale).tolist())}
    )
    mean, ratio = prior.mean, old_scale / scale
    if isinstance(mean, ConstantMean):
        mean = ConstantMean(value=ratio * mean.value)
    else:
        weights = tuple((ratio * stretch * mean.weights).tolist())
        mean = mean.model_copy(update={"weights": weights, "bias": ratio * mean.bias})
    output = OutputScaling(shift=prior.output_scaling.shift, scale=scale)
    frame = Prior(kernel=prior.kernel, mean=mean, input_scaling=scaling, output_scaling=output)
    sample = standardised(data, frame, bulk_of(residual, [prior.kernel]))
    starts = tree_starts(prior.kernel.scale(old_scale**2), domain.inputs, stretch, scale)
    noise = max(old.noise / scale**2, 1e-6 * sample.bulk)
    starts[0] = replace(starts[0], noise=noise, origin=starts[1])
    if reselect and isinstance(family := run.options.kernel, str):
        starts[1:] = family_starts(family, domain.inputs, sample)
    extend = reselect and run.options.kernel == "auto"
    return _as_fit(_multi_start(starts, sample, domain.inputs, extend, run), frame, sample)


def continue_fit(fit: Fit, data: WeightedRows, iterations: int, run: Run) -> Fit:
    """Take some more steps from `fit`, on rows whose weights or values may have changed."""
    start, sample = _resume(fit, data)
    sample = sample[subset(sample.x, _BUDGETS[run.options.effort].final_rows, run)]
    return _as_fit(maximise(start, sample, iterations, run), fit.prior, sample)


def validate(fit: Fit, data: WeightedRows, inputs: Inputs, run: Run) -> Fit:
    """Cross-validate a fit to few rows, which calibrates its variance. Leave others as they are."""
    budget, scale = _BUDGETS[run.options.effort], fit.prior.output_scaling.scale
    if len(data.weights) > 10 * budget.final_rows or math.isinf(fit.loss) or run.out_of_time:
        return fit
    best, sample = _resume(fit, data)
    # Without the far rows, which make the bulk small, a fold would still be scaled by them.
    if not has_few_rows(best, sample) or len(sample.y) > budget.final_rows or sample.bulk < 1:
        return fit
    # With only categorical inputs, every new row is a replicate, so folds need not group them. Nor
    # do they in a designed experiment, which no longer determines a quadratic without its centre.
    grouped = bool(inputs.numeric) and not is_designed(inputs, sample)
    best, folds = cross_validate(best, sample, grouped, budget.iterations, run)
    predictions = (np.transpose(folds) * [scale, scale**2, scale**2])[sample.inverse_index]
    return replace(_as_fit(best, fit.prior, sample), cross_validation=CrossValidation(predictions))


def _default_fit(rows: Rows, domain: Domain) -> Fit:
    """Return the default kernel, with the scalings that standardise these rows."""
    start, output = default_start(domain.inputs), OutputScaling.of(rows.y)
    scaling = input_scaling_of(rows.x, domain)
    prior = Prior(kernel=start.kernel, input_scaling=scaling, output_scaling=output)
    return Fit(prior, start.noise * output.scale**2)


def _resume(fit: Fit, data: WeightedRows) -> tuple[Hyperparameters, Standardised]:
    prior = fit.prior
    start = Hyperparameters(
        prior.kernel, fit.noise / prior.output_scaling.scale**2, origin=fit.origin
    )
    return start, standardised(data, prior, bulk_of(data.rows.y, [prior.kernel]))


def _as_fit(best: Hyperparameters, frame: Prior, sample: Standardised) -> Fit:
    """Undo the standardisation, given the prior `frame` by which `sample` was standardised."""
    field = "value" if isinstance(frame.mean, ConstantMean) else "bias"
    mean = frame.mean.model_copy(update={field: getattr(frame.mean, field) + best.mean})
    prior = frame.model_copy(update={"kernel": best.kernel, "mean": mean})
    scale = frame.output_scaling.scale
    loss = best.loss + len(sample.y) * math.log(scale)
    return Fit(prior, best.noise * scale**2, loss, best.origin)


def _multi_start(
    starts: list[Hyperparameters], sample: Standardised, inputs: Inputs, extend: bool, run: Run
) -> Hyperparameters:
    """Fit every start on a few rows, then the best few on more, and return the best.

    With `extend`, the first round's best simple kernel is also tried with more structure. Each
    extension must gain its own margin, so that most tables keep the simple kernel.
    """
    budget, n = _BUDGETS[run.options.effort], len(sample.y)
    first = sample[subset(sample.x, budget.first_rows, run)]
    ranked, extended = _fit_each(starts, first, run.part(0.0, 0.35)), []
    if extend and not run.out_of_time:
        plain = next(result for result in ranked if _is_plain(result.kernel))
        for start, margin in extensions(plain, inputs, sample):
            (result,) = _fit_each(
                [start], first, run.part(0.35, 0.4), ranked[0].loss - min(margin, 0)
            )
            if result.loss + min(margin, 0) < ranked[0].loss:
                extended.append((result, margin))
        extended = sorted(extended, key=lambda pair: pair[0].loss + pair[1] * len(first.y) / n)[:1]
    if n > budget.first_rows and not run.out_of_time:
        final = sample[subset(sample.x, budget.final_rows, run)]
        finalists = _finalists(ranked)[: 1 if extended else budget.finalists]
        ranked = _fit_each(finalists, final, run.part(0.4, 0.7 if extended else 1.0))
        extended = [
            (_fit_each([result], final, run.part(0.7, 1.0), ranked[0].loss)[0], margin)
            for result, margin in extended
        ]
    best = min([(ranked[0], 0.0), *extended], key=lambda pair: pair[0].loss + pair[1])[0]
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
