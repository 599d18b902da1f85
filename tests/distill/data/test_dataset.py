import datetime
import decimal
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from distill import limits
from distill.data.dataset import Dataset
from distill.errors import DistillError, InvalidInput, TooLarge

Y = [0.5, 1.5, 2.5]
COLUMNS = {"load": [1.0, 2.5, 4.0], "alloy": ["steel", "brass", "steel"]}
FRAME = pd.DataFrame(COLUMNS)


@pytest.mark.parametrize(
    "x", [FRAME, COLUMNS, FRAME.to_dict("records"), FRAME.convert_dtypes(), pa.table(COLUMNS)]
)
def test_named_columns_in_any_container(x):
    dataset = Dataset(x, pd.Series(Y, name="sag"))
    assert (dataset.input_names, dataset.output_names) == (("load", "alloy"), ("sag",))
    assert dataset.inputs.items[1].levels == ("brass", "steel")
    assert (dataset.x.tolist(), dataset.warnings) == ([[1, 1], [2.5, 0], [4, 1]], ())


@pytest.mark.parametrize(
    ("x", "y", "shapes"),
    [
        ([1, 2, 3], Y, ((3, 1), (3, 1))),
        ([1, 2, 3], [0.5], ((1, 3), (1, 1))),
        (np.ones((3, 2), np.float32), np.ones((3, 4)), ((3, 2), (3, 4))),
        ([np.ones(2)] * 3, Y, ((3, 2), (3, 1))),
        (pd.DataFrame(np.ones((3, 2))), pd.DataFrame(Y), ((3, 2), (3, 1))),
    ],
)
def test_shapes_and_default_names(x, y, shapes):
    dataset = Dataset(x, y)
    assert (dataset.x.shape, dataset.y.shape) == shapes
    assert (dataset.input_names[0], dataset.output_names[0]) == ("x0", "y0")


@pytest.mark.parametrize(
    ("column", "levels", "indices"),
    [
        (
            pd.Categorical(["lo", "hi", "lo"], ["lo", "mid", "hi"], True),
            ("lo", "mid", "hi"),
            [0, 2, 0],
        ),
        (pd.Categorical(["lo", "hi", "lo"], ["lo", "mid", "hi"]), ("lo", "hi"), [0, 1, 0]),
        (pd.Categorical([30, 4, 30]), (4, 30), [1, 0, 1]),
        (pd.cut([1, 7, 2], [0, 5, 10]), ("(0, 5]", "(5, 10]"), [0, 1, 0]),
        (["1_2", "2_1", "1_2"], ("1_2", "2_1"), [0, 1, 0]),
    ],
)
def test_levels(column, levels, indices):
    for x in (pd.DataFrame({"m": column}), pd.Series(column), {"m": column}):
        dataset = Dataset(x, Y)
        assert (dataset.inputs.items[0].levels, dataset.x.ravel().tolist()) == (levels, indices)


@pytest.mark.parametrize(
    ("stated", "levels"),
    [([7, 2, 5], (7, 2, 5)), (np.array([7, 2]), (7, 2)), (None, (2, 7)), ({7, 2}, (2, 7))],
)
def test_categories_mark_codes_and_give_their_order(stated, levels):
    dataset = Dataset([2, 7, 2], Y, categories={"x0": stated})
    assert repr(dataset.inputs.items[0].levels) == repr(levels)
    assert dataset.inputs.decode(dataset.x) == [[2], [7], [2]]


@pytest.mark.parametrize(
    "column",
    [
        pd.date_range("1970-01-02", periods=3),
        pd.date_range("1970-01-02 06:00", periods=3, tz="Asia/Dhaka"),
        np.array([1, 2, 3], "datetime64[D]").astype("datetime64[ns]"),
        [datetime.date(1970, 1, day) for day in (2, 3, 4)],
        ["1970-01-02", "1970-01-03T00:00Z", "1970-01-04 01:00+01:00"],
    ],
)
def test_dates_count_days(column):
    dataset = Dataset({"when": column, "load": Y}, Y)
    assert dataset.inputs.items[0].date
    assert dataset.x[:, 0].tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    "column",
    [
        [True, False, True],
        *(
            pd.array([1, 0, 1], dtype=kind)
            for kind in ("boolean", "Int64", "Float32", "int8[pyarrow]")
        ),
        [decimal.Decimal(1), 0, "1.0"],
    ],
)
def test_other_kinds_of_number(column):
    dataset = Dataset(pd.DataFrame({"a": column}), Y)
    assert (dataset.inputs.categorical, dataset.x.ravel().tolist()) == ((), [1, 0, 1])


@pytest.mark.parametrize(
    "column",
    [
        [1, np.nan, 2],
        *(pd.array([1, None, 0], dtype=kind) for kind in ("boolean", "Int64", "category")),
        pd.array(["a", None, "b"], dtype="string"),
        *(pd.to_datetime(["2024", None, "2025"], utc=utc) for utc in (False, True)),
    ],
)
def test_a_missing_value_is_refused_by_its_cell(column):
    with pytest.raises(InvalidInput, match=r"x\['a'\]\[1\]: .* got NaN or a missing value"):
        Dataset(pd.DataFrame({"a": column}), Y)


