import codecs
import csv
import gzip

import numpy as np
import pytest

from distill.tables import delimited, read_table
from tests.distill.tables.samples import (
    CSV,
    FRAME,
    HEADER,
    LINES,
    assert_is_the_sample,
    assert_warns,
    parse,
    refusal,
)

BODY = "\n".join(LINES) + "\n"
SPACED = FRAME.to_csv(index=False, sep=" ")

SAME = {
    "clean": CSV,
    "tabs": FRAME.to_csv(index=False, sep="\t"),
    "pipes": FRAME.to_csv(index=False, sep="|"),
    "semicolons": FRAME.to_csv(index=False, sep=";"),
    "decimal commas": FRAME.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "tabs and decimal commas": FRAME.to_csv(index=False, sep="\t", decimal=","),
    "spaces and decimal commas": FRAME.to_csv(index=False, sep=" ", decimal=","),
    "all quoted": FRAME.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "spaces": SPACED,
    "aligned": "\n".join("".join(f"{c:>14}" for c in line.split(",")) for line in [HEADER, *LINES]),
    "spaces after commas": CSV.replace(",", " , "),
    "crlf": CSV.replace("\n", "\r\n"),
    "cr": CSV.replace("\n", "\r"),
    "no last newline": CSV.rstrip(),
    "trailing commas": CSV.replace("\n", ",\n"),
    "trailing commas in the data": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "blank rows": "\n \n" + CSV.replace("\n", "\n\n,,,\n"),
    "title": "Beam tests, March\n\n" + CSV,
    "padded title": "Beam tests,,,\n,,,\n" + CSV,
    "title over spaces": "Beam tests of 3 March 2024\n" + SPACED,
    "metadata": "Operator,AB\nDate,2024-01-01\nSamples,6,,\n" + CSV,
    "metadata among the numbers": "Samples,,6,\n" + CSV,
    "sep line": "sep=;\n" + CSV.replace(",", ";"),
    "comments": f'# a "note, unclosed\n{HEADER}\n# 1 more\n{BODY}# the end\n',
    "header in a comment": f"# made by a script\n# {CSV}",
    "spaced header in a comment": f"# {SPACED}",
    "units": f"{HEADER}\n°C,,kN,mm\n{BODY}",
    "bracketed units": f"{HEADER}\n[K],[-],[stone],[1]\n{BODY}",
    "header again": f"{HEADER}\n{LINES[0]}\n{HEADER}\n" + "\n".join(LINES[1:]),
    "markdown": "\n".join(f"|{line}|" for line in [HEADER, "--,--,--,--", *LINES]).replace(
        ",", "|"
    ),
    "utf-8 mark": CSV.encode("utf-8-sig"),
    "utf-16": CSV.encode("utf-16"),
    "utf-16 big-endian": codecs.BOM_UTF16_BE + CSV.encode("utf-16-be"),
    "utf-16 without a mark": CSV.encode("utf-16-le"),
    "utf-32": CSV.encode("utf-32"),
    "gzip": gzip.compress(CSV.encode()),
}
SAME_WITH_A_WARNING = {
    "windows": (CSV.encode("cp1252"), "read as Windows-1252, which gives 'température'"),
    "index": (FRAME.to_csv(), "left out column 'x0'"),
    "r row names": (FRAME.to_csv(sep="\t", index_label=False), "left out column 'x0'"),
    "footer": (CSV + "\nSource: lab 3, 2024\n(6 rows)\n", "footer of 2 lines, from line 9"),
    "total": (CSV + "Total,,26891.25,2.535\n", "footer of 1 line, from line 8"),
    "commented-out row": (f"{HEADER}\n#1,steel,2,3\n{BODY}", "1 commented-out row"),
    "two headers": ("air,beam,rig,result\n" + CSV, "lines 1 and 2 could both be the header"),
}


@pytest.mark.parametrize("name", SAME)
def test_another_spelling_gives_the_clean_result(name):
    assert_is_the_sample(parse(SAME[name]))


@pytest.mark.parametrize("name", SAME_WITH_A_WARNING)
def test_what_is_assumed_or_left_out_is_said(name):
    content, warning = SAME_WITH_A_WARNING[name]
    assert_is_the_sample(parse(content), warning)


def test_a_file_without_a_header_keeps_its_first_row_and_says_what_the_columns_are_called():
    dataset = parse("1.5 2 3\n2.5 4 7\n", target="x0")
    assert (dataset.input_names, dataset.x.tolist()) == (("x1", "x2"), [[2, 3], [4, 7]])
    assert_warns(dataset, "line 1 has x0 = '1.5', x1 = '2', x2 = '3'; the target is x0")


