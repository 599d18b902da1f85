"""The base of every JSON-shaped record, and its validation errors in plain words."""

import difflib
import re
import reprlib
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from distill.errors import InvalidInput

_ERRORS_SHOWN = 3  # Further errors are mostly the same mistake again.


def _as_list(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    return value if isinstance(value, list | tuple) else [value]


Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
# One number stands for the same number in every dimension.
Numbers = Annotated[tuple[float, ...], BeforeValidator(_as_list, float | list[float])]
Positives = Annotated[tuple[Positive, ...], BeforeValidator(_as_list, float | list[float])]


class Record(BaseModel):
    """A JSON object that is immutable, and has finite numbers and no unknown fields."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _name_unknown_fields(cls, value: Any) -> Any:
        if isinstance(value, Mapping):
            known = cls.model_fields
            for key in value:
                if key not in known:
                    raise ValueError(unknown("field", key, list(known)))
        return value

    @classmethod
    def parse(cls, value: object, field: str) -> Self:
        """Validate `value`, which the user knows as `field`."""
        try:
            return cls.model_validate(value)
        except ValidationError as error:
            raise InvalidInput(explain(error.errors(), field)) from None


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def unknown(kind: str, name: object, known: Sequence[object]) -> str:
    """Say that `name` is not a known `kind`, and what would have been."""
    name = name.item() if isinstance(name, np.generic) else name
    close = difflib.get_close_matches(str(name)[:200], [str(word) for word in known], n=1)
    hint = f" (did you mean {close[0]!r}?)" if close else ""
    listed = ", ".join(repr(word) for word in known[:30]) + (", ..." if len(known) > 30 else "")
    return f"unknown {kind} {brief(name)}{hint}; expected one of {listed}"


def brief(value: object) -> str:
    """Return a `repr` that is short enough for a message."""
    shortener = reprlib.Repr()
    shortener.maxstring = shortener.maxother = 80
    return shortener.repr(value.item() if isinstance(value, np.generic) else value)


def explain(errors: Sequence[Mapping[str, Any]], field: str = "") -> str:
    """Put pydantic's errors into `path: cause` sentences."""
    lines = []
    for error in errors[:_ERRORS_SHOWN]:
        steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in error["loc"])
        path = (field + "".join(steps)).lstrip(".")
        lines.append(f"{path}: {_cause(error)}" if path else _cause(error))
    return "; ".join(lines)


def _cause(error: Mapping[str, Any]) -> str:
    context = error.get("ctx", {})
    match error["type"]:
        case "missing":
            return "is required"
        case "value_error":
            return str(context["error"])
        case "union_tag_invalid":
            tags = [tag.strip("' ") for tag in context["expected_tags"].split(",")]
            return unknown("type", context["tag"], tags)
        case "literal_error" if choices := re.findall("'(.*?)'", context["expected"]):
            return unknown("value", error.get("input"), choices)
        case "union_tag_not_found":
            return "needs a 'type'"
        case "recursion_loop":
            return "is nested too deeply"
    message = str(error["msg"]).removeprefix("Input ")
    return f"{message[0].lower()}{message[1:]}, got {brief(error.get('input'))}"


def require_choice(value: Any, field: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InvalidInput(f"{field}: {unknown('value', value, choices)}")


def require_whole(value: Any, field: str, least: int) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise InvalidInput(f"{field}: expected a whole number from {least}, got {brief(value)}")
