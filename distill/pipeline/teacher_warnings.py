"""The warnings about a teacher that was fitted to a user's rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from distill.backends.ops import Floats
from distill.domain.domain import Domain
from distill.gp.prior import Prior
from distill.likelihoods.base import Likelihood
from distill.options import Options
from distill.records import brief
from distill.run import Run
from distill.teachers.base import StoredTeacher
from distill.teachers.diagnostics import (
    FEWEST_ROWS_TO_FIT,
    Diagnostics,
    Heteroscedasticity,
    Outliers,
    TeacherReport,
    held_out_warnings,
)
from distill.teachers.exact import ExactTeacher
from distill.teachers.fit.logarithms import better_as_logs

OUTLYING_ROWS = (
    "a few rows lie far from all others and make much of the teacher's error; if they may be "
    "mistakes, the option `robust` leaves them out and names them"
)


def judge_fit(
    diagnostics: Sequence[Diagnostics], teacher: StoredTeacher, is_fitted: bool
) -> list[Diagnostics]:
    """Record whether the hyperparameters were fitted, and warn of each output's weak fit."""
    results = []
    for own, output in zip(diagnostics, teacher.outputs, strict=True):
        assert output.rows is not None
        own = own.with_report(fitted=is_fitted)
        own = own.with_warnings(_weaknesses(own.report, output.prior, output.rows.y))
        if is_fitted and own.has_outliers and own.report.outliers is None:
            own = own.with_cautions([OUTLYING_ROWS])
        results.append(own)
    return results


def advise(
    diagnostics: Diagnostics,
    gp: ExactTeacher,
    domain: Domain,
    name: str,
    likelihood: Likelihood,
    run: Run,
) -> Diagnostics:
    """Add cautions about columns that would fit better as logarithms, or about varying noise."""
    inputs = domain.inputs
    columns = [i for i in inputs.numeric if not (inputs.items[i].log or inputs.items[i].date)]
    if likelihood.is_identity:
        columns.append(len(inputs))
    names = [*inputs.names, name]
    logs = [
        f"{brief(names[i])} spans decades, and the GP would fit its logarithm far better; "
        "list it in `log`"
        for i in better_as_logs(gp.rows, columns, domain.transformed, run)
    ]
    if logs:  # A missing logarithm looks like outliers and varying noise, so those go unsaid.
        return replace(diagnostics, has_outliers=False).with_cautions(logs)
    if diagnostics.heteroscedasticity and gp.fitted_noise:
        return diagnostics.with_cautions([_varying_noise(diagnostics.heteroscedasticity, domain)])
    return diagnostics


def name_outliers(diagnostics: Diagnostics, found: Outliers | None) -> Diagnostics:
    if found and (found.count or found.observations):
        warnings = (f"left out as outlying: {found}", *diagnostics.warnings)
        diagnostics = replace(diagnostics, warnings=warnings)
    return diagnostics.with_report(outliers=found)


def name_later_outliers(
    diagnostics: Diagnostics,
    earlier: Outliers | None,
    positions: NDArray[np.intp],
    options: Options,
) -> Diagnostics:
    """Report the first table's outliers again, with the observations at `positions`."""
    if earlier is None and not options.robust:
        return diagnostics
    found = earlier or Outliers(count=0, unit="index", rows=())
    found = found.model_copy(update={"observations": tuple(positions.tolist())})
    diagnostics = name_outliers(diagnostics, found)
    if earlier is None:
        warning = "robust screened only the observations; to screen the original rows, train anew"
        return diagnostics.with_warnings([warning])
    return diagnostics


def kept_noise(teacher: ExactTeacher, report: TeacherReport) -> Iterator[str]:
    """Warn if a refit kept a stated noise, and the teacher then fits badly."""
    weakness = next(held_out_warnings(report.held_out, report.size), None)
    if weakness and not teacher.fitted_noise:
        yield (
            f"refit kept the noise variance of {teacher.noise_variance:.3g} as stated, and "
            f"{weakness}. If that noise was a guess, train anew from a dataset without one, or "
            "from a spec with `fitted_noise_variance`"
        )


def _weaknesses(report: TeacherReport, prior: Prior, y: Floats) -> Iterator[str]:
    if not len(y):
        yield "there are no rows, so the model is its prior: its mean and its std are guesses"
        return
    if len(y) >= FEWEST_ROWS_TO_FIT:
        yield from held_out_warnings(report.held_out, report.size)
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


def _varying_noise(found: Heteroscedasticity, domain: Domain) -> str:
    position = found.position
    along = "the predicted value" if position is None else brief(domain.inputs.names[position])
    return (
        "one noise level does not fit: the size of held-out errors changes "
        f"{found.ratio:.0f}-fold with {along}, so the intervals are too wide in places and too "
        "narrow in others. Give each row its `noise_variance`; or if the noise grows with the "
        "value, list the output in `log`"
    )
