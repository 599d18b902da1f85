"""One teacher and one student, for one output or for several that share a kernel."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from pydantic import Field

from distill.backends.ops import Floats
from distill.errors import InvalidInput, UnsupportedModel
from distill.gp.rows import Rows
from distill.likelihoods.bernoulli import Bernoulli
from distill.likelihoods.outputs import Likelihoods
from distill.pipeline.observations import Observations
from distill.pipeline.row_index import Ids
from distill.posterior.base import Posterior
from distill.posterior.conditioned import Conditioned
from distill.posterior.kernel import KernelPosterior
from distill.records import Record
from distill.students.base import Student
from distill.students.kernel import KernelStudent
from distill.teachers.base import RefittableTeacher, StoredTeacher, UpdatableTeacher
from distill.teachers.diagnostics import Kind, Outliers, TeacherReport
from distill.teachers.exact import ExactTeacher
from distill.teachers.leave_one_out import LeaveOneOut

_SAME_NOISE = 1e-3  # Rounding a noise for a request changes it by less than this share.
_FINER = 3.0  # A second discrepancy has lengthscales this many times shorter than the teacher's.


class FitRecord(Record):
    """What a group's last distillation found out about its teacher, and the next one needs.

    Attributes:
        keeps_rows: whether the teacher's rows are the user's own, rather than an approximation.
        fitted: false while the hyperparameters are defaults, and None if they were given.
        rows, size: its training rows and the size of its support, distilled observations included.
        held_out: its score, which an approximation cannot measure again without its rows.
        cautions: warnings about the fit, which are repeated until the next refit.
        refit_warnings: warnings to give at every refit.
        chooses_logs: whether a refit is to choose the logarithms, since the user listed none.
    """

    kind: Kind
    keeps_rows: bool
    fitted: bool | None
    rows: int | None = Field(ge=0)
    size: int = Field(ge=1, lt=2**31)
    held_out: LeaveOneOut | None
    outliers: Outliers | None
    cautions: tuple[str, ...]
    choices: tuple[str, ...] = ()
    refit_warnings: tuple[str, ...] = ()
    chooses_logs: bool = False

    @classmethod
    def of(cls, report: TeacherReport, **others: Any) -> Self:
        """Take from `report` the fields that it has, and the `others` as they are given."""
        return cls(**{name: value for name, value in report if name in cls.model_fields}, **others)

    def renewed(self, report: TeacherReport) -> Self:
        """Take what a new `report` says, and keep the rest."""
        return self.model_copy(update={k: v for k, v in report if k in type(self).model_fields})


@dataclass(frozen=True, eq=False)
class OutputGroup:
    """The outputs at `columns` of a model, which have one covariance up to their scales.

    Attributes:
        teacher: conditioned on the first table alone. The student has also seen the observations
            that have been distilled in.
        row_ids: the ids of the teacher's `rows`.
    """

    columns: range
    names: tuple[str, ...]
    likelihoods: Likelihoods
    teacher: StoredTeacher
    student: Student[Any]
    fit: FitRecord
    row_ids: Ids

    @property
    def rows(self) -> Rows | None:
        """The first table's rows on the latent scale, if the teacher keeps them."""
        return self.teacher.rows if self.fit.keeps_rows else None

    @cached_property
    def discrepancy_priors(self) -> tuple[KernelPosterior, ...]:
        """The teacher's prior, and the same with shorter lengthscales, each as a posterior.

        A window never refits, so the second takes up detail that the teacher's kernel is too smooth
        for, such as a friction that was not there before.
        """
        prior, origin = self.teacher.prior, np.zeros((1, self.teacher.support.shape[1]))
        kernel = prior.kernel.rescale_inputs(np.full(origin.size, _FINER))
        finer = prior.model_copy(update={"kernel": kernel})
        return KernelPosterior.of_prior(prior, origin), KernelPosterior.of_prior(finer, origin)

    @property
    def refittable(self) -> RefittableTeacher | None:
        """The teacher, if it can drop rows and be refitted."""
        is_refittable = self.fit.keeps_rows and isinstance(self.teacher, RefittableTeacher)
        return self.teacher if is_refittable else None  # type: ignore[return-value]

    @property
    def fits_likelihood(self) -> bool:
        """Whether its likelihood is fitted to its rows, as that of one output of a dataset is."""
        return self.fit.keeps_rows and self.fit.fitted is not None and len(self.columns) == 1

    def updatable_teacher(self) -> UpdatableTeacher:
        """Return the teacher, or raise if the model keeps too little of it to distil it again."""
        if not isinstance(self.teacher, UpdatableTeacher):
            raise UnsupportedModel(
                "this model came from `from_posterior`, and does not keep its teacher. To distil "
                "it again, update that teacher and call `from_posterior` anew"
            )
        return self.teacher

    @property
    def has_no_scale(self) -> bool:
        """Whether it was distilled without any row, so that the scale of y is still unknown."""
        return self.fit.fitted is False and self.fit.rows == 0

    def rescale_prior(self, latent: Observations) -> Self:
        """Give a group that `has_no_scale` the level and the spread of these observations."""
        if not (self.has_no_scale and isinstance(self.teacher, ExactTeacher)):
            return self
        if isinstance(self.likelihoods[0], Bernoulli):  # Its noise gives its latent scale.
            return self
        teacher = self.teacher.rescale_prior(latent.rows(self.columns).y)
        return replace(
            self,
            likelihoods=self.likelihoods.with_noise([teacher.noise_variance]),
            teacher=teacher,
            student=KernelStudent(teacher.posterior),
        )

    def sites(self, latent: Observations) -> Rows:
        """Return those of these sites that concern it, as its student is conditioned on them."""
        rows = latent.rows(self.columns).with_default_noise(self.likelihoods.noise_variances)
        return self.student.standardise(rows)

    def posterior(self, latent: Observations) -> Posterior[Any]:
        """Return the student's posterior, conditioned afresh on its `sites`."""
        rows, student = self.sites(latent), self.student
        if not len(rows.y):
            return student.posterior  # type: ignore[no-any-return]
        return student.unstandardise(Conditioned(student.standardised, rows.merged()))

    def require_observable(self, y: Floats, noise: Floats) -> None:
        """Raise unless these k x p measurements, of all of a model's outputs, suit this group.

        Its outputs share one factorisation, so they need the same rows and one relative noise.
        """
        if len(self.columns) == 1:
            return
        y, noise = y[:, self.columns], noise[:, self.columns]
        require_every_output(y)
        noise = self.likelihoods.to_latent(y, noise)[1]
        own = self.likelihoods.noise_variances
        relative = np.where(np.isnan(noise), own, noise) / np.where(own > 0, own, np.inf)
        unequal = np.ptp(relative, axis=1) > _SAME_NOISE * relative.max(axis=1)
        if (unequal | ((own == 0) & (noise > 0)).any(axis=1)).any():
            raise InvalidInput(
                "noise_variance: with shared_kernel, a row's noise is one multiple of the model's "
                "own noise_variance for all outputs; give 0, such a multiple, or none"
            )


def require_every_output(y: Floats) -> None:
    """Raise for a row that has some outputs and lacks others. A failed run has none."""
    if len(gaps := np.argwhere(np.isnan(y) & ~np.isnan(y).all(axis=1, keepdims=True))):
        raise InvalidInput(
            f"y[{gaps[0, 0]}][{gaps[0, 1]}]: is missing, but with shared_kernel all outputs have "
            "the same rows; leave that row out, or distil without the option"
        )
