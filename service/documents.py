"""JSON, queries and forms as callers really send them, and JSON for their answers."""

import json
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import orjson

from distill import limits
from distill.errors import InvalidInput
from distill.hosting import brief
from service.errors import Malformed


def parse_json(content: bytes, field: str = "body") -> Any:
    # A parsed number takes up to 16 times the memory of its text.
    limits.require(content.count(b","), limits.CELLS + limits.ROWS, f"values in {field}")
    try:
        return orjson.loads(content)
    except orjson.JSONDecodeError:
        pass
    # Python's own parser takes NaN, so that validation can name its field, and the byte-order
    # marks of Windows tools.
    try:
        value = json.loads(content)
        json.dumps(value, ensure_ascii=False).encode()  # Refuses half a surrogate pair.
    except RecursionError:
        raise Malformed(f"{field}: the JSON is nested too deeply") from None
    except ValueError as error:
        cause = error if content.strip() else "it is empty"
        raise Malformed(f"{field}: expected JSON ({cause})", code="malformed_json") from None
    return value


def parse_object(content: bytes) -> dict[str, Any]:
    value = parse_json(content)
    if not isinstance(value, dict):
        raise InvalidInput(f"body: expected a JSON object, got {brief(value)}")
    return value


def single_values(
    items: Iterable[tuple[str, Any]], repeatable: Collection[str] = ()
) -> dict[str, Any]:
    """A query's or a form's fields: a list for each that is `repeatable`, else its one value."""
    fields: dict[str, Any] = {}
    for name, value in items:
        if name in repeatable:
            fields.setdefault(name, []).append(value)
        elif name in fields:
            raise InvalidInput(f"{brief(name)}: is given more than once")
        else:
            fields[name] = value
    return fields


def to_json(value: Any) -> bytes:
    # orjson hands over the arrays that it cannot write, which are those that are not contiguous.
    return orjson.dumps(value, default=np.ascontiguousarray, option=orjson.OPT_SERIALIZE_NUMPY)
