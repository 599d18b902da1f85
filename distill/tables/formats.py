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
_SAVE = "save the table as CSV, Excel, Parquet or JSON"
_PICTURE = f"picture, from which no numbers can be read; {_SAVE}"
_ARCHIVE = "archive; unpack it, and use the table that is in it"
_UNSUPPORTED_FORMATS = {
    rb"\x89PNG": f"a PNG {_PICTURE}",
    rb"\xff\xd8\xff": f"a JPEG {_PICTURE}",
    rb"GIF8[79]a": f"a GIF {_PICTURE}",
    rb"II\*\x00|MM\x00\*": f"a TIFF {_PICTURE}",
    rb"(?s)BM.{4}\x00{4}": f"a BMP {_PICTURE}",
    rb"(?s)RIFF.{4}WEBP": f"a WebP {_PICTURE}",
    rb"(?s)\x00{3}.ftyp(hei|mif|avif)": f"a HEIF or AVIF {_PICTURE}",
    rb"(?i)\s*<(\?xml[^>]*>\s*<)?(!doctype )?svg": f"an SVG {_PICTURE}",
    rb"BZh[1-9]1AY&SY": f"a bzip2 {_ARCHIVE}",
    rb"\xfd7zXZ\x00": f"an xz {_ARCHIVE}",
    rb"\x28\xb5\x2f\xfd": f"a Zstandard {_ARCHIVE}",
    rb"7z\xbc\xaf": f"a 7z {_ARCHIVE}",
    rb"Rar!\x1a": f"a RAR {_ARCHIVE}",
    rb"(?s).{257}ustar(\x00|  \x00)": f"a tar {_ARCHIVE}",
    rb'(?s).{4}\x00{4}\{"': "a model file, and no table; open it with distill.load, or upload it",
    rb"%PDF": f"a PDF document; {_SAVE}",
    rb"\{\\rtf": f"an RTF document; {_SAVE}",
    rb"\x93NUMPY": f"a NumPy array; {_SAVE}",
    rb"\x89HDF": f"an HDF5 file; {_SAVE}",
    rb"ARROW1": f"an Arrow file; {_SAVE}",
    rb"MATLAB 5": f"a MATLAB file; {_SAVE}",
    rb"SQLite format": f"a SQLite database; {_SAVE}",
    rb"\x80[\x04\x05]\x95": f"a pickle, which is never opened; {_SAVE}",
    rb"(?i)\s*<(\?xml|!doctype|html|table)": f"a web page or XML; {_SAVE}",
    rb"(?i)(\s*+%.*+)*+\s*@relation\s": f"an ARFF file; {_SAVE}",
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
    for pattern, described in _UNSUPPORTED_FORMATS.items():
        if re.match(pattern, content):
            raise InvalidInput(f"is {described}")
