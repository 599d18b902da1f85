"""Outputs that share a kernel and a relative noise, and so one factorisation."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.data.inputs import Inputs
from distill.data.stored import Arrays, Stored
from distill.gp.prior import OutputScaling, Prior
from distill.gp.rows import Rows
from distill.posterior.box import Box
from distill.posterior.mean_units import MeanUnits
from distill.posterior.several import Scales
from distill.run import Run
from distill.teachers import held_out
from distill.teachers.exact import ExactTeacher
from distill.teachers.process import ProcessRecord
from distill.teachers.review import FEWEST_ROWS_TO_FIT, Review


def scales_of(y: Floats) -> Scales:
    """Return the level and the spread of each column of `y`."""
    scalings = [OutputScaling.of(column) for column in y.T]
    return Scales(*np.array([(one.shift, one.scale) for one in scalings]).T)


@dataclass(frozen=True, eq=False)
class SharedTeacher:
    """Output j is `shift_j + scale_j f_j`, where the `f_j` are independent draws of one GP.

    A GP's covariance does not depend on y, so `unit`, whose y is 0, has that of every `f_j`.

    Attributes:
        y: n x p, in the user's units, for the rows of `unit`.
    """

    unit: ExactTeacher
    y: Floats
    scales: Scales

    @classmethod
    def of(cls, gp: ExactTeacher, y: Floats, scales: Scales) -> Self:
        """With the kernel and the noise of `gp`, which was fitted to `y` in `scales`."""
        unit = replace(gp, prior=gp.prior.centred(), data=replace(gp.data, y=np.zeros(len(y))))
        return cls(unit, y, scales)

    def rescaled(self) -> Self:
        """With each output's likeliest level and variance, which have a closed form."""
        ones, (shift, scale) = self.unit.posterior.whitener.sum(axis=0), self.scales
        level = ones @ self._white / (ones @ ones)
        std = np.sqrt(np.mean((self._white - np.outer(ones, level)) ** 2, axis=0))
        # The best fit to a constant y, or to a handful of rows, is certain on no evidence.
        telling = (np.ptp(self.y, axis=0) > 0) & (std > 0) & (len(ones) >= FEWEST_ROWS_TO_FIT)
        return replace(
            self, scales=Scales(shift + scale * level, scale * np.where(telling, std, 1))
        )

    @cached_property
    def mean(self) -> MeanUnits:
        """Of every `f_j`, exactly."""
        posterior = self.unit.posterior
        weights = posterior.whitener @ self._white * self.unit.prior.output_scaling.scale
        return MeanUnits(self.unit.prior, posterior.points, weights)

    @cached_property
    def outputs(self) -> tuple[ExactTeacher, ...]:
        """Each by itself, in the user's units."""
        return tuple(map(self._output, range(self.y.shape[1])))

    def moments(self, x: Floats) -> tuple[Floats, Floats]:
        """Each N x p, in the user's units."""
        at = self.unit.posterior.at(NUMPY, x)
        return self.scales.restored(at.state.units @ self._white, at.variance)

    def reviews(self, box: Box, run: Run) -> Iterator[Review]:
        review, data = self.unit.review(box, run), self.unit.data
        rows = replace(data, y=self.scales.standardised(self.y))
        left_out = review.report.held_out and held_out.exactly(
            self.unit.posterior, rows, together=bool(box.inputs.numeric)
        )
        for j, (shift, scale) in enumerate(zip(*self.scales, strict=True)):
            own = left_out and held_out.LeftOut(
                data.x,
                self.y[:, j],
                shift + scale * left_out.mean[:, j],
                scale**2 * left_out.latent,
                scale**2 * left_out.noise,
            )
            changes = {
                "noise_variance": self.unit.noise_variance * scale**2,
                "held_out": own and own.score(),
            }
            report = review.report.model_copy(update=changes)
            warnings = () if j else review.warnings  # They are about the kernel, so said once.
            if isinstance(own, held_out.LeftOut):
                yield Review(report, warnings, own.shows_outliers(), misfits=own.misfits())
            else:
                yield Review(report, warnings)

    def observing(self, rows: Rows) -> Self:
        """`rows.y` and `rows.noise` are k x p; a noise of NaN is the model's own."""
        noise = np.nan_to_num(self.scales.rows(rows).noise, nan=self.unit.noise_variance)
        unit = self.unit.observing(Rows(rows.x, np.zeros(len(noise)), noise))
        return type(self)(unit, np.concatenate([self.y, rows.y]), self.scales)

    def keeping(self, rows: NDArray[np.bool_]) -> Self:
        return type(self)(self.unit.keeping(rows, rows[:0]), self.y[rows], self.scales)

    def refitted(
        self, observed: Rows, box: Box, run: Run, *, afresh: bool, from_scratch: bool
    ) -> Self:
        """Fit the kernel and the scales again, as `ExactTeacher` does for one output."""
        y = np.concatenate([self.y, observed.y])
        scales = scales_of(y) if from_scratch else self.scales
        varying = np.ptp(y, axis=0) > 0
        if not varying.any():
            return replace(self, scales=scales)
        own, new = scales.standardised(self.y), scales.rows(observed)
        gp = replace(self.unit, data=replace(self.unit.data, y=own[:, varying]))
        new = replace(new, y=new.y[:, varying])
        if from_scratch:
            gp = gp.fitted_from_scratch(new, box, run)
        else:
            gp = gp.refitted(new, box, run, afresh=afresh)
        kept = self.of(gp, self.y, scales)
        return replace(kept, scales=kept.observing(observed).rescaled().scales)

    def lean(self) -> Self:
        return replace(self, unit=replace(self.unit))

    def stored(self) -> Stored:
        fields, arrays = self.unit.stored()
        return Stored(fields, arrays | {"outputs": self.y, **self.scales._asdict()})

    @classmethod
    def restored(cls, record: ProcessRecord, inputs: Inputs, arrays: Arrays, outputs: int) -> Self:
        unit = ExactTeacher.restored(record, inputs, arrays)
        scales = Scales(arrays.take("shift", outputs), arrays.take("scale", outputs))
        arrays.require(bool((scales.scale > 0).all()), "scale")
        return cls(unit, arrays.take("outputs", len(unit.data.y), outputs), scales)

    @cached_property
    def _white(self) -> Floats:
        """m x p: each output's weights on the whitened units."""
        rows = replace(self.unit.data, y=self.scales.standardised(self.y))
        return held_out.whitened(self.unit.posterior, rows)

    def _output(self, j: int) -> ExactTeacher:
        unit, scale = self.unit, float(self.scales.scale[j])
        scaling = OutputScaling(
            shift=self.scales.shift[j], scale=scale * unit.prior.output_scaling.scale
        )
        prior: Prior = unit.prior.model_copy(update={"output_scaling": scaling})
        return ExactTeacher(
            prior=prior,
            data=Rows(unit.data.x, self.y[:, j], scale**2 * unit.data.noise),
            noise_variance=scale**2 * unit.noise_variance,
            fitted_noise=scale**2 * (unit.fitted_noise or 0.0),
        )
