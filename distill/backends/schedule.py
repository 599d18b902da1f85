"""Orders a graph's steps and allocates their memory, for the C core and for C source."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from distill.backends.graph import Graph, Step
from distill.backends.symbols import ARRAYS, ELEMENTWISE, Op

# Products are grouped only if their matrix has this many values. A smaller one stays in the
# processor's cache anyway.
_MIN_GROUPED_VALUES = 1024
# A product with this many times more inputs than outputs is quicker as dot products.
_TALL_RATIO = 4


class Allocation(NamedTuple):
    """The offset of each computed step in its memory pool, and the size of each pool."""

    offsets: dict[int, int]
    sizes: Counter[Hashable]


def schedule_steps(graph: Graph, max_group: int) -> list[list[int]]:
    """Return the computed steps in groups, ordered so that each step comes after its operands.

    Up to `max_group` products with the same matrix form one group where their order allows, as in
    the reverse passes of the mean and the variance. A group reads its matrix once, and for one
    point that reading is all that a product costs. Every other step is a group by itself.
    """
    steps = graph.steps
    keys = [_group_key(graph, step) for step in steps]
    remaining = Counter(keys)
    users = defaultdict[int, list[int]](list)
    missing = [len(set(step.operands)) for step in steps]
    for i, step in enumerate(steps):
        for operand in set(step.operands):
            users[operand].append(i)
    ready = [i for i, count in enumerate(missing) if not count]
    waiting: dict[Hashable, list[int]] = {}
    groups = []
    while ready or waiting:
        # Each incomplete group lacks a product that depends on a waiting one, so the earliest group
        # runs as it is.
        if not ready:
            group = waiting.pop(min(waiting, key=waiting.__getitem__))
        elif (key := keys[i := heapq.heappop(ready)]) is None:
            group = [i]
        else:
            waiting.setdefault(key, []).append(i)
            if len(waiting[key]) < min(remaining[key], max_group):
                continue
            group = waiting.pop(key)
        remaining[keys[group[0]]] -= len(group)
        groups.append(group)
        for user in (user for i in group for user in users[i]):
            missing[user] -= 1
            if not missing[user]:
                heapq.heappush(ready, user)
    return [group for group in groups if steps[group[0]].op not in ARRAYS]


def allocate_memory(
    graph: Graph, groups: Sequence[Sequence[int]], need: Callable[[Step], tuple[Hashable, int]]
) -> Allocation:
    """Give each computed step an offset in a memory pool, reusing the space of dead values.

    `need` returns a step's pool and its size there. An elementwise step may overwrite an operand
    that no later step uses.
    """
    steps = graph.steps
    result = Allocation(offsets={}, sizes=Counter())
    last_use = {
        a: turn for turn, group in enumerate(groups) for i in group for a in steps[i].operands
    }
    last_use |= {output.step: len(groups) for output in graph.outputs.values()}
    free = defaultdict[tuple[Hashable, int], list[int]](list)

    def release(dead: list[int]) -> None:
        for i in dead:
            free[need(steps[i])].append(result.offsets[i])

    for turn, group in enumerate(groups):
        operands = sorted({a for i in group for a in steps[i].operands})
        dead = [a for a in operands if last_use[a] == turn and a in result.offsets]
        first = steps[group[0]]
        in_place = [a for a in dead if first.op in ELEMENTWISE and steps[a].width == first.width]
        release(in_place)
        for i in group:
            pool, size = need(steps[i])
            if not free[pool, size]:
                free[pool, size].append(result.sizes[pool])
                result.sizes[pool] += size
            result.offsets[i] = free[pool, size].pop()
        release([a for a in dead if a not in in_place])
    return result


def transposed_matrices(graph: Graph) -> set[int]:
    """Return the positions of the matrices that are best stored transposed.

    A matrix's first use decides, which is its product in the forward pass.
    """
    stored_transposed: dict[int, bool] = {}
    for step in graph.steps:
        if step.op in (Op.PRODUCT, Op.DISTANCE):
            tall = (
                step.op is Op.PRODUCT
                and graph.steps[step.operands[0]].width >= _TALL_RATIO * step.width
            )
            stored_transposed.setdefault(step.operands[1], tall != bool(step.detail))
    return {matrix for matrix, is_transposed in stored_transposed.items() if is_transposed}


def _group_key(graph: Graph, step: Step) -> tuple[Any, ...] | None:
    """Return a key that is equal for products which can be grouped, or None for any other step."""
    if step.op not in (Op.PRODUCT, Op.TRIANGULAR):
        return None
    large = math.prod(graph.steps[step.operands[1]].shape) >= _MIN_GROUPED_VALUES
    return (step.op, step.operands[1:], step.detail) if large else None
