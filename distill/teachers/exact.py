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
from distill.gp.prior import OutputScaling, Prior
from distill.gp.rows import Rows, count_distinct
from distill.posterior.base import RESOLUTION
from distill.posterior.box import Box
from distill.posterior.kernel import KernelPosterior
from distill.posterior.whitening import raised, whiten_prior
from distill.run import Run
from distill.teachers import held_out
from distill.teachers.process import ProcessRecord, ProcessTeacher
from distill.teachers.review import Review, TeacherReport

# From so many rows, scoring points is most of a job, and a float32 factor is worth its memory.
LARGE = 3_000
_NEARLY_EXACT = 1e-8  # Noise, as a share of the prior's variance, under which row order matters.


@dataclass(frozen=True, eq=False, kw_only=True)
class ExactTeacher(ProcessTeacher):
    """`folded` is the `Fit`'s, for the rows that were there when its kernel was fitted.

    Without rows it is its prior, in the form of one unit with no weight.
    """

    stored_as = "rows"

    data: Rows
    folded: held_out.Folds | None = None

    @property
    def rows(self) -> Rows:
        return self.data

    @property
    def support(self) -> Floats:
        return self._merged.x if len(self.data.y) else np.array([self.prior.input_scaling.shift])

    @cached_property
    def posterior(self) -> KernelPosterior:
        if not len(self.data.y):
            zero = np.zeros((1, 1))
            return KernelPosterior(self.prior, self.support, zero[0], zero, zero[0], zero[:, :0])
        prior, rows = self.prior, _well_ordered(self.prior, self._merged)
        whitener, noise = whiten_prior(prior, rows.x, rows.noise)
        weights, no_factor = (rows.y - prior.means(rows.x)) @ whitener, np.empty((len(noise), 0))
        return KernelPosterior(prior, rows.x, noise, whitener, weights, no_factor)

    @property
    def units(self) -> KernelPosterior:
        return self.posterior

    @property
    def widening(self) -> float:
        return self.folded.widening if self.folded else 1.0

    def review(self, box: Box, run: Run, before: TeacherReport | None = None) -> Review:
        self.require_check()
        if not len(self.data.y):
            return self._review("exact", 0, None)
        # With levels alone, a new row repeats an input, so repeats may vouch for one another.
        left_out = held_out.exactly(self.posterior, self.data, together=bool(box.inputs.numeric))
        if left_out and self.folded is not None:
            left_out = left_out.starting_with(self.folded.rows)
        return self._review("exact", len(self.data.y), left_out, *self._raised_noise())

    def at_support(self) -> tuple[Floats, Floats]:
        """With `P = (K + noise)^-1`: `noise - noise^2 P_ii`, and `1 / P_ii - noise`."""
        posterior = self.posterior
        order = np.unique(posterior.points, axis=0, return_index=True)[1]
        precision, noise = NUMPY.sum_squares(posterior.whitener)[order, 0], posterior.noise[order]
        without = np.maximum(1 / precision - noise, 0)
        return noise * precision * without, without

    def observing(self, rows: Rows) -> Self:
        return replace(self, data=self.data.join(rows), check=None)

    def keeping(self, rows: NDArray[np.bool_], observed: NDArray[np.bool_]) -> Self:
        """With only these of its rows. `observed` says the same of those that came later."""
        folded = self.folded
        if folded is not None:
            kept = np.append(rows, observed)[: len(folded.rows)]
            folded = folded._replace(rows=folded.rows[: len(kept)][kept])
        return replace(self, data=self.data[rows], folded=folded, check=None)

    def scaled_to(self, y: Floats) -> Self:
        """With the level and spread of `y`, and a fitted noise in proportion."""
        scaling, old = OutputScaling.of(y), self.fitted_noise or 0.0
        new = old * (scaling.scale / self.prior.output_scaling.scale) ** 2
        prior = self.prior.model_copy(update={"output_scaling": scaling})
        noise = new if old else self.noise_variance
        return replace(self, prior=prior, noise_variance=noise, fitted_noise=new)

    def refitted(self, observed: Rows, box: Box, run: Run, *, afresh: bool = False) -> Self:
        """Only the part of the noise that is known to have been fitted is fitted again."""
        from distill.teachers.fit.search import refit_prior  # Late: predicting needs no torch.

        old = self.fitted_noise or 0.0
        stated = replace(self.data, noise=np.maximum(self.data.noise - old, 0))
        own = max(self.noise_variance - old, 0.0)
        rows = stated.join(replace(observed, noise=np.nan_to_num(observed.noise, nan=own)))
        fitted = np.append(np.ones(len(stated.y), bool), np.isnan(observed.noise)) & (old > 0)
        prior, new, folded = refit_prior(self.prior, old, rows, fitted, box, run, afresh=afresh)
        if not old:
            return replace(self, prior=prior, check=None, folded=folded)
        data = replace(stated, noise=stated.noise + new)
        return type(self)(
            prior=prior, data=data, noise_variance=own + new, fitted_noise=new, folded=folded
        )

    def fitted_from_scratch(self, observed: Rows, box: Box, run: Run) -> Self:
        """Fit a prior to its rows and to `observed`, as if they had been the first table.

        Unlike `refitted`, this keeps nothing of the old prior, not even its scaling.
        """
        # Late, since predicting needs no torch.
        from distill.teachers.fit.search import fit_prior, guess_prior, with_noise

        data, own = self.data, np.nan if self.fitted_noise else self.noise_variance
        if self.fitted_noise:
            data = replace(data, noise=np.full(len(data.y), np.nan))
        elif len(data.y):
            if not np.ptp(data.noise):  # It may have been raised to a floor of the old scale.
                data = replace(data, noise=np.minimum(data.noise, own))
            own = float(data.noise.mean())
        rows = data.join(replace(observed, noise=np.nan_to_num(observed.noise, nan=own)))
        fit = fit_prior(rows, box, run) if len(rows.y) else guess_prior(box, run.options, own)
        noise = fit.noise if np.isnan(own) else own
        return type(self)(
            prior=fit.prior,
            data=with_noise(data, fit.prior, noise),
            noise_variance=noise,
            fitted_noise=noise if self.fitted_noise else 0.0,
            folded=fit.folded,
        )

    def numbers(self, size: int) -> int:
        return size * (len(self.data.x.T) + 2 + size)

    def least_memory(self, copied: bool) -> int:
        return factor_bytes(self.data.x, limits.SPEC_ROWS, copied)

    def stored(self) -> Stored:
        folded = {}
        if self.folded:
            folded = {"folded": self.folded.rows, "widening": np.array([self.widening])}
        return self._stored(0.0, x=self.data.x, y=self.data.y, noise=self.data.noise, **folded)

    @classmethod
    def restored(cls, record: ProcessRecord, inputs: Inputs, arrays: Arrays) -> Self:
        x = arrays.points("x", inputs, least=0)
        folded = None
        if "folded" in arrays:
            folded = held_out.Folds(
                arrays.take("folded", None, 3), arrays.take("widening", 1).item()
            )
            arrays.require(bool((folded.rows[:, 1:] >= 0).all()) and folded.widening >= 1, "folded")
        return cls(
            prior=record.prior,
            data=Rows(x, arrays.take("y", len(x)), arrays.variances("noise", len(x))),
            noise_variance=record.noise_variance,
            fitted_noise=record.fitted_noise,
            folded=folded,
        )

    @cached_property
    def _merged(self) -> Rows:
        return self.data.merged()

    def _raised_noise(self) -> Iterator[str]:
        stated, posterior = self._merged, self.posterior
        used = posterior.noise[np.unique(posterior.points, axis=0, return_index=True)[1]]
        noticeable = used[used > raised(stated.noise, RESOLUTION, self.prior.variances(stated.x))]
        if len(noticeable):
            yield (
                "the kernel matrix is singular, so the noise variance was raised to "
                f"{noticeable.max():.2g} at most, for {len(noticeable):,} of {len(used):,} inputs"
            )


