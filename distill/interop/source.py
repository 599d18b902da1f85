"""What a converter reads from a trained model, and how it refuses what it cannot read."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from inspect import getattr_static
from typing import Any, TypeAlias

from distill.backends.ops import Floats
from distill.errors import InvalidInput, UnsupportedModel
from distill.interop.drafts import Draft
from distill.teachers.spec import CHECK_TOLERANCE

# From N x d points to the mean and the latent variance, each N x p.
Moments: TypeAlias = Callable[[Floats], tuple[Floats, Floats]]


@dataclass(frozen=True)
class Source:
    """A draft for each of a model's outputs, and that model's own predictions of them.

    Those are of the logarithm of a log output. It has `points` if it cannot be asked just anywhere.
    """

    drafts: Sequence[Draft]
    moments: Moments
    points: Any = None
    tolerance: float = CHECK_TOLERANCE  # More, where a spec can only come close.


def unsupported(part: object, reason: str) -> UnsupportedModel:
    return UnsupportedModel(f"{type(part).__name__}: {reason}")


def missing_data(part: object, advice: str) -> InvalidInput:
    message = f"{type(part).__name__}: is not fitted, so the training data is missing; {advice}"
    return InvalidInput(message, code="missing_data")


def recognise(
    part: object, known: Collection[type], behaviour: Collection[str], otherwise: str
) -> type:
    """The class among `known` that `part` behaves as.

    A subclass counts as long as it keeps the methods named in `behaviour`. Anything else is
    refused by name, for the reason `otherwise`.
    """
    base = next((cls for cls in type(part).__mro__ if cls in known), None)
    if base is None:
        raise unsupported(part, otherwise)
    for name in behaviour:
        if getattr_static(part, name, None) is not getattr_static(base, name, None):
            raise unsupported(part, f"overrides {base.__name__}.{name}; {otherwise}")
    return base
