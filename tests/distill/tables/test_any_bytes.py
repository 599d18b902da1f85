"""Whatever the bytes, the answer is a sound dataset or a refusal."""

import json

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from distill.errors import DistillError
from distill.tables import spec_in
from tests.distill.tables.samples import CSV, FRAME, parse

quick = settings(max_examples=120, derandomize=True, deadline=None, database=None)

CELLS = st.sampled_from(
    [
        *("", " ", "1", "0", "2.5", "1,234", "1.234", "-999", "1e400", "(3)", "5%", "$4", "5 kg"),
        *("NA", "-", "x", "y", "id", "date", "Total", "#", "# x", '"', '"a,b"', "true", "[m]", "é"),
        *("2024-01-31", "01/02/2024", "12:30", "20240131", "9999-12-31T23:59-12:00", "Jan 2024"),
    ]
)
GRIDS = st.builds(
    lambda rows, delimiter: "\n".join(map(delimiter.join, rows)).encode(),
    st.integers(1, 4).flatmap(
        lambda width: st.lists(
            st.lists(CELLS, min_size=width, max_size=width) | st.lists(CELLS, max_size=5),
            max_size=7,
        )
    ),
    st.sampled_from([",", ";", "\t", " ", "  ", "|"]),
)
KEYS = st.sampled_from(["x", "y", "0", "", "data", "columns", "dataset", "categories", "kernel"])
DOCUMENTS = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | CELLS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=12,
).map(lambda document: json.dumps(document).encode())


@st.composite
def damaged(draw):
    originals = [CSV.encode(), CSV.encode("utf-16"), FRAME.to_json().encode(), FRAME.to_parquet()]
    content = bytearray(draw(st.sampled_from(originals)))
    for _ in range(draw(st.integers(1, 4))):
        content[draw(st.integers(0, len(content) - 1))] = draw(st.integers(0, 255))
    return bytes(content)


def assert_sound_or_refused(content):
    try:
        spec_in(content, "data")
        dataset = parse(content)
    except DistillError as error:
        assert str(error).encode().startswith(b"data: ")
    else:
        assert len(dataset.x) == len(dataset.y) > 0
        assert np.isfinite(dataset.x).all() and np.isfinite(dataset.y).all()


@quick
@given(st.binary(max_size=200) | damaged())
def test_any_bytes(content):
    assert_sound_or_refused(content)


@quick
@given(GRIDS)
def test_any_cells(content):
    assert_sound_or_refused(content)


@quick
@given(DOCUMENTS)
def test_any_json(content):
    assert_sound_or_refused(content)


@quick
@given(
    st.lists(st.tuples(*[st.floats(-1e9, 1e9)] * 3), min_size=1, max_size=8),
    st.sampled_from([",", ";", "\t", " ", "|"]),
    st.sampled_from(".,"),
    st.sampled_from(["", "Results\n", "# a note\n\n"]),
)
def test_numbers_that_were_written_are_read_back(rows, delimiter, decimal, above):
    frame = pd.DataFrame(rows, columns=["a", "b", "y"])
    content = above + frame.to_csv(index=False, sep=delimiter, decimal=decimal)
    dataset = parse(content, keep=list(frame), decimal=decimal)
    np.testing.assert_array_equal(np.hstack([dataset.x, dataset.y]), frame)
