"""Reads Excel and OpenDocument workbooks, by converting one sheet to CSV in a child process."""

import io
import subprocess
import sys
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import orjson

from distill import limits
from distill.errors import InvalidInput, TooLarge
from distill.records import brief, unknown
from distill.tables.delimited import blank_first_lines, split_rows
from distill.tables.grid import build_table
from distill.tables.table import Table, require_size

_SCRIPT = Path(__file__).with_name("sheet_to_csv.py")
# The reader may use a base amount of memory, and more for each unpacked byte, up to a maximum. That
# is enough for any workbook whose cells lie close together.
_BASE_MEMORY = 400 * 2**20
_MEMORY_PER_BYTE = 32
_MAX_MEMORY = 4 * 2**30
_TIMEOUT_SECONDS = 300  # This is several times what a sheet at the limits takes.
_ADVICE = "Clear any cells far from the table, or save it as CSV."
# Other programs' documents are zip archives too, each with a folder of its own.
_DOCUMENTS = {"word/": "Word", "ppt/": "PowerPoint", "Index/Document.iwa": "Numbers or Pages"}


def read_workbook(content: bytes, sheet: str | None, skip_rows: int) -> Table:
    """Return the table in `sheet`, or else in the first visible sheet that holds one."""
    size = len(content)
    if content.startswith(b"PK"):
        try:
            members = ZipFile(io.BytesIO(content)).infolist()
        except (BadZipFile, ValueError, NotImplementedError):
            raise InvalidInput(
                "is a damaged or incomplete workbook or zip archive; copy or save it again"
            ) from None
        _refuse_other_archive([member.filename for member in members])
        size = sum(member.file_size for member in members)
    limits.require(size, limits.FILE_BYTES, "bytes once unpacked", _ADVICE)
    memory = min(_BASE_MEMORY + _MEMORY_PER_BYTE * size, _MAX_MEMORY)
    rows, _, last_line = _convert(content, sheet, memory).rstrip().rpartition(b"\n")
    report = orjson.loads(last_line)
    if "sheet" not in report:
        cause = unknown("sheet", sheet, report["sheets"]) if sheet else "has no visible sheet"
        raise InvalidInput(cause)
    require_size(report["rows"], report["columns"])
    table = build_table(split_rows(blank_first_lines(rows, skip_rows), ","), "row")
    table.decimal_point_columns = {
        int(i) for i, row in report["fractions"].items() if row >= table.rows[0]
    }
    if others := report["others"]:
        read = f"read only the sheet {brief(report['sheet'])}, not {brief(others)}"
        table.other_sheets = tuple(others)
        table.doubt(f"{read}; name the one to read in `sheet`, or save it as a file of its own")
    return table


def _refuse_other_archive(names: list[str]) -> None:
    """Raise if the `names` in a zip archive show that it is no workbook, and say what it is."""
    if names and all(name.endswith(".npy") for name in names):
        raise InvalidInput("is a NumPy .npz archive; give its arrays to distill.Dataset")
    for folder, kind in _DOCUMENTS.items():
        if any(name.startswith(folder) for name in names):
            raise InvalidInput(f"is a {kind} document; save its table as CSV or Excel")
    if not any(name.lower().endswith((".xml", ".bin")) for name in names):
        raise InvalidInput("is a zip archive, and no workbook; unpack it, and use the table in it")


def _convert(content: bytes, sheet: str | None, memory: int) -> bytes:
    """Run `sheet_to_csv.py` with this limit on its `memory`, and return its output."""
    arguments = orjson.dumps([sheet, memory, limits.CELLS, limits.FILE_BYTES])
    command = [sys.executable, "-P", str(_SCRIPT), arguments.decode()]
    try:
        child = subprocess.run(
            command, input=content, capture_output=True, timeout=_TIMEOUT_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise TooLarge(f"the sheet takes too long to be read. {_ADVICE}") from None
    if not child.returncode:
        limits.require(len(child.stdout), limits.FILE_BYTES, "bytes as text", _ADVICE)
        return child.stdout
    if child.returncode < 0 or b"MemoryError" in child.stderr or b"limit exceeded" in child.stderr:
        raise TooLarge(f"the sheet has too many cells to be read. {_ADVICE}")
    if b"PasswordError" in child.stderr:
        raise InvalidInput("is protected by a password; save it without one")
    advice = "save it again, or unpack it if it is a zip archive"
    raise InvalidInput(f"is not a workbook that can be read; {advice}")
