"""Kernels that scale another kernel, in a product with it: by a level, or from place to place."""

import math
from typing import ClassVar, Literal, Self

import numpy as np
from pydantic import Field

from distill import limits
from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats, Ops, Tensor
from distill.data.inputs import Inputs
from distill.errors import InvalidInput
from distill.gp import draws
from distill.gp.draws import FEATURES, Features
from distill.gp.node import Node, Parameter
from distill.records import NonNegative, Numbers, Positives


class _Scale(Node):
    @property
    def smoothness(self) -> float:
        return math.inf

    @property
    def stationary(self) -> bool:
        return False


class Coregion(_Scale):
    """`loadings_l loadings_l' + [l = l'] specific_l`, between the levels of one input.

    This is the matrix of the linear model of coregionalisation, with a rank of 1. Either list may
    be left out, and then counts as zeros.
    """

    type: Literal["coregion"] = "coregion"
    loadings: Numbers = ()
    specific: tuple[NonNegative, ...] = ()
    reads = "levels"

    def rescale_inputs(self, scale: Floats) -> Self:
        return self

    def with_defaults(self) -> Self:
        ones = {name: (1.0,) * len(getattr(self, name)) for name in ("loadings", "specific")}
        return self.model_copy(update={"variance": 1.0, **ones})

    def resolve(self, inputs: Inputs, field: str, within: tuple[int, ...] | None = None) -> Self:
        resolved = super().resolve(inputs, field, within)
        counts = [inputs.level_counts[i] for i in resolved.positions]
        if counts != list({len(self.loadings), len(self.specific)} - {0}):
            raise InvalidInput(
                f"{field}: expected one input in `dims`, and `loadings`, `specific` or both with a "
                f"number for each of its levels; the inputs have {counts} levels"
            )
        return resolved

    def _cross_covariance(self, xp: Ops, a: Tensor, b: Tensor) -> Tensor:
        a, b, total = self._one_hot(xp, a), self._one_hot(xp, b), 0.0
        if len(self.loadings):
            loadings = xp.constant(self.loadings)
            total = self._sum(xp, a * loadings) * xp.across(self._sum(xp, b * loadings))
        if len(self.specific):
            total = total + a @ xp.across(b * xp.constant(self.specific))
        return total

    def _diagonal(self, xp: Ops, a: Tensor) -> Tensor:
        """A value that is no level gets the sum of all levels' variances, which is cautious."""
        which, variances = self._one_hot(xp, a), 0.0
        if len(self.loadings):
            variances = xp.constant(self.loadings) * xp.constant(self.loadings)
        if len(self.specific):
            variances = variances + xp.constant(self.specific)
        return self._sum(xp, (which + (1 - self._sum(xp, which))) * variances)

    def _features(self, rng: np.random.Generator) -> Features:
        table = draws.signs(rng, self._levels) * np.sqrt(self.specific or 0.0).reshape(-1, 1)
        table += np.reshape(self.loadings or 0.0, (-1, 1))
        return lambda z: self._one_hot(NUMPY, z) @ table

    def _parameters(self) -> dict[str, Parameter]:
        # Levels are expected to be alike, so loadings centre on 1. A negative one opposes them.
        both = {
            "loadings": Parameter(self.loadings, 1.0, 1.0, (-100.0, 100.0), 0.5, signed=True),
            "specific": Parameter(self.specific, 0.0, 6.0, (1e-9, 1e4), 2.0),
        }
        return {name: one for name, one in both.items() if np.size(one.value)}

    @property
    def _levels(self) -> int:
        return int(np.shape(self.loadings if len(self.loadings) else self.specific)[-1])

    def _one_hot(self, xp: Ops, x: Tensor) -> Tensor:
        return xp.equal(xp.columns(x, self.positions), xp.constant(np.arange(self._levels)))

    def _sum(self, xp: Ops, by_level: Tensor) -> Tensor:
        return by_level @ xp.constant(np.ones((self._levels, 1)))


class Envelope(_Scale):
    """`a(x) a(x')`, with `log a(x)^2 = min(sum_j weights_j exp(-r_j^2 / 2), highest)`.

    Here `r_j = |(x - centres_j) / lengthscale|`, and a level counts as its index. Times another
    kernel, it makes that kernel's amplitude vary. A fit changes only its `variance`.
    """

    type: Literal["envelope"] = "envelope"
    lengthscale: Positives = (1.0,)
    centres: tuple[Numbers, ...] = Field(min_length=1, max_length=limits.INDUCING_POINTS)
    weights: Numbers
    highest: float = Field(100.0, le=100.0)
    reads = "any"
    _per_dimension: ClassVar[tuple[str, ...]] = ("lengthscale",)

    def log_variance(self, xp: Ops, x: Tensor) -> Tensor:
        """Return `log a(x)^2`, N x 1."""
        scaled = xp.columns(x, self.positions) / xp.constant(self.lengthscale)
        centres = xp.constant(np.divide(self.centres, self.lengthscale))
        features = xp.exp(-0.5 * xp.plain.squared_distance(scaled, centres))
        return xp.minimum(features @ xp.constant(np.array(self.weights)[:, None]), self.highest)

    def rescale_inputs(self, scale: Floats) -> Self:
        own = scale[list(self.positions)]
        lengthscale = tuple((self.lengthscale / own).tolist())
        centres = tuple(map(tuple, (self.centres / own).tolist()))
        return self.model_copy(update={"lengthscale": lengthscale, "centres": centres})

    def with_defaults(self) -> Self:
        return self

    def resolve(self, inputs: Inputs, field: str, within: tuple[int, ...] | None = None) -> Self:
        resolved = super().resolve(inputs, field, within)
        d = len(resolved.positions)
        if set(map(len, self.centres)) != {d} or len(self.weights) != len(self.centres):
            raise InvalidInput(
                f"{field}: expected `centres` of {d} numbers each, and one of `weights` for each"
            )
        return resolved

    def _cross_covariance(self, xp: Ops, a: Tensor, b: Tensor) -> Tensor:
        left, right = (xp.exp(0.5 * self.log_variance(xp, x)) for x in (a, b))
        return left * xp.across(right)

    def _diagonal(self, xp: Ops, a: Tensor) -> Tensor:
        return xp.exp(self.log_variance(xp, a))

    def _features(self, rng: np.random.Generator) -> Features:
        return lambda z: np.exp(0.5 * self.log_variance(NUMPY, z)) * np.ones(FEATURES)

    def _parameters(self) -> dict[str, Parameter]:
        return {}
