"""The kernels. Each class is a node of the GP spec, and holds all that is known about that kernel.

Below, `r = |(x - x') / lengthscale|` over the node's `dims`, and every formula is multiplied by the
node's `variance`.
"""

import math
import operator
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import reduce
from typing import Annotated, Any, ClassVar, Literal, Self, TypeAlias

import numpy as np
from pydantic import Field, StrictInt, field_validator

from distill import limits
from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats, Ops, Profile, Tensor
from distill.data.inputs import Inputs
from distill.errors import InvalidInput
from distill.gp import draws
from distill.gp.draws import FEATURES, Features, Spectrum
from distill.gp.node import Node, Parameter
from distill.gp.scales import Coregion, Envelope
from distill.records import NonNegative, Numbers, Positive, Positives

_FAR_FROM_LEVELS = 1e3  # `Embedded` places a value that is no level this far from every level.


class _Lengthscaled(Node):
    lengthscale: Positives = (1.0,)

    _per_dimension: ClassVar[tuple[str, ...]] = ("lengthscale",)

    def coordinates(self, xp: Ops, x: Tensor) -> Tensor:
        """Return the coordinates in which the kernel is isotropic, with a lengthscale of 1."""
        return xp.columns(x, self.positions) / xp.constant(self.lengthscale)

    def rescale_inputs(self, scale: Floats) -> Self:
        lengthscale = self.lengthscale / scale[list(self.positions)]
        return self.model_copy(update={"lengthscale": tuple(lengthscale.tolist())})

    def with_defaults(self) -> Self:
        d = len(self.positions)  # The distance between standardised points grows as its root.
        return self.model_copy(update={"variance": 1.0, "lengthscale": (math.sqrt(d),) * d})

    def _parameters(self) -> dict[str, Parameter]:
        centre = 0.5 + math.log(len(self.positions)) / 2
        return {"lengthscale": Parameter(self.lengthscale, centre, 2.0, (1e-5, 1e4), tied=True)}


class _Stationary(_Lengthscaled):
    @property
    def stationary(self) -> bool:
        return True

    def _diagonal(self, xp: Ops, a: Tensor) -> Tensor:
        return xp.fill(a, 1.0)


class Radial(_Stationary):
    """A kernel that depends only on the distance between `coordinates`."""

    @abstractmethod
    def _profile(self, xp: Ops, squared: Tensor) -> Tensor:
        """Return the kernel's value at the squared distance `r^2`."""

    @abstractmethod
    def _spectrum(self, dimensions: int, rng: np.random.Generator) -> Spectrum:
        """Sample frequencies from the kernel's spectral density."""

    def _cross_covariance(self, xp: Ops, a: Tensor, b: Tensor) -> Tensor:
        a, b = self.coordinates(xp, a), self.coordinates(xp, b)
        return self._profile(xp, xp.squared_distance(a, b, rough=self.smoothness < 1))

    def _features(self, rng: np.random.Generator) -> Features:
        dimensions = self.coordinates(NUMPY, np.zeros((1, max(self.positions) + 1))).size
        waves = draws.waves(dimensions, self._spectrum, rng)
        return lambda z: waves(self.coordinates(NUMPY, z))


class _Gaussian(Radial):
    @property
    def smoothness(self) -> float:
        return math.inf

    def _profile(self, xp: Ops, squared: Tensor) -> Tensor:
        return xp.radial(squared, Profile(degree=None, rate=0.5))

    def _spectrum(self, dimensions: int, rng: np.random.Generator) -> Spectrum:
        return draws.gaussian(dimensions, rng)


class RBF(_Gaussian):
    """`exp(-r^2 / 2)`."""

    type: Literal["rbf"] = "rbf"


class Matern(Radial):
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

    @property
    def smoothness(self) -> float:
        return self.nu

    def _profile(self, xp: Ops, squared: Tensor) -> Tensor:
        return xp.radial(squared, Profile(degree=int(self.nu), rate=math.sqrt(2 * self.nu)))

    def _spectrum(self, dimensions: int, rng: np.random.Generator) -> Spectrum:
        return draws.student_t(dimensions, self.nu, rng)


