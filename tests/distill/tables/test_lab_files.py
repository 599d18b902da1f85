"""Tests files as optimisers, simulators and instruments export them."""

import io

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import distill
from distill.tables import parse_table, spec_in

SEM = "dose,mean,sem\n0.5,6.1,0.30\n1.0,7.4,0.21\n1.5,7.9,0.25\n2.0,8.8,0.33\n"
ROWS = "1.5,300,166.5\n2,320,236.8\n2.5,340,314.5\n1.5,360,199.8\n"
CERTIFIED = """Reference data

        Start 1     Start 2           Parameter     Standard Deviation
  b1 =   0.2         0.3           2.5E-01  4.0E-02
  b2 =   0.02        0.01          1.5E-02  7.0E-04

Data:  y             x
""" + "".join(f"  {80 - 9 * i}.5E0   {i}.5E0\n" for i in range(6))


def read(text, **options):
    return parse_table(text.encode() if isinstance(text, str) else text, filename="t", **options)


@pytest.mark.parametrize(
    "text",
    [
        f"% Model,plate.mph\n% Version,6.2\n% w (mm),T0 (K),Heat flux (W)\n{ROWS}",
        f"% Model: plate.mph\n% w (mm)   T0 (K)   Heat flux (W)\n{ROWS.replace(',', '    ')}",
    ],
)
def test_a_header_in_a_comment_keeps_its_units(text):
    data = read(text)
    assert (data.input_names, data.output_names) == (("w (mm)", "T0 (K)"), ("Heat flux (W)",))


@pytest.mark.parametrize("comment", ["", "\tslipped here"])
def test_rows_may_leave_off_their_comment(comment):
    rows = f"0.0\t1.52\t0.31\n0.1\t2.07\t0.44{comment}\n0.2\t2.61\t0.52\n0.3\t3.20\t0.67\n"
    data = read(f"***End_of_Header***\t\nX_Value\tForce\tStrain\tComment\n{rows}")
    assert (len(data), data.input_names, data.output_names) == (
        4,
        ("X_Value", "Force"),
        ("Strain",),
    )


def test_a_preamble_of_numbers_is_skipped_as_the_message_says():
    with pytest.raises(distill.DistillError, match="`skip_rows`"):
        read(CERTIFIED)
    data = read(CERTIFIED, skip_rows=6, target="y")
    assert (data.input_names, data.y[0, 0], data.row_numbers[0]) == (("x",), 80.5, 8)


@given(
    st.lists(st.sampled_from(["", "1,2", "7;8;9", '"open', "{", "a b"]), max_size=5),
    st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_skipped_lines_change_nothing_but_the_line_numbers(junk, end):
    data = read(end.join([*junk, "a,b,c", *ROWS.split()]), skip_rows=len(junk))
    assert data.x.tolist() == read(f"a,b,c\n{ROWS}").x.tolist()
    assert data.row_numbers[0] == len(junk) + 2


def test_a_sheets_rows_are_skipped_by_their_own_numbers():
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in ([], [1, 2], [3, 4], ["a", "b"], [0.5, 6], [1.5, 7], [2.5, 9]):
        book.active.append(row)
    book.save(file)
    data = read(file.getvalue(), skip_rows=3)
    assert (data.input_names, data.y[:, 0].tolist()) == (("a",), [6, 7, 9])


def archive():
    np.savez(file := io.BytesIO(), x=np.ones(3))
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("% Beams\n\n@RELATION beams\n@attribute a real\n@data\n1.5\n", {}, "is an ARFF file"),
        (archive(), {}, r"NumPy \.npz"),
        ("", {}, "is empty"),
        ('<?xml version="1.0"?>\n<svg></svg>', {}, "SVG picture"),
        ("name,city\nab,Rome\ncd,Oslo\n", {}, "no column seems to hold numbers"),
        (SEM, {"skip_rows": 99}, "leaves nothing"),
        (SEM, {"skip_rows": -1}, "skip_rows: expected a whole number"),
        (SEM, {"inputs": "dose", "target": "dose"}, "in both `target` and `inputs`"),
        (SEM, {"noise_std": "sem", "noise_variance": "mean"}, "only one of them"),
        (SEM.replace("0.21", "-0.21"), {"noise_std": "sem"}, "line 3.* std cannot be negative"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_refusals_fit_the_case(content, options, cause):
    with pytest.raises(distill.DistillError, match=cause):
        read(content, **options)


def test_a_spec_with_a_misspelt_kernel_is_still_a_spec():
    spec = spec_in(b'{"kernal": {"type": "rbf"}, "x": [[0]], "y": [1], "noise_variance": 1}', "t")
    with pytest.raises(distill.DistillError, match="did you mean 'kernel'"):
        distill.train(spec)
