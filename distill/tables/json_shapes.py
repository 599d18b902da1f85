"""Reads JSON files: a table in any of its usual layouts, the API's `dataset`, or a GP spec."""

import contextlib
import difflib
import inspect
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import orjson
import pyarrow as pa

from distill import limits
from distill.data.dataset import Dataset
from distill.errors import InvalidInput, prefix_errors
from distill.records import brief, unknown
from distill.tables.encoding import to_utf8
from distill.tables.grid import Block, build_table
from distill.tables.table import NoRows, Table, placeholder_column, require_size

_DATASET_FIELDS = tuple(inspect.signature(Dataset).parameters)
# A comment or a Markdown fence may come first. It is not valid JSON, but the JSON reader explains
# that better than the reader of delimited text would.
_START = re.compile(
    rb'\s*(?:(?://|```).*\n\s*)*(\{\s*["\'}]|\{\s*$|\[\s*([\[{\]"]|[-\d][^\]]*,|$))'
)
_START_BYTES = 1_024  # This is enough to get past a comment or two.
_MAX_NESTING = 3  # Objects that are nested deeper in a record do not become columns.
_STRING = rb'"(?:[^"\\]++|\\.)*+"'
_NOT_FINITE = re.compile(_STRING + rb"|(NaN|-?Infinity)")  # Python writes these; JSON lacks them.
_FIELD = re.compile(rb"(%s)\s*:|%s" % (_STRING, _STRING))
_NEXT_DOCUMENT = re.compile(rb"(?<=[}\]])(?=[ \t\r]*+\n\s*+[{\[])")


def spec_in(content: bytes, filename: str, *, encoding: str | None = None) -> Any:
    """Return the file's GP spec, not yet validated, or None if it should be read as a table."""
    # Without zeros and byte-order marks, the start of JSON looks the same in every encoding.
    start = content[:_START_BYTES].translate(None, b"\x00\xef\xbb\xbf\xfe\xff")
    if not is_json(start) or len(content) > limits.FILE_BYTES:
        return None
    with prefix_errors(filename):
        text, _ = to_utf8(content, encoding)
        document = _load(text) if re.search(rb'"(kernel|spec_version|type)"', text) else None
        if isinstance(document, dict) and _is_spec(document.get("gp")):
            document = _only_field(document, "gp")
        if not _is_spec(document):
            return None
    return document


def is_json(text: bytes) -> bool:
    """Return whether `text` starts like JSON, whether or not the rest is valid."""
    return bool(_START.match(text[:_START_BYTES]))


def _load(text: bytes) -> Any:
    """Parse the JSON in UTF-8 `text`. JSON lines give the list of their values."""
    values = text.count(b",") + text.count(b"[") + text.count(b"{")
    limits.require(values, limits.JSON_VALUES, "JSON values", "Save a table this large as Parquet.")
    if b"NaN" in text or b"Infinity" in text:
        text = _NOT_FINITE.sub(lambda found: b'"%s"' % found[1] if found[1] else found[0], text)
    parts = _NEXT_DOCUMENT.split(text, maxsplit=limits.ROWS)
    limits.require(len(parts), limits.ROWS, "rows")
    documents = []
    try:
        for part in parts:
            documents.append(orjson.loads(part))
            _require_distinct_fields(part, orjson.dumps(documents[-1]))
    except orjson.JSONDecodeError as error:
        line = error.lineno + sum(part.count(b"\n") for part in parts[: len(documents)])
        place = f"line {line}, character {error.colno}"
        cause = error.msg
        if text.lstrip().startswith((b"//", b"```")):
            cause = "it starts with a comment or a Markdown fence; keep only the JSON itself"
        raise InvalidInput(f"{place}: is not valid JSON: {cause}") from None
    except orjson.JSONEncodeError:
        raise InvalidInput("is JSON that is nested too deeply") from None
    return documents[0] if len(documents) == 1 else documents


