"""JSON, queries and forms as callers really send them, and JSON for their answers."""

import re
import secrets
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import orjson

from distill import limits
from distill.errors import InvalidInput
from distill.hosting import brief
from service.errors import Malformed

# Windows tools write UTF-16 and byte-order marks. Without a mark the zeros tell the encoding, since
# JSON begins with ASCII.
_ENCODINGS = {
    "utf-32": re.compile(rb"\xff\xfe\0\0|\0\0\xfe\xff"),
    "utf-16": re.compile(rb"\xff\xfe|\xfe\xff"),
    "utf-8-sig": re.compile(rb"\xef\xbb\xbf"),
    "utf-32-be": re.compile(rb"\0\0"),
    "utf-16-be": re.compile(rb"\0"),
    "utf-32-le": re.compile(rb"[^\0]\0\0\0"),
    "utf-16-le": re.compile(rb"[^\0]\0"),
}
# A string, to be passed over, or a value that may not be finite, as Python writes and reads them.
_NOT_FINITE = re.compile(
    rb'"(?:[^"\\]++|\\.)*+"?'
    rb"|(?<![\w.+-])(-?Infinity|NaN|-?(?:0|[1-9]\d*+)(?:\.\d++)?[eE]\+?\d{3,}+)(?!\s*+:)"
)
_TOO_DEEP = re.compile("depth|recursion")  # Releases of orjson word it differently.


def parse_json(content: bytes, field: str = "body") -> Any:
    """NaN and Infinity are read as floats, so that validation can refuse them by their place."""
    # A parsed number takes up to 16 times the memory of its text.
    limits.require(content.count(b","), limits.CELLS + limits.ROWS, f"values in {field}")
    try:
        return _loads(_as_utf8(content))
    except ValueError as error:
        if _TOO_DEEP.search(str(error)):
            raise Malformed(f"{field}: the JSON is nested too deeply") from None
        cause = error if content.strip() else "it is empty"
        raise Malformed(f"{field}: expected JSON ({cause})", code="malformed_json") from None


def _as_utf8(content: bytes) -> bytes:
    if content.startswith(b'{"'):  # Nearly every body, and a small prediction counts microseconds.
        return content
    encoding = next((name for name, start in _ENCODINGS.items() if start.match(content)), None)
    return content if encoding is None else content.decode(encoding).encode()


def _loads(content: bytes) -> Any:
    try:
        return orjson.loads(content)
    except orjson.JSONDecodeError:
        # What is not finite passes as text, under a mark that no caller can know.
        mark = secrets.token_hex(8)
        opening = f'"{mark}'.encode()
        quoted = _NOT_FINITE.sub(lambda m: opening + m[1] + b'"' if m[1] else m[0], content)
        if quoted != content:
            with suppress(orjson.JSONDecodeError):
                return _unquoted(orjson.loads(quoted), mark)
        raise


def _unquoted(document: Any, mark: str) -> Any:
    """With a float for each text that begins with `mark`. It may nest too deeply to recurse."""
    root = [document]
    left: list[Any] = [root]
    while left:
        holder = left.pop()
        for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
            if isinstance(value, list | dict):
                left.append(value)
            elif isinstance(value, str) and value.startswith(mark):
                holder[key] = float(value.removeprefix(mark))
    return root[0]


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
