"""Kernels: each is a node of the GP spec and its formula.

Below, `r = |(x - x') / lengthscale|` over the node's `dims`, and every formula is multiplied by the
node's `variance`. Formulas need a tree that `resolve` has filled in.
"""

import math
import operator
from collections.abc import Iterator
from functools import reduce
from typing import Annotated, Any, ClassVar, Literal, Self, TypeAlias

import numpy as np
from pydantic import Field, StrictInt, field_validator

from distill import limits
from distill.backends.ops import Ops, Tensor
from distill.data.inputs import Inputs
from distill.errors import InvalidInput
from distill.records import NonNegative, Positive, Positives, Record

# The square root's derivative is infinite at 0, so distances below 1e-12 count as constant.
_SMALLEST_SQUARED_DISTANCE = 1e-24


class _Node(Record):
    variance: NonNegative = 1.0
    dims: tuple[Any, ...] | None = Field(
        None, min_length=1, description="The inputs that it reads, by position from 0 or by name."
    )

    _per_dimension: ClassVar[tuple[str, ...]] = ()

    @field_validator("dims", mode="before")
    @classmethod
    def _plain_dims(cls, dims: Any) -> Any:
        if isinstance(dims, list | tuple | range | np.ndarray):
            return [dim.item() if isinstance(dim, np.generic) else dim for dim in dims]
        return dims

    def between(self, xp: Ops, a: Tensor, b: Tensor) -> Tensor:
        """`k(a_i, b_j)` for `a`: N x d and `b`: M x d, as N x M."""
        return self._times_variance(self._between(xp, a, b))

    def diagonal(self, xp: Ops, a: Tensor) -> Tensor:
        """`k(a_i, a_i)`: N x 1."""
        return self._times_variance(self._diagonal(xp, a))

    def walk(self) -> Iterator["_Node"]:
        yield self

    def resolve(self, inputs: Inputs, field: str, within: tuple[int, ...] | None = None) -> Self:
        """This node with `dims` as positions, and a value for each of them in each parameter."""
        dims = self._positions(inputs, field, within)
        update: dict[str, Any] = {"dims": dims}
        for name in self._per_dimension:
            values = getattr(self, name)
            if len(values) not in (1, len(dims)):
                raise InvalidInput(
                    f"{field}.{name}: expected one number, or one for each of the {len(dims)} "
                    f"inputs that the kernel reads, got {len(values)}"
                )
            update[name] = values * len(dims) if len(values) == 1 else values
        return self.model_copy(update=update)

    @property
    def positions(self) -> tuple[int, ...]:
        assert self.dims is not None, "resolve the kernel first"
        return self.dims

    @property
    def formula(self) -> str:
        """The tree's form without its numbers, such as `rbf + periodic * rbf`."""
        return str(getattr(self, "type"))  # noqa: B009

    def _between(self, xp: Ops, a: Tensor, b: Tensor) -> Tensor:
        raise NotImplementedError

    def _diagonal(self, xp: Ops, a: Tensor) -> Tensor:
        return xp.fill(a, 1.0)

    def _readable(self, inputs: Inputs) -> tuple[int, ...]:
        return inputs.numeric

    def _times_variance(self, value: Tensor) -> Tensor:
        return value if self.variance == 1 else self.variance * value

    def _positions(
        self, inputs: Inputs, field: str, within: tuple[int, ...] | None
    ) -> tuple[int, ...]:
        within = tuple(range(len(inputs))) if within is None else within
        readable = [i for i in within if i in self._readable(inputs)]
        if not readable:
            raise InvalidInput(f"{field}: there is no input of the kind that this kernel reads")
        dims = tuple(
            dim if type(dim) is int else inputs.position(dim, f"{field}.dims")
            for dim in self.dims or readable
        )
        if len(set(dims)) < len(dims) or not set(dims) <= set(readable):
            raise InvalidInput(
                f"{field}.dims: expected distinct positions among {readable}, got {list(dims)}. "
                "Positions count all inputs from 0 and lie within the parent's; only a "
                "`categorical` kernel reads categorical inputs"
            )
        return dims


