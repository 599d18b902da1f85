import datetime

import numpy as np
import pandas as pd
import pytest

from distill.data.inputs import Input, Inputs
from distill.errors import InvalidInput

BEAM = Inputs((Input(name="load"), Input(name="alloy", levels=("steel", "brass"))))
PLANE = Inputs((Input(name="a"), Input(name="b")))


def one(**fields):
    return Inputs((Input(name="x", **fields),))


@pytest.mark.parametrize(
    "x",
    [
        [1.5, "brass"],
        [["1.5", "brass"]],
        np.array([["1.5", "brass"]]),
        {"alloy": "brass", "load": 1.5},
        {"alloy": ["brass"], "load": [1.5]},
        [{"alloy": "brass", "load": 1.5}],
        pd.DataFrame({"extra": [None], "alloy": pd.Categorical(["brass"]), "load": [1.5]}),
        pd.DataFrame([[1.5, "brass"]]),
        pd.Series({"alloy": "brass", "extra": 0, "load": 1.5}),
    ],
)
def test_one_point_in_any_form(x):
    assert BEAM.encode(x).tolist() == [[1.5, 1]]


def test_a_row_of_a_frame_is_matched_by_name():
    assert PLANE.encode(pd.DataFrame({"b": [2], "a": [1]}).iloc[0]).tolist() == [[1, 2]]


@pytest.mark.parametrize(
    ("inputs", "x", "shape"),
    [
        (one(), [1, 2, 3], (3, 1)),
        (one(), 1.5, (1, 1)),
        (one(), pd.Series([1, 2], name="x"), (2, 1)),
        (PLANE, [], (0, 2)),
        (PLANE, np.zeros((4, 3, 2)), (4, 3, 2)),
        (BEAM, [[[1, "steel"]] * 3] * 4, (4, 3, 2)),
        (BEAM, [[{"load": 1, "alloy": "steel"}] * 3] * 4, (4, 3, 2)),
    ],
)
def test_shapes(inputs, x, shape):
    assert inputs.encode(x).shape == shape


def test_levels_are_found_by_value_however_they_are_spelled():
    assert one(levels=(10, 2)).encode([2, 2.0, "2", "2.0", np.int8(10)]).ravel().tolist() == [
        1,
        1,
        1,
        1,
        0,
    ]
    assert one(levels=("10", "2")).encode([2, "10"]).ravel().tolist() == [1, 0]


def test_dates_in_any_form():
    noon = [
        1.5,
        "1.5",
        " 1970-01-02T12:00 ",
        datetime.datetime(1970, 1, 2, 12),
        np.datetime64("1970-01-02T12"),
    ]
    assert one(date=True).encode(noon).ravel().tolist() == [1.5] * 5
    assert one(date=True).encode(["1970-02"]).item() == 31


@pytest.mark.parametrize(
    ("inputs", "x", "cause"),
    [
        (PLANE, [1, 2, 3], "expected 2 inputs a point (a, b), got 3"),
        (PLANE, [[1, 2], [3]], "ragged"),
        (PLANE, [1, np.nan], "x[0][1]: expected a finite number, got NaN"),
        (PLANE, [1, 1e300], "of size at most"),
        (PLANE, [1.5, 10**400], "expected a number"),
        (PLANE, ["1_0", 2], "expected a number, got '1_0'"),
        (PLANE, [np.timedelta64(1, "s"), 1.5], "expected a number"),
        (PLANE, np.array([1j, 2]), "expected real numbers"),
        (PLANE, {"a": 1}, "lacks the inputs ['b']"),
        (PLANE, {"a": 1, "b": 2, "c": 3}, "unknown input 'c'"),
        (PLANE, {"a": [1, 2], "b": 2}, "the same number of values"),
        (PLANE, [{"a": [1, 2], "b": [3, 4]}], "each input takes one value"),
        (PLANE, pd.Series({"a": 1, "c": 2}), "lacks the inputs ['b']"),
        (PLANE, pd.DataFrame({"u": [1], "v": [2]}), "lacks the columns ['a', 'b']"),
        (BEAM, [1, "bras"], "unknown level 'bras' (did you mean 'brass'?)"),
        (BEAM, [1, 0], "unknown level 0"),
        (BEAM, [1, None], "expected a level, got NaN or a missing value"),
        (one(date=True), ["31/01/2024"], "expected a date such as 2024-01-31"),
    ],
)
def test_refusals(inputs, x, cause):
    with pytest.raises(InvalidInput) as caught:
        inputs.encode(x)
    assert cause in str(caught.value)
