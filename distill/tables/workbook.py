"""Excel and OpenDocument workbooks."""

import io
import json
import subprocess
import sys
import tempfile
import threading
import zipfile
from pathlib import Path

from distill import limits
from distill.errors import InvalidInput, TooLarge
from distill.records import brief, unknown
from distill.tables.delimited import split
from distill.tables.grid import gather
from distill.tables.table import Table, require_size

_SCRIPT = Path(__file__).with_name("sheet_to_csv.py")
# The reader's memory: enough for any honest workbook of its size.
_BASE_MEMORY = 400 * 2**20
_MEMORY_PER_BYTE = 32
_MOST_MEMORY = 4 * 2**30
_SECONDS = 300
_ADVICE = "Clear any cells far from the table, or save it as CSV."


def read_workbook(content: bytes, sheet: str | None) -> Table:
    size = _unpacked_size(content) if content.startswith(b"PK") else len(content)
    limits.require(size, limits.FILE_BYTES, "bytes once unpacked", _ADVICE)
    memory = min(_BASE_MEMORY + _MEMORY_PER_BYTE * size, _MOST_MEMORY)
    first_line, _, rows = _convert(content, sheet, memory).partition(b"\n")
    report = json.loads(first_line)
    if "sheet" not in report:
        cause = unknown("sheet", sheet, report["sheets"]) if sheet else "has no visible sheet"
        raise InvalidInput(cause)
    require_size(report["rows"], report["columns"])
    table = gather(split(rows, ","), "row")
    if others := [name for name in report["tables"] if name != report["sheet"]]:
        table.warnings.append(
            f"read only the sheet {brief(report['sheet'])}, not {brief(others)}; to read another, "
            "name it in `sheet` or save it as a file of its own"
        )
    return table


def _unpacked_size(content: bytes) -> int:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return sum(member.file_size for member in archive.infolist())
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        raise InvalidInput("is a damaged or incomplete workbook; save it again") from None


def _convert(content: bytes, sheet: str | None, memory: int) -> bytes:
    arguments = json.dumps([sheet, memory, limits.CELLS])
    command = [sys.executable, "-P", str(_SCRIPT), arguments]
    with tempfile.TemporaryFile() as source, tempfile.TemporaryFile() as errors:
        source.write(content)
        source.seek(0)
        with subprocess.Popen(
            command, stdin=source, stdout=subprocess.PIPE, stderr=errors
        ) as child:
            assert child.stdout is not None
            watchdog = threading.Timer(_SECONDS, child.kill)
            watchdog.start()
            try:
                output: bytes = child.stdout.read(limits.FILE_BYTES + 1)
                limits.require(len(output), limits.FILE_BYTES, "bytes as text", _ADVICE)
                child.wait()
            finally:
                watchdog.cancel()
                child.kill()
        errors.seek(0)
        complaint = errors.read(2**16).decode(errors="replace")
    if not child.returncode:
        return output
    if child.returncode < 0 or any(sign in complaint for sign in ("MemoryError", "limit exceeded")):
        raise TooLarge(f"the sheet has too many cells to be read. {_ADVICE}")
    if "PasswordError" in complaint:
        raise InvalidInput("is protected by a password; save it without one")
    raise InvalidInput(
        "is not a workbook that can be read; save it again, or unpack it if it is a zip archive"
    )