class _Scaled(_Node):
    lengthscale: Positives = (1.0,)

    _per_dimension: ClassVar[tuple[str, ...]] = ("lengthscale",)

    def coordinates(self, xp: Ops, x: Tensor) -> Tensor:
        """The coordinates in which the kernel is isotropic, with a lengthscale of 1."""
        return xp.columns(x, self.positions) / xp.constant(self.lengthscale)

    def _squared(self, xp: Ops, a: Tensor, b: Tensor, *, rough: bool = False) -> Tensor:
        return xp.squared_distance(self.coordinates(xp, a), self.coordinates(xp, b), rough=rough)


class RBF(_Scaled):
    """`exp(-r^2 / 2)`."""

    type: Literal["rbf"] = "rbf"

    def _between(self, xp: Ops, a: Tensor, b: Tensor) -> Tensor:
        return xp.exp(-0.5 * self._squared(xp, a, b))


class Matern(_Scaled):
    """With `s = sqrt(2 nu) r`: `exp(-s)` times `1`, `1 + s` or `1 + s + s^2 / 3`."""

    type: Literal["matern"] = "matern"
    nu: float = Field(2.5, json_schema_extra={"enum": [0.5, 1.5, 2.5]})

    @field_validator("nu")
    @classmethod
    def _has_closed_form(cls, nu: float) -> float:
        if nu not in (0.5, 1.5, 2.5):
            raise ValueError(f"expected 0.5, 1.5 or 2.5, got {nu:g}")
        return nu

    @property
    def formula(self) -> str:
        return f"matern{2 * self.nu:.0f}2"

    def _between(self, xp: Ops, a: Tensor, b: Tensor) -> Tensor:
        squared = self._squared(xp, a, b, rough=self.nu == 0.5)
        t = -math.sqrt(2 * self.nu) * xp.sqrt(xp.maximum(squared, _SMALLEST_SQUARED_DISTANCE))
        if self.nu == 0.5:
            return xp.exp(t)
        return xp.exp(t) * (1 - t if self.nu == 1.5 else 1 - t + (5 / 3) * squared)


class RationalQuadratic(_Scaled):
    """`(1 + r^2 / (2 alpha))^-alpha`."""

    type: Literal["rational_quadratic"] = "rational_quadratic"
    alpha: Positive = 1.0

    def _between(self, xp: Ops, a: Tensor, b: Tensor) -> Tensor:
        return xp.exp(-self.alpha * xp.log(1 + self._squared(xp, a, b) / (2 * self.alpha)))


class Periodic(_Scaled):
    """`exp(-2 sum_i sin^2(pi (x_i - x'_i) / period_i) / lengthscale_i^2)`.

    That is an RBF kernel between points on circles, which is how it is computed.
    """

    type: Literal["periodic"] = "periodic"
    period: Positives = (1.0,)

    _per_dimension: ClassVar[tuple[str, ...]] = ("lengthscale", "period")

    def coordinates(self, xp: Ops, x: Tensor) -> Tensor:
        angle = xp.columns(x, self.positions) * (2 * math.pi / xp.constant(self.period))
        circle = xp.sin(xp.concat([angle, angle + math.pi / 2]))
        return circle / xp.constant(self.lengthscale * 2)

    def _between(self, xp: Ops, a: Tensor, b: Tensor) -> Tensor:
        return xp.exp(-0.5 * self._squared(xp, a, b))


class _DotProduct(_Scaled):
    offset: NonNegative

    @property
    def power(self) -> int:
        return 1

    def _between(self, xp: Ops, a: Tensor, b: Tensor) -> Tensor:
        return self._raised(self.coordinates(xp, a) @ self.coordinates(xp, b).mT)

    def _diagonal(self, xp: Ops, a: Tensor) -> Tensor:
        return self._raised(xp.sum_squares(self.coordinates(xp, a)))

    def _raised(self, product: Tensor) -> Tensor:
        return reduce(operator.mul, [product + self.offset] * self.power)


class Linear(_DotProduct):
    """`offset + sum_i x_i x'_i / lengthscale_i^2`."""

    type: Literal["linear"] = "linear"
    offset: NonNegative = 0.0


