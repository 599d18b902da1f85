"""What a converter reads from a trained model, and the errors for what it cannot read."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from inspect import getattr_static
from typing import Any, TypeAlias

from distill.backends.ops import Floats
from distill.errors import InvalidInput, UnsupportedModel
from distill.interop.drafts import Draft
from distill.teachers.spec import CHECK_TOLERANCE

# This function maps N x d points to the mean and the latent variance, each N x p.
Moments: TypeAlias = Callable[[Floats], tuple[Floats, Floats]]


@dataclass(frozen=True)
class SourceModel:
    """A model that has been read from another library, but not yet verified.

    Attributes:
        drafts: a draft of the spec for each output.
        moments: the model's own predictions. For a log output, they are of its logarithm.
        points: the check points, if the model cannot predict at arbitrary ones.
        tolerance: the check's tolerance. It is larger where a spec can only approximate the model.
    """

    drafts: Sequence[Draft]
    moments: Moments
    points: Any = None
    tolerance: float = CHECK_TOLERANCE


def unsupported(part: object, reason: str) -> UnsupportedModel:
    """Return the error for a `part` of a model that a spec cannot express."""
    return UnsupportedModel(f"{type(part).__name__}: {reason}")


def missing_data(part: object, advice: str) -> InvalidInput:
    """Return the error for a `part` of a model that has not been fitted."""
    message = f"{type(part).__name__}: is not fitted, so the training data is missing; {advice}"
    return InvalidInput(message, code="missing_data")


def recognise(
    part: object, known: Collection[type], behaviour: Collection[str], otherwise: str
) -> type:
    """Return the class among `known` that `part` behaves as.

    A subclass counts as its base unless it overrides one of the methods named in `behaviour`.
    Anything else raises `UnsupportedModel`, with the reason `otherwise`.
    """
    base = next((cls for cls in type(part).__mro__ if cls in known), None)
    if base is None:
        raise unsupported(part, otherwise)
    for name in behaviour:
        if getattr_static(part, name, None) is not getattr_static(base, name, None):
            raise unsupported(part, f"overrides {base.__name__}.{name}; {otherwise}")
    return base