def test_a_comment_with_another_number_of_words_is_no_header():
    assert parse("# date average\n1.5 2 3\n2.5 4 7\n").input_names == ("x0", "x1")


@pytest.mark.parametrize("header", ["400,410,y", "0,1,2", "2019,2020,2021"])
def test_a_header_of_numbers_is_not_data(header):
    dataset = parse(f"{header}\n1.5,2.5,3.5\n2.5,0.5,4.5\n")
    assert dataset.x.tolist() == [[1.5, 2.5], [2.5, 0.5]]
    assert_warns(dataset, "line 1 was taken as the header")


@pytest.mark.parametrize(
    "content", ["time (s) sag (mm)\n1.5 2\n3 4\n", "time (s)\tsag (mm)\n1.5\t2\n3\t4\n"]
)
def test_names_may_hold_spaces(content):
    dataset = parse(content)
    assert dataset.input_names + dataset.output_names == ("time (s)", "sag (mm)")


def test_runs_of_tabs_that_align_columns():
    dataset = parse("temperature\tsag\n1\t\t2.5\n3\t\t4.5\n")
    assert (dataset.input_names, dataset.x.tolist()) == (("temperature",), [[1], [3]])


def test_a_hash_may_start_a_level():
    assert parse("colour,y\n#f00,1\n#0f0,2\n#f00,3\n").x.ravel().tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a,b,c\n1,2,3\n\n4,5\n6,7,8\n", "line 4 has 2 values, but the header has 3"),
        ("a,b,c\n1,2,3\n6,7,8\n4,5\n", "line 4 has 2 values"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "line 3 has 3 values"),
        ("1,2\n3,4,5\n6,7,8\n", "line 1 has 2 values"),
        ("a b c\n1 2 3\n4 5\n6 7 8\n", "line 3 has 2 values"),
        ("a,b\n1,5,2,5\n3,5,4,5\n", "line 1 has 2 names, but line 2 has 4 values"),
        ("a;b\n1.5;2;3\n2.5;4;5\n", "line 1 has 2 names, but line 2 has 3 values"),
        ("a,b\n1,2\nsee below\n3,4\n", "line 3 has 1 value,"),
        ('a,m,y\n1,"two\nlines",2\n3,x\n4,x,5\n', "line 4 has 2 values"),
        ('a,y,m\n1,2,"x\n3,4,y\n', 'line 2: a quote (") is never closed'),
        ("m,y\nA,oops\nB,3\nA,4\nB,5\n", "line 2, column 'y': 'oops' is not a number"),
        ("m,y\nA,2\nB,3\nA,4\nB,oops\n", "line 5, column 'y': 'oops' is not a number"),
        ("", "has no rows"),
        ("a,b\n", "has no rows of data"),
        (b"%PDF-1.7", "is a PDF document"),
        (b"<html><table>", "is a web page"),
        (b"a,b\n1,2\x003\n" + b"4,5\n" * 9, "line 2 has a zero byte"),
        (gzip.compress(CSV.encode())[:-9], "damaged or incomplete gzip"),
    ],
)
def test_refusals_name_the_line_and_the_cause(content, cause):
    message = refusal(content)
    assert message.startswith("data: ")
    assert cause in message


def test_a_first_row_with_gaps_is_counted_and_not_taken_for_units():
    assert_warns(parse("m,y\nA,\nK,\nB,3\nA,4\nB,5\n"), "dropped 2 of 5 rows")


@pytest.mark.parametrize("block_bytes", [1, 7, 40])
def test_the_size_of_a_block_does_not_matter(monkeypatch, block_bytes):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", block_bytes)
    content = "Title\n" + CSV.replace("cast iron", '"cast\niron"')
    assert_is_the_sample(parse(content))
    assert "line 10 has 2 values" in refusal(content + "1,2\n")


def test_many_rows_are_read_to_the_last_bit(tmp_path):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(30_000, 3)) * 10.0 ** rng.integers(-30, 30, size=(30_000, 3))
    path = tmp_path / "many.csv"
    path.write_text("a,b,y\n" + "".join(f"{a!r},{b!r},{y!r}\n" for a, b, y in values.tolist()))
    dataset = read_table(path)
    np.testing.assert_array_equal(np.hstack([dataset.x, dataset.y]), values)


def test_a_missing_file_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"absent\.csv: cannot be read: No such file"):
        read_table(tmp_path / "absent.csv")
