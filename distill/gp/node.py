"""The interface of a kernel: its formula, its random features, and its hyperparameters."""

import inspect
from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, field_validator

from distill.backends.ops import Floats, Ops, Tensor
from distill.data.inputs import Inputs
from distill.errors import InvalidInput
from distill.gp import draws
from distill.gp.draws import Draw, Features
from distill.records import NonNegative, Record


@dataclass(frozen=True)
class Parameter:
    """A hyperparameter, which is fitted as its logarithm to standardised data.

    Attributes:
        centre, spread: the mean and std of a weak Gaussian prior on the logarithm.
        limits: the least and the greatest value.
        unit: the step in the logarithm that the optimiser sees as 1, so that all have like
            curvature.
        tied: whether a fit to few rows shrinks its values towards their mean.
        signed: whether it may be negative. It is then fitted as it is, in place of its logarithm.
    """

    value: float | tuple[float, ...]
    centre: float
    spread: float
    limits: tuple[float, float]
    unit: float = 1.0
    tied: bool = False
    signed: bool = False


class Node(Record):
    """A node of a kernel tree.

    Call `resolve` on a tree before any other method but `formula`.
    """

    variance: NonNegative = 1.0
    dims: tuple[Any, ...] | None = Field(
        None, min_length=1, description="The inputs that it reads, by position from 0 or by name."
    )

    reads: ClassVar[Literal["numbers", "levels", "any"]] = "numbers"
    _per_dimension: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        if "type" in cls.model_fields and inspect.isabstract(cls):
            raise TypeError(f"the kernel {cls.__name__} lacks {sorted(cls.__abstractmethods__)}")

    @abstractmethod
    def _cross_covariance(self, xp: Ops, a: Tensor, b: Tensor) -> Tensor:
        """Return `cross_covariance` for a variance of 1."""

    @abstractmethod
    def _diagonal(self, xp: Ops, a: Tensor) -> Tensor:
        """Return `diagonal` for a variance of 1."""

    @abstractmethod
    def _features(self, rng: np.random.Generator) -> Features:
        """Return `random_features` for a variance of 1."""

    @abstractmethod
    def _parameters(self) -> dict[str, Parameter]:
        """Return the fields, besides `variance`, that a fit may change."""

    @abstractmethod
    def rescale_inputs(self, scale: Floats) -> Self:
        """Return the kernel that gives the same values on the inputs divided by `scale`."""

    @abstractmethod
    def with_defaults(self) -> Self:
        """Return this kernel with the values from which a fit to standardised data starts."""

    @property
    @abstractmethod
    def smoothness(self) -> float:
        """The `nu` of the Matern kernel whose functions are as rough. It may be infinite."""

    @property
    @abstractmethod
    def stationary(self) -> bool:
        """Whether the variance is the same at every point."""

    @property
    def periods(self) -> frozenset[tuple[int, float]]:
        """The position and the period of each input along which a part of the kernel repeats."""
        return frozenset()

    def cross_covariance(self, xp: Ops, a: Tensor, b: Tensor) -> Tensor:
        """Return `k(a_i, b_j)`, N x M, for `a` of N x d and `b` of M x d."""
        return self._times_variance(self._cross_covariance(xp, a, b))

    def diagonal(self, xp: Ops, a: Tensor) -> Tensor:
        """Return `k(a_i, a_i)`, N x 1."""
        return self._times_variance(self._diagonal(xp, a))

    def random_features(self, rng: np.random.Generator) -> Features:
        """Draw independent functions `phi_j` with `E[phi_j(x) phi_j(x')] = k(x, x')`."""
        unit = self._features(rng)
        # Random signs make the cross terms between the features of a sum vanish on average.
        scale = np.sqrt(self.variance) * draws.signs(rng)
        return lambda z: scale * unit(z)

    def draw(self, rng: np.random.Generator) -> Draw:
        """Draw one function from the GP with mean 0 and this kernel."""
        return draws.draw(self.random_features(rng), rng)

    def map_parameters(
        self, value_of: Callable[[Parameter], Any], *, free_variance: bool = True
    ) -> Self:
        """Replace each hyperparameter by `value_of(parameter)`, always in the same order.

        While a fit runs, the values are torch's tensors, or arrays with a leading axis of trials.
        """
        parameters = self._parameters()
        if free_variance:
            parameters["variance"] = Parameter(self.variance, 0.0, 3.0, (1e-6, 1e5))
        return self.model_copy(update={name: value_of(one) for name, one in parameters.items()})

    def scale(self, factor: float) -> Self:
        """Return `factor * self`, with the variances of sums and products moved to their leaves."""
        return self.model_copy(update={"variance": factor * self.variance})

    def terms(self) -> list["Node"]:
        """Return the additive terms of this kernel, up to their variances."""
        return [self]

    def walk(self) -> Iterator["Node"]:
        yield self

    def resolve(self, inputs: Inputs, field: str, within: tuple[int, ...] | None = None) -> Self:
        """Check this node against `inputs`, and spell out `dims` and each per-input parameter."""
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

    @field_validator("dims", mode="before")
    @classmethod
    def _plain_dims(cls, dims: Any) -> Any:
        if isinstance(dims, list | tuple | range | np.ndarray):
            return [dim.item() if isinstance(dim, np.generic) else dim for dim in dims]
        return dims

    def _times_variance(self, value: Tensor) -> Tensor:
        plain_one = isinstance(self.variance, float) and self.variance == 1
        return value if plain_one else self.variance * value

    def _positions(
        self, inputs: Inputs, field: str, within: tuple[int, ...] | None
    ) -> tuple[int, ...]:
        within = tuple(range(len(inputs))) if within is None else within
        kinds = {"numbers": inputs.numeric, "levels": inputs.categorical, "any": within}
        readable = [i for i in within if i in kinds[self.reads]]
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
