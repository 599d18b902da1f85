import gzip
import io
import subprocess
import sys
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from distill import limits
from distill.errors import TooLarge
from distill.tables import read_table
from tests.distill.tables.samples import CSV, FRAME, parse


def excel():
    file = io.BytesIO()
    FRAME.to_excel(file, index=False)
    return file.getvalue()


FORMATS = {
    "csv": CSV,
    "spaces": FRAME.to_csv(index=False, sep=" "),
    "json": FRAME.to_json(orient="records"),
    "parquet": FRAME.to_parquet(),
    "excel": excel(),
}


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize(
    ("limit", "value"),
    [("FILE_BYTES", 99), ("ROWS", 5), ("CELLS", 17), ("COLUMNS", 2), ("NAME_CHARACTERS", 2)],
)
def test_every_format_keeps_the_limits_of_size(monkeypatch, kind, limit, value):
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(TooLarge, match=f"over the limit of {value}"):
        parse(FORMATS[kind])


@pytest.mark.parametrize(("limit", "value"), [("INPUTS", 2), ("LEVELS", 2), ("OUTPUTS", 0)])
def test_the_limits_of_a_model(monkeypatch, limit, value):
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(TooLarge, match=f"over the limit of {value}"):
        parse(CSV)


@pytest.mark.parametrize(("kind", "limit"), [("csv", "LINE_CHARACTERS"), ("json", "JSON_VALUES")])
def test_the_limits_of_one_format(monkeypatch, kind, limit):
    monkeypatch.setattr(limits, limit, 9)
    with pytest.raises(TooLarge, match="over the limit of 9"):
        parse(FORMATS[kind])


def test_a_large_file_is_refused_by_its_size_alone(tmp_path):
    with (tmp_path / "large.csv").open("wb") as file:
        file.truncate(limits.FILE_BYTES + 1)
    with pytest.raises(TooLarge, match="bytes"):
        read_table(tmp_path / "large.csv")


def test_small_archives_that_expand_hugely_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "FILE_BYTES", 2**20)
    file = io.BytesIO(excel())
    with zipfile.ZipFile(file, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet2.xml", bytes(2**21))
    for content in (file.getvalue(), gzip.compress(b"1,2\n" * 2**19)):
        with pytest.raises(TooLarge, match="bytes once unpacked"):
            parse(content)


def test_a_small_parquet_file_of_too_many_rows_is_refused():
    file = io.BytesIO()
    pq.write_table(pa.table(dict.fromkeys("xy", np.zeros(limits.ROWS + 1, np.int8))), file)
    with pytest.raises(TooLarge, match="rows"):
        parse(file.getvalue())


def test_repeated_text_is_not_expanded_and_torch_is_not_imported(tmp_path):
    rows = 20_000  # Written out, the text would take 20 GB.
    text = pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), ["word " * 200_000])
    table = pa.table({"notes": text, "x": np.arange(rows) / 7, "y": np.arange(rows) / 3})
    pq.write_table(
        table,
        tmp_path / "small.parquet",
        store_schema=False,
        write_statistics=False,
        dictionary_pagesize_limit=2**22,
    )
    script = (
        "import sys, pyarrow, distill; data = distill.read_table(sys.argv[1]);"
        "print(data.input_names, 'torch' in sys.modules,"
        " pyarrow.default_memory_pool().max_memory() < 2**27)"
    )
    command = [sys.executable, "-c", script, tmp_path / "small.parquet"]
    assert subprocess.check_output(command, text=True).strip() == "('x',) False True"
