"""Fits the teacher and the likelihood of one output of a dataset."""

from dataclasses import replace

import numpy as np

from distill.domain.domain import Domain
from distill.gp.prior import OutputScaling
from distill.gp.rows import Rows
from distill.likelihoods.bernoulli import Bernoulli
from distill.likelihoods.outputs import AnyLikelihood
from distill.pipeline.output_teacher import OutputTeacher, conditioned
from distill.run import Run
from distill.teachers.diagnostics import can_be_fitted
from distill.teachers.exact import ExactTeacher
from distill.teachers.fit.output import fit_output
from distill.teachers.fit.search import Fit
from distill.teachers.fit.standardise import fill_noise
from distill.teachers.measurements import Measurements

# Before its rows vary, a pass/fail output has this latent std. A wider prior than 1, for which its
# probability would be uniform, lets a few equal results count for something.
_PROBIT_SCALING = OutputScaling(scale=2.0)


def fit_teacher_of(
    data: Measurements,
    likelihood: AnyLikelihood,
    new_noise: float,
    domain: Domain,
    run: Run,
    old: ExactTeacher | None = None,
    *,
    reselect: bool = False,
) -> OutputTeacher:
    """Fit `data`, from scratch or from the `old` hyperparameters.

    Args:
        new_noise: the stated latent noise of a new measurement, or NaN if the noise is fitted.
    """
    is_stated = not np.isnan(new_noise)
    if is_stated:
        data = replace(data, noise=np.nan_to_num(data.noise, nan=new_noise))
    likelihood = likelihood.model_copy(update={"noise_profile": None, "degrees_of_freedom": None})
    if not varies(data):
        gp = old or _unfitted(data, likelihood, new_noise, domain, run)
        return _floored(conditioned(gp, likelihood, data, np.zeros(len(data), bool), domain))
    start = None if old is None else Fit(old.prior, old.fitted_noise)
    found = fit_output(data, domain, run, start, reselect=reselect)
    gp = ExactTeacher(
        prior=found.fit.prior,
        data=Rows(data.x, data.y, data.noise),
        noise_variance=new_noise if is_stated else found.noise_factor * found.fit.noise,
        fitted_noise=0.0 if is_stated else found.fit.noise,
        cross_validation=found.fit.cross_validation,
    )
    chosen = {"noise_profile": found.profile, "degrees_of_freedom": found.dof}
    return _floored(OutputTeacher.of(gp, likelihood.model_copy(update=chosen), data, found.sites))


def varies(data: Measurements) -> bool:
    """Return whether there are enough measurements, and enough variation, to fit anything to."""
    return can_be_fitted(np.column_stack([data.y, data.side]))


def _unfitted(
    data: Measurements, likelihood: AnyLikelihood, new_noise: float, domain: Domain, run: Run
) -> ExactTeacher:
    rows = Rows(data.x, data.y, data.noise if new_noise >= 0 else np.full(len(data), np.nan))
    gp = ExactTeacher.fit(rows, new_noise, domain, run)
    if isinstance(likelihood, Bernoulli):
        gp = replace(gp, prior=gp.prior.model_copy(update={"output_scaling": _PROBIT_SCALING}))
    return gp if gp.fitted_noise else replace(gp, noise_variance=new_noise)


def _floored(teacher: OutputTeacher) -> OutputTeacher:
    gp = teacher.gp
    return replace(teacher, gp=replace(gp, data=fill_noise(gp.data, gp.prior, 0.0)))
