"""The time and the memory that a model's predictions and draws will take, known beforehand.

Times are for one slow core, and good to a factor of about three: enough to tell a millisecond
from a second and from a minute. Suggestions and Sobol indices are not estimated. The service always
makes them in a helper process, and their memory is bounded whatever the request.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from distill.gp.draws import FEATURES
from distill.pipeline.state import ModelState
from distill.runtime.draws import CACHE_BYTES
from distill.runtime.engines import FEW_POINTS
from distill.students.base import numbers_in

_WEIGHT_SECONDS = 1e-10  # Multiplying one point by one weight takes this long.
_FETCH_POINTS = 12  # Reading the weights from memory takes as long as this many points.
_GRADIENT_FACTOR = 3  # Gradients take one forward pass, and one backward pass for each moment.
# One node of a kernel between two points takes the first time, and the second for each input.
_KERNEL_SECONDS, _DIMENSION_SECONDS = 1e-8, 5e-10
_PAIR_SECONDS = 3e-7  # One entry of a joint covariance takes this long.
_FEATURE_SECONDS = 2.5e-8  # One random feature at one point takes this long.
_SPECTRUM_POINTS = 50  # Drawing those features takes as long as this many points.
_NODE_SECONDS = 2e-8  # Placing one cubature node takes this long for each input.
_LEAST_SECONDS = 0.01  # A cubature takes this long, however small it is.

_FLOAT_BYTES = 8
_SESSION_BYTES = 2**19  # A compiled graph takes this much, besides its own copy of the weights.


@dataclass(frozen=True)
class Costs:
    """The sizes of a model, summed over its outputs.

    Attributes:
        weights: the numbers that a prediction reads, with the factors of pending observations.
        other_numbers: those that the teachers and the observations hold.
        kernel_seconds: the time that one point spends on kernel evaluations.
        draw_nodes: the kernel nodes that a draw needs random features for.
        support: the most points, besides those asked for, at which a draw is evaluated.
        has_fallback: whether points outside the bounds need a graph of their own.
        few_points: calls of up to this many points use the same graph as one point does.
        draw_bytes: the most that the cache of draws takes.
    """

    outputs: int
    weights: int
    other_numbers: int
    kernel_seconds: float
    draw_nodes: int
    support: int
    has_fallback: bool

    few_points = FEW_POINTS
    draw_bytes = CACHE_BYTES

    @classmethod
    def of(cls, state: ModelState) -> Self:
        model, k = state.distillation, state.pending_count
        costs = [group.student.cost for group in model.groups]
        students = [group.student.posterior for group in model.groups]
        teachers = tuple(group.teacher for group in model.groups)
        nodes = model.kernel_nodes
        node_seconds = _KERNEL_SECONDS + _DIMENSION_SECONDS * len(model.domain.inputs)
        evaluations = (
            n * (cost.kernel_evaluations + k) for n, cost in zip(nodes, costs, strict=True)
        )
        # A window also keeps two covariance matrices of its rows.
        squares = 3 if model.options.window else 1
        factors = sum(k * (squares * k + student.footprint) for student in students)
        return cls(
            outputs=len(model.output_names),
            weights=sum(cost.numbers for cost in costs) + factors,
            other_numbers=numbers_in((teachers, state.observations)),
            kernel_seconds=node_seconds * sum(evaluations),
            draw_nodes=sum(nodes) * len(model.output_names) // len(students),
            support=k + max(student.size for student in students),
            has_fallback=any(student.has_fallback for student in students),
        )

    @property
    def model_bytes(self) -> int:
        return _FLOAT_BYTES * (self.weights + self.other_numbers)

    @property
    def graph_bytes(self) -> int:
        """The memory of each graph that has been run."""
        return _SESSION_BYTES + _FLOAT_BYTES * self.weights

    def seconds_to_predict(
        self, shape: Sequence[int], *, gradient: bool = False, covariance: bool = False
    ) -> float:
        """Estimate the time for `... x N` points."""
        points = math.prod(shape)
        seconds = _WEIGHT_SECONDS * self.weights * (points + _FETCH_POINTS)
        seconds += self.kernel_seconds * points
        seconds *= (_GRADIENT_FACTOR if gradient else 1) + (1 if covariance else 0)
        pairs = self.outputs * points * shape[-1] if covariance else 0
        return seconds + pairs * (_PAIR_SECONDS + _WEIGHT_SECONDS * shape[-1])

    def seconds_over_inputs(
        self, shape: Sequence[int], nodes: int, inputs: int, *, gradient: bool
    ) -> float:
        """Estimate the time for `... x N` Gaussian inputs, with this many cubature nodes each."""
        placing = _NODE_SECONDS * math.prod(shape) * nodes * inputs
        return (
            _LEAST_SECONDS + placing + self.seconds_to_predict((*shape, nodes), gradient=gradient)
        )

    def seconds_to_sample(self, shape: Sequence[int], count: int, *, paired: bool) -> float:
        """Estimate the time for `count` draws at `... x N` points, or for one at each of the N."""
        draws, points = (shape[-1], math.prod(shape[:-1])) if paired else (count, math.prod(shape))
        points += self.support + _SPECTRUM_POINTS
        return (
            2 * self.seconds_to_predict(shape)
            + draws * self.draw_nodes * points * FEATURES * _FEATURE_SECONDS
        )
