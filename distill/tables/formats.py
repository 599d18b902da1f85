"""Tell a file's format from its content, since names lie, and read it."""

import gzip
import io
import os
import re
import zlib
from pathlib import Path

from distill import limits
from distill.data.dataset import Dataset
from distill.errors import InvalidInput
from distill.records import brief
from distill.tables.delimited import blanked, read_delimited
from distill.tables.encoding import as_utf8
from distill.tables.json_shapes import is_json, read_json
from distill.tables.parquet import read_parquet
from distill.tables.roles import Choices
from distill.tables.table import Table, refusals_of
from distill.tables.workbook import read_workbook

_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_OTHERS = {
    b"\x89PNG": "a PNG picture",
    b"%PDF": "a PDF document",
    b"\x93NUMPY": "a NumPy array",
    b"\x89HDF": "an HDF5 file",
    b"ARROW1": "an Arrow file",
    b"MATLAB 5": "a MATLAB file",
    b"SQLite format": "a SQLite database",
    b"\x80\x04\x95": "a pickle, which is never opened",
    b"\x80\x05\x95": "a pickle, which is never opened",
}
_TEXTS = {
    rb"\s*<(\?xml[^>]*>\s*<)?(!doctype )?svg": "an SVG picture",
    rb"\s*<(\?xml|!doctype|html|table)": "a web page or XML",
    rb"(\s*+%.*+)*+\s*@relation\s": "an ARFF file",
}


def content_of(path: str | os.PathLike[str]) -> bytes:
    if not isinstance(path, str | os.PathLike):
        raise InvalidInput(f"path: expected a file's name, got {brief(path)}")
    with refusals_of(os.fspath(path)):
        try:
            with Path(path).open("rb") as file:
                size = os.fstat(file.fileno()).st_size
                limits.require(size, limits.FILE_BYTES, "bytes")
                return file.read(size or limits.FILE_BYTES + 1)  # A pipe has no size.
        except OSError as error:
            raise InvalidInput(f"cannot be read: {error.strerror}") from None


def read_content(content: bytes, choices: Choices) -> Table | Dataset:
    """The file's cells, or a whole dataset if the file says which columns are which."""
    limits.require(len(content), limits.FILE_BYTES, "bytes")
    sheet, encoding, skipped = choices.sheet, choices.encoding, choices.skip_rows or 0
    if not content:
        raise InvalidInput("is empty, so it has no rows; save the table in it first")
    if content.startswith(b"\x1f\x8b"):
        content = _gunzip(content)
    is_parquet = content.startswith(b"PAR1") and b"\x00" in content
    if encoding is not None and (is_parquet or content.startswith(_WORKBOOKS)):
        raise InvalidInput("encoding: only a text file has one, not a workbook or Parquet")
    if content.startswith(_WORKBOOKS):
        return read_workbook(content, sheet, skipped)
    if sheet is not None:
        raise InvalidInput("sheet: only a workbook has sheets")
    if is_parquet:
        if skipped:
            raise InvalidInput("skip_rows: Parquet has nothing above its header; leave it out")
        return read_parquet(content)
    for start, kind in _OTHERS.items():
        if content.startswith(start):
            raise InvalidInput(f"is {kind}; save the table as CSV, Excel, Parquet or JSON")
    text, warnings = as_utf8(content, encoding)
    text = blanked(text, skipped)
    for pattern, kind in _TEXTS.items():
        if re.match(pattern, text, re.IGNORECASE):
            raise InvalidInput(f"is {kind}; save the table as CSV, Excel, Parquet or JSON")
    read = read_json(text) if is_json(text) else read_delimited(text)
    read.warnings += warnings
    return read


def _gunzip(content: bytes) -> bytes:
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(content)) as file:
            size = file.seek(limits.FILE_BYTES + 1)  # Measured first, so too much is never held.
        limits.require(size, limits.FILE_BYTES, "bytes once unpacked")
        return gzip.decompress(content)
    except (OSError, EOFError, zlib.error):
        raise InvalidInput("is a damaged or incomplete gzip file") from None
