"""Builds the teacher and the likelihood of one output of a dataset from its measurements."""

from dataclasses import dataclass, replace

import numpy as np

from distill.domain.domain import Domain
from distill.gp.rows import Rows
from distill.likelihoods.outputs import AnyLikelihood
from distill.teachers.exact import ExactTeacher
from distill.teachers.geometry import InputGeometry
from distill.teachers.measurements import Mask, Measurements, Sites
from distill.teachers.propagation import Noise, joint_of, neighbourhoods, propagate

# An outlier's row stays in the teacher, with this multiple of the prior's variance as its noise.
_WEIGHTLESS = 1e8


@dataclass(frozen=True)
class OutputTeacher:
    """An exact GP on the sites of all of an output's measurements, `data`."""

    gp: ExactTeacher
    likelihood: AnyLikelihood
    data: Measurements
    outlying: Mask

    @classmethod
    def of(
        cls, gp: ExactTeacher, likelihood: AnyLikelihood, data: Measurements, sites: Sites
    ) -> "OutputTeacher":
        """Give `gp`, which has the hyperparameters, these sites as its rows."""
        out = sites.outlying
        y, noise = sites.y.copy(), sites.noise + gp.fitted_noise * sites.weights
        if out.any():
            y[out] = gp.prior.means(data.x[out])
            noise[out] = _WEIGHTLESS * (gp.prior.variances(data.x[out]) + noise[out])
        return cls(replace(gp, data=Rows(data.x, y, noise), check=None), likelihood, data, out)


def with_own_noise(data: Measurements, gp: ExactTeacher) -> Measurements:
    """Give the rows that state no noise the teacher's, if that was stated and not fitted."""
    if gp.fitted_noise:
        return data
    return replace(data, noise=np.nan_to_num(data.noise, nan=gp.noise_variance))


def conditioned(
    gp: ExactTeacher,
    likelihood: AnyLikelihood,
    data: Measurements,
    outlying: Mask,
    domain: Domain,
) -> OutputTeacher:
    """Find the sites of `data` under the hyperparameters of `gp`, which stay as they are."""
    data = with_own_noise(data, gp)
    profile = likelihood.noise_profile
    sites = replace(Sites.of(data), outlying=outlying)
    if profile:
        sites = replace(sites, weights=sites.weights * profile.at(data.x))
    if data.side.any() or (likelihood.degrees_of_freedom and len(data)):
        distinct, copy_of = data.distinct()
        own = replace(Sites.of(distinct), outlying=np.bincount(copy_of, ~outlying) == 0)
        factors = profile.at(distinct.x) if profile else np.ones(len(distinct))
        noise = Noise(gp.fitted_noise, factors, likelihood.degrees_of_freedom)
        geometry = InputGeometry(domain, distinct.x, gp.prior, np.random.default_rng(0))
        parts = neighbourhoods(distinct.x * geometry.inverse_lengthscales)
        own = propagate(joint_of(gp.prior), distinct, own, noise, parts)
        sites = replace(own.of_copies(data, copy_of), outlying=outlying)
    return OutputTeacher.of(gp, likelihood, data, sites)
