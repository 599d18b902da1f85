"""Each operation of the core against NumPy, on both kinds of vector and of number."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from distill.backends.derivatives import gradient
from distill.backends.fusion import FusingTracer, unfused
from distill.backends.graph import Graph
from distill.backends.native.lowering import Program
from distill.backends.ops import Profile
from distill.backends.symbols import Op
from distill.backends.tracer import SmoothTracer, Tracer
from tests.interpreter import interpret

DTYPES = [np.float32, np.float64]
FUNCTIONS = [op for op in Op if Op.ROUND.value <= op.value <= Op.INVERSE_SQUARE.value]
OPERATORS = [op for op in Op if Op.ADD.value <= op.value <= Op.EQUAL.value]
PRODUCTS = ["plain", "bias", "transposed", "upper", "lower", "picked", "distance", "shared"]
SPECIAL = [0.0, 1.0, -1.0, 0.5, 1.5, 2.5, -2.5, 1e30, -1e30, np.inf, -np.inf, np.nan]


def graph_of(formula, inputs, dtype):
    xp = Tracer(inputs, dtype)
    value = xp.from_network(formula(xp, xp.to_network(xp.x)))
    return Graph.of(xp.x, {"y": (value, (value.width,))})


def both(formula, x, dtype, portable):
    """The core's answer, and NumPy's in float64, to `x` as it is rounded."""
    x = np.asarray(x, dtype).astype(np.float64)
    (ours,) = Program(graph_of(formula, x.shape[1], dtype), portable=portable).given()(x)
    with np.errstate(all="ignore"):
        return ours, interpret(graph_of(formula, x.shape[1], np.float64), x)[0]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("op", FUNCTIONS, ids=str)
def test_a_function_is_good_to_a_few_units_in_the_last_place(op, dtype, portable):
    rng, eps = np.random.default_rng(0), np.finfo(dtype).eps
    sizes = np.append(10 ** rng.uniform(-12, 1.9, 5500), rng.uniform(0, 4, 5500))
    x = (sizes * rng.choice([-1, 1], len(sizes))).reshape(-1, 11)
    ours, expected = both(lambda xp, x: x.apply(op, x), x, dtype, portable)
    rounding_of_an_angle = eps * np.abs(x) * (op is Op.SIN)
    assert np.array_equal(np.isnan(ours), np.isnan(expected))
    assert not (np.abs(ours - expected) > 4 * eps * np.abs(expected) + rounding_of_an_angle).any()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("op", [op for op in FUNCTIONS if op is not Op.SIN], ids=str)
def test_a_function_has_numpys_limits(op, dtype, portable):
    ours, expected = both(lambda xp, x: x.apply(op, x), [SPECIAL], dtype, portable)
    np.testing.assert_allclose(ours, expected, rtol=1e-6, atol=1e-38)


def test_the_sine_is_exact_where_a_network_hands_over_and_bounded_everywhere(portable):
    x = [[0.0, np.pi / 2, 1e9, 1e17, -1e75, np.nan]]
    (ours,), (expected,) = both(lambda xp, x: xp.sin(x), x, np.float64, portable)
    assert ours[:2].tolist() == [0.0, 1.0]
    assert ours[2] == pytest.approx(expected[2], abs=1e-6)
    assert np.abs(ours[3:5]).max() <= 1
    assert np.isnan(ours[5])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("op", OPERATORS, ids=str)
@pytest.mark.parametrize("widths", [(12, 12), (1, 12), (12, 1), (1, 1)])
def test_an_operator_broadcasts_and_keeps_a_nan(op, widths, dtype, portable):
    x = np.random.default_rng(0).choice([v for v in SPECIAL if abs(v) != 1e30], (40, 24))

    def formula(xp, x):
        return x.apply(
            op, xp.columns(x, range(widths[0])), xp.columns(x, range(12, 12 + widths[1]))
        )

    np.testing.assert_allclose(*both(formula, x, dtype, portable), rtol=1e-6)


@given(
    sizes=st.tuples(st.integers(1, 37), st.integers(1, 260), st.integers(1, 260)),
    kind=st.sampled_from(PRODUCTS),
    dtype=st.sampled_from(DTYPES),
)
def test_products_of_any_shape(portable, sizes, kind, dtype):
    (count, rows, columns), rng = sizes, np.random.default_rng(sizes)
    matrix, upper = rng.normal(size=(rows, columns)), np.triu(rng.normal(size=(rows, rows)))
    picks = rng.integers(rows, size=rows).tolist()

    def formula(xp, x):
        x = xp.exp(xp.log(x))  # Its padding is then not finite, which no product may see.
        return {
            "plain": lambda: x @ matrix,
            "bias": lambda: xp.affine(x, matrix, matrix[0]),
            "transposed": lambda: xp.sin(x @ matrix / 30) @ matrix.T,
            "upper": lambda: xp.times_upper(x, upper),
            "lower": lambda: xp.times_upper(x, upper, transposed=True),
            "picked": lambda: xp.times_upper(xp.columns(x, picks), upper),
            "distance": lambda: xp.squared_distance(x, matrix.T, rough=True) / rows,
            "shared": lambda: xp.concat([(x + i) @ matrix for i in range(5)] + [xp.sum_squares(x)]),
        }[kind]()

    x = rng.uniform(0.1, 1, (count, rows))
    ours, expected = both(formula, x, dtype, portable)
    np.testing.assert_allclose(ours, expected, atol=2_000 * np.finfo(dtype).eps)
    assert np.array_equal(both(formula, x[-1:], dtype, portable)[0], ours[-1:])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("degree", [None, 1, 2])
def test_a_fused_kernel_and_its_slope_match_the_plain_formula(degree, dtype, portable):
    rng, profile = np.random.default_rng(0), Profile(degree, 0.5 if degree is None else 2.0, 3.0)
    squared = np.append(10 ** rng.uniform(-9, 1.5, 103), [0, 1e6, 1e30]).astype(dtype)[None]

    def answers(xp):
        value = xp.from_network(xp.radial(xp.to_network(xp.x), profile))
        slope = gradient(xp, value @ np.ones((value.width, 1)))
        return Graph.of(xp.x, {"value": (value, (106,)), "slope": (slope, (106,))})

    fused = answers(FusingTracer(106, dtype))
    assert Op.PROFILE in [step.op for step in fused.steps]
    value, slope = Program(fused, portable=portable).given()(squared)
    expected = interpret(answers(SmoothTracer(106)), squared.astype(float))
    np.testing.assert_allclose(value, expected[0], rtol=20 * np.finfo(dtype).eps, atol=1e-14)
    np.testing.assert_allclose(slope, expected[1], rtol=1e-5, atol=1e-14)
    for ours, plain in zip((value, slope), interpret(unfused(fused), squared), strict=True):
        np.testing.assert_allclose(ours, plain, rtol=1e-5, atol=1e-14)
