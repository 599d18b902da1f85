import numpy as np
import pytest
import torch
from scipy.optimize import Bounds

from distill.data.inputs import Input, Inputs
from distill.domain.bounds import complete_bounds, parse_bounds
from distill.errors import InvalidInput

INPUTS = Inputs(
    (Input(name="load"), Input(name="alloy", levels=("a", "b", "c")), Input(name="day", date=True))
)
X = np.array([[0.0, 0, 10], [20, 1, 30]])


@pytest.mark.parametrize(
    ("given", "load", "day"),
    [
        (None, [0, 21], [9, 31]),
        ({"load": (0, 5)}, [0, 5], [9, 31]),
        ({"load": np.array([0, 5]), "day": [None, "1970-03-01"]}, [0, 5], [9, 59]),
        ([[None, 50], None, ["1970-01-01", 40]], [0, 50], [0, 40]),
    ],
)
def test_what_is_unstated_comes_from_the_data_with_a_margin(given, load, day):
    bounds = complete_bounds(parse_bounds(given, INPUTS), INPUTS, X)
    np.testing.assert_allclose(bounds, [load, [0, 2], day])


@pytest.mark.parametrize("given", [[0, 1], [[0, 1]], np.array([[0, 1]])])
def test_one_input_needs_no_outer_list(given):
    assert parse_bounds(given, Inputs((Input(name="x"),))).tolist() == [[0, 1]]


def numeric(count):
    return Inputs(tuple(Input(name=f"x{i}") for i in range(count)))


@pytest.mark.parametrize(
    ("given", "pairs"),
    [
        (Bounds([0, 1], [5, 6]), [[0, 5], [1, 6]]),
        (Bounds(0, 1), [[0, 1], [0, 1]]),
        (torch.tensor([[0], [1]]), [[0, 1]]),
        (torch.tensor([[0, 0], [1, 2]]), [[0, 1], [0, 2]]),
        (torch.tensor([[0, 1], [0, 2]]), [[0, 1], [0, 2]]),
        (torch.tensor([[0, 1, 2], [3, 4, 5]]), [[0, 3], [1, 4], [2, 5]]),
        (np.array([[-5, 0], [10, 15]]), [[-5, 0], [10, 15]]),
    ],
)
def test_bounds_as_optimizers_have_them(given, pairs):
    assert parse_bounds(given, numeric(len(pairs))).tolist() == pairs


def test_a_tensor_that_reads_both_ways_is_refused():
    with pytest.raises(InvalidInput, match="BoTorch's lows and then highs"):
        parse_bounds(torch.tensor([[-5, 0], [10, 15]]), numeric(2))


def test_float32_bounds_hold_the_decimals_that_were_typed():
    ((low, high),) = parse_bounds(np.float32([0.1, 0.7]), numeric(1))
    assert 0.1 - 1e-7 < low <= 0.1
    assert 0.7 <= high < 0.7 + 1e-7


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"lod": [0, 1]}, "unknown input 'lod' (did you mean 'load'?)"),
        ([[0, 1]], "one [low, high] for each of the 3 inputs"),
        ({"load": [0, 1, 2]}, "bounds['load']: expected [low, high]"),
        ({"load": [2, 1]}, "low (2) is above high (1)"),
        ({"load": [50, None]}, "one of them comes from the data"),
        ({"load": [0, np.inf]}, "expected a finite number"),
        ({"load": [np.nan, 1]}, "expected a finite number"),
        ({"alloy": [0, 1]}, "has levels, not bounds"),
    ],
)
def test_refusals(given, cause):
    with pytest.raises(InvalidInput) as caught:
        complete_bounds(parse_bounds(given, INPUTS), INPUTS, X)
    assert cause in str(caught.value)