class RationalQuadratic(Radial):
    """`(1 + r^2 / (2 alpha))^-alpha`, which is a gamma mixture of RBF kernels."""

    type: Literal["rational_quadratic"] = "rational_quadratic"
    alpha: Positive = 1.0

    @property
    def smoothness(self) -> float:
        return math.inf

    def _profile(self, xp: Ops, squared: Tensor) -> Tensor:
        return xp.exp(-self.alpha * xp.log(1 + squared / (2 * self.alpha)))

    def _spectrum(self, dimensions: int, rng: np.random.Generator) -> Spectrum:
        squared, weights = draws.gaussian(dimensions, rng)
        return Spectrum(squared * rng.gamma(self.alpha, 1 / self.alpha, FEATURES), weights)

    def _parameters(self) -> dict[str, Parameter]:
        return super()._parameters() | {"alpha": Parameter(self.alpha, 0.0, 2.0, (0.02, 1e3))}


class Periodic(_Gaussian):
    """`exp(-2 sum_i sin^2(pi (x_i - x'_i) / period_i) / lengthscale_i^2)`.

    That is an RBF kernel between points on circles, which is how it is computed.
    """

    type: Literal["periodic"] = "periodic"
    period: Positives = (1.0,)

    _per_dimension: ClassVar[tuple[str, ...]] = ("lengthscale", "period")

    @property
    def periods(self) -> frozenset[tuple[int, float]]:
        return frozenset(zip(self.positions, self.period, strict=True))

    def coordinates(self, xp: Ops, x: Tensor) -> Tensor:
        angle = xp.columns(x, self.positions) * (2 * math.pi / xp.constant(self.period))
        circle = xp.sin(xp.concat([angle, angle + math.pi / 2]))
        return circle / xp.concat([xp.constant(self.lengthscale)] * 2)

    def rescale_inputs(self, scale: Floats) -> Self:
        period = self.period / scale[list(self.positions)]
        return self.model_copy(update={"period": tuple(period.tolist())})

    def with_defaults(self) -> Self:
        return self.model_copy(update={"variance": 1.0})

    def _parameters(self) -> dict[str, Parameter]:
        unit = min(*self.period, 1.0) / 4  # Errors in a period add up over its cycles.
        return {
            "lengthscale": replace(super()._parameters()["lengthscale"], unit=0.5),
            "period": Parameter(self.period, 0.0, 10.0, (1e-7, 1e3), unit),
        }


class _DotProduct(_Lengthscaled):
    offset: NonNegative

    @property
    def power(self) -> int:
        return 1

    @property
    def smoothness(self) -> float:
        return math.inf

    @property
    def stationary(self) -> bool:
        return False

    def _cross_covariance(self, xp: Ops, a: Tensor, b: Tensor) -> Tensor:
        return self._power_of(self.coordinates(xp, a) @ xp.across(self.coordinates(xp, b)))

    def _diagonal(self, xp: Ops, a: Tensor) -> Tensor:
        return self._power_of(xp.sum_squares(self.coordinates(xp, a)))

    def _power_of(self, product: Tensor) -> Tensor:
        return reduce(operator.mul, [product + self.offset] * self.power)

    def _features(self, rng: np.random.Generator) -> Features:
        signs, root = draws.signs(rng, self.power, len(self.positions) + 1), np.sqrt(self.offset)
        return lambda z: reduce(
            operator.mul, (self.coordinates(NUMPY, z) @ s[1:] + root * s[0] for s in signs)
        )

    def _parameters(self) -> dict[str, Parameter]:
        return super()._parameters() | {"offset": Parameter(self.offset, 0.0, 3.0, (1e-6, 1e4))}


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


class Constant(Node):
    """`1`."""

    type: Literal["constant"] = "constant"

    reads = "any"

    @property
    def smoothness(self) -> float:
        return math.inf

    @property
    def stationary(self) -> bool:
        return True

    def rescale_inputs(self, scale: Floats) -> Self:
        return self

    def with_defaults(self) -> Self:
        return self.model_copy(update={"variance": 1.0})

    def _cross_covariance(self, xp: Ops, a: Tensor, b: Tensor) -> Tensor:
        return xp.fill(a, 1.0) * xp.across(xp.fill(b, 1.0))

    def _diagonal(self, xp: Ops, a: Tensor) -> Tensor:
        return xp.fill(a, 1.0)

    def _features(self, rng: np.random.Generator) -> Features:
        return lambda z: np.ones((len(z), FEATURES))

    def _parameters(self) -> dict[str, Parameter]:
        return {}


