"""A model's inputs, their bounds and constraints, and the transform that the GP sees them in."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats, Ops, Tensor
from distill.data.input_constraints import InputConstraint
from distill.data.inputs import NEARLY_ZERO, Inputs
from distill.domain.constraints import Bounds, Constraint, LinearConstraints, WholeIndices
from distill.domain.polytope import Polytope

# A network's correction fades to 0 in a band outside the bounds. This is the band's width, as a
# share of the bounds' width.
MARGIN = 0.05
# Beyond a linear constraint the band is narrower. No row lies there, so the teacher's variance may
# rise steeply, and a network would spend its size on following that.
_CONSTRAINT_MARGIN = 0.01
# An input with equal bounds has no width, so its margin is this share of its value.
_MARGIN_OF_A_FIXED_INPUT = 1e-6

# A point counts as inside if a solver's slack, or rounding a bound to float32, explains its excess.
_TOLERANCE = 1e-6  # This is the solver's slack, as a share of the width.
_FLOAT32 = float(np.finfo(np.float32).eps)
# Far from 0, float32 cannot resolve narrow bounds at all, so its allowance stops at this share.
_MOST_TOLERANCE = 1e-3
_FLOAT64 = 4 * float(np.finfo(np.float64).eps)
# A sum is allowed this many times its terms' tolerances, since adding them up rounds again.
_TOLERANCES_IN_A_SUM = 2

# A graph cannot refuse a log input that is not positive. It takes the smaller of a number that
# float32 still holds and a small share of the lower bound, which lies far outside the bounds.
_SHARE_OF_LOWER_BOUND = 1e-6


@dataclass(frozen=True, eq=False)
class Domain:
    """The points at which a model's answers were checked against its teacher's.

    A model's domain is in the user's units. Teachers and students work in `transformed`, which is
    the same set of points after the input transform. Points are N x d, with a level as its index.

    Attributes:
        bounds: d x 2. A categorical input has its first and last index.
        input_constraints: the linear constraints, which are always in the user's units.
        untransformed: for a transformed domain with `log` inputs, the domain that it came from.
    """

    inputs: Inputs
    bounds: Floats
    input_constraints: tuple[InputConstraint, ...] = ()
    untransformed: "Domain | None" = None

    @property
    def low(self) -> Floats:
        return self.bounds[:, 0]

    @property
    def high(self) -> Floats:
        return self.bounds[:, 1]

    @cached_property
    def constraints(self) -> tuple[Constraint, ...]:
        constraints: list[Constraint] = [Bounds(self.low, self.high, self.tolerance)]
        if self.inputs.categorical:
            constraints.append(WholeIndices(self.inputs.categorical))
        if self.input_constraints:
            constraints.append(self.linear)
        return tuple(constraints)

    @cached_property
    def steps(self) -> Floats:
        """The spacing of each input's settings in the user's units, or 0 where it has none."""
        return np.array([item.step or 0.0 for item in self.inputs.items])

    @cached_property
    def linear(self) -> LinearConstraints:
        """The `input_constraints` as arrays."""
        users, stated = self.untransformed or self, self.input_constraints
        matrix = np.array([[one.sum.get(n, 0.0) for n in self.inputs.names] for one in stated])
        matrix = matrix.reshape(len(stated), len(self.inputs))
        is_log = np.isin(range(len(self.inputs)), users.inputs.logs) & (users is not self)
        centre = matrix @ users.bounds.mean(axis=1)
        radius = np.abs(matrix) @ (users.high - users.low + users.margin + users.tolerance)
        return LinearConstraints(
            matrix=matrix,
            low=np.array([-np.inf if one.min is None else one.min for one in stated]),
            high=np.array([np.inf if one.max is None else one.max for one in stated]),
            rounding=np.array([one.rounding for one in stated]),
            slack=_TOLERANCES_IN_A_SUM * np.abs(matrix) @ users.tolerance,
            reach=np.stack([centre - radius, centre + radius]),
            ceiling=np.where(is_log, self.high + self.margin, np.nan),
        )

    @cached_property
    def constraint_margin(self) -> Floats:
        """For each linear constraint, the width of the band in which a correction fades."""
        margin = (self.untransformed or self).margin * (_CONSTRAINT_MARGIN / MARGIN)
        return np.asarray(np.linalg.norm(self.linear.matrix * margin, axis=1))

    @cached_property
    def with_margin(self) -> "Domain":
        """This domain with the band around it in which a correction fades, as `rounding`."""
        margin = self.margin * np.isin(range(len(self.inputs)), self.inputs.numeric)
        users, ends = self.untransformed or self, np.stack([self.low - margin, self.high + margin])
        bounds = (ends if users is self else users.inputs.untransform(ends)).T
        constraints = tuple(
            one.model_copy(update={"rounding": one.rounding + by})
            for one, by in zip(self.input_constraints, self.constraint_margin, strict=True)
        )
        wider = Domain(users.inputs, bounds, constraints)
        return wider if users is self else wider.transformed

    def polytope(self, bounds: Floats | None = None, *, rounded: bool = False) -> Polytope:
        """Return the points in the user's units that meet the constraints within other `bounds`.

        If `rounded`, they may miss a constraint by as much as the rows do.
        """
        linear, users = self.linear, self.untransformed or self
        bounds, by = users.bounds if bounds is None else bounds, linear.rounding * rounded
        return Polytope(bounds, linear.matrix, linear.low - by, linear.high + by, linear.slack)

    @cached_property
    def _polytopes(self) -> tuple[Polytope, Polytope]:
        """The exact polytope and the rounded one. Only rounding may make the constraints agree."""
        exact, rounded = self.polytope(), self.polytope(rounded=True)
        return rounded if exact.is_empty else exact, rounded

    @cached_property
    def varying(self) -> tuple[int, ...]:
        """The positions of the numeric inputs that the bounds do not hold fixed."""
        return tuple(i for i in self.inputs.numeric if self.high[i] > self.low[i])

    @cached_property
    def margin(self) -> Floats:
        """For each input, the width of the band in which a network's correction fades."""
        margin = _MARGIN_OF_A_FIXED_INPUT * np.where(self.low == 0, 1.0, np.abs(self.low))
        varying = list(self.varying)
        margin[varying] = MARGIN * (self.high - self.low)[varying]
        return margin

    @cached_property
    def tolerance(self) -> Floats:
        """How far outside its bounds each input still counts as inside. An index must be exact."""
        width = self.high - self.low
        size = np.abs(self.bounds).max(axis=1)
        rounding = _FLOAT32 * np.where(size > 0, size, 1.0)
        varying = np.clip(rounding, _TOLERANCE * width, _MOST_TOLERANCE * width)
        tolerance = np.maximum(np.where(width > 0, varying, rounding), _FLOAT64 * size)
        tolerance[list(self.inputs.categorical)] = 0.0
        return np.asarray(tolerance)

    @cached_property
    def transformed(self) -> "Domain":
        """This domain as the GP sees it, with the logarithm taken of each `log` input."""
        if not self.inputs.logs:
            return self
        bounds = self.inputs.transform(self.bounds.T).T
        return Domain(self.inputs.without_logs(), bounds, self.input_constraints, self)

    def transform(self, xp: Ops, x: Tensor) -> Tensor:
        """Map the user's points into `transformed`, by a formula that is defined everywhere."""
        if not self.inputs.logs:
            return x
        is_log = np.isin(range(len(self.inputs)), self.inputs.logs)
        floor = np.minimum(NEARLY_ZERO, _SHARE_OF_LOWER_BOUND * np.abs(self.low))
        log, plain = xp.constant(is_log), xp.constant(~is_log)
        return x * plain + xp.log(xp.maximum(x * log + plain, xp.constant(floor)))

    def untransform(self, z: Floats) -> Floats:
        """Map points of `transformed` back. Rounding takes none from inside the bounds out."""
        x = self.inputs.untransform(z)
        inside = (self.transformed.low <= z) & (z <= self.transformed.high)
        return np.where(inside, np.clip(x, self.low, self.high), x)

    def constraint_values(self, xp: Ops, x: Tensor) -> tuple[Tensor, Floats]:
        """Return the values of all constraints, N x k, and their limits, 2 x k."""
        values = [constraint.values(xp, x) for constraint in self.constraints]
        limits = np.hstack([constraint.limits for constraint in self.constraints])
        return xp.concat(values), limits

    def contains(self, x: Floats) -> NDArray[np.bool_]:
        """Return whether each point meets every constraint."""
        values, (low, high) = self.constraint_values(NUMPY, x)
        return np.asarray(((low <= values) & (values <= high)).all(axis=-1))

    def why_outside(self, point: Floats) -> str | None:
        """Name the bound or the linear constraint that one point in the user's units breaks."""
        transformed, z = self.transformed, self.inputs.transform(point)
        for i in np.flatnonzero(transformed.offset(NUMPY, z)):
            item = self.inputs.items[i]
            value, low, high = map(item.spell, (point[i], self.low[i], self.high[i]))
            return f"{item.name} = {value} is outside the bounds [{low}, {high}]"
        values, (low, high) = self.linear.values(NUMPY, point), self.linear.limits
        for i in np.flatnonzero((values < low) | (values > high)):
            one = self.input_constraints[i]
            kind = "relation found in the rows," if one.found else "input constraint"
            return f"the {kind} {one}{',' * one.found} is broken by a sum of {values[i]:.10g}"
        return None

    def project(self, x: Floats, *, rounded: bool = False) -> Floats:
        """Move each point into the domain.

        If `rounded`, it may still miss a linear constraint by as much as the rows do.
        """
        nearest = np.clip(x, self.low, self.high)
        if self.input_constraints:
            users = self.untransformed or self
            start = users.inputs.untransform(nearest) if users is not self else x
            nearest = self._from_users_units(self._polytopes[rounded].project(start), nearest)
        levels = list(self.inputs.categorical)
        nearest[..., levels] = nearest[..., levels].round()
        return nearest

    def _from_users_units(self, moved: Floats, x: Floats) -> Floats:
        """Return `x`, with the inputs that are in a constraint taken from `moved`."""
        if self.untransformed:
            moved = np.clip(self.untransformed.inputs.transform(moved), self.low, self.high)
        return np.where(self.linear.matrix.any(axis=0), moved, x)

    def uniform(self, count: int, rng: np.random.Generator) -> Floats:
        """Draw points uniformly from the domain.

        An input in a linear constraint is uniform in the user's units. If it is also `log`, that
        would miss its small values, so half of the points are projections from the bounds instead.
        """
        x = rng.uniform(self.low, self.high, (count, len(self.inputs)))
        for i in self.inputs.categorical:
            x[:, i] = rng.integers(self.inputs.level_counts[i], size=count)
        if not self.input_constraints:
            return x
        drawn = self._from_users_units(self._polytopes[0].uniform(count, rng), x)
        if self.linear.matrix[:, ~np.isnan(self.linear.ceiling)].any():
            drawn[1::2] = self.project(x[1::2])
        return drawn

    def offset(self, xp: Ops, x: Tensor, *, tolerant: bool = True) -> Tensor:
        """Return `x` minus the nearest point that is inside the bounds and has whole indices."""
        slack = self.tolerance if tolerant else 0.0
        low, high = xp.constant(self.low - slack), xp.constant(self.high + slack)
        is_level = xp.constant(np.array(self.inputs.level_counts) > 0)
        nearest = x + is_level * (xp.round(x) - x) if self.inputs.categorical else x
        return x - xp.minimum(xp.maximum(nearest, low), high)

    def squared_distance_outside(self, xp: Ops, x: Tensor) -> Tensor:
        """Return the squared distance to the bounds and the constraints, in margins, N x 1.

        It is 0 up to the tolerance, and rises from there without a jump. For a bound, it is the
        true distance from twice the tolerance on.
        """
        margin = xp.constant(self.margin)
        true = self.offset(xp, x, tolerant=False) / margin
        beyond = self.offset(xp, x) / margin
        squares = xp.minimum(true * true, 4 * beyond * beyond)
        total = squares @ xp.constant(np.ones((len(self.inputs), 1)))
        if not self.input_constraints:
            return total
        values, (low, high) = self.linear.values(xp, x), self.linear.limits
        excess = values - xp.minimum(xp.maximum(values, xp.constant(low)), xp.constant(high))
        return total + xp.sum_squares(excess / xp.constant(self.constraint_margin))

    def clip_to_margin(self, xp: Ops, x: Tensor) -> Tensor:
        """Clip points to the bounds and their margin, which is as far as a network is trained."""
        low, high = xp.constant(self.low - self.margin), xp.constant(self.high + self.margin)
        return xp.minimum(xp.maximum(x, low), high)
