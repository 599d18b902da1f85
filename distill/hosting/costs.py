"""The time and the memory that a model's predictions and draws will take, known beforehand.

Times are for one slow core, and good to a factor of about three: enough to tell a millisecond
from a second and from a minute. Suggestions are not estimated. The service always makes them in a
helper process, and `optimize/` bounds their memory whatever the request.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from distill.gp.draws import FEATURES
from distill.pipeline.distillation import Distillation
from distill.pipeline.observations import Observations
from distill.runtime.draws import KEPT_BYTES
from distill.runtime.engines import FEW_POINTS
from distill.students.base import numbers_in

_WEIGHT_SECONDS = 1e-10  # To multiply one point by one weight.
_FETCH_POINTS = 12  # Reading the weights from memory takes as long as this many points.
_GRADIENT_FACTOR = 3  # The way forward, and one way back for each moment.
_KERNEL_SECONDS, _DIMENSION_SECONDS = 1e-8, 5e-10  # One node of a kernel between two points.
_PAIR_SECONDS = 3e-7  # One entry of a joint covariance.
_WAVE_SECONDS = 2.5e-8  # One random feature at one point.
_SPECTRUM_POINTS = 50  # Drawing those features takes as long as this many points.

_FLOAT_BYTES = 8
_SESSION_BYTES = 2**19  # Beside the weights, which a graph keeps again.


@dataclass(frozen=True)
class Costs:
    """Of all outputs together.

    Attributes:
        weights: the numbers that a prediction reads, with the factors of pending observations.
        kernel_seconds: what one point spends on kernel units.
        waves: the kernel nodes that a draw needs random features for.
        support: the most points, besides those asked for, at which a draw is evaluated.
        hands_over: whether points outside the bounds need a graph of their own.
        few_points: up to so many take the graph that one point does.
        draw_bytes: the most that its latest draws keep.
    """

    outputs: int
    weights: int
    other_numbers: int
    kernel_seconds: float
    waves: int
    support: int
    hands_over: bool

    few_points = FEW_POINTS
    draw_bytes = KEPT_BYTES

    @classmethod
    def of(cls, model: Distillation, observations: Observations) -> Self:
        k, costs = len(observations) - model.distilled, [one.cost for one in model.students]
        students = [student.posterior for student in model.students]
        nodes = model.kernel_nodes
        node_seconds = _KERNEL_SECONDS + _DIMENSION_SECONDS * len(model.box.inputs)
        units = (count * (one.kernel_units + k) for count, one in zip(nodes, costs, strict=True))
        return cls(
            outputs=len(model.output_names),
            weights=sum(one.numbers for one in costs)
            + sum(k * (k + one.footprint) for one in students),
            other_numbers=numbers_in((model.shared or model.teachers, observations)),
            kernel_seconds=node_seconds * sum(units),
            waves=sum(nodes) * len(model.output_names) // len(students),
            support=k + max(one.size for one in students),
            hands_over=any(one.hands_over for one in students),
        )

    @property
    def model_bytes(self) -> int:
        return _FLOAT_BYTES * (self.weights + self.other_numbers)

    @property
    def graph_bytes(self) -> int:
        """For each graph that has been run."""
        return _SESSION_BYTES + _FLOAT_BYTES * self.weights

    def predicting(
        self, shape: Sequence[int], *, gradient: bool = False, covariance: bool = False
    ) -> float:
        """Seconds for `... x N` points."""
        points = math.prod(shape)
        seconds = _WEIGHT_SECONDS * self.weights * (points + _FETCH_POINTS)
        seconds += self.kernel_seconds * points
        seconds *= (_GRADIENT_FACTOR if gradient else 1) + covariance
        pairs = covariance * self.outputs * points * shape[-1]
        return seconds + pairs * (_PAIR_SECONDS + _WEIGHT_SECONDS * shape[-1])

    def drawing(self, shape: Sequence[int], count: int) -> float:
        """Seconds for `count` draws at `... x N` points."""
        points = math.prod(shape) + self.support + _SPECTRUM_POINTS
        return 2 * self.predicting(shape) + count * self.waves * points * FEATURES * _WAVE_SECONDS
