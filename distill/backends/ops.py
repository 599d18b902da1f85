"""The few array operations in which every posterior's formula is written.

A formula takes `xp`, an implementation of `Ops`, and uses Python's operators for arithmetic and
`@`. Points run along the second-last axis, so one value a point has the shape `... x N x 1`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Tensor: TypeAlias = Any  # An array of whichever implementation is in use.

# The square root's derivative is infinite at 0, so distances below 1e-12 count as constant.
_SMALLEST_SQUARED_DISTANCE = 1e-24


class Ops(ABC):
    """An operation with a body is a formula of the others, which an implementation may better."""

    @abstractmethod
    def constant(self, value: Any) -> Tensor: ...

    @abstractmethod
    def numpy(self, x: Tensor) -> Floats: ...

    @abstractmethod
    def exp(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def log(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def sqrt(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def sin(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def tanh(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def silu(self, x: Tensor) -> Tensor:
        """`x / (1 + exp(-x))`."""

    @abstractmethod
    def softplus(self, x: Tensor) -> Tensor:
        """`log(1 + exp(x))`."""

    @abstractmethod
    def round(self, x: Tensor) -> Tensor:
        """To the nearest whole number, and a half to the even one."""

    @abstractmethod
    def maximum(self, a: Tensor, b: Tensor) -> Tensor: ...

    @abstractmethod
    def minimum(self, a: Tensor, b: Tensor) -> Tensor: ...

    @abstractmethod
    def equal(self, a: Tensor, b: Tensor) -> Tensor:
        """1.0 where equal, else 0.0."""

    @abstractmethod
    def fill(self, x: Tensor, value: float) -> Tensor:
        """`value` for each point of `x`: `... x N x 1`."""

    @abstractmethod
    def sum_squares(self, x: Tensor) -> Tensor:
        """Over the last axis, which is kept."""

    @abstractmethod
    def columns(self, x: Tensor, which: Sequence[int]) -> Tensor: ...

    @abstractmethod
    def concat(self, parts: Sequence[Tensor]) -> Tensor:
        """Along the last axis."""

    @abstractmethod
    def squared_distance(self, a: Tensor, b: Tensor, *, rough: bool = False) -> Tensor:
        """`|a_i - b_j|^2`: `N x M`.

        An implementation may expand the square, which leaves rounding error near zero, unless the
        caller is `rough`: sensitive to the square root of that error.
        """

    def distance(self, squared: Tensor, *, rough: bool) -> Tensor:
        """The root of `squared`, for a kernel that is `rough` if it has a kink at 0."""
        return self.sqrt(self.maximum(squared, _SMALLEST_SQUARED_DISTANCE))

    def inverse_square(self, x: Tensor) -> Tensor:
        return 1 / (x * x)

    def affine(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        """`x @ weight + bias`, in the precision of `x`."""
        return x @ weight + bias

    def times_upper(self, x: Tensor, upper: Tensor) -> Tensor:
        """`x @ upper` for an upper-triangular matrix, whose zeros are half the work."""
        return x @ upper

    def by_rows(self, function: Callable[[Tensor], Tensor], x: Tensor, width: int) -> Tensor:
        """`function(x)`, N x `width`, which may be computed a few rows at a time."""
        return function(x)

    def to_network(self, x: Tensor) -> Tensor:
        """Cast to the precision in which a network's layers run."""
        return x

    def from_network(self, x: Tensor) -> Tensor:
        return x

    def once(self, owner: object, make: Callable[[], Any]) -> Any:
        """`make()`, which never changes for this `owner`, so an implementation may keep it."""
        return make()

    def across(self, x: Tensor) -> Tensor:
        """Values at a second set of points, turned so that each point is a column."""
        return x.mT

    # The rest lets one graph serve a model whatever it has observed. See parameters.py.

    @property
    def observing(self) -> "Ops":
        """These operations, for a formula whose second set of points are pending observations."""
        return self

    def observed(self, value: Floats, axes: tuple[int, ...]) -> Tensor:
        """A matrix that depends on those observations, and runs over them along `axes`."""
        return self.constant(value)

    def settled(self, formula: Callable[..., Any], x: Tensor, **options: bool) -> Any:
        """`formula(self, x, **options)`, which no observation changes."""
        return formula(self, x, **options)
