"""Reading callers' JSON, queries and forms, and writing JSON answers."""

import json
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import orjson
from pydantic_core import from_json

from distill import limits
from distill.errors import InvalidInput
from distill.hosting import brief
from service.errors import Malformed


def parse_json(content: bytes, field: str = "body") -> Any:
    """Parse JSON in UTF-8, UTF-16 or UTF-32, with or without a byte-order mark.

    NaN and Infinity are read as floats, so that validation can refuse them and name their place.
    `json.loads` would do all this, but it takes six times as long over an array of numbers, and
    accepts lone surrogates, which no database can store.
    """
    # A parsed number takes up to 16 times the memory of its text.
    limits.require(content.count(b","), limits.CELLS + limits.ROWS, f"values in {field}")
    try:
        text = content.decode(json.detect_encoding(content))
        return from_json(text, allow_inf_nan=True, cache_strings="keys")
    except UnicodeDecodeError as error:
        raise Malformed(
            f"{field}: expected JSON in UTF-8, UTF-16 or UTF-32, but byte {error.start:,} is not "
            f"valid {error.encoding.upper()}; change its encoding to UTF-8",
            code="malformed_json",
        ) from None
    except ValueError as error:
        if "recursion limit" in str(error):
            raise Malformed(f"{field}: the JSON is nested too deeply") from None
        cause = error if content.strip() else "it is empty"
        raise Malformed(f"{field}: expected JSON ({cause})", code="malformed_json") from None


def parse_object(content: bytes) -> dict[str, Any]:
    value = parse_json(content)
    if not isinstance(value, dict):
        raise InvalidInput(f"body: expected a JSON object, got {brief(value)}")
    return value


def single_values(
    items: Iterable[tuple[str, Any]], repeatable: Collection[str] = ()
) -> dict[str, Any]:
    """Collect the fields of a query or a form into a dict.

    A `repeatable` field gets a list of its values. Any other field may be given only once.
    """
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
    # orjson writes only contiguous arrays, and passes any other to `default`.
    return orjson.dumps(value, default=np.ascontiguousarray, option=orjson.OPT_SERIALIZE_NUMPY)