class Categorical(_Stationary):
    """`exp(-sum_i [x_i != x'_i] / lengthscale_i)`."""

    type: Literal["categorical"] = "categorical"

    reads = "levels"

    @property
    def smoothness(self) -> float:
        return math.inf

    def _cross_covariance(self, xp: Ops, a: Tensor, b: Tensor) -> Tensor:
        lengths = xp.constant(self.lengthscale)
        terms = (
            (xp.equal(xp.columns(a, [i]), xp.across(xp.columns(b, [i]))) - 1) / lengths[..., [k]]
            for k, i in enumerate(self.positions)
        )
        return xp.exp(reduce(operator.add, terms))

    def _features(self, rng: np.random.Generator) -> Features:
        """Each level shifts the phase by a Gaussian amount, of variance 1 / lengthscale."""
        seeds = rng.integers(2**63, size=len(self.positions))
        phases = rng.uniform(0, 2 * np.pi, FEATURES)

        def features(z: Floats) -> Floats:
            angle = phases
            for seed, i, lengthscale in zip(seeds, self.positions, self.lengthscale, strict=True):
                level = np.clip(z[:, i], 0, limits.LEVELS).astype(int)
                # Rows fill in order, so a level's shifts do not depend on how many are drawn.
                shifts = np.random.default_rng(seed).standard_normal((level.max() + 1, FEATURES))
                angle = angle + shifts[level] / np.sqrt(lengthscale)
            return np.asarray(np.sqrt(2) * np.cos(angle))

        return features


class Embedded(_Gaussian):
    """An `rbf` kernel on one categorical input, whose levels lie at `points`."""

    type: Literal["embedded"] = "embedded"
    points: tuple[Numbers, ...] = Field(min_length=1, max_length=limits.LEVELS)

    reads = "levels"

    def coordinates(self, xp: Ops, x: Tensor) -> Tensor:
        """Look up each level's point. What is no level lies far away, on an axis of its own."""
        which = xp.equal(xp.columns(x, self.positions), xp.constant(np.arange(len(self.points))))
        points = np.column_stack([self.points, np.full(len(self.points), -_FAR_FROM_LEVELS)])
        nowhere = _FAR_FROM_LEVELS * np.eye(points.shape[1])[-1]
        return (which @ xp.constant(points) + xp.constant(nowhere)) / xp.constant(self.lengthscale)

    def resolve(self, inputs: Inputs, field: str, within: tuple[int, ...] | None = None) -> Self:
        resolved = super().resolve(inputs, field, within)
        counts = [inputs.level_counts[i] for i in resolved.positions]
        if counts != [len(self.points)] or len(set(map(len, self.points))) > 1:
            raise InvalidInput(
                f"{field}.points: expected one input in `dims`, and for each of its levels a "
                f"point of the same length; the inputs have {counts} levels"
            )
        limits.require(len(self.points[0]), limits.LEVELS, f"coordinates in {field}.points")
        return resolved