def read_json(text: bytes) -> Table | Dataset:
    """Return the table in UTF-8 JSON, or a dataset if it is the API's `dataset` object."""
    document = _load(text)
    if _is_spec(document):
        raise InvalidInput("is a GP spec, not a table; train on the spec itself")
    if not isinstance(document, dict):
        return _from_list(document)
    if isinstance(document.get("dataset"), dict):
        return _dataset(_only_field(document, "dataset"))
    return _dataset(document) if _is_dataset(document) else _from_object(document)


def _is_spec(document: Any) -> bool:
    # A table may have a column named "kernel", but not one that holds a kernel.
    first = document[0] if isinstance(document, list) and document else document
    if not isinstance(first, dict):
        return False
    kernel = first.get("kernel")
    if "y" in first:  # A spec with a misspelt "kernel" gets a better message as a spec.
        for name in difflib.get_close_matches("kernel", first.keys() - {"kernel"}):
            if not kernel:
                kernel = first[name] if isinstance(first[name], dict) else None
    if isinstance(kernel, dict):
        # pandas writes a column as an object whose keys are the numbers of the rows.
        return not kernel or not all(map(str.isdigit, kernel))
    return "spec_version" in first or (isinstance(kernel, str) and isinstance(first.get("x"), list))


def _only_field(request: dict[str, Any], name: str) -> Any:
    """Return `request[name]`. Raise if there are other fields, which would be ignored."""
    if len(request) > 1:
        raise InvalidInput(
            f"is a whole request, with the fields {brief(list(request))}; send it as the JSON "
            f"body of POST /distill, or keep only its `{name}`"
        )
    return request[name]


def _is_dataset(document: dict[str, Any]) -> bool:
    """Return whether `document` is a `dataset` object, and not two columns named x and y."""
    x, y = document.get("x"), document.get("y")
    if not isinstance(x, list) or "y" not in document:
        return False
    rows = any(isinstance(v, list) and v and isinstance(v[0], list | dict) for v in (x, y))
    return rows or (len(document) > 2 and set(document) <= set(_DATASET_FIELDS))


def _dataset(fields: dict[str, Any]) -> Dataset:
    if extra := [name for name in fields if name not in _DATASET_FIELDS]:
        raise InvalidInput(f"dataset: {unknown('field', extra[0], _DATASET_FIELDS)}")
    if absent := [name for name in "xy" if name not in fields]:
        raise InvalidInput(f"dataset.{absent[0]}: is required")
    return Dataset(**fields)


def _from_object(document: dict[str, Any]) -> Table:
    """Return the table in a JSON object of columns, of labelled rows, or around a list of rows."""
    keys, values = list(document), list(document.values())
    names = document.get("columns")
    rows = document.get("data", document.get("rows", []))
    if isinstance(names, list) and _is_list_of(rows, list):
        if (i := _first_uneven(rows, len(names))) is not None:
            cause = f"row {i + 1} has {len(rows[i])} values for {len(names)} columns"
            raise InvalidInput(f"rows are ragged: {cause}")
        return _table(list(map(str, names)), list(zip(*rows, strict=True)))
    nested = [value for value in values if _is_list_of(value, dict) or _is_list_of(value, list)]
    if len(nested) == 1 and (len(values) == 1 or not _is_list_of(values, list)):
        return _from_list(nested[0])  # The rows are wrapped, as in {"data": [...], "count": 10}.
    if _is_list_of(values, list):
        if i := _first_uneven(values, len(values[0])):
            cause = f"{brief(keys[i])} has {len(values[i])} values, but {brief(keys[0])} has"
            raise InvalidInput(f"columns are ragged: {cause} {len(values[0])}")
        return _table(keys, values)
    if _is_list_of(values, dict):
        if all(map(str.isdigit, keys)) and not all(map(str.isdigit, values[0])):
            return _from_list(values)  # The layout is {row: {column: value}}.
        labels = dict.fromkeys(label for column in values for label in column)
        require_size(len(labels), len(values))
        return _table(keys, [[column.get(label) for label in labels] for column in values])
    if values and not any(isinstance(value, list | dict) for value in values):
        return _from_list([document])
    raise InvalidInput(
        f"is JSON with the fields {brief(keys)}, but not a table; expected a list of records, "
        "{column: [values]}, a dataset with `x` and `y`, or a GP spec with `kernel`"
    )


