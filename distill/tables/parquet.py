"""Parquet files."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from distill import limits
from distill.errors import DistillError, InvalidInput
from distill.tables.table import Table, require_size

_BATCH_ROWS = 16_384
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")


def read_parquet(content: bytes) -> Table:
    try:
        return _read(content)
    except DistillError:
        raise
    except (pa.ArrowException, OSError, ValueError) as error:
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

    # A few bytes can stand for huge lists or repeated text: lists are never read, and each
    # distinct text is read once.
    flat = [field.name for field in schema if _is_flat(field.type)]
    texts = [name for name in flat if _is_text(schema.field(name).type)]
    file = pq.ParquetFile(pa.BufferReader(content), read_dictionary=texts)
    batches, size = [], 0
    for batch in file.iter_batches(_BATCH_ROWS, columns=flat, use_threads=False):
        batch.validate(full=True)
        size += batch.nbytes
        limits.require(size, 2 * limits.FILE_BYTES, "bytes once unpacked")
        batches.append(batch)
    if not flat or not batches:
        raise InvalidInput("has no rows of numbers, dates or text")
    read = pa.Table.from_batches(batches)
    columns = {
        field.name: read[field.name]
        if field.name in flat
        else pa.chunked_array([pa.repeat(pa.scalar([], pa.list_(pa.null())), len(read))])
        for field in schema
    }
    # pandas stores its index last, where the target is looked for.
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    names = sorted(columns, key=lambda name: name not in index)
    header = ["" if _UNNAMED_INDEX.fullmatch(name) else name for name in names]
    return Table(header, [columns[name] for name in names], np.arange(1, len(read) + 1))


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
