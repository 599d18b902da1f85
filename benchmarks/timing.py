"""Time several callables side by side."""

import time
from collections.abc import Callable, Mapping

import numpy as np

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
