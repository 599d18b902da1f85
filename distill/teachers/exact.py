"""A GP's exact posterior, in float64."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from distill import limits
from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.backends.threads import threads_for
from distill.data.inputs import Inputs
from distill.data.stored import Arrays, Stored
from distill.domain.domain import Domain
from distill.gp.prior import OutputScaling, Prior
from distill.gp.rows import Rows, count_distinct
from distill.posterior.base import RESOLUTION
from distill.posterior.kernel import KernelPosterior
from distill.posterior.whitening import floor_noise, whiten_prior
from distill.run import Run
from distill.teachers import leave_one_out
from distill.teachers.base import RefitMode, RefittableTeacher
from distill.teachers.diagnostics import Diagnostics
from distill.teachers.gp import GPTeacher, TeacherRecord
from distill.teachers.leave_one_out import CrossValidation

# From this many rows on, querying the teacher takes most of a job, and a float32 copy of its factor
# is worth the memory.
LARGE = 3_000
# With less noise than this share of the prior's variance, the order of the rows affects rounding.
_NEARLY_EXACT = 1e-8


@dataclass(frozen=True, eq=False, kw_only=True)
class ExactTeacher(GPTeacher, RefittableTeacher):
    """The posterior given `data`. Without rows it is the prior, as one feature with no weight.

    Attributes:
        cross_validation: the result for the rows that it had when it was fitted, if they were few.
        measured: n x 2, the user's own value and stated noise for each row of `data`, whose values
            are then the Gaussian sites that stand for them. A noise of NaN was not stated.
    """

    stored_as = "rows"

    data: Rows
    cross_validation: CrossValidation | None = None
    measured: Floats | None = None

    @classmethod
    def fit(cls, rows: Rows, new_noise: float, domain: Domain, run: Run) -> Self:
        """Fit hyperparameters to `rows`, whose noise is either all stated, or all NaN and fitted.

        Without rows, the hyperparameters are defaults, and `new_noise` is the stated noise or NaN.
        """
        from distill.teachers.fit import search  # It imports torch, which predicting never needs.
        from distill.teachers.fit.standardise import WeightedRows, fill_noise

        if len(rows.y):
            data = WeightedRows.of(rows)
            fit = search.fit_prior(data, domain, run.part(0.0, 0.8))
            fit = search.validate(fit, data, domain.inputs, run.part(0.8, 1.0))
            is_stated = not data.weights.any()
            noise = float(rows.noise.mean()) if is_stated else fit.noise
        else:
            fit, is_stated = search.default_prior(domain, run.options, new_noise), new_noise >= 0
            noise = fit.noise
        return cls(
            prior=fit.prior,
            data=fill_noise(rows, fit.prior, noise),
            noise_variance=noise,
            fitted_noise=0.0 if is_stated else noise,
            cross_validation=fit.cross_validation,
        )

    @property
    def rows(self) -> Rows:
        return self.data

    @property
    def support(self) -> Floats:
        return self._merged.x if len(self.data.y) else np.array([self.prior.input_scaling.shift])

    @cached_property
    def posterior(self) -> KernelPosterior:
        prior = self.prior
        if not len(self.data.y):
            return KernelPosterior.of_prior(prior, self.support)
        rows = _pivoted(prior, self._merged)
        whitener, noise = whiten_prior(prior, rows.x, rows.noise)
        weights = (rows.y - prior.means(rows.x)) @ whitener
        return KernelPosterior(prior, rows.x, noise, whitener, weights, np.empty((len(noise), 0)))

    @property
    def kernel_posterior(self) -> KernelPosterior:
        return self.posterior

    def diagnose(self, domain: Domain) -> Diagnostics:
        if not len(self.data.y):
            return self.diagnostics_from("exact", 0, None)
        held_out = leave_one_out.of_exact_gp(self.posterior, self.data, domain)
        if held_out and self.cross_validation is not None:
            held_out = held_out.with_kfold_predictions(self.cross_validation.predictions)
        diagnostics = self.diagnostics_from("exact", len(self.data.y), held_out)
        return diagnostics.with_warnings(self._jitter_warnings())

    def support_variances(self) -> tuple[Floats, Floats]:
        """With `P = (K + noise)^-1`, they are `noise - noise^2 P_ii` and `1 / P_ii - noise`."""
        posterior = self.posterior
        order = np.unique(posterior.points, axis=0, return_index=True)[1]
        precision, noise = NUMPY.sum_squares(posterior.whitener)[order, 0], posterior.noise[order]
        without = np.maximum(1 / precision - noise, 0)
        return noise * precision * without, without

    def condition(self, rows: Rows) -> Self:
        data = self.data.join(rows.with_default_noise(self.noise_variance))
        return replace(self, data=data, check=None, measured=None)

    def select_rows(self, kept: NDArray[np.bool_], kept_later: NDArray[np.bool_]) -> Self:
        folds = self.cross_validation
        if folds is not None:
            both = np.append(kept, kept_later)[: len(folds.predictions)]
            folds = folds._replace(predictions=folds.predictions[: len(both)][both])
        measured = None if self.measured is None else self.measured[kept]
        data = self.data[kept]
        return replace(self, data=data, cross_validation=folds, check=None, measured=measured)

    def rescale_prior(self, y: Floats) -> Self:
        """Give the prior the level and spread of `y`, and scale a fitted noise in proportion."""
        scaling = OutputScaling.of(y)
        fitted = self.fitted_noise * (scaling.scale / self.prior.output_scaling.scale) ** 2
        return replace(
            self,
            prior=self.prior.model_copy(update={"output_scaling": scaling}),
            noise_variance=fitted if self.fitted_noise else self.noise_variance,
            fitted_noise=fitted,
        )

    def refit(self, observed: Rows, mode: RefitMode, domain: Domain, run: Run) -> Self:
        if mode == "scratch":
            return self._fit_from_scratch(observed, domain, run)
        from distill.teachers.fit import search  # It imports torch, which predicting never needs.
        from distill.teachers.fit.standardise import WeightedRows

        old = self.fitted_noise
        stated = replace(self.data, noise=np.maximum(self.data.noise - old, 0))
        new_stated = max(self.noise_variance - old, 0.0)
        rows = stated.join(observed.with_default_noise(new_stated))
        has_fitted = np.append(np.ones(len(stated.y), bool), np.isnan(observed.noise)) & (old > 0)
        data, start = WeightedRows(rows, has_fitted.astype(np.float64)), search.Fit(self.prior, old)
        fit = search.refit_prior(start, data, domain, run.part(0, 0.8), reselect=mode == "reselect")
        fit = search.validate(fit, data, domain.inputs, run.part(0.8, 1.0))
        if not old:
            return replace(self, prior=fit.prior, check=None, cross_validation=fit.cross_validation)
        return type(self)(
            prior=fit.prior,
            data=replace(stated, noise=stated.noise + fit.noise),
            noise_variance=new_stated + fit.noise,
            fitted_noise=fit.noise,
            cross_validation=fit.cross_validation,
        )

    def count_numbers(self, size: int) -> int:
        return size * (len(self.data.x.T) + 2 + size)

    def least_memory(self, float32_copy: bool) -> int:
        return factor_bytes(self.data.x, limits.SPEC_ROWS, float32_copy)

    def to_stored(self) -> Stored:
        arrays = {"x": self.data.x, "y": self.data.y, "noise": self.data.noise}
        if self.cross_validation:
            arrays["folded"] = self.cross_validation.predictions
        if self.measured is not None:
            arrays["measured"] = self.measured
        return self._stored(0.0, arrays)

    @classmethod
    def from_stored(cls, record: TeacherRecord, inputs: Inputs, arrays: Arrays) -> Self:
        x = arrays.points("x", inputs, least=0)
        folds, measured = None, None
        if "folded" in arrays:
            folds = CrossValidation(arrays.take("folded", None, 3))
            arrays.require(bool((folds.predictions[:, 1:] >= 0).all()), "folded")
        if "measured" in arrays:
            measured = arrays.take("measured", len(x), 2, nan=True)
            is_valid = not (np.isnan(measured[:, 0]).any() or (measured[:, 1] < 0).any())
            arrays.require(is_valid, "measured")
        return cls(
            prior=record.prior,
            data=Rows(x, arrays.take("y", len(x)), arrays.variances("noise", len(x))),
            noise_variance=record.noise_variance,
            fitted_noise=record.fitted_noise,
            cross_validation=folds,
            measured=measured,
        )

    def _fit_from_scratch(self, observed: Rows, domain: Domain, run: Run) -> Self:
        """Fit as if its rows and `observed` had been the first table."""
        data, own = self.data, self.noise_variance
        if self.fitted_noise:
            data, own = replace(data, noise=np.full(len(data.y), np.nan)), np.nan
        elif len(data.y):
            if not np.ptp(data.noise):  # The stated noise may have been raised to an old floor.
                data = replace(data, noise=np.minimum(data.noise, own))
            own = float(data.noise.mean())
        from distill.teachers.fit.standardise import fill_noise  # It imports torch too.

        fitted = self.fit(data.join(observed.with_default_noise(own)), own, domain, run)
        noise = fitted.noise_variance if self.fitted_noise else own
        return replace(
            fitted,
            data=fill_noise(data, fitted.prior, noise),
            noise_variance=noise,
            fitted_noise=noise if self.fitted_noise else 0.0,
        )

    @cached_property
    def _merged(self) -> Rows:
        return self.data.merged()

    def _jitter_warnings(self) -> Iterator[str]:
        stated, posterior = self._merged, self.posterior
        used = posterior.noise[np.unique(posterior.points, axis=0, return_index=True)[1]]
        unnoticeable = floor_noise(stated.noise, RESOLUTION, self.prior.variances(stated.x))
        raised = used[used > unnoticeable]
        if len(raised):
            yield (
                "the kernel matrix is singular, so the noise variance was raised to "
                f"{raised.max():.2g} at most, for {len(raised):,} of {len(used):,} inputs"
            )


def factor_bytes(x: Floats, most_rows: int, float32_copy: bool) -> int:
    """Return the size of the Cholesky factor for the distinct rows of `x`.

    It is 0 for more than `most_rows`, since those get an approximation that needs little.
    """
    n = count_distinct(x, most_rows) or 0
    return (12 if float32_copy and n >= LARGE else 8) * n**2


def _pivoted(prior: Prior, rows: Rows) -> Rows:
    """Put nearly noise-free rows in the order of a pivoted Cholesky factorisation.

    The whitener's huge entries then multiply tiny residuals. In sorted order, the rounding error of
    a variance is up to 10,000 times larger.
    """
    z = prior.scale_inputs(NUMPY, rows.x)
    with np.errstate(over="ignore", invalid="ignore"):
        variance = prior.variance_at(NUMPY, z)[:, 0]
        if not (rows.noise < _NEARLY_EXACT * variance).any():
            return rows
        gram = np.ascontiguousarray(prior.covariance(NUMPY, z, z))
        np.fill_diagonal(gram, gram.diagonal() + rows.noise)
        # Correlations are pivoted, or pivoting would stop at the largest row's rounding error.
        std = np.sqrt(np.where(variance > 0, variance, 1.0))
        gram /= std
        gram /= std[:, None]
    with threads_for(len(gram)):
        order = lapack.dpstrf(gram.T, lower=True, overwrite_a=True)[1] - 1
    return rows[order]
