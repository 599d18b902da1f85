import decimal
import io

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from distill.errors import InvalidInput
from tests.distill.tables.samples import FRAME, assert_is_the_sample, assert_warns, parse, refusal


def parquet(columns, **settings):
    file = io.BytesIO()
    pq.write_table(pa.table(columns), file, **settings)
    return file.getvalue()


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"row_group_size": 2},
        {"use_dictionary": False},
        {"use_dictionary": False, "column_encoding": {"alloy": "DELTA_BYTE_ARRAY"}},
    ],
)
def test_the_sample(settings):
    assert_is_the_sample(parse(parquet(FRAME, **settings)))


def test_a_stored_index_is_not_the_target():
    content = FRAME.set_axis([9, 4, 7, 1, 30, 2]).to_parquet()
    assert_is_the_sample(parse(content), "left out column 'x0'")


def test_types_keep_their_meaning():
    frame = pd.DataFrame(
        {
            "size": pd.Categorical(["low", "high", "low"], ["low", "high"], ordered=True),
            "when": pd.date_range("1970-01-02 06:00", periods=3, tz="Asia/Dhaka"),
            "wet": pd.array([True, False, None], dtype="boolean"),
            "price": [decimal.Decimal("0.1"), decimal.Decimal("2.3"), None],
            "written": ["1,5", "2,5", "3,5"],
            "y": pd.array([1, 2, 3], dtype="Int8"),
        }
    )
    dataset = parse(frame.to_parquet())
    assert dataset.inputs.items[0].levels == ("low", "high")
    assert dataset.x.tolist() == [[0, 1, 1, 0.1, 1.5], [1, 2, 0, 2.3, 2.5]]
    assert_warns(dataset, "dropped 1 of 3 rows")


@pytest.mark.parametrize("odd", [[[1], [2]], [b"a", b"b"], pa.array([1, 2], pa.duration("s"))])
def test_a_column_that_is_no_input_can_only_be_ignored(odd):
    content = parquet({"odd": odd, "x": [1.5, 2.5], "y": [3.0, 4.0]})
    assert "column 'odd' holds" in refusal(content)
    assert parse(content, ignore="odd").input_names == ("x",)


def test_a_damaged_file_is_refused():
    assert "damaged or incomplete Parquet" in refusal(parquet(FRAME)[:-20])


def test_no_damage_to_the_metadata_ends_the_process():
    content = parquet({"x": [1.5, 2.5], "y": [3.0, 4.0]}, store_schema=False)
    start = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
    refused = 0
    for position in range(start, start + 40):
        try:
            assert len(parse(content[:position] + b"\x00" + content[position + 1 :])) == 2
        except InvalidInput:
            refused += 1
    assert refused
