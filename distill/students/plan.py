"""A student before its training, whose cost is already known."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

from distill.run import Run
from distill.students.base import Student
from distill.students.descent import Curve
from distill.students.targets import Standing


class Result(NamedTuple):
    standing: Standing
    finish: Callable[[Run], Student[Any]]  # Work that only the winner needs.
    curve: Curve = ()


class Plan(ABC):
    @property
    @abstractmethod
    def operations(self) -> int:
        """For the mean and the variance at one point."""

    @abstractmethod
    def attempt(self, run: Run, *, last_hope: bool) -> Result | None:
        """Unless it is the `last_hope`, it gives up once it sees that it will miss the target."""
