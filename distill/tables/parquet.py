"""Parquet files."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from distill import limits
from distill.errors import DistillError, InvalidInput
from distill.tables.table import Table, require_size, unreadable

_CAREFUL_ROWS = 256
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")


def read_parquet(content: bytes) -> Table:
    try:
        return _read(content)
    except DistillError:
        raise
    except (pa.ArrowException, OSError, ValueError, TypeError, AttributeError) as error:
        raise InvalidInput(f"is a damaged or incomplete Parquet file: {error}") from None


def _read(content: bytes) -> Table:
    file = pq.ParquetFile(pa.BufferReader(content))
    schema, metadata = file.schema_arrow, file.metadata
    groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
    rows = sum(group.num_rows for group in groups)
    require_size(rows, len(schema))
    unpacked = sum(group.total_byte_size for group in groups)
    limits.require(unpacked, limits.FILE_BYTES, "bytes once unpacked")
    if len(set(schema.names)) < len(schema):
        raise InvalidInput("has two columns of one name; rename one")

    read = _flat_columns(content, file)
    flat = set(read.column_names)
    columns = {name: read[name] if name in flat else unreadable(len(read)) for name in schema.names}
    # pandas stores its index last, where the target is looked for.
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    names = sorted(columns, key=lambda name: name not in index)
    header = ["" if _UNNAMED_INDEX.fullmatch(name) else name for name in names]
    return Table(header, [columns[name] for name in names], np.arange(1, len(read) + 1))


def _flat_columns(content: bytes, file: pq.ParquetFile) -> pa.Table:
    # A few bytes can stand for huge lists or repeated text. So lists are never read, and each
    # distinct text is read once or, if it is stored as changes to the last, a little at a time.
    flat = [field for field in file.schema_arrow if _is_flat(field.type)]
    groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
    chunks = (group.column(i) for group in groups for i in range(group.num_columns))
    deltas = {c.path_in_schema for c in chunks if any("BYTE_ARRAY" in e for e in c.encodings)}
    texts = [field.name for field in flat if _is_text(field.type) and field.name not in deltas]
    file = pq.ParquetFile(pa.BufferReader(content), read_dictionary=texts)
    rows = _CAREFUL_ROWS if deltas else limits.ROWS
    batches, size, count = [], 0, 0
    for batch in file.iter_batches(rows, columns=[field.name for field in flat], use_threads=False):
        batch.validate(full=True)
        size, count = size + batch.nbytes, count + len(batch)
        limits.require(size, 2 * limits.FILE_BYTES, "bytes once unpacked")
        require_size(count, len(flat))
        batches.append(batch)
    if not flat or not count:
        raise InvalidInput("has no rows of numbers, dates or text")
    return pa.Table.from_batches(batches)


def _is_text(kind: pa.DataType) -> bool:
    return bool(kind in (pa.string(), pa.large_string(), pa.string_view()))


def _is_flat(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        return _is_flat(kind.value_type)
    return bool(
        _is_text(kind)
        or pa.types.is_primitive(kind)
        or pa.types.is_decimal(kind)
        or pa.types.is_null(kind)
    )