def factor_bytes(x: Floats, most_rows: int, copied: bool) -> int:
    """Rows with the same input are merged, and more than `most_rows` get a small approximation."""
    n = count_distinct(x, most_rows) or 0
    return (8 + 4 * (copied and n >= LARGE)) * n**2


def _well_ordered(prior: Prior, rows: Rows) -> Rows:
    """Nearly exact rows in pivoted order, so that the whitener's huge entries meet tiny units.

    In sorted order, the rounding error of a variance is up to 10,000 times larger.
    """
    z = prior.scaled(NUMPY, rows.x)
    with np.errstate(over="ignore", invalid="ignore"):
        variance = prior.variance_at(NUMPY, z)[:, 0]
        if not (rows.noise < _NEARLY_EXACT * variance).any():
            return rows
        gram = np.ascontiguousarray(prior.covariance(NUMPY, z, z))
        np.fill_diagonal(gram, gram.diagonal() + rows.noise)
        # In each row's own units, or pivoting would stop at the largest row's rounding error.
        std = np.sqrt(np.where(variance > 0, variance, 1.0))
        gram /= std
        gram /= std[:, None]
    with threads_for(len(gram)):
        order = lapack.dpstrf(gram.T, lower=True, overwrite_a=True)[1] - 1
    return Rows(rows.x[order], rows.y[order], rows.noise[order])
