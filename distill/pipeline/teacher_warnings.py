"""What the report says of a teacher that was fitted to a user's rows: its score and its choices."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.data.inputs import Inputs
from distill.gp.kernels import Polynomial, Sum
from distill.gp.prior import Prior
from distill.gp.scales import Coregion, Envelope
from distill.likelihoods.base import is_as_predicted
from distill.likelihoods.bernoulli import Bernoulli
from distill.likelihoods.bounded import Bounded
from distill.likelihoods.log_normal import LogNormal
from distill.options import Options
from distill.pipeline.output_teacher import OutputTeacher
from distill.records import brief, counted
from distill.teachers.diagnostics import (
    FEWEST_ROWS_TO_FIT,
    Diagnostics,
    Outliers,
    TeacherReport,
    held_out_warnings,
)
from distill.teachers.exact import ExactTeacher
from distill.teachers.leave_one_out import HeldOutPredictions, LeaveOneOut

OUTLYING_ROWS = (
    "a few rows lie far from all others and make much of the teacher's error; if they may be "
    "mistakes, the option `robust` sets them aside and names them"
)
SET_ASIDE = "left out as outlying: "
_FEWEST_REPLICATES = 3  # Fewer rows beyond one for each input say little about the noise.
_INPUTS_SHOWN = 4


def judge_fit(diagnostics: Diagnostics, prior: Prior, y: Floats, is_fitted: bool) -> Diagnostics:
    """Record whether the hyperparameters were fitted to the values `y`, and warn of a weak fit."""
    diagnostics = diagnostics.with_report(fitted=is_fitted)
    diagnostics = diagnostics.with_warnings(_weaknesses(diagnostics.report, prior, y))
    if is_fitted and diagnostics.has_outliers:
        return diagnostics.with_cautions([OUTLYING_ROWS])
    return diagnostics


def rescore(diagnostics: Diagnostics, teacher: OutputTeacher, options: Options) -> Diagnostics:
    """Score the held-out predictions on the measurements themselves, in place of their sites."""
    if (sites := diagnostics.held_out) is None:
        return diagnostics
    data, likelihood = teacher.data, teacher.likelihood
    noise = np.where(np.isnan(data.noise), teacher.gp.noise_variance, data.noise)
    if likelihood.noise_profile:
        noise = np.where(np.isnan(data.noise), noise * likelihood.noise_profile.at(data.x), noise)
    if not (likelihood.noise_profile or likelihood.degrees_of_freedom or data.side.any()):
        noise = np.where(teacher.outlying, noise, sites.noise)  # This has any jitter and folds'.
    y = np.where(is_as_predicted(data.side, data.y - sites.mean), sites.mean, data.y)
    held_out, kept = replace(sites, y=y, noise=noise), ~teacher.outlying
    own = HeldOutPredictions(*(column[kept] for column in vars(held_out).values()))
    total, measured = own.latent + own.noise, likelihood.measured_value(data.y + data.side)[kept]
    density = likelihood.log_density(measured, own.mean, total) - likelihood.log_jacobian(measured)
    score = own.score().model_copy(update={"log_likelihood": float(density.mean())})
    if isinstance(likelihood, Bernoulli):
        error = measured - likelihood.moments(NUMPY, own.mean, own.latent)[0]
        brier = {"rmse": float(np.sqrt(np.mean(error**2))), "r2": None}
        score = LeaveOneOut(**dict(score) | brier)
    diagnostics = replace(
        diagnostics, held_out=held_out, has_outliers=options.robust is False and own.has_outliers()
    )
    share = None if data.side.any() else _replicate_share(own.x, own.y)
    return diagnostics.with_report(held_out=score, replicate_share=share)


def choices(teacher: OutputTeacher, inputs: Inputs, options: Options) -> Iterator[str]:
    """Yield a sentence for each way in which the teacher departs from a plain GP."""
    likelihood, kernel = teacher.likelihood, teacher.gp.prior.kernel

    def named(positions: list[int]) -> str:
        more = (
            f" and {len(positions) - _INPUTS_SHOWN} more" if len(positions) > _INPUTS_SHOWN else ""
        )
        return ", ".join(brief(inputs.names[i]) for i in positions[:_INPUTS_SHOWN]) + more

    if logs := [i for i in inputs.logs if inputs.items[i].chose_log]:
        yield f"takes the logarithm of {named(logs)}; log=[] turns that off"
    if isinstance(likelihood, LogNormal) and likelihood.chosen:
        yield "takes the logarithm of the output; log=[] turns that off"
    if isinstance(likelihood, Bounded):
        censored = counted(int(np.count_nonzero(teacher.data.side)), "row")
        ends = [likelihood.low, likelihood.high]
        yield f"keeps the output within {ends}, with {censored} censored"
    if isinstance(likelihood, Bernoulli):
        yield "models the probability of passing, by a probit link"
    if profile := likelihood.noise_profile:
        stds = np.sqrt(teacher.gp.noise_variance * profile.at(teacher.data.x))
        yield (
            f"has a noise whose std varies with {named(list(profile.envelope.positions))}, from "
            f"{stds.min():.2g} to {stds.max():.2g}; noise='constant' turns that off"
        )
    if dof := likelihood.degrees_of_freedom:
        yield f"has heavy tails, with {dof:g} degrees of freedom; robust=False turns that off"
    off = "a named `kernel` turns that off"
    for node in kernel.walk() if options.kernel == "auto" and isinstance(kernel, Sum) else ():
        if isinstance(node, Polynomial):
            yield f"has a quadratic trend; {off}"
        elif isinstance(node, Coregion) and node.loadings:
            yield f"has learned scales between the levels of {named(list(node.positions))}; {off}"
        elif isinstance(node, Envelope):
            yield f"has a rough term at a step or a peak in {named(list(node.positions))}; {off}"


def name_outliers(diagnostics: Diagnostics, found: Outliers | None) -> Diagnostics:
    """Put the outliers into the report. The verdict is a caution for as long as there are any."""
    if found and (found.ids or found.observations):
        advice = "Forget those that are mistakes, and confirm those that are right"
        diagnostics = diagnostics.with_cautions([f"{SET_ASIDE}{found}. {advice}"])
    elif found and found.count:  # These rows are no longer in the model.
        diagnostics = diagnostics.with_warnings([f"{SET_ASIDE}{found}"])
    return diagnostics.with_report(outliers=found)


def kept_noise(teacher: ExactTeacher, report: TeacherReport) -> Iterator[str]:
    """Warn if a refit kept a stated noise, and the teacher then fits badly."""
    weakness = next(held_out_warnings(report.held_out, report.size, report.replicate_share), None)
    if weakness and not teacher.fitted_noise:
        yield (
            f"refit kept the noise variance of {teacher.noise_variance:.3g} as stated, and "
            f"{weakness}. If that noise was a guess, train anew from a dataset without one, or "
            "from a spec with `fitted_noise_variance`"
        )


def _replicate_share(x: Floats, y: Floats) -> float | None:
    """Return the variance among replicates, as a share of all of y's."""
    group = np.unique(x, axis=0, return_inverse=True)[1].ravel()
    if (spare := len(y) - group.max() - 1) < _FEWEST_REPLICATES or not np.ptp(y):
        return None
    scatter = y - (np.bincount(group, y) / np.bincount(group))[group]
    return float(scatter @ scatter / spare / y.var(ddof=1))


def _weaknesses(report: TeacherReport, prior: Prior, y: Floats) -> Iterator[str]:
    if not len(y):
        yield "there are no rows, so the model is its prior: its mean and its std are guesses"
        return
    if len(y) >= FEWEST_ROWS_TO_FIT:
        yield from held_out_warnings(report.held_out, report.size, report.replicate_share)
    if not np.ptp(y):
        yield (
            f"every row has the value {y[0]:g}, which says nothing about how the function varies; "
            f"away from the data its std is assumed to be {prior.output_scaling.scale:g}"
        )
    elif len(y) < FEWEST_ROWS_TO_FIT:
        yield (
            f"{len(y)} rows are too few to fit a kernel, so its starting values are kept and the "
            "std is a guess; refit once there are more"
        )
    elif not report.fitted:
        yield "the kernel still has its starting values, so the std is a guess; refit to fit it"
