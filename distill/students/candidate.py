"""A student that is not yet trained, but whose cost is already known."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

from distill.run import Run
from distill.students.base import Student
from distill.students.descent import Curve
from distill.students.targets import ValidationResult


class Attempt(NamedTuple):
    """A candidate after training. `finish` does the work that only the chosen one needs."""

    result: ValidationResult
    finish: Callable[[Run], Student[Any]]
    curve: Curve = ()


class Candidate(ABC):
    @property
    @abstractmethod
    def operations(self) -> int:
        """The operations that the mean and the variance at one point will take."""

    @abstractmethod
    def attempt(self, run: Run, *, is_last: bool) -> Attempt | None:
        """Train it. Unless it is the last candidate, it is pruned once it is seen to fall short."""
