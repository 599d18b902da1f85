"""Pareto fronts, and the region that a front does not dominate. Every objective is minimised."""

import numpy as np

from distill.backends.ops import Floats

# The reference point lies at least this share of the front's extent beyond it, so its ends count.
_MARGIN = 0.1
# Only this many of the largest boxes are kept. Two objectives need one for each point of the front.
_MOST_BOXES = 256


def front(values: Floats) -> Floats:
    """Return the rows of `values`, N x m, that no other row dominates."""
    left, kept = values[np.argsort(values.sum(axis=1), kind="stable")], []
    while len(left):
        kept.append(left[0])
        left = left[(left < left[0]).any(axis=1)]
    return np.array(kept).reshape(-1, values.shape[1])


def extended(best: Floats, values: Floats) -> Floats:
    """Return the front `best` with `values` added, without comparing its own rows again."""
    for point in values:
        if not (best <= point).all(axis=1).any():
            best = np.vstack([best[(best < point).any(axis=1)], point])
    return best


def reference(best: Floats, worst: Floats, scales: Floats) -> Floats:
    """Return the reference point: the `worst` of all rows, or else just beyond the front `best`.

    A point near the front would leave no volume to gain but between the front's present ends. A
    front that began as one point would then stay there.
    """
    extent = np.ptp(best, axis=0)
    beyond = best.max(axis=0) + _MARGIN * np.where(extent > 0, extent, scales)
    return np.asarray(np.maximum(worst, beyond))


def boxes(best: Floats, limit: Floats, scales: Floats) -> tuple[Floats, Floats]:
    """Return disjoint boxes that lie below `limit` and that no row of `best` dominates.

    The result is their lower and upper corners, each B x m.
    """
    low, high = np.full((1, len(limit)), -np.inf), limit[None].copy()
    points = best[(best < limit).all(axis=1)]
    floor = np.vstack([points, limit]).min(axis=0) - scales
    for point in points[np.argsort(points[:, 0])]:
        if not (hit := (point < high).all(axis=1)).any():
            continue
        lows, highs, rest = [low[~hit]], [high[~hit]], low[hit]
        for j, value in enumerate(point):  # Cut off what is better in this column, and go on.
            below = rest[:, j] < value
            lows.append(rest[below])
            highs.append(high[hit][below])
            highs[-1][:, j] = value
            rest[:, j] = np.maximum(rest[:, j], value)
        low, high = np.vstack(lows), np.vstack(highs)
        if len(low) > _MOST_BOXES:
            volumes = np.log((high - np.maximum(low, floor)) / scales).sum(axis=1)
            largest = np.argsort(-volumes)[:_MOST_BOXES]
            low, high = low[largest], high[largest]
    return low, high
