"""The few array operations in which every posterior's formula is written.

A formula takes `xp`, an implementation of `Ops`, and uses Python's operators for arithmetic and
`@`. Points run along the second-last axis, so one value a point has the shape `... x N x 1`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Tensor: TypeAlias = Any  # An array of whichever implementation is in use.

# The square root's derivative is infinite at 0, so distances below 1e-12 count as constant.
_SMALLEST_SQUARED_DISTANCE = 1e-24
# This is added to odds, since their squares would else be subnormal in float32, and slow.
_LEAST_ODDS = 1e-15
# Expanding |a - b|^2 into a matrix product has a rounding error of eps |b|^2. That must stay under
# a noise-free teacher's variance, so |b|^2 may be at most this.
LARGEST_EXPANDED_SQUARE = 1e3


class Profile(NamedTuple):
    """The RBF and Matern kernels as functions of the distance r, times `scale`.

    With no `degree` it is `exp(-rate r^2)`. Otherwise, with `t = rate r`, it is `exp(-t)` times
    `1`, `1 + t` or `1 + t + t^2 / 3`. The family holds its own derivatives, so a back end that has
    it as one operation gets the gradients quickly too.
    """

    degree: int | None
    rate: float
    scale: float = 1.0

    @property
    def coefficients(self) -> tuple[float, float, float]:
        """The coefficients of the polynomial in t, from the constant on."""
        degree = self.degree or 0
        return self.scale, self.scale * (degree > 0), self.scale * (degree > 1) / 3

    def slope(self) -> "Profile":
        """Return the derivative by `r^2`, for a profile of degree 1 or 2."""
        assert self.degree
        scale = -self.scale * self.rate**2 / (4 * self.degree - 2)
        return Profile(self.degree - 1, self.rate, scale)


class Ops(ABC):
    """An array library.

    An implementation may override an operation that has a default, for speed.
    """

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
        """Return `x / (1 + exp(-x))`."""

    @abstractmethod
    def softplus(self, x: Tensor) -> Tensor:
        """Return `log(1 + exp(x))`."""

    @abstractmethod
    def round(self, x: Tensor) -> Tensor:
        """Round to the nearest whole number, and a half to the even one."""

    @abstractmethod
    def maximum(self, a: Tensor, b: Tensor) -> Tensor: ...

    @abstractmethod
    def minimum(self, a: Tensor, b: Tensor) -> Tensor: ...

    @abstractmethod
    def equal(self, a: Tensor, b: Tensor) -> Tensor:
        """Return 1.0 where the two are equal, and 0.0 elsewhere."""

    @abstractmethod
    def fill(self, x: Tensor, value: float) -> Tensor:
        """Return `value` once for each point of `x`, `... x N x 1`."""

    @abstractmethod
    def sum_squares(self, x: Tensor) -> Tensor:
        """Sum the squares over the last axis, which is kept."""

    @abstractmethod
    def columns(self, x: Tensor, which: Sequence[int]) -> Tensor: ...

    @abstractmethod
    def concat(self, parts: Sequence[Tensor]) -> Tensor:
        """Concatenate along the last axis."""

    @abstractmethod
    def squared_distance(self, a: Tensor, b: Tensor, *, rough: bool = False) -> Tensor:
        """Return `|a_i - b_j|^2`, N x M.

        An implementation may expand the square, which leaves rounding error near zero. A `rough`
        kernel is sensitive to the square root of that error, so the square is then not expanded.
        """

    def distance(self, squared: Tensor, *, rough: bool) -> Tensor:
        """Return the root of `squared`. `rough` says that the kernel has a kink at 0."""
        return self.sqrt(self.maximum(squared, _SMALLEST_SQUARED_DISTANCE))

    def radial(self, squared: Tensor, profile: Profile) -> Tensor:
        """Return `profile` at the squared distances `r^2`."""
        degree, rate, scale = profile
        if degree is None:
            value = self.exp(-rate * squared)
        else:
            value = self.exp(exponent := -rate * self.distance(squared, rough=degree == 0))
            if degree == 1:
                value = value * (1 - exponent)
            elif degree == 2:
                value = value * (1 - exponent + rate**2 / 3 * squared)
        return value if scale == 1 else scale * value

    def odds(self, covariance: Tensor, variances: Tensor) -> Tensor:
        """Return `rho^2 / (1 - rho^2)`, for `rho^2 = covariance^2 / variances`."""
        squares = covariance * covariance
        return squares / (variances - squares) + _LEAST_ODDS

    def inverse_square(self, x: Tensor) -> Tensor:
        return 1 / (x * x)

    def affine(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        """Return `x @ weight + bias`, in the precision of `x`."""
        return x @ weight + bias

    def times_upper(self, x: Tensor, upper: Tensor) -> Tensor:
        """Return `x @ upper` for an upper-triangular matrix, whose zeros may be skipped."""
        return x @ upper

    def by_rows(self, function: Callable[[Tensor], Tensor], x: Tensor, width: int) -> Tensor:
        """Return `function(x)`, N x `width`. It may be computed a few rows at a time."""
        return function(x)

    def to_network(self, x: Tensor) -> Tensor:
        """Cast to the precision in which a network's layers run."""
        return x

    def from_network(self, x: Tensor) -> Tensor:
        """Cast back from a network's precision."""
        return x

    def once(self, owner: object, make: Callable[[], Any]) -> Any:
        """Return `make()`. It never changes for this `owner`, so an implementation may cache it."""
        return make()

    def across(self, x: Tensor) -> Tensor:
        """Transpose values at a second set of points, so that each point is a column."""
        return x.mT

    # The rest lets one graph serve a model whatever it has observed. See parameters.py.

    @property
    def plain(self) -> "Ops":
        """The operations for a step that involves no observations, even within `observing`."""
        return self

    @property
    def observing(self) -> "Ops":
        """The operations for a formula whose second set of points are pending observations."""
        return self

    def with_room(self, rows: int | None) -> "Ops":
        """Return the operations that pad to this many observations, whatever their number."""
        return self

    def observed(self, value: Floats, axes: tuple[int, ...]) -> Tensor:
        """Mark a matrix that depends on pending observations, and runs over them along `axes`."""
        return self.constant(value)

    def settled(self, formula: Callable[..., Any], x: Tensor, **options: Any) -> Any:
        """Return `formula(self, x, **options)`. No observation changes it, so it may be cached."""
        return formula(self, x, **options)
