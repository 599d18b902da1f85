"""For back ends that keep their own memory: the order of a graph's steps, and where each lies."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from distill.backends.graph import Graph, Step
from distill.backends.symbols import ARRAYS, COLUMN_BY_COLUMN, Op

_SMALLEST_SHARED = 1024  # Values in a matrix. Reading a smaller one again costs nothing.
_TALL = 4  # With so many terms for each result, a product's vectors are better laid along them.


class Places(NamedTuple):
    """Each computed step's offset in its pool, and each pool's size."""

    offsets: dict[int, int]
    sizes: Counter[Hashable]


def in_groups(graph: Graph, most: int) -> list[list[int]]:
    """The computed steps, each after its operands.

    Up to `most` products with one matrix go together where they can, as on the ways back from the
    mean and from the variance. For one point, a product takes as long as reading its matrix.
    """
    steps = graph.steps
    keys = [_shared(graph, step) for step in steps]
    remaining, users = Counter(keys), defaultdict[int, list[int]](list)
    missing = [len(set(step.operands)) for step in steps]
    for i, step in enumerate(steps):
        for operand in set(step.operands):
            users[operand].append(i)
    ready = [i for i, count in enumerate(missing) if not count]
    waiting: dict[Hashable, list[int]] = {}
    groups = []
    while ready or waiting:
        if not ready:  # The others of every group need one of these first.
            group = waiting.pop(min(waiting, key=waiting.__getitem__))
        elif (key := keys[i := heapq.heappop(ready)]) is None:
            group = [i]
        else:
            waiting.setdefault(key, []).append(i)
            if len(waiting[key]) < min(remaining[key], most):
                continue
            group = waiting.pop(key)
        remaining[keys[group[0]]] -= len(group)
        groups.append(group)
        for user in (user for i in group for user in users[i]):
            missing[user] -= 1
            if not missing[user]:
                heapq.heappush(ready, user)
    return [group for group in groups if steps[group[0]].op not in ARRAYS]


def places(
    graph: Graph, groups: Sequence[Sequence[int]], need: Callable[[Step], tuple[Hashable, int]]
) -> Places:
    """`need` gives a step's pool and its size there. A place is reused once its value is dead."""
    steps, result = graph.steps, Places({}, Counter())
    last = {a: turn for turn, group in enumerate(groups) for i in group for a in steps[i].operands}
    last |= {output.step: len(groups) for output in graph.outputs.values()}
    free = defaultdict[tuple[Hashable, int], list[int]](list)

    def release(dead: list[int]) -> None:
        for i in dead:
            free[need(steps[i])].append(result.offsets[i])

    for turn, group in enumerate(groups):
        operands = sorted({a for i in group for a in steps[i].operands})
        dead = [a for a in operands if last[a] == turn and a in result.offsets]
        first = steps[group[0]]
        in_place = [
            a for a in dead if first.op in COLUMN_BY_COLUMN and steps[a].width == first.width
        ]
        release(in_place)
        for i in group:
            pool, size = need(steps[i])
            if not free[pool, size]:
                free[pool, size].append(result.sizes[pool])
                result.sizes[pool] += size
            result.offsets[i] = free[pool, size].pop()
        release([a for a in dead if a not in in_place])
    return result


def turned_matrices(graph: Graph) -> set[int]:
    """Those to store transposed for their products, as suits the first, on the way forward."""
    turned: dict[int, bool] = {}
    for step in graph.steps:
        if step.op in (Op.PRODUCT, Op.DISTANCE):
            tall = (
                step.op is Op.PRODUCT and graph.steps[step.operands[0]].width >= _TALL * step.width
            )
            turned.setdefault(step.operands[1], tall != bool(step.detail))
    return {matrix for matrix, is_turned in turned.items() if is_turned}


def _shared(graph: Graph, step: Step) -> tuple[Any, ...] | None:
    """What products that can go together have in common."""
    if step.op not in (Op.PRODUCT, Op.TRIANGULAR):
        return None
    large = math.prod(graph.steps[step.operands[1]].shape) >= _SMALLEST_SHARED
    return (step.op, step.operands[1:], step.detail) if large else None