class Combination(Node):
    kernels: tuple["Kernel", ...] = Field(min_length=1)

    reads = "any"

    @abstractmethod
    def _combine(self, a: Tensor, b: Tensor) -> Tensor: ...

    @property
    def smoothness(self) -> float:
        return min(kernel.smoothness for kernel in self.kernels)

    @property
    def stationary(self) -> bool:
        return all(kernel.stationary for kernel in self.kernels)

    @property
    def periods(self) -> frozenset[tuple[int, float]]:
        return frozenset(period for kernel in self.kernels for period in kernel.periods)

    def rescale_inputs(self, scale: Floats) -> Self:
        return self._with_kernels(kernel.rescale_inputs(scale) for kernel in self.kernels)

    def with_defaults(self) -> Self:
        return self._with_kernels((kernel.with_defaults() for kernel in self.kernels), variance=1.0)

    def walk(self) -> Iterator[Node]:
        yield self
        for kernel in self.kernels:
            yield from kernel.walk()

    def resolve(self, inputs: Inputs, field: str, within: tuple[int, ...] | None = None) -> Self:
        dims = self._positions(inputs, field, within)
        kernels = enumerate(self.kernels)
        return self._with_kernels(
            (k.resolve(inputs, f"{field}.kernels[{i}]", dims) for i, k in kernels), dims=dims
        )

    def _cross_covariance(self, xp: Ops, a: Tensor, b: Tensor) -> Tensor:
        return reduce(self._combine, (kernel.cross_covariance(xp, a, b) for kernel in self.kernels))

    def _diagonal(self, xp: Ops, a: Tensor) -> Tensor:
        return reduce(self._combine, (kernel.diagonal(xp, a) for kernel in self.kernels))

    def _features(self, rng: np.random.Generator) -> Features:
        parts = [kernel.random_features(rng) for kernel in self.kernels]
        return lambda z: reduce(self._combine, (part(z) for part in parts))

    def _parameters(self) -> dict[str, Parameter]:
        return {}

    def _with_kernels(self, kernels: Iterable[Node], **changes: Any) -> Self:
        return self.model_copy(update={"kernels": tuple(kernels), **changes})


class Sum(Combination):
    """The sum of `kernels`."""

    type: Literal["sum"] = "sum"

    @property
    def formula(self) -> str:
        return " + ".join(kernel.formula for kernel in self.kernels)

    def map_parameters(
        self, value_of: Callable[[Parameter], Any], *, free_variance: bool = True
    ) -> Self:
        return self._with_kernels(kernel.map_parameters(value_of) for kernel in self.kernels)

    def scale(self, factor: float) -> Self:
        return self._with_kernels(
            (k.scale(factor * self.variance) for k in self.kernels), variance=1.0
        )

    def terms(self) -> list[Node]:
        return [term for kernel in self.kernels for term in kernel.terms()]

    def _combine(self, a: Tensor, b: Tensor) -> Tensor:
        return a + b


class Product(Combination):
    """The product of `kernels`."""

    type: Literal["product"] = "product"

    @property
    def formula(self) -> str:
        factors = (f"({k.formula})" if isinstance(k, Sum) else k.formula for k in self.kernels)
        return " * ".join(factors)

    def map_parameters(
        self, value_of: Callable[[Parameter], Any], *, free_variance: bool = True
    ) -> Self:
        """Free only the first factor's variance, since the others would be redundant."""
        kernels = enumerate(self.kernels)
        return self._with_kernels(
            k.map_parameters(value_of, free_variance=free_variance and not i) for i, k in kernels
        )

    def scale(self, factor: float) -> Self:
        first, *others = self.kernels
        factor *= self.variance * math.prod(kernel.variance for kernel in others)
        rest = (kernel.model_copy(update={"variance": 1.0}).scale(1.0) for kernel in others)
        return self._with_kernels([first.scale(factor), *rest], variance=1.0)

    def terms(self) -> list[Node]:
        """Multiply out only the longest sum among the factors, so that the terms stay few."""
        longest = max(self.kernels, key=lambda kernel: len(kernel.terms()))
        others = [kernel for kernel in self.kernels if kernel is not longest]
        return [self._with_kernels([term, *others]) for term in longest.terms()]

    def _combine(self, a: Tensor, b: Tensor) -> Tensor:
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
    | Embedded
    | Coregion
    | Envelope
    | Sum
    | Product,
    Field(discriminator="type"),
]
Sum.model_rebuild()
Product.model_rebuild()


def require_small(tree: Any, *, fitted: bool = False) -> None:
    """Refuse a kernel tree, still as JSON, that is too deep or too large to parse.

    A fit may multiply the user's tree by a categorical kernel. The level and the two nodes that
    this adds are not counted against a tree that was `fitted`.
    """
    level = [tree]
    depth, nodes = (-1, -2) if fitted else (0, 0)
    while level:
        depth, nodes = depth + 1, nodes + len(level)
        limits.require(depth, limits.KERNEL_DEPTH, "kernel depth")
        limits.require(nodes, limits.KERNEL_NODES, "kernel nodes")
        groups = (node.get("kernels") for node in level if isinstance(node, dict))
        level = [child for group in groups if isinstance(group, list | tuple) for child in group]
