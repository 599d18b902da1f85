"""Parquet files.

A few bytes can stand for huge lists or for much repeated text, so lists are never read and each
distinct text is read once. The metadata of single columns is left alone: where it is damaged,
asking pyarrow for it aborts the process.
"""

import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from distill import limits
from distill.errors import DistillError, InvalidInput
from distill.records import brief
from distill.tables.table import Table, require_size, unreadable

_CAREFUL_ROWS = 256  # At a time, of text that may expand, so that it is counted before it is huge.
_EXPANSION = 2  # Of the limit on bytes: room for the limit on cells, as float64 or as text.
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")
_TEXT = (pa.string(), pa.large_string(), pa.string_view())


def read_parquet(content: bytes) -> Table:
    try:
        return _read(content)
    except DistillError:
        raise
    except (pa.ArrowException, OSError, ValueError, TypeError, AttributeError) as error:
        cause = brief(str(error))
        raise InvalidInput(f"is a damaged or incomplete Parquet file: {cause}") from None


def _read(content: bytes) -> Table:
    plain = pq.ParquetFile(pa.BufferReader(content))
    schema, metadata = plain.schema_arrow, plain.metadata
    groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
    rows = sum(group.num_rows for group in groups)
    require_size(rows, len(schema))
    unpacked = sum(group.total_byte_size for group in groups)
    limits.require(unpacked, limits.FILE_BYTES, "bytes once unpacked")
    if rows <= 0 or not schema.names:
        raise InvalidInput("has no rows")
    if len(set(schema.names)) < len(schema):
        raise InvalidInput("has two columns of one name; rename one")

    texts = [field.name for field in schema if field.type in _TEXT]
    coded = pq.ParquetFile(pa.BufferReader(content), metadata=metadata, read_dictionary=texts)
    flat = [field.name for field in schema if _is_flat(field.type)]
    try:
        cells = _columns(coded, flat, rows, batch_rows=rows)
    except OSError:  # Text that is stored as changes to the last cannot be read as codes.
        cells = _columns(plain, flat, rows, batch_rows=_CAREFUL_ROWS)
    # pandas stores its index last, where the target is looked for.
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    names = sorted(schema.names, key=lambda name: name not in index)
    header = ["" if _UNNAMED_INDEX.fullmatch(name) else name for name in names]
    columns = [cells[name] if name in flat else unreadable(rows) for name in names]
    return Table(header, columns, np.arange(1, rows + 1), has_types=True)


def _columns(file: pq.ParquetFile, names: list[str], rows: int, *, batch_rows: int) -> pa.Table:
    batches, count, size = [], 0, 0
    for batch in file.iter_batches(batch_rows, columns=names, use_threads=False):
        batch.validate(full=True)
        batches.append(batch)
        size, count = size + batch.nbytes, count + len(batch)
        limits.require(size, _EXPANSION * limits.FILE_BYTES, "bytes in memory")
        if count > rows:
            break
    if count != rows:
        raise ValueError(f"its columns do not have {rows} rows")
    return pa.Table.from_batches(batches)


def _is_flat(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        return _is_flat(kind.value_type)
    tests = (pa.types.is_primitive, pa.types.is_decimal, pa.types.is_null)
    return kind in _TEXT or any(test(kind) for test in tests)
