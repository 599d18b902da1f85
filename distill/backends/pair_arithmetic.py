"""Double-word arithmetic: about 14 digits from float32 operations alone.

A number is held as the unevaluated sum of two float32 numbers. Sums and products follow Dekker
(1971), and matrix products Ozaki, Ogita, Oishi and Rump (2012). Every product whose rounding would
matter is exact, so a runtime that fuses a multiplication with an addition gives the same result.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from distill.backends.ops import Floats, Tensor
from distill.backends.symbols import Symbol
from distill.backends.tracer import Tracer

_XP = Tracer(0, np.float32, np.float32)  # Only this tracer's operations are used, never its input.
_BITS = 24  # A float32 significand has this many bits.
# Each factor of a matrix product is cut into this many slices. Each slice adds 6 to 12 bits of
# precision.
_SLICES = 4
_LEAST_EXPONENT = -69.0  # Below e to this power, 1e-30, the low word would be subnormal.

# These are the Taylor coefficients of exp(r) for |r| <= log(2) / 2, and of sin(r) / r as a series
# in r^2 for |r| <= pi / 2.
_EXP = [1 / math.factorial(k) for k in range(13)]
_SIN = [(-1) ** k / math.factorial(2 * k + 1) for k in range(10)]
_PRECISE_TERMS = 7  # In both series, later terms are under 2e-7, so float32 is enough for them.


@dataclass(frozen=True)
class Pair:
    """The number `high + low`. Both are float32 symbols, or both are arrays, of one shape."""

    high: Tensor
    low: Tensor

    @classmethod
    def of(cls, value: Any) -> Self:
        """Make a pair from a float32 symbol, or from float64 numbers."""
        if isinstance(value, Symbol):
            return cls(value, value * 0.0)
        exact = np.array(value, np.float64, ndmin=2)
        high = exact.astype(np.float32)
        return cls(high, (exact - high).astype(np.float32))

    def each(self, function: Callable[[Tensor], Tensor]) -> "Pair":
        """Apply to both words a linear function that does not round, such as a selection."""
        return Pair(function(self.high), function(self.low))

    def __add__(self, other: "Pair") -> "Pair":
        total = _two_sum(self.high, other.high)
        return _fast_two_sum(total.high, total.low + (self.low + other.low))

    def __sub__(self, other: "Pair") -> "Pair":
        return self + other.each(lambda word: word * -1.0)

    def __mul__(self, other: "Pair") -> "Pair":
        a, b = _veltkamp_split(self.high), _veltkamp_split(other.high)
        middle = _products((a.high, b.low), (a.low, b.high))
        small = _products((a.low, b.low), (self.high, other.low), (self.low, other.high))
        leading = _fast_two_sum(a.high * b.high, middle)
        return _fast_two_sum(leading.high, leading.low + small)

    def __truediv__(self, other: "Pair") -> "Pair":
        guess = self.high / other.high
        return _fast_two_sum(guess, (self - other * Pair.of(guess)).high / other.high)


def extreme(choose: Callable[[Tensor, Tensor], Tensor], a: Pair, b: Pair) -> Pair:
    """Return the pair whose high word `choose` picks, which is `a` at a tie."""
    high = choose(a.high, b.high)
    first = _XP.equal(high, a.high)
    return Pair(high, first * a.low + (1.0 - first) * b.low)


def sqrt(x: Pair) -> Pair:
    """Take one Newton step from the float32 root."""
    guess = Pair.of(_XP.sqrt(x.high))
    slope = _XP.maximum(2.0 * guess.high, math.exp(_LEAST_EXPONENT))  # The root may be 0.
    return _fast_two_sum(guess.high, (x - guess * guess).high / slope)


def exp(x: Pair) -> Pair:
    """Compute `2^n exp(x - n log 2)`, with `n` the whole number nearest to `x / log 2`.

    The result is never under `exp(_LEAST_EXPONENT)`, which is about 1e-30.
    """
    x = extreme(_XP.maximum, x, Pair.of(_LEAST_EXPONENT))
    n = _XP.round(x.high / math.log(2))
    power = _veltkamp_split(
        _XP.exp(n * math.log(2))
    ).high  # Rounding to 12 bits makes it exactly 2^n.
    series = _polynomial(_EXP, x - Pair.of(n) * Pair.of(math.log(2)))
    return series.each(lambda word: word * power)


def log(x: Pair) -> Pair:
    """Add `log(1 + e)` to the float32 logarithm, where `e` is the relative error of its `exp`."""
    guess = _XP.log(x.high)
    error = x * exp(Pair.of(guess * -1.0)) - Pair.of(1.0)
    # Beyond the range of `exp`, the float32 logarithm stands uncorrected.
    in_range = _XP.equal(_XP.minimum(guess, -_LEAST_EXPONENT), guess)
    error = error.each(lambda word: word * in_range)
    return Pair.of(guess) + Pair(error.high, error.low - 0.5 * error.high * error.high)


def sin(x: Pair) -> Pair:
    """Compute `(-1)^n sin(x - n pi)`, with `n` the whole number nearest to `x / pi`."""
    n = _XP.round(x.high / math.pi)
    odd = n - 2.0 * _XP.round(0.5 * n)
    r = x - Pair.of(n) * Pair.of(math.pi)
    return (r * _polynomial(_SIN, r * r)).each(lambda word: word * (1.0 - 2.0 * odd * odd))


def product(x: Pair, matrix: Floats, times: Callable[[Tensor, Floats], Tensor]) -> Pair:
    """Return `x @ matrix`. `times` is a float32 product, which may skip the zeros of `matrix`.

    Both factors are cut into slices of so few bits that the product of two slices is exact, in
    whatever order it is summed. Only what remains after the slices is rounded.
    """
    matrix_bits = (_BITS - 1 - math.ceil(math.log2(len(matrix)))) // 2
    slices, remainders = _row_slices(x, _BITS - 1 - matrix_bits)
    high: Tensor = None
    low: Tensor = 0.0
    for j, part in enumerate(_column_slices(matrix, matrix_bits)):
        if j and not part.any():
            continue
        for row_slice in slices[: _SLICES - j]:
            term = times(row_slice, part)
            total = Pair(term, 0.0) if high is None else _two_sum(high, term)
            high, low = total.high, low + total.low
        low = low + times(remainders[_SLICES - j], part)
    return _two_sum(high, low)


def _row_slices(x: Pair, bits: int) -> tuple[list[Tensor], list[Tensor]]:
    """Cut `x` into slices, and return them with what remains of `x` before and after each.

    A row of a slice holds whole multiples of one power of 2, whose sizes sum to about `2^bits`.
    """
    slices = []
    remainders = [x.high]
    for _ in range(_SLICES):
        size = _XP.maximum(x.high, x.high * -1.0)
        shift = size @ np.full((size.width, 1), 2.0 ** (_BITS + 1 - bits))
        # Adding and subtracting `shift` rounds each entry to a multiple of the row's power of 2.
        slices.append((x.high + shift) - shift)
        x = _two_sum(x.high - slices[-1], x.low)
        remainders.append(x.high)
    return slices, remainders


def _column_slices(matrix: Floats, bits: int) -> list[Floats]:
    """Cut `matrix` into slices with `bits` bits in each column, and last the remainder."""
    slices = []
    spacing = np.ldexp(1.0, np.frexp(np.abs(matrix).max(axis=0))[1] - bits)
    for _ in range(_SLICES):
        slices.append(np.round(matrix / spacing) * spacing)
        matrix = matrix - slices[-1]
        spacing = spacing / 2 ** (bits + 1)
    return [*slices, matrix]


def _polynomial(coefficients: Sequence[float], x: Pair) -> Pair:
    """Evaluate a series by Horner's rule. The constant term comes first."""
    tail: Tensor = coefficients[-1]
    for coefficient in reversed(coefficients[_PRECISE_TERMS:-1]):
        tail = tail * x.high + coefficient
    total = Pair.of(tail)
    for coefficient in reversed(coefficients[:_PRECISE_TERMS]):
        total = total * x + Pair.of(coefficient)
    return total


def _two_sum(a: Tensor, b: Tensor) -> Pair:
    """Return the rounded sum and its exact rounding error."""
    total = a + b
    from_b = total - a
    return Pair(total, (a - (total - from_b)) + (b - from_b))


def _fast_two_sum(large: Tensor, small: Tensor) -> Pair:
    """Return `_two_sum` in half the steps, for `|large| >= |small|`."""
    total = large + small
    return Pair(total, small - (total - large))


def _veltkamp_split(x: Tensor) -> Pair:
    """Split `x` into two numbers of 12 bits each, by Veltkamp's method."""
    scaled = x * 2.0 ** (_BITS // 2) + x
    high = scaled - (scaled - x)
    return Pair(high, x - high)


def _products(*factors: tuple[Tensor, Tensor]) -> Tensor:
    """Sum the products, leaving out those with a constant factor of 0."""
    return sum(a * b for a, b in factors if all(isinstance(v, Symbol) or v.any() for v in (a, b)))
