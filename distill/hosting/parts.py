"""A `Model`'s insides, for the service. Users need none of this, so it is not on the class.

The service stores a student once, and the observations of each of its versions apart from it.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from distill import limits
from distill.data.inputs import Inputs
from distill.errors import InvalidInput
from distill.formats import model_file
from distill.hosting.costs import Costs
from distill.model import Model
from distill.pipeline.observations import Observations

_TRIED_TOGETHER = 64


def inputs_of(model: Model) -> Inputs:
    return model._inputs


def observations_of(model: Model) -> Observations:
    """All since the original data, whether or not they have been distilled in."""
    return model._observations


def costs_of(model: Model) -> Costs:
    return Costs.of(model._distillation, model._observations)


def tried(model: Model, new: int = limits.PENDING_OBSERVATIONS) -> Model:
    """`model`, once it has answered at its bounds and at the `new` last of its observations.

    Observing is lazy, so without this an observation that cannot be taken in would fail every
    later prediction instead of its own call. Earlier ones that are pending take part too, up to a
    number that keeps a fast feed cheap: each row has its own jitter, so it fails by itself.
    """
    distilled, seen = model._distillation.distilled, model._observations
    pending = seen[distilled:][-max(new, _TRIED_TOGETHER) :]
    trial = model
    if len(pending) < model.observations_since_fit:
        trial = with_observations(model, Observations.concatenate([seen[:distilled], pending]))
    extremes = [pending.x.argmin(axis=0), pending.x.argmax(axis=0)] if len(pending) else []
    x = np.concatenate([model.bounds.T, *(pending.x[rows] for rows in extremes)])
    with np.errstate(all="ignore"):
        if not np.isfinite([posterior.moments(x) for posterior in trial._posteriors]).all():
            raise InvalidInput(
                "x, y: with these observations the model's answers overflow; check their units",
                code="overflow",
            )
    return model


def with_observations(model: Model, observations: Observations) -> Model:
    """The same student, with these in place of its own."""
    return Model._checked(model._distillation, observations)


def student_file(model: Model) -> bytes:
    """The model file without its observations."""
    return model_file.dumps(model._distillation, model._observations[:0])


def from_student_file(data: bytes, observations: Observations | None) -> Model:
    distillation, none = model_file.loads(data)
    return Model._checked(distillation, none if observations is None else observations)


def require_redistillable(model: Model, refit: bool, options: Mapping[str, Any]) -> None:
    """Raise what `redistill` would refuse, without importing torch."""
    model._redistillation_options(refit, options)
