"""What every student offers: one output's posterior, its cost, and how it is kept and updated."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, Generic, Literal, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np

from distill.data.stored import Arrays, Stored
from distill.gp.prior import Prior
from distill.gp.rows import Rows
from distill.posterior.base import Posterior
from distill.posterior.box import Box
from distill.posterior.conditioned import Conditioned

FeatureKind: TypeAlias = Literal["neural", "kernel"]
_Posterior = TypeVar("_Posterior", bound=Posterior[Any], covariant=True)


class Cost(NamedTuple):
    """Of one point.

    Attributes:
        numbers: the weights that it reads.
        kernel_units: the points that its teacher's kernel is evaluated against.
    """

    numbers: int
    kernel_units: int


@dataclass(frozen=True, eq=False)
class Student(ABC, Generic[_Posterior]):
    """A neural linear model: a Gaussian last layer on features of one kind or another."""

    posterior: _Posterior

    @property
    @abstractmethod
    def features(self) -> FeatureKind:
        """What the report calls that kind."""

    @property
    @abstractmethod
    def stale_after(self) -> int:
        """The number of observations after which it should be distilled again."""

    @property
    @abstractmethod
    def cost(self) -> Cost: ...

    @abstractmethod
    def stored(self) -> Stored: ...

    @classmethod
    @abstractmethod
    def restored(cls, record: Any, prior: Prior, box: Box, arrays: Arrays) -> Self:
        """From what `stored` gave. `prior` is its teacher's."""

    @property
    def trained(self) -> "Student[Any]":
        """The part of it that a warm start goes on from."""
        return self

    def conditioned(self, rows: Rows) -> Posterior[Any]:
        """Its posterior once it has seen these rows too."""
        return Conditioned(self.posterior, rows.merged())

    def noise_variance(self, teachers: float) -> float:
        """What a new measurement adds to its variance."""
        return teachers


def numbers_in(part: object) -> int:
    """In all the arrays that dataclasses and tuples hold."""
    if isinstance(part, np.ndarray):
        return part.size
    if is_dataclass(part):
        part = tuple(getattr(part, field.name) for field in fields(part))
    return sum(map(numbers_in, part)) if isinstance(part, tuple) else 0
