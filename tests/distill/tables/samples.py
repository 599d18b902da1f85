"""Provides one small sample table, and helpers that read and check the tests' variants of it."""

import numpy as np
import pandas as pd
import pytest

from distill.errors import InvalidInput
from distill.tables import parse_table

FRAME = pd.DataFrame(
    {
        "température": [21.5, -3.25, 0.1, 18.0, 7.75, 30.5],
        "alloy": ["steel", "cast iron", "brass", "steel", "brass", "steel"],
        "load": [1200.5, 980.0, 15000.25, 2400.0, 310.5, 7000.0],
        "sag": [0.31, 0.7, -0.125, 0.5, 0.25, 0.9],
    }
)
CSV = FRAME.to_csv(index=False, lineterminator="\n")
HEADER, *LINES = CSV.splitlines()


def parse(content, **choices):
    content = content.encode() if isinstance(content, str) else content
    return parse_table(content, filename="data", **choices)


def refusal(content, **choices):
    with pytest.raises(InvalidInput) as caught:
        parse(content, **choices)
    return str(caught.value)


def column(*cells, name="x"):
    """Return a CSV file whose one input holds `cells`, each in quotes."""
    return "\n".join([f"{name},y", *(f'"{cell}",{row}' for row, cell in enumerate(cells))])


def assert_is_the_sample(dataset, *warnings):
    """Assert that `dataset` is exactly FRAME, with one warning for each phrase in `warnings`."""
    assert dataset.input_names == ("température", "alloy", "load")
    assert dataset.output_names == ("sag",)
    assert dataset.inputs.items[1].levels == ("brass", "cast iron", "steel")
    assert dataset.inputs.decode(dataset.x) == FRAME.iloc[:, :3].to_numpy().tolist()
    np.testing.assert_array_equal(dataset.y, FRAME[["sag"]])
    assert_warns(dataset, *warnings)


def assert_warns(result, *phrases):
    assert len(result.warnings) == len(phrases), result.warnings
    for phrase in phrases:
        assert any(phrase in warning for warning in result.warnings), result.warnings
