"""What a caller wants of a suggestion, and the same once it is checked against a model."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self, TypeAlias

import numpy as np
from pydantic import Field, StrictInt, field_validator

from distill import limits
from distill.backends.ops import Floats
from distill.data import counts
from distill.data.inputs import Inputs, require_distinct
from distill.data.numbers import cells, is_number
from distill.errors import InvalidInput
from distill.optimize.space import Space
from distill.pipeline.distillation import Distillation
from distill.pipeline.observations import Observations
from distill.records import Record, brief, counted, unknown

AcquisitionName: TypeAlias = Literal["ei", "mean", "variance"]


class Wish(Record):
    """The arguments of `Model.suggest`."""

    minimize: tuple[str, ...] = Field((), description="An output, or a list of them.")
    maximize: tuple[str, ...] = Field((), description="Several objectives make a Pareto search.")
    constraints: Any = Field(None, description="{output: [low, high]}, with null for an open end.")
    count: StrictInt = Field(1, ge=1, json_schema_extra={"maximum": limits.SUGGESTIONS})
    pending: Any = Field(None, description="Points that are being measured.")
    fixed: Any = Field(None, description="{input: value}, which every suggestion keeps.")
    candidates: Any = Field(None, description="The only points to choose from.")
    acquisition: AcquisitionName = "ei"
    seed: StrictInt = Field(0, ge=0, lt=2**63)

    @field_validator("minimize", "maximize", mode="before")
    @classmethod
    def _one_or_several(cls, given: Any) -> Any:
        return () if given is None else [given] if isinstance(given, str) else given

    @field_validator("count", "seed", mode="before")
    @classmethod
    def _numpy_integer(cls, value: Any) -> Any:
        return int(value) if isinstance(value, np.integer) else value


@dataclass(frozen=True, eq=False)
class Goal:
    """Points are encoded, and in the user's units.

    Attributes:
        signs: for each output, 1 to minimise it, -1 to maximise it, or 0.
        ends: p x 2, what the constraints allow of each output, in the GP's units.
    """

    wish: Wish
    signs: Floats
    ends: Floats
    space: Space
    pending: Floats
    candidates: Floats | None

    @classmethod
    def of(cls, wish: Wish, model: Distillation, observations: Observations) -> Self:
        """Check `wish` and refuse what is unknown, contradictory or too large."""
        inputs = model.units.inputs
        limits.require(wish.count, limits.SUGGESTIONS, "count")
        signs, ends = _signs(wish, model), _ends(wish.constraints, model)
        space = Space.of(model.units, model.search_bounds(observations), _fixed(wish.fixed, inputs))
        pending = _points(wish.pending, inputs, "pending", limits.PENDING_POINTS)
        candidates = None
        if wish.candidates is not None:
            most = min(limits.CANDIDATES, limits.CANDIDATES_SCORED // wish.count)
            candidates = _left(_points(wish.candidates, inputs, "candidates", most), pending, space)
        size = space.size(pending) if candidates is None else len(candidates)
        if wish.count > size:
            source, advice = "the candidates", ""
            if candidates is None:
                source, advice = (
                    "the inputs",
                    ". Without stated `bounds`, they keep the rows' range",
                )
            raise InvalidInput(
                f"count: is {wish.count}, but {source} leave only "
                f"{counted(int(size), 'different point')}, given `fixed` and `pending`{advice}"
            )
        return cls(wish, signs, ends, space, pending, candidates)


def _output(name: object, model: Distillation, field: str) -> int:
    if name not in model.output_names:
        hint = "; an input is held by `fixed` or by its bounds" * (name in model.units.inputs.names)
        raise InvalidInput(f"{field}: {unknown('output', name, model.output_names)}{hint}")
    return model.output_names.index(name)


def _signs(wish: Wish, model: Distillation) -> Floats:
    signs = np.zeros(len(model.output_names))
    limits.require(len(wish.minimize + wish.maximize), limits.OBJECTIVES, "objectives")
    for field, sign in (("minimize", 1), ("maximize", -1)):
        require_distinct(getattr(wish, field), field)
        for name in getattr(wish, field):
            if signs[j := _output(name, model, field)]:
                raise InvalidInput(f"minimize, maximize: {brief(name)} is in both")
            signs[j] = sign
    has_rows = len(model.unscaled) < len(signs)
    if not signs.any() and wish.acquisition != "variance" and has_rows:
        raise InvalidInput(
            f"minimize, maximize: name one of the outputs {brief(list(model.output_names))}; only "
            "the acquisition 'variance' needs none"
        )
    return signs


def _ends(given: Any, model: Distillation) -> Floats:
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
        if model.units.logs[j]:
            if high <= 0:
                raise InvalidInput(f"{where}: a `log` output is above 0, so it can never hold")
            low, high = math.log(low) if low > 0 else -math.inf, math.log(high)
        ends[j] = low, high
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
    limits.require(len(x), most, f"points in {field}")  # Some forms show no size until read.
    return x


def _left(candidates: Floats, pending: Floats, space: Space) -> Floats:
    """Each once, and in their order."""
    both = np.vstack([pending, candidates[space.keeps_the_fixed(candidates)]])
    first = np.sort(np.unique(both, axis=0, return_index=True)[1])
    return both[first[first >= len(pending)]]
