"""The arguments of a suggestion, and the optimisation problem that they state for one model."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Protocol, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, StrictInt, field_validator

from distill import limits
from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.data import counts
from distill.data.inputs import Inputs, require_distinct
from distill.data.numbers import cells, is_number
from distill.domain.domain import Domain
from distill.domain.search_space import SearchSpace
from distill.errors import InvalidInput
from distill.likelihoods.outputs import Likelihoods
from distill.pipeline.state import ModelState
from distill.records import Record, brief, counted, unknown

AcquisitionName: TypeAlias = Literal["ei", "mean", "variance"]


class Goal(Record):
    """What an optimisation is for: the arguments of `Model.best`, and a campaign's stored goal."""

    minimize: tuple[str, ...] = Field((), description="An output, or a list of them.")
    maximize: tuple[str, ...] = Field((), description="Several objectives make a Pareto search.")
    target: Any = Field(None, description="{output: the value to aim at}.")
    constraints: Any = Field(None, description="{output: [low, high]}, with null for an open end.")

    @field_validator("minimize", "maximize", mode="before")
    @classmethod
    def _one_or_several(cls, given: Any) -> Any:
        return () if given is None else [given] if isinstance(given, str) else given


class SuggestArguments(Goal):
    """The arguments of `Model.suggest`."""

    count: StrictInt = Field(1, ge=1, json_schema_extra={"maximum": limits.SUGGESTIONS})
    pending: Any = Field(None, description="Points that are being measured.")
    fixed: Any = Field(None, description="{input: value}, which every suggestion keeps.")
    candidates: Any = Field(None, description="The only points to choose from.")
    acquisition: AcquisitionName = "ei"
    seed: StrictInt = Field(0, ge=0, lt=2**63)

    @field_validator("count", "seed", mode="before")
    @classmethod
    def _numpy_integer(cls, value: Any) -> Any:
        return int(value) if isinstance(value, np.integer) else value


class Modelled(Protocol):
    """What a goal is checked against: a model, or the task that will make one."""

    @property
    def domain(self) -> Domain: ...

    @property
    def output_names(self) -> tuple[str, ...]: ...

    @property
    def likelihoods(self) -> Likelihoods: ...


@dataclass(frozen=True, eq=False)
class LatentGoal:
    """A goal that has been checked against a model, on the latent scale of its p outputs.

    Attributes:
        signs: 1 to minimise an output or its distance from a target, -1 to maximise it, or 0.
        targets: the value to aim at, or NaN.
        limits: p x 2, the values that the constraints allow.
    """

    signs: Floats
    targets: Floats
    limits: Floats

    @classmethod
    def of(cls, goal: Goal, model: Modelled, *, needs_objective: bool = True) -> Self:
        """Refuse a goal that names unknown outputs, or that contradicts itself."""
        targets = _targets(goal.target, model)
        signs = _signs(goal, model)
        if needs_objective and not signs.any():
            message = f"name one of the outputs {brief(list(model.output_names))}"
            if isinstance(goal, SuggestArguments):
                message += "; only the acquisition 'variance' needs none"
            raise InvalidInput(f"minimize, maximize, target: {message}")
        return cls(signs, targets, _limits(goal.constraints, model))

    @property
    def constrained(self) -> NDArray[np.bool_]:
        return np.asarray(np.isfinite(self.limits).any(axis=1))

    @property
    def concerns(self) -> NDArray[np.bool_]:
        """For each output, whether it is an objective or is constrained."""
        return np.asarray((self.signs != 0) | self.constrained)


def losses_of(y: Floats, signs: Floats | float, targets: Floats | float) -> Floats:
    """Return what is minimised: `y` with its sign or, given a target, its distance from that."""
    return np.where(np.isnan(targets), signs * y, np.abs(y - targets))


def check_goal(goal: Goal, state: ModelState) -> None:
    """Raise what `suggest` and `best` would refuse in this goal, without searching."""
    LatentGoal.of(goal, state.distillation)


