import numpy as np
import pytest

from distill.data.inputs import Input, Inputs
from distill.errors import InvalidInput
from distill.tables import ModelSchema, parse_points
from tests.distill.tables.samples import CSV, FRAME, assert_warns, parse

BEAM = Inputs((Input(name="load"), Input(name="alloy", levels=("steel", "brass", "NA"))))


def one(**fields):
    return Inputs((Input(name="x", **fields),))


@pytest.fixture
def read(tmp_path):
    def read(content, inputs=BEAM):
        path = tmp_path / "points"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return parse_points(path.read_bytes(), str(path), ModelSchema(inputs))

    return read


@pytest.mark.parametrize(
    "content",
    [CSV, FRAME.iloc[:, ::-1].to_csv(sep=";", decimal=","), FRAME.to_parquet(), FRAME.to_json()],
    ids=range(4),
)
def test_the_training_rows_read_back_as_they_were_encoded(read, content):
    dataset = parse(CSV)
    points = read(content, dataset.inputs)
    np.testing.assert_array_equal(points.x, dataset.x)
    assert_warns(points)


def test_columns_are_matched_by_name_and_others_are_never_judged(read):
    points = read("note, ALLOY ,Load (kN),sag\n<3,brass,1.5,\n4,NA,2.5,\n")
    assert points.x.tolist() == [[1.5, 1], [2.5, 2]]
    assert_warns(points)


def test_incomplete_rows_keep_their_place(read):
    points = read("load,alloy\n,steel\n2,brass\n3,\n4,steel\n,brass\n")
    assert points.complete.tolist() == [False, True, False, True, False]
    assert points.x.tolist() == [[2, 1], [4, 0]]
    assert_warns(points, "no prediction for 3 of 5 rows with missing inputs: lines 2, 4, 6")


def test_a_point_that_looks_like_a_code_is_refused(read):
    with pytest.raises(InvalidInput, match=r"column 'x', -999, in 1 row.*`missing`.*`keep`"):
        read("x\n-999\n1\n2\n3\n", one())


def test_blank_rows_between_points_are_counted(read):
    assert_warns(read("x\n1\n\n2\n\n", one()), "skipped 1 blank row")
    assert_warns(read('x\n""\n1\n2\n', one()), "skipped 1 blank row")


@pytest.mark.parametrize("gap", ["n/a", "#DIV/0!", "NA"])
def test_a_first_row_of_gaps_keeps_its_place(read, gap):
    assert read(f"x\n{gap}\n1\n2\n", one()).complete.tolist() == [False, True, True]
    assert read(f"x,z\n{gap},{gap}\n1,2\n", one()).complete.tolist() == [False, True]


@pytest.mark.parametrize(
    ("content", "inputs", "x"),
    [
        ("x\n1,5\n2,25\n", one(), [1.5, 2.25]),
        ("1.5\n2.5\n", one(), [1.5, 2.5]),
        ("[1.5, 2.5]", one(), [1.5, 2.5]),
        ("x\n1970-01-02 12:00\n1970-01-03 00:00\n", one(date=True), [1.5, 2]),
        ("x\n19700102\n", one(date=True), [1]),
        ("x\n10\n2.0\n", one(levels=(2, 10)), [1, 0]),
        ("x\n007\n7\n", one(levels=("7", "007")), [1, 0]),
        ("x\ncast iron\nsteel\n", one(levels=("steel", "cast iron")), [1, 0]),
        ("x\ncast iron\ncast iron\n", one(levels=("steel", "cast iron")), [1, 1]),
    ],
)
def test_one_column(read, content, inputs, x):
    assert read(content, inputs).x.ravel().tolist() == x


def test_without_a_header_columns_are_taken_in_order_with_a_warning(read):
    points = read("1.5,brass\n2.5,steel\n")
    assert points.x.tolist() == [[1.5, 1], [2.5, 0]]
    assert_warns(points, "its columns were taken as ['load', 'alloy']")


def test_a_training_file_without_a_header_reads_back(read):
    content = "9 1.5 2\n8 2.5 4\n"
    assert read(content, parse(content, target="x0").inputs).x.tolist() == [[1.5, 2], [2.5, 4]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("weight,alloy\n1,steel\n", "lacks the columns 'load'; it has 'weight', 'alloy'"),
        ("1,steel,3\n2,brass,4\n", "it has no header, and 3 columns for 2 inputs"),
        ("load,alloy\n1,steel\n2,gold\n", "line 3: x['alloy']: unknown level 'gold'"),
        ("load,alloy\n2024-01-01,steel\n", "line 2, column 'load': expected a number"),
        ("load,alloy\n1,steel\n2\n3,brass\n", "line 3 has 1 value"),
        ("load,Load ,alloy\n1,,\n", "every row lacks an input"),
    ],
)
def test_refusals(read, content, cause):
    with pytest.raises(InvalidInput) as caught:
        read(content)
    assert cause in str(caught.value)


def test_a_refusal_offers_no_option_that_only_training_has(read):
    with pytest.raises(InvalidInput, match=r"'about 2' is not a number.* value is missing$"):
        read("load,alloy\n1,steel\nabout 2,brass\n3,brass\n")


def test_one_column_never_serves_two_inputs(read):
    with pytest.raises(InvalidInput, match="lacks the columns 'T'"):
        read("t,y\n1,2\n", Inputs((Input(name="t"), Input(name="T"))))
