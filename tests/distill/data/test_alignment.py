"""Data frames are paired by their index, and y never becomes an input."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from distill import Dataset
from distill.errors import InvalidInput

FRAME = pd.DataFrame(np.random.default_rng(0).uniform(1, 2, (8, 2)), columns=["a", "b"])
FRAME["y"] = FRAME.a + 10 * FRAME.b
X = FRAME[["a", "b"]]
ORDERS = st.permutations(range(8))
INDEXES = [
    FRAME.index,
    pd.Index(list("stuvwxyz")).str.upper() + "1",
    pd.date_range("2024-01-01", periods=8),
    pd.MultiIndex.from_product([[1, 2], [1, 2, 3, 4]]),
]


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(ORDERS, ORDERS, ORDERS, st.sampled_from(INDEXES), st.booleans())
def test_rows_are_paired_by_their_index_in_any_order(first, second, third, index, as_mapping):
    frame = FRAME.set_axis(index)
    x = frame[["a", "b"]].iloc[first]
    x = {"a": x.a, "b": frame.b.iloc[third]} if as_mapping else x
    dataset = Dataset(x, frame.y.iloc[second], noise_variance=frame.a.iloc[third])
    assert_allclose(dataset.y[:, 0], dataset.x @ [1, 10])
    assert_allclose(dataset.noise_variance[:, 0], dataset.x[:, 0])
    assert not dataset.warnings


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (X[:6], FRAME.y[2:]),
        (X.iloc[[5, 0, 2]], FRAME.y.iloc[[0, 2, 5]].reset_index(drop=True)),
        (X.set_axis([0, 1] * 4), FRAME.y.set_axis([1, 0] * 4)),
    ],
)
def test_indexes_that_do_not_line_up_are_refused(x, y):
    with pytest.raises(InvalidInput, match=r"y: its index .* does not line up"):
        Dataset(x, y)


def test_an_index_that_only_counts_goes_by_position():
    assert Dataset(X.set_axis(INDEXES[2]), FRAME.y).y[:, 0].tolist() == FRAME.y.tolist()


@pytest.mark.parametrize("marks", [{}, {"log": ["a"]}, {"keep": ["a"]}])
@pytest.mark.parametrize(
    "y", [FRAME.y, FRAME[["y"]], FRAME.y.to_numpy(), {"z": FRAME.y}, FRAME.y.sort_values()]
)
def test_y_is_left_out_of_a_frame_that_holds_it(y, marks):
    assert Dataset(FRAME, y, **marks).input_names == ("a", "b")


@pytest.mark.parametrize(
    ("x", "y", "more"),
    [
        (FRAME, np.log(FRAME.y), {}),
        (FRAME, -FRAME.y, {}),
        (FRAME[["y"]], FRAME.y, {}),
        (FRAME, FRAME.y, {"inputs": ["a", "y"]}),
        (FRAME.to_numpy(), FRAME.y, {"input_names": ["a", "b", "y"]}),
    ],
)
def test_y_is_refused_as_an_input_where_it_cannot_be_left_out(x, y, more):
    with pytest.raises(InvalidInput, match="out of x"):
        Dataset(x, y, **more)


def test_an_array_that_holds_y_is_in_doubt():
    (doubt,) = Dataset(FRAME.to_numpy(), FRAME.y.to_numpy()).doubts
    assert "the input 'x2' is the output 'y0' itself" in doubt


def test_the_next_state_may_have_the_names_of_the_present_one():
    assert Dataset(X, X.to_numpy()[::-1], output_names=["a", "b"]).input_names == ("a", "b")


def test_the_columns_of_a_noise_frame_go_by_the_outputs_that_they_name():
    noise = pd.DataFrame({"y_var": [2.0] * 8, "b_var": [1.0] * 8})
    dataset = Dataset(FRAME[["a"]], FRAME[["b", "y"]], noise_variance=noise)
    assert dataset.noise_variance[0].tolist() == [1, 2]
