import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from distill.data.outputs import in_output_order
from distill.errors import InvalidInput

NAMES = ("sag", "wear")
FRAME = pd.DataFrame({"wear": [2.0], "note": ["new"], "sag": [1.0]})


@pytest.mark.parametrize(
    "given",
    [
        FRAME,
        FRAME.iloc[0],
        pa.table(FRAME),
        {"wear": 2, "sag": 1},
        {"wear": [2], "sag": [1]},
        [{"wear": 2, "sag": 1}],
        pd.DataFrame([[1, 2]]),
        pd.DataFrame({"Wear (mm)": [2], " SAG": [1]}),
        [[1, 2]],
    ],
)
def test_names_win_over_order(given):
    assert np.asarray(in_output_order(given, NAMES, "y")).tolist() == [[1, 2]]


def test_a_column_is_no_row_though_its_index_spells_the_outputs_name():
    assert list(in_output_order(pd.Series([5, 6, 7]), ["1"], "y")) == [5, 6, 7]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"sag": 1}, "expected the outputs"),
        ({"sag": 1, "wear": 2, "heat": 3}, "expected the outputs"),
        (FRAME.rename(columns={"sag": "sag (predicted)"}), "expected the outputs"),
        (pd.DataFrame({"first": [1], "second": [2]}), "expected the outputs"),
        (FRAME.rename(columns={"note": "sag"}), "could be any of"),
        ({"sag": [1, 1], "wear": [2]}, "the same number of values"),
        ([{"sag": 1, "wear": 2}, {"sag": "a", "wear": 2}], r"y\[1\]\['sag'\]"),
    ],
)
def test_refusals(given, cause):
    with pytest.raises(InvalidInput, match=cause):
        in_output_order(given, NAMES, "y")