class Polynomial(_DotProduct):
    """`(offset + sum_i x_i x'_i / lengthscale_i^2)^degree`."""

    type: Literal["polynomial"] = "polynomial"
    offset: NonNegative = 1.0
    degree: StrictInt = Field(2, ge=1, le=16)

    @property
    def power(self) -> int:
        return self.degree


class Constant(_Node):
    """`1`."""

    type: Literal["constant"] = "constant"

    def _between(self, xp: Ops, a: Tensor, b: Tensor) -> Tensor:
        return xp.fill(a, 1.0) * xp.fill(b, 1.0).mT

    def _readable(self, inputs: Inputs) -> tuple[int, ...]:
        return tuple(range(len(inputs)))


class Categorical(_Node):
    """`exp(-sum_i [x_i != x'_i] / lengthscale_i)`."""

    type: Literal["categorical"] = "categorical"
    lengthscale: Positives = (1.0,)

    _per_dimension: ClassVar[tuple[str, ...]] = ("lengthscale",)

    def _between(self, xp: Ops, a: Tensor, b: Tensor) -> Tensor:
        terms = (
            (xp.equal(xp.columns(a, [i]), xp.columns(b, [i]).mT) - 1) / lengthscale
            for i, lengthscale in zip(self.positions, self.lengthscale, strict=True)
        )
        return xp.exp(reduce(operator.add, terms))

    def _readable(self, inputs: Inputs) -> tuple[int, ...]:
        return inputs.categorical


class _Combination(_Node):
    kernels: tuple["Kernel", ...] = Field(min_length=1)

    def walk(self) -> Iterator[_Node]:
        yield self
        for kernel in self.kernels:
            yield from kernel.walk()

    def resolve(self, inputs: Inputs, field: str, within: tuple[int, ...] | None = None) -> Self:
        dims = self._positions(inputs, field, within)
        kernels = tuple(
            kernel.resolve(inputs, f"{field}.kernels[{i}]", dims)
            for i, kernel in enumerate(self.kernels)
        )
        return self.model_copy(update={"dims": dims, "kernels": kernels})

    def combine(self, a: Tensor, b: Tensor) -> Tensor:
        raise NotImplementedError

    def _between(self, xp: Ops, a: Tensor, b: Tensor) -> Tensor:
        return reduce(self.combine, (kernel.between(xp, a, b) for kernel in self.kernels))

    def _diagonal(self, xp: Ops, a: Tensor) -> Tensor:
        return reduce(self.combine, (kernel.diagonal(xp, a) for kernel in self.kernels))

    def _readable(self, inputs: Inputs) -> tuple[int, ...]:
        return tuple(range(len(inputs)))


class Sum(_Combination):
    """The sum of `kernels`."""

    type: Literal["sum"] = "sum"

    @property
    def formula(self) -> str:
        return " + ".join(kernel.formula for kernel in self.kernels)

    def combine(self, a: Tensor, b: Tensor) -> Tensor:
        return a + b


class Product(_Combination):
    """The product of `kernels`."""

    type: Literal["product"] = "product"

    @property
    def formula(self) -> str:
        factors = (f"({k.formula})" if isinstance(k, Sum) else k.formula for k in self.kernels)
        return " * ".join(factors)

    def combine(self, a: Tensor, b: Tensor) -> Tensor:
        return a * b


Kernel: TypeAlias = Annotated[
    RBF
    | Matern
    | RationalQuadratic
    | Periodic
    | Linear
    | Polynomial
    | Constant
    | Categorical
    | Sum
    | Product,
    Field(discriminator="type"),
]
Sum.model_rebuild()
Product.model_rebuild()


def require_small(tree: Any) -> None:
    """Refuse a kernel tree, still as JSON, that is too deep or too large to parse."""
    level, depth, nodes = [tree], 0, 0
    while level:
        depth, nodes = depth + 1, nodes + len(level)
        limits.require(depth, limits.KERNEL_DEPTH, "kernel depth")
        limits.require(nodes, limits.KERNEL_NODES, "kernel nodes")
        groups = (node.get("kernels") for node in level if isinstance(node, dict))
        level = [child for group in groups if isinstance(group, list | tuple) for child in group]
