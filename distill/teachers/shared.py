"""The teacher of outputs that share a kernel and a relative noise, and so one factorisation."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from distill import limits
from distill.backends.ops import Floats
from distill.data.inputs import Inputs
from distill.data.stored import Arrays, Stored
from distill.domain.domain import Domain
from distill.gp.prior import OutputScaling, Prior
from distill.gp.rows import Rows
from distill.posterior.scaled import Scales
from distill.run import Run
from distill.teachers import leave_one_out
from distill.teachers.base import PreparedTeacher, RefitMode, RefittableTeacher, SharedMeans
from distill.teachers.diagnostics import FEWEST_ROWS_TO_FIT, Diagnostics
from distill.teachers.exact import ExactTeacher
from distill.teachers.gp import TeacherRecord


@dataclass(frozen=True, eq=False)
class SharedTeacher(RefittableTeacher):
    """Output j is `shift_j + scale_j f_j`, where the `f_j` are independent draws of one GP.

    Attributes:
        base: that GP, given y = 0. A GP's covariance does not depend on y, so it has every `f_j`'s.
        y: n x p, the outputs' values at the rows of `base`.
    """

    base: ExactTeacher
    y: Floats
    scales: Scales

    @classmethod
    def fit(cls, rows: Rows, domain: Domain, run: Run) -> Self:
        """Fit one kernel to all columns of `rows.y`, whose noise is all 0 or all NaN."""
        scales = Scales.of(rows.y)
        varying = np.ptp(rows.y, axis=0) > 0  # A constant output says nothing about the kernel.
        y = scales.standardise(rows.y)[:, varying if varying.any() else [0]]
        gp = ExactTeacher.fit(Rows(rows.x, y, rows.noise[:, 0]), np.nan, domain, run)
        return cls._from_fit(gp, rows.y, scales)._with_best_scales()

    @property
    def prior(self) -> Prior:
        return self.base.prior

    @property
    def noise_variance(self) -> float:
        return self.base.noise_variance

    @property
    def support(self) -> Floats:
        return self.base.support

    @property
    def rows(self) -> Rows:
        return Rows(self.base.data.x, self.y, np.outer(self.base.data.noise, self.scales.scale**2))

    @cached_property
    def outputs(self) -> tuple[ExactTeacher, ...]:
        return tuple(map(self._output, range(self.y.shape[1])))

    def prepare(self, domain: Domain, run: Run) -> PreparedTeacher:
        return PreparedTeacher(
            teacher=self.base,
            stored=replace(self, base=replace(self.base)),  # The copy has no factorisation.
            training_inputs=self.support,
            diagnostics=self._diagnose(domain),
            shared=SharedMeans(self.base.posterior, self._weights, self.scales),
        )

    def condition(self, rows: Rows) -> Self:
        noise = self.scales.standardise_rows(rows).noise
        base = self.base.condition(Rows(rows.x, np.zeros(len(noise)), noise))
        limits.require(base.size, limits.SPEC_ROWS, "rows with shared_kernel")
        return type(self)(base, np.concatenate([self.y, rows.y]), self.scales)

    def select_rows(self, kept: NDArray[np.bool_], kept_later: NDArray[np.bool_]) -> Self:
        return type(self)(self.base.select_rows(kept, kept_later), self.y[kept], self.scales)

    def refit(self, observed: Rows, mode: RefitMode, domain: Domain, run: Run) -> Self:
        y = np.concatenate([self.y, observed.y])
        scales = Scales.of(y) if mode == "scratch" else self.scales
        varying = np.ptp(y, axis=0) > 0
        if not varying.any():
            return replace(self, scales=scales)
        own = replace(self.base.data, y=scales.standardise(self.y)[:, varying])
        new = scales.standardise_rows(observed)
        gp = replace(self.base, data=own).refit(
            replace(new, y=new.y[:, varying]), mode, domain, run
        )
        refitted = self._from_fit(gp, self.y, scales)
        return replace(refitted, scales=refitted.condition(observed)._with_best_scales().scales)

    def count_numbers(self, size: int) -> int:
        return self.base.count_numbers(size) + size * (len(self.y.T) - 1)

    def least_memory(self, float32_copy: bool) -> int:
        return self.base.least_memory(float32_copy)

    def to_stored(self) -> Stored:
        fields, arrays = self.base.to_stored()
        return Stored(fields, arrays | {"outputs": self.y, **self.scales._asdict()})

    @classmethod
    def from_stored(cls, record: TeacherRecord, inputs: Inputs, arrays: Arrays, p: int) -> Self:
        base = ExactTeacher.from_stored(record, inputs, arrays)
        scales = Scales(arrays.take("shift", p), arrays.take("scale", p))
        arrays.require(bool((scales.scale > 0).all()), "scale")
        return cls(base, arrays.take("outputs", len(base.data.y), p), scales)

    @classmethod
    def _from_fit(cls, gp: ExactTeacher, y: Floats, scales: Scales) -> Self:
        """Take the kernel and the noise of `gp`, which was fitted to the standardised `y`."""
        base = replace(gp, prior=gp.prior.centred(), data=replace(gp.data, y=np.zeros(len(y))))
        return cls(base, y, scales)

    def _with_best_scales(self) -> Self:
        """Give each output the level and the scale that maximise its marginal likelihood."""
        ones = self.base.posterior.whitener.sum(axis=0)
        level = ones @ self._weights / (ones @ ones)
        std = np.sqrt(np.mean((self._weights - np.outer(ones, level)) ** 2, axis=0))
        # The best fit to a constant y, or to a handful of rows, would be certain on no evidence.
        usable = (np.ptp(self.y, axis=0) > 0) & (std > 0) & (len(ones) >= FEWEST_ROWS_TO_FIT)
        shift, scale = self.scales
        return replace(self, scales=Scales(shift + scale * level, scale * np.where(usable, std, 1)))

    def _diagnose(self, domain: Domain) -> list[Diagnostics]:
        common = self.base.diagnose(domain)
        held_out = leave_one_out.of_exact_gp(self.base.posterior, self._standardised, domain)
        results = []
        for j, (shift, scale) in enumerate(zip(*self.scales, strict=True)):
            # The warnings are about the kernel matrix, so only the first output carries them.
            own = Diagnostics(common.report, () if j else common.warnings)
            own = own.with_report(noise_variance=self.noise_variance * scale**2)
            if held_out is not None:
                column = leave_one_out.HeldOutPredictions(
                    x=held_out.x,
                    y=self.y[:, j],
                    mean=shift + scale * held_out.mean[:, j],
                    latent=scale**2 * held_out.latent,
                    noise=scale**2 * held_out.noise,
                )
                own = own.with_report(held_out=column.score())
                own = replace(own, held_out=column, has_outliers=column.has_outliers())
            results.append(own)
        return results

    @property
    def _standardised(self) -> Rows:
        return replace(self.base.data, y=self.scales.standardise(self.y))

    @cached_property
    def _weights(self) -> Floats:
        """Each standardised output's weights on the whitened features, m x p."""
        return leave_one_out.whitened_residuals(self.base.posterior, self._standardised)

    def _output(self, j: int) -> ExactTeacher:
        base, scale = self.base, float(self.scales.scale[j])
        scaling = OutputScaling(
            shift=self.scales.shift[j], scale=scale * base.prior.output_scaling.scale
        )
        return ExactTeacher(
            prior=base.prior.model_copy(update={"output_scaling": scaling}),
            data=Rows(base.data.x, self.y[:, j], scale**2 * base.data.noise),
            noise_variance=scale**2 * base.noise_variance,
            fitted_noise=scale**2 * base.fitted_noise,
        )
