"""The interface of a student: its posterior, its cost, and how it is stored."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, Generic, Literal, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np

from distill.backends.ops import Floats
from distill.data.stored import Arrays, Stored
from distill.domain.domain import Domain
from distill.gp.prior import Prior
from distill.gp.rows import Rows
from distill.posterior.base import Posterior

FeatureKind: TypeAlias = Literal["neural", "kernel"]
_Posterior = TypeVar("_Posterior", bound=Posterior[Any], covariant=True)


class Cost(NamedTuple):
    """The work of predicting at one point.

    Attributes:
        numbers: how many weights it reads.
        kernel_evaluations: against how many points it evaluates the teacher's kernel.
    """

    numbers: int
    kernel_evaluations: int


@dataclass(frozen=True, eq=False)
class Student(ABC, Generic[_Posterior]):
    """A neural linear model: a Gaussian last layer on kernel features or a network's features.

    Attributes:
        worst_points: where a search for its errors ended, if it has not changed since. The report
            then measures it there. They are not stored.
    """

    posterior: _Posterior
    worst_points: Floats | None = field(default=None, kw_only=True)

    @property
    @abstractmethod
    def features(self) -> FeatureKind:
        """The kind of its features, as the report names it."""

    @property
    @abstractmethod
    def stale_after(self) -> int:
        """The number of observations after which it should be distilled again."""

    @property
    @abstractmethod
    def cost(self) -> Cost: ...

    @abstractmethod
    def to_stored(self) -> Stored:
        """Return its part of the model file."""

    @classmethod
    @abstractmethod
    def from_stored(cls, record: Any, prior: Prior, domain: Domain, arrays: Arrays) -> Self:
        """Read what `to_stored` wrote. `prior` is its teacher's."""

    @property
    def trained(self) -> "Student[Any]":
        """The student that was trained: itself, unless it wraps another."""
        return self

    @property
    def noise_variance(self) -> float | None:
        """The noise variance that it learned, if it does not use its teacher's."""
        return None

    @property
    def standardised(self) -> Posterior[Any]:
        """The posterior that is conditioned on observations, whose outputs have one covariance."""
        return self.posterior

    def standardise(self, rows: Rows) -> Rows:
        """Convert latent rows to the units of `standardised`, with one noise for each row."""
        return rows

    def unstandardise(self, conditioned: Posterior[Any]) -> Posterior[Any]:
        """Convert a posterior that follows from `standardised` back to the latent units."""
        return conditioned


class NeuralStudent(Student[_Posterior]):
    features = "neural"
    stale_after = 10  # Its correlations are approximate, so each observation adds to its error.


def numbers_in(part: object) -> int:
    """Count the numbers in all arrays that nested dataclasses and tuples hold."""
    if isinstance(part, np.ndarray):
        return part.size
    if is_dataclass(part):
        part = tuple(getattr(part, one.name) for one in fields(part))
    return sum(map(numbers_in, part)) if isinstance(part, tuple) else 0
