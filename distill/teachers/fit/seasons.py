"""Finds a dataset's periods by periodogram.

The marginal likelihood has too many optima for that.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from distill.backends.ops import Floats

# An input needs this many distinct values: eight for each of the fewest cycles.
_FEWEST_VALUES = 24
_FEWEST_CYCLES = 3  # Fewer cycles cannot be told from a trend.
_OVERSAMPLING = 8  # A period is then found to an eighth of a cycle over the whole range.
_MOST_CYCLES = 2**15  # The transform then has two million points.
_MOST_ROWS = 100_000  # More add time, and no certainty.
_MOST_SEASONS = 2  # Two periods cover a day and a year. Each adds a start to the search.
# A season that explains a smaller share of the variance does not pay for its kernel.
_LEAST_SHARE = 0.05
# A smooth bump, less the trend, looks like a few cycles too. It explains up to this share over the
# squared number of cycles.
_SHARE_OF_A_BUMP = 3.0
# This is the false alarm rate for one input, so that a hundred inputs rarely raise one.
_FALSE_ALARM = 1e-4


class Season(NamedTuple):
    position: int
    period: float


def find_seasons(x: Floats, y: Floats, numeric: Sequence[int], *, insist: bool) -> list[Season]:
    """Return the clear peaks of the periodograms, after a cubic trend in each input is removed.

    With `insist`, the highest peak is returned even if it could be chance.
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
        least = max(_LEAST_SHARE, _SHARE_OF_A_BUMP * (period / np.ptp(x[:, position])) ** 2)
        if not (insist and not seasons) and (share < least or chance > _FALSE_ALARM):
            break
        seasons.append(Season(position, period))
        angles = 2 * np.pi * x[:, [position]] / period * np.arange(1, 5)  # Harmonics go too.
        waves = np.hstack([np.sin(angles), np.cos(angles)])
        residual = residual - waves @ np.linalg.lstsq(waves, residual)[0]
    return seasons


def _peak(values: Floats, residual: Floats) -> tuple[float, float, float] | None:
    """Return the best sinusoid's share of the variance, its period, and its p-value."""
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
