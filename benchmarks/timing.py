"""Time several callables side by side."""

import time
from collections.abc import Callable, Mapping

import numpy as np

from distill.backends.ops import Floats

_ROUNDS = 5


def microseconds(
    calls: Mapping[str, Callable[[], object]], seconds: float = 0.5
) -> dict[str, float]:
    """Each one's median time. They take turns, so that a change in the machine affects all."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for call in calls.values():
        call()
    for _ in range(_ROUNDS):
        for name, call in calls.items():
            end = time.perf_counter() + seconds / _ROUNDS
            while (start := time.perf_counter()) < end:
                call()
                times[name].append(time.perf_counter() - start)
    return {name: 1e6 * float(np.median(values)) for name, values in times.items()}


def time_ratios(
    call: Callable[[], object], reference: Callable[[], object], seconds: float = 10
) -> Floats:
    """`call`'s time over `reference`'s, turn by turn.

    The reference is repeated for as long as the call took, so that a long call meets the same
    interruptions as its short reference does.
    """
    ratios: list[float] = []
    end = time.perf_counter() + seconds
    while len(ratios) < _ROUNDS or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        middle, repeats = time.perf_counter(), 0
        while (spent := time.perf_counter() - middle) < middle - start or not repeats:
            reference()
            repeats += 1
        ratios.append((middle - start) / (spent / repeats))
    return np.array(ratios)
