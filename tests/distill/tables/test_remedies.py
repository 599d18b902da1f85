"""A file that cannot be used is refused with its cause, and with a remedy that works."""

import bz2
import gzip
import io
import lzma
import zipfile

import numpy as np
import pytest

from distill.errors import InvalidInput
from distill.hosting import TableChoices, preview
from distill.tables import parse_table

LOADS = np.linspace(0.5, 3, 12).round(3)


def table(header, row):
    return "\n".join([header, *(row(i, x) for i, x in enumerate(LOADS))]).encode()


def zipped(name):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(name, GOOD)
    return file.getvalue()


GOOD = table("load,sag", lambda i, x: f"{x},{x * x}")
REFUSED = {
    "header": (b"load,sag\n", "add them under a header.*dataset that has no rows"),
    "header and units": (b"load,sag\n(kN),(mm)\n", "has no rows of data"),
    "twice": (table("a,b,a,y", lambda i, x: f"{x},{i % 2},{-x},1"), "columns 1 and 3; rename"),
    "no results": (table("load,sag", lambda i, x: f"{x},"), "'sag' is empty; fill in the results"),
    "result ±": (table("load,sag (mm)", lambda i, x: f"{x},{x} ± 0.1"), "line 2.*'sag sem'"),
    "one ±": (table("a,y", lambda i, x: f"{x},{x}{'+/-1' * (i == 3)}"), "line 5.*uncertainty"),
    "input ±": (table("a,b,y", lambda i, x: f"{x},{i % 2} ± 0.5 K,{x}"), "'b'.*uncertainty"),
    "concise": (table("a,y", lambda i, x: f"{x},{x:.2f}(3)"), "uncertainty"),
    "spaced ±": (table("a y", lambda i, x: f"{x} {x} ± 0.1"), "holds only '±'"),
    "cut gzip": (gzip.compress(GOOD)[:-20], "incomplete gzip file; copy it again"),
    "jpeg": (b"\xff\xd8\xff\xe0\x00\x10JFIF\x00", "JPEG picture.*save the table as CSV"),
    "gif": (b"GIF89a\x14\x00", "GIF picture"),
    "heic": (b"\x00\x00\x00\x18ftypheic", "HEIF"),
    "zip": (zipped("t.csv"), "zip archive, and no workbook; unpack it"),
    "word": (zipped("word/document.xml"), "Word document"),
    "bzip2": (bz2.compress(GOOD), "bzip2 archive; unpack"),
    "xz": (lzma.compress(GOOD), "xz archive; unpack"),
    "model": (b'\xa8\x06\x00\x00\x00\x00\x00\x00{"checksum"', "model file"),
}


@pytest.mark.parametrize(("content", "message"), REFUSED.values(), ids=REFUSED)
def test_a_refusal_has_its_remedy(content, message):
    with pytest.raises(InvalidInput, match=message):
        parse_table(content, filename="t")


@pytest.mark.parametrize("first", ["BMI", "GIF", "II", "RIFF", "Rar", "BZh"])
def test_a_heading_is_not_taken_for_a_signature(first):
    assert parse_table(GOOD.replace(b"load", first.encode()), filename="t").input_names == (first,)


def test_the_remedy_for_uncertainties_gives_the_noise_and_labels_stay_levels():
    content = table("load,lot,sag (mm),sag sem", lambda i, x: f"{x},{i % 2}(3),{x * x},0.1")
    data = parse_table(content, filename="t")
    assert data.inputs.items[1].levels == ("0(3)", "1(3)")
    np.testing.assert_allclose(data.noise_variance, 0.01)


def test_an_included_column_is_an_input_whose_codes_are_still_missing():
    content = table("load,mean,sag", lambda i, x: f"{x},{-999 if i < 2 else i / 7},{x * x}")
    with pytest.raises(InvalidInput, match="cannot tell"):
        parse_table(content, filename="t")
    included, kept = (
        parse_table(content, filename="t", **{k: "mean"}) for k in ("include", "keep")
    )
    assert (included.input_names, len(included), len(kept)) == (("load", "mean"), 10, 12)
    assert parse_table(content, filename="t", include=["mean", "sag"]).output_names == ("load",)


@pytest.mark.parametrize(
    ("header", "row", "roles"),
    [
        ("id,a,b,y", "{i},{x},{bad},{x}", ["ignore", "input", "input", "target"]),
        ("a,y,y_sem", "{x},{bad},0.1", ["input", "target", "noise_std"]),
        ("a,sd,sag", "{x},0.1,{x}", ["input", None, "target"]),
        ("a,y,batch", "{x},{x},b", ["input", "input", None]),
    ],
)
def test_a_refused_tables_preview_has_the_roles_that_are_settled(header, row, roles):
    content = table(header, lambda i, x: row.format(i=i, x=x, bad="<1" if i == 5 else x))
    shown = preview(content, "t", TableChoices())
    assert shown["error"] and [column["role"] for column in shown["columns"]] == roles
