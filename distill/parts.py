"""A `Model`'s insides, for the service. Users need none of this, so it is not on the class.

The service stores a student once, and the observations of each of its versions apart from it.
"""

from collections.abc import Mapping
from typing import Any

from distill import modelfile
from distill.data.inputs import Inputs
from distill.distillation import Observations
from distill.model import Model


def inputs_of(model: Model) -> Inputs:
    return model._inputs


def observations_of(model: Model) -> Observations:
    """All since the original data, whether or not they have been distilled in."""
    return model._observations


def with_observations(model: Model, observations: Observations) -> Model:
    """The same student, with these in place of its own."""
    return Model._checked(model._distillation, observations)


def student_file(model: Model) -> bytes:
    """The model file without its observations."""
    return modelfile.dumps(model._distillation, model._observations[:0])


def from_student_file(data: bytes, observations: Observations | None) -> Model:
    distillation, none = modelfile.loads(data)
    return Model._checked(distillation, none if observations is None else observations)


def require_redistillable(model: Model, refit: bool, options: Mapping[str, Any]) -> None:
    """Raise what `redistill` would refuse, without importing torch."""
    model._redistillation_options(refit, options)