@dataclass(frozen=True, eq=False)
class Problem:
    """An optimisation problem. Points are encoded, and in the user's units.

    Attributes:
        listed: the only points to choose from, if there are candidates or the space is small.
        warnings: what the answer must say about the arguments.
    """

    arguments: SuggestArguments
    goal: LatentGoal
    space: SearchSpace
    pending: Floats
    listed: Floats | None
    warnings: tuple[str, ...]

    @classmethod
    def of(cls, arguments: SuggestArguments, state: ModelState) -> Self:
        """Check `arguments` and refuse what is unknown, contradictory or too large."""
        model = state.distillation
        inputs = model.domain.inputs
        limits.require(arguments.count, limits.SUGGESTIONS, "count")
        has_rows = not all(group.has_no_scale for group in model.groups)
        needs_objective = has_rows and arguments.acquisition != "variance"
        goal = LatentGoal.of(arguments, model, needs_objective=needs_objective)
        space = SearchSpace.of(
            model.domain, model.search_bounds(state.observations), _fixed(arguments.fixed, inputs)
        )
        pending = _points(arguments.pending, inputs, "pending", limits.PENDING_POINTS)
        source, advice = "the inputs", ". Without stated `bounds`, they keep the rows' range"
        warnings = []
        if arguments.candidates is None:
            listed = space.every_point
        else:
            most = min(limits.CANDIDATES, limits.CANDIDATES_SCORED // arguments.count)
            listed = _points(arguments.candidates, inputs, "candidates", most)
            source, advice, possible = "the candidates", "", space.can_be_run(listed)
            if not possible.all():
                warnings.append(
                    f"Left out {counted(int((~possible).sum()), 'candidate')} for missing the "
                    f"`steps` or `input_constraints`, such as candidates[{possible.argmin()}]."
                )
                advice = f". {warnings[0][:-1]}"
            listed = listed[possible & space.has_fixed_values(listed)]
        if listed is not None and arguments.count > len(listed := _remaining(listed, pending)):
            raise InvalidInput(
                f"count: is {arguments.count}, but {source} leave only "
                f"{counted(len(listed), 'different point')}, given `fixed` and `pending`{advice}"
            )
        return cls(arguments, goal, space, pending, listed, tuple(warnings))


def pending_problem(goal: Goal, pending: Any, state: ModelState) -> Problem:
    """Return a problem that only states `pending` points, so it needs no objective and no room."""
    model = state.distillation
    return Problem(
        arguments=SuggestArguments(),
        goal=LatentGoal.of(goal, model, needs_objective=False),
        space=SearchSpace.of(model.domain, model.domain.bounds, {}),
        pending=_points(pending, model.domain.inputs, "pending", limits.PENDING_POINTS),
        listed=None,
        warnings=(),
    )


def _output(name: object, model: Modelled, field: str) -> int:
    if name not in model.output_names:
        hint = ""
        if name in model.domain.inputs.names:
            hint = "; an input is held by `fixed` or by its bounds"
        raise InvalidInput(f"{field}: {unknown('output', name, model.output_names)}{hint}")
    return model.output_names.index(name)


def _signs(goal: Goal, model: Modelled) -> Floats:
    named = {"minimize": goal.minimize, "maximize": goal.maximize, "target": [*(goal.target or ())]}
    limits.require(sum(map(len, named.values())), limits.OBJECTIVES, "objectives")
    signs, fields = np.zeros(len(model.output_names)), dict[int, str]()
    for field, names in named.items():
        require_distinct(names, field)
        for name in names:
            if (j := _output(name, model, field)) in fields:
                raise InvalidInput(f"{fields[j]}, {field}: {brief(name)} is in both")
            signs[j], fields[j] = -1 if field == "maximize" else 1, field
    return signs


def _targets(given: Any, model: Modelled) -> Floats:
    targets = np.full(len(model.output_names), np.nan)
    if given is not None and not isinstance(given, Mapping):
        raise InvalidInput(f"target: expected {{output: value}}, got {brief(given)}")
    for name, stated in (given or {}).items():
        j, where = _output(name, model, "target"), f"target[{name!r}]"
        if not (is_number(stated) and math.isfinite(value := float(stated))):
            raise InvalidInput(f"{where}: expected one finite number, got {brief(stated)}")
        likelihood = model.likelihoods[j]
        least, most = likelihood.inverse_link(NUMPY, np.array([-np.inf, np.inf]))
        with np.errstate(all="ignore"):
            targets[j] = likelihood.link(NUMPY, np.array([value]))[0]
        if not (least <= value <= most and math.isfinite(targets[j])):
            raise InvalidInput(
                f"{where}: the output lies between {least:g} and {most:g}, so it cannot be aimed "
                f"at {value:g}; use `minimize` or `maximize` to approach an end"
            )
    return targets


def _limits(given: Any, model: Modelled) -> Floats:
    ends = np.tile([-np.inf, np.inf], (len(model.output_names), 1))
    if given is not None and not isinstance(given, Mapping):
        raise InvalidInput(f"constraints: expected {{output: [low, high]}}, got {brief(given)}")
    for name, pair in (given or {}).items():
        j, where = _output(name, model, "constraints"), f"constraints[{name!r}]"
        stated = cells(pair, where)
        if stated.shape != (2,) or not all(end is None or is_number(end) for end in stated):
            expected = "[low, high], with None or null for an open end"
            raise InvalidInput(f"{where}: expected {expected}, got {brief(pair)}")
        low, high = (ends[j, i] if end is None else float(end) for i, end in enumerate(stated))
        if not low < high:
            raise InvalidInput(f"{where}: low ({low:g}) must be below high ({high:g})")
        likelihood = model.likelihoods[j]
        least, most = likelihood.inverse_link(NUMPY, np.array([-np.inf, np.inf]))
        if high <= least or low >= most:
            raise InvalidInput(
                f"{where}: the output lies between {least:g} and {most:g}, so this can never hold"
            )
        with np.errstate(divide="ignore"):
            linked = likelihood.link(NUMPY, np.clip([low, high], least, most))
        ends[j] = np.where([low <= least, high >= most], ends[j], linked)
    return ends


def _fixed(given: Any, inputs: Inputs) -> dict[int, float]:
    if given is not None and not isinstance(given, Mapping):
        raise InvalidInput(f"fixed: expected {{input: value}}, got {brief(given)}")
    fixed = {}
    for name, value in (given or {}).items():
        i, column = inputs.position(name, "fixed"), cells([value], f"fixed[{name!r}]")
        if column.shape != (1,):
            raise InvalidInput(f"fixed[{name!r}]: expected one value, got {brief(value)}")
        fixed[i] = float(inputs.items[i].encode(column, "fixed")[0])
    return fixed


def _points(given: Any, inputs: Inputs, field: str, most: int) -> Floats:
    if given is None:
        return np.empty((0, len(inputs)))
    limits.require(math.prod(counts.points_shape(given, len(inputs))), most, f"points in {field}")
    x = inputs.encode(given, field).reshape(-1, len(inputs))
    limits.require(
        len(x), most, f"points in {field}"
    )  # Some forms show their size only once encoded.
    return x


def _remaining(candidates: Floats, pending: Floats) -> Floats:
    """Return the distinct candidates that are not pending, in order."""
    both = np.vstack([pending, candidates])
    first = np.sort(np.unique(both, axis=0, return_index=True)[1])
    return both[first[first >= len(pending)]]
