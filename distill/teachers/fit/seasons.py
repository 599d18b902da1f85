"""Find the periods in a dataset, which the marginal likelihood has too many optima to find."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from distill.backends.ops import Floats

_FEWEST_VALUES = 24  # Of an input: eight for each of the fewest cycles.
_FEWEST_CYCLES = 3  # Fewer cannot be told from a trend.
_OVERSAMPLING = 8  # So a period is found to an eighth of a cycle over the whole range.
_MOST_CYCLES = 2**15  # The transform then has two million points.
_MOST_ROWS = 100_000  # More add time, and no certainty.
_MOST_SEASONS = 2  # Such as a day and a year. Each adds a start to the search.
_LEAST_SHARE = 0.05  # Of the variance. A weaker season does not pay for its kernel.
_LEAST_AMPLITUDE = 0.3  # Of the whole range's, in each stretch. A season may well grow threefold.
_FALSE_ALARM = 1e-4  # For one input, so that a hundred rarely raise one.


class Season(NamedTuple):
    position: int
    period: float


def find_seasons(x: Floats, y: Floats, numeric: Sequence[int], *, insist: bool) -> list[Season]:
    """The clear peaks of the periodograms, after a cubic trend in each input is taken out.

    With `insist`, the highest peak is given even if it could be chance.
    """
    step = -(-len(y) // _MOST_ROWS)
    x, y = x[::step], y[::step]
    trend = np.column_stack([np.ones(len(y))] + [x[:, numeric] ** power for power in (1, 2, 3)])
    residual = y - trend @ np.linalg.lstsq(trend, y)[0]
    seasons: list[Season] = []
    for _ in range(_MOST_SEASONS):
        peaks = [(*peak, i) for i in numeric if (peak := _peak(x[:, i], residual))]
        if not peaks:
            break
        share, period, chance, position = max(peaks)
        clear = share >= _LEAST_SHARE and chance <= _FALSE_ALARM
        if not (clear and _repeats(x[:, position], residual, period)) and (seasons or not insist):
            break
        seasons.append(Season(position, period))
        angles = 2 * np.pi * x[:, [position]] / period * np.arange(1, 5)  # With its harmonics.
        waves = np.hstack([np.sin(angles), np.cos(angles)])
        residual = residual - waves @ np.linalg.lstsq(waves, residual)[0]
    return seasons


def _repeats(values: Floats, residual: Floats, period: float) -> bool:
    """Whether the best sinusoid shows all along the range. One bump or well gives a peak too."""
    angle = 2 * np.pi * values / period
    waves = np.column_stack([np.sin(angle), np.cos(angle)])
    wave = waves @ np.linalg.lstsq(waves, residual)[0]
    stretch = np.digitize(values, np.linspace(values.min(), values.max(), _FEWEST_CYCLES + 1)[1:-1])
    shown, expected = (np.bincount(stretch, wave * other) for other in (residual, wave))
    return bool((shown >= _LEAST_AMPLITUDE * expected).all())


def _peak(values: Floats, residual: Floats) -> tuple[float, float, float] | None:
    """The best sinusoid's share of the variance, its period, and the chance of that in noise."""
    distinct, power = np.unique(values), residual @ residual
    if len(distinct) < _FEWEST_VALUES or power < 1e-12 * len(residual):
        return None
    span = distinct[-1] - distinct[0]
    most = min(len(distinct) // 2, _MOST_CYCLES)
    # Summing into a fine grid lets an FFT stand in for the periodogram of uneven samples.
    cells = 8 * most
    grid = np.bincount(np.rint((values - distinct[0]) / span * cells).astype(int), residual)
    spectrum = np.abs(np.fft.rfft(grid, _OVERSAMPLING * cells)) ** 2
    first = _FEWEST_CYCLES * _OVERSAMPLING
    best = first + int(np.argmax(spectrum[first : most * _OVERSAMPLING]))
    share = 2 * spectrum[best] / (len(residual) * power)
    chance = most * np.exp(-share * len(residual) / 2)
    return float(share), float(span * _OVERSAMPLING / best), float(chance)
