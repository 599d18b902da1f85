"""The interfaces of teachers, one for each concern. All work on the latent, transformed scale.

| Interface           | Concern                                  | Implemented by               |
|---------------------|------------------------------------------|------------------------------|
| `Teacher`           | answering a student's queries            | exact, inducing, black box   |
| `TeacherSource`     | becoming a `Teacher` for one domain      | those, and the shared kernel |
| `StoredTeacher`     | what a model and its file keep           | all, the black box in part   |
| `UpdatableTeacher`  | conditioning on further observations     | exact, inducing, shared      |
| `RefittableTeacher` | dropping rows, refitting hyperparameters | exact, shared                |
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, Literal, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats, Ops
from distill.data.stored import Stored
from distill.domain.domain import Domain
from distill.gp.prior import Prior
from distill.gp.rows import Rows
from distill.posterior.kernel import KernelPosterior
from distill.posterior.scaled import Scales
from distill.posterior.with_mean import KernelMean
from distill.run import Run
from distill.teachers.diagnostics import Diagnostics

# A refit continues from the present hyperparameters, tries other kernels as well, or starts from
# scratch and keeps nothing of the old prior.
RefitMode: TypeAlias = Literal["continue", "reselect", "scratch"]


class HasSupport(ABC):
    """The data that every kind of teacher is conditioned on."""

    @property
    @abstractmethod
    def support(self) -> Floats:
        """The distinct training inputs, or the inducing points, m x d."""

    @property
    def size(self) -> int:
        return len(self.support)

    @property
    def rows(self) -> Rows | None:
        """The observations of an exact GP. Other teachers do not keep theirs."""
        return None


class Teacher(HasSupport):
    """A Gaussian over one function, which a student is fitted to.

    Attributes:
        prior: its kernel and mean, from which students take their lengthscales.
        has_kernel: false if `prior` is only a surrogate, estimated from the teacher's answers.
        noise_variance: the noise of a new measurement.
    """

    prior: Prior
    noise_variance: float
    has_kernel: ClassVar[bool] = True

    @abstractmethod
    def moments(self, x: Floats, xp: Ops = NUMPY) -> tuple[Floats, Floats]:
        """Return the mean and the variance at N x d points, as flat arrays, computed with `xp`."""

    @abstractmethod
    def joint(self, x: Floats, xp: Ops = NUMPY) -> tuple[Floats, Floats]:
        """Return the means, G x g, and the covariances, G x g x g, of G groups of g points."""

    @property
    def kernel_posterior(self) -> KernelPosterior | None:
        """This teacher as a last layer on kernel features, if it has that form."""
        return None

    def means(self, x: Floats, xp: Ops = NUMPY) -> Floats:
        """Return the mean alone, which for a GP costs much less than the variance."""
        return self.moments(x, xp)[0]

    def support_variances(self) -> tuple[Floats, Floats]:
        """Return the variance at each point of `support`, and its leave-one-out variance.

        A teacher that cannot leave a point out gives the plain variance for both.
        """
        variance = self.moments(self.support)[1]
        return variance, variance


@dataclass(frozen=True)
class SharedMeans:
    """The means of p outputs that share a kernel, and the scales that standardise them.

    Attributes:
        posterior: the posterior given y = 0, which has every standardised output's covariance.
        weights: m x p, each standardised output's weights on that posterior's whitened features.
    """

    posterior: KernelPosterior
    weights: Floats
    scales: Scales

    @cached_property
    def mean(self) -> KernelMean:
        """The exact posterior means of the standardised outputs."""
        prior = self.posterior.prior
        weights = self.posterior.whitener @ self.weights * prior.output_scaling.scale
        return KernelMean(prior, self.posterior.points, weights)

    def moments(self, x: Floats) -> tuple[Floats, Floats]:
        """Return the means and the variances of all outputs, each N x p."""
        at = self.posterior.marginals(NUMPY, x)
        return self.scales.unstandardise(at.state.phi @ self.weights, at.variance)


@dataclass(frozen=True)
class PreparedTeacher:
    """An output group's teacher, ready to be distilled in one domain.

    Attributes:
        teacher: what the student queries. For outputs that share a kernel, it has their covariance
            and a mean of 0, and `shared` has their means.
        stored: what the model keeps. It holds no factorisation.
        training_inputs: the inputs of the data, near which the teacher is most often asked.
        diagnostics: how well the teacher fits each output.
    """

    teacher: Teacher
    stored: "StoredTeacher"
    training_inputs: Floats
    diagnostics: list[Diagnostics]
    shared: SharedMeans | None = None


class TeacherSource(HasSupport):
    """What `train` may be given for an output group, or fits for one."""

    @abstractmethod
    def prepare(self, domain: Domain, run: Run) -> PreparedTeacher:
        """Factorise or probe the teacher, and check how well it fits."""

    @abstractmethod
    def least_memory(self, float32_copy: bool) -> int:
        """Return the bytes that `prepare` needs, with or without a float32 copy of the factor."""


class StoredTeacher(HasSupport):
    """What a model keeps of an output group's teacher.

    For outputs that share a kernel, `prior` and `noise_variance` are standardised, and `outputs`
    has each output's own.
    """

    if TYPE_CHECKING:  # A subclass may have these as fields or as properties.

        @property
        def prior(self) -> Prior: ...

        @property
        def noise_variance(self) -> float: ...

    @property
    def outputs(self) -> "tuple[StoredTeacher, ...]":
        """The teacher of each output by itself."""
        return (self,)

    @abstractmethod
    def count_numbers(self, size: int) -> int:
        """Count the numbers that a prediction reads, once the support has grown to `size`."""

    @abstractmethod
    def to_stored(self) -> Stored:
        """Return its part of the model file."""


class UpdatableTeacher(StoredTeacher, TeacherSource):
    """A stored teacher that can take in observations, and be distilled again."""

    @abstractmethod
    def condition(self, rows: Rows) -> Self:
        """Condition on more rows, with the same hyperparameters. A noise of NaN is its own."""


class RefittableTeacher(UpdatableTeacher):
    """A teacher that keeps its training rows."""

    @abstractmethod
    def select_rows(self, kept: NDArray[np.bool_], kept_later: NDArray[np.bool_]) -> Self:
        """Keep only some rows. `kept_later` marks the observations that remain, likewise."""

    @abstractmethod
    def refit(self, observed: Rows, mode: RefitMode, domain: Domain, run: Run) -> Self:
        """Fit the hyperparameters to its rows and to `observed`, without conditioning on those.

        `observed.noise` is NaN where it is the teacher's own.
        """
