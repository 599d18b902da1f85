"""Reads Parquet files.

A few bytes of Parquet can stand for huge lists or for much repeated text. Lists are therefore never
read, and text is read as a dictionary, which holds each distinct string once. The metadata of
single columns is never touched, because pyarrow aborts the process if it is damaged.
"""

import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from distill import limits
from distill.errors import DistillError, InvalidInput
from distill.records import brief
from distill.tables.table import NoRows, Table, placeholder_column, require_size

# Text that may expand hugely is read this many rows at a time, so that its size is checked in time.
_SMALL_BATCH_ROWS = 256
# In memory a table may take this many times the limit on a file's bytes, which is room for the
# greatest allowed number of cells, as float64 or as text.
_MEMORY_FACTOR = 2
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")
_TEXT = (pa.string(), pa.large_string(), pa.string_view())


def read_parquet(content: bytes) -> Table:
    """Return the table in a Parquet file, with the file's own column types."""
    try:
        return _read(content)
    except DistillError:
        raise
    except (pa.ArrowException, OSError, ValueError, TypeError, AttributeError) as error:
        cause = brief(str(error))
        raise InvalidInput(
            f"is a damaged or incomplete Parquet file ({cause}); copy or save it again"
        ) from None


def _read(content: bytes) -> Table:
    plain = pq.ParquetFile(pa.BufferReader(content))
    schema, metadata = plain.schema_arrow, plain.metadata
    groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
    rows = sum(group.num_rows for group in groups)
    require_size(rows, len(schema))
    unpacked = sum(group.total_byte_size for group in groups)
    limits.require(unpacked, limits.FILE_BYTES, "bytes once unpacked")
    if rows <= 0 or not schema.names:
        raise NoRows
    if len(set(schema.names)) < len(schema):
        raise InvalidInput("has two columns of one name; rename one")

    texts = [field.name for field in schema if field.type in _TEXT]
    as_dictionaries = pq.ParquetFile(
        pa.BufferReader(content), metadata=metadata, read_dictionary=texts
    )
    flat = [field.name for field in schema if _is_flat(field.type)]
    try:
        cells = _read_columns(as_dictionaries, flat, rows, batch_rows=rows)
    except OSError:  # Arrow cannot read delta-encoded text as a dictionary.
        cells = _read_columns(plain, flat, rows, batch_rows=_SMALL_BATCH_ROWS)
    # pandas stores its index last, where it would be the default target, so it is moved first.
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    names = sorted(schema.names, key=lambda name: name not in index)
    header = ["" if _UNNAMED_INDEX.fullmatch(name) else name for name in names]
    columns = [cells[name] if name in flat else placeholder_column(rows) for name in names]
    return Table(header, columns, np.arange(1, rows + 1), has_types=True)


def _read_columns(
    file: pq.ParquetFile, names: list[str], rows: int, *, batch_rows: int
) -> pa.Table:
    """Read the named columns in batches. Raise if they outgrow the limit or the stated `rows`."""
    batches = []
    count = size = 0
    for batch in file.iter_batches(batch_rows, columns=names, use_threads=False):
        batch.validate(full=True)
        batches.append(batch)
        size += batch.nbytes
        count += len(batch)
        limits.require(size, _MEMORY_FACTOR * limits.FILE_BYTES, "bytes in memory")
        if count > rows:
            break
    if count != rows:
        raise ValueError(f"its columns do not have {rows} rows")
    return pa.Table.from_batches(batches)


def _is_flat(kind: pa.DataType) -> bool:
    """Return whether a column of this type holds one number, date or string in each cell."""
    if pa.types.is_dictionary(kind):
        return _is_flat(kind.value_type)
    tests = (pa.types.is_primitive, pa.types.is_decimal, pa.types.is_null)
    return kind in _TEXT or any(test(kind) for test in tests)