def _from_list(items: list[Any]) -> Table:
    """Return the table in a list of records, of rows, or of single values."""
    require_size(len(items), 1)
    if _is_list_of(items, dict):
        records = [dict(_flatten(i)) if dict in map(type, i.values()) else i for i in items]
        require_size(len(records), len({name for record in records for name in record}))
        names = _column_order(records)
        return _table(names, [[record.get(name) for record in records] for name in names])
    if _is_list_of(items, list):
        cells = pa.array([list(map(_text, row)) for row in items], pa.list_(pa.string()))
        return build_table(iter([Block(np.arange(1, len(items) + 1), cells)]), "row")
    kinds = [type(item) if isinstance(item, dict | list) else None for item in items]
    if odd := next((row for row, kind in enumerate(kinds) if kind is not kinds[0]), None):
        raise InvalidInput(f"row {odd + 1}: {brief(items[odd])} is not shaped like row 1")
    return _table(None, [items])


def _column_order(records: list[dict[str, Any]]) -> list[str]:
    """Return the names of all fields of the `records`, in the order in which they are written.

    A field that the first record lacks goes before the field that follows it where it does appear.
    At the end of the list it would become the default target.
    """
    names: list[str] = []
    seen: set[str] = set()
    for record in records:
        if seen.issuperset(record):
            continue
        following = None
        for name in reversed(record):
            if name not in seen:
                names.insert(len(names) if following is None else names.index(following), name)
                seen.add(name)
            following = name
    return names


def _first_uneven(lists: list[list[Any]], length: int) -> int | None:
    """Return the index of the first list that does not have this `length`, if there is one."""
    return next((i for i, values in enumerate(lists) if len(values) != length), None)


def _table(names: list[str] | None, columns: Sequence[Sequence[Any]]) -> Table:
    if not columns or not columns[0]:
        raise NoRows
    require_size(len(columns[0]), len(columns))
    header = names and list(map(_text, names))
    rows = np.arange(1, len(columns[0]) + 1)
    return Table(header, list(map(_column, columns)), rows, has_types=True)


def _column(values: Sequence[Any]) -> pa.ChunkedArray:
    """Return `values` as float64 if all are numbers, and otherwise as text."""
    values = [None if value == "NaN" else value for value in values]
    kinds = set(map(type, values)) - {type(None)}
    if kinds & {list, dict}:
        return placeholder_column(len(values))
    if kinds <= {float, int}:
        with contextlib.suppress(pa.ArrowInvalid, OverflowError):  # Very long integers stay text.
            return pa.chunked_array([pa.array(values, pa.float64())])
    return pa.chunked_array([pa.array([_text(value) or None for value in values], pa.string())])


def _text(value: Any) -> str:
    return "" if value is None else str(value).strip()


def _flatten(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the fields of `record`, with names such as "settings.load" for nested ones."""
    for name, value in record.items():
        if isinstance(value, dict) and prefix.count(".") < _MAX_NESTING:
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _is_list_of(values: Any, kind: type) -> bool:
    """Return whether `values` is a list, not empty, whose items are all of this `kind`."""
    return isinstance(values, list) and bool(values) and all(isinstance(v, kind) for v in values)


def _require_distinct_fields(written: bytes, kept: bytes) -> None:
    """Raise if an object has two fields of one name, of which the parser keeps only the last.

    `written` is the JSON as it came, and `kept` is what was parsed from it, written out again.
    """
    if kept.count(b":") < written.count(b":"):
        fields = (filter(None, _FIELD.findall(text)) for text in (written, kept))
        before, after = (Counter(map(orjson.loads, names)) for names in fields)
        lost = next(iter(before - after))
        raise InvalidInput(f"the field {brief(lost)} appears twice in one JSON object")