@pytest.mark.parametrize(
    ("x", "y", "more", "cause"),
    [
        ([[1, 2], [3], [4, 5]], Y, {}, "x[1] has 1 value, but x[0] has 2"),
        ([["a", 2], ["b"], ["c", 5]], Y, {}, "x[1] has 1 value, but x[0] has 2"),
        ([{"a": 1}, {"b": 2}, {"a": 3}], Y, {}, "x[1]: expected the inputs ['a']"),
        ({"a": Y, "b": [1]}, Y, {}, "the same number of values"),
        ([1, "two", 3], Y, {}, "'two' is text in a column that has numbers"),
        ([1, np.inf, 3], Y, {}, "x['x0'][1]: expected a finite number, got inf"),
        ([[np.complex128(1j), "a"]] * 3, Y, {}, "expected a number or a level, got 1j"),
        (np.ma.masked_equal([1, 2, 3], 2), Y, {}, "masked"),
        ([], [], {}, "x: has no rows"),
        (Y, [1, 2], {}, "y: has 2 rows, but x has 3"),
        (Y, [1, None, 2], {}, "y[1]: expected a finite number"),
        (FRAME[["load", "load"]], Y, {}, "'load' appears more than once"),
        (FRAME, Y, {"input_names": ["alloy", "load"]}, "would rename the column 'load' to 'alloy'"),
        (Y, Y, {"output_names": ["y" * 1001]}, "characters in a name"),
        (FRAME, Y, {"input_names": ["a"]}, "has 1 names for 2 columns"),
        (FRAME, Y, {"input_names": {"a", "b"}}, "expected a list"),
        (FRAME, Y, {"categories": {"aloy": ["steel"]}}, "did you mean 'alloy'"),
        (FRAME, Y, {"categories": {"alloy": ["steel"]}}, "unknown level 'brass'"),
        ([1, 1, 1], Y, {"categories": {"x0": [1, "1"]}}, "appears more than once"),
        (["\ud800", "a", "a"], Y, {}, "is not valid Unicode"),
        (Y, Y, {"noise_variance": [1, 2]}, "noise_variance: expected one number"),
        (Y, Y, {"noise_variance": -1}, "cannot be negative"),
        ([f"s{i}" for i in range(10)], range(10), {}, "like an identifier or free text"),
    ],
)
def test_refusals(x, y, more, cause):
    with pytest.raises(InvalidInput) as caught:
        Dataset(x, y, **more)
    assert cause in str(caught.value)


def test_noise_is_shaped_like_y():
    assert Dataset(Y, Y, noise_variance=[1, 2, 3]).noise_variance.tolist() == [[1], [2], [3]]
    assert (
        Dataset(Y, np.ones((3, 2)), noise_variance=0.5).noise_variance.tolist() == [[0.5] * 2] * 3
    )


@pytest.mark.parametrize("container", [dict, pd.DataFrame])
@pytest.mark.parametrize(
    "noise", [[1, 9], {"wear": 9, "sag": 1}, pd.DataFrame({"wear": [9] * 3, "sag": [1] * 3})]
)
def test_each_outputs_noise_is_matched_by_name(container, noise):
    dataset = Dataset(FRAME, container({"sag": Y, "wear": [4, 5, 6]}), noise_variance=noise)
    assert dataset.output_names == ("sag", "wear")
    assert dataset.y.T.tolist() == [Y, [4, 5, 6]]
    assert dataset.noise_variance.tolist() == [[1, 9]] * 3


def test_flat_noise_for_as_many_rows_as_outputs_is_refused():
    with pytest.raises(InvalidInput, match="noise_variance"):
        Dataset([1, 2], np.eye(2), noise_variance=[1, 9])


def test_the_data_is_copied():
    x, y = np.ones((3, 1)), np.ones(3)
    dataset = Dataset(x, y)
    x[:], y[:] = 2, 2
    assert dataset.x.max() == dataset.y.max() == 1


@pytest.mark.parametrize("limit", ["ROWS", "CELLS", "INPUTS", "LEVELS", "OUTPUTS"])
def test_limits(monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 1)
    with pytest.raises(TooLarge):
        Dataset(FRAME, np.ones((3, 2)))


def test_one_long_text_does_not_set_the_size_of_every_cell():
    rows = 100_000  # As fixed-width text, 4 TB.
    with pytest.raises(ValueError, match="characters in a level: 10,000,000"):
        Dataset(["a"] * (rows - 1) + ["b" * 10**7], np.zeros(rows))


def test_pandas_is_not_imported():
    script = "import sys, distill; distill.Dataset([1], [2]); print('pandas' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.sampled_from(["a", "1", "2024-01-01", ""]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["x0", "a"]), inner)
    ),
    max_leaves=8,
)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(
    JSON,
    st.just([1, 2]) | JSON,
    st.dictionaries(
        st.sampled_from(["noise_variance", "input_names", "output_names", "categories"]),
        JSON,
        max_size=1,
    ),
)
def test_any_json_gives_a_sound_dataset_or_a_refusal(x, y, more):
    try:
        dataset = Dataset(x, y, **more)
    except DistillError as error:
        assert str(error)
    else:
        np.testing.assert_array_equal(
            dataset.inputs.encode(dataset.inputs.decode(dataset.x)), dataset.x
        )
