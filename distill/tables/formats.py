"""Identifies a file's format by its content, since its name may be wrong, and calls the reader."""

import re

from distill.data.dataset import Dataset
from distill.errors import InvalidInput
from distill.tables.delimited import blank_first_lines, read_delimited
from distill.tables.encoding import to_utf8
from distill.tables.files import decompress
from distill.tables.json_shapes import is_json, read_json
from distill.tables.parquet import read_parquet
from distill.tables.roles import Choices
from distill.tables.table import Table
from distill.tables.workbook import read_workbook

_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_UNSUPPORTED_FORMATS = {
    rb"\x89PNG": "a PNG picture",
    rb"%PDF": "a PDF document",
    rb"\x93NUMPY": "a NumPy array",
    rb"\x89HDF": "an HDF5 file",
    rb"ARROW1": "an Arrow file",
    rb"MATLAB 5": "a MATLAB file",
    rb"SQLite format": "a SQLite database",
    rb"\x80[\x04\x05]\x95": "a pickle, which is never opened",
    rb"(?i)\s*<(\?xml[^>]*>\s*<)?(!doctype )?svg": "an SVG picture",
    rb"(?i)\s*<(\?xml|!doctype|html|table)": "a web page or XML",
    rb"(?i)(\s*+%.*+)*+\s*@relation\s": "an ARFF file",
}


def read_content(content: bytes, choices: Choices) -> Table | Dataset:
    """Return the file's cells, or a dataset if the file itself says what is x and what is y."""
    sheet = choices.sheet
    encoding = choices.encoding
    skip_rows = choices.skip_rows or 0
    if not (content := decompress(content)):
        raise InvalidInput("is empty, so it has no rows; save the table in it first")
    is_parquet = content.startswith(b"PAR1") and b"\x00" in content
    if encoding is not None and (is_parquet or content.startswith(_WORKBOOK_SIGNATURES)):
        raise InvalidInput("encoding: only a text file has one, not a workbook or Parquet")
    if content.startswith(_WORKBOOK_SIGNATURES):
        return read_workbook(content, sheet, skip_rows)
    if sheet is not None:
        raise InvalidInput("sheet: only a workbook has sheets")
    if is_parquet:
        if skip_rows:
            raise InvalidInput("skip_rows: Parquet has nothing above its header; leave it out")
        return read_parquet(content)
    if not skip_rows:  # Skipped lines may look like anything, so such a file is checked below.
        _refuse_unsupported_format(content)
    text, warnings = to_utf8(content, encoding)
    text = blank_first_lines(text, skip_rows)
    _refuse_unsupported_format(text)
    table = read_json(text) if is_json(text) else read_delimited(text)
    table.warnings += warnings
    return table


def _refuse_unsupported_format(content: bytes) -> None:
    """Raise if `content` starts like a format that is not read, and name that format."""
    for pattern, kind in _UNSUPPORTED_FORMATS.items():
        if re.match(pattern, content):
            raise InvalidInput(f"is {kind}; save the table as CSV, Excel, Parquet or JSON")
