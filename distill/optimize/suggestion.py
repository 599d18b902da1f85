"""The answer of `Model.suggest`."""

from dataclasses import dataclass

from distill.backends.ops import Floats
from distill.data.inputs import Inputs, Level


@dataclass(slots=True, eq=False)
class Suggestion:
    """Points to measure, the most promising first, and what the model predicts there now.

    Attributes:
        x: the points, ready for `predict` and `observe`.
        mean, variance: count x p, without the noise.
        feasibility: for each point, the probability that the run does not fail and that every
            constraint holds.
        warnings: which points are of little use, since nothing better was left.
    """

    x: list[dict[str, Level]]
    mean: Floats
    variance: Floats
    feasibility: Floats
    warnings: tuple[str, ...] = ()


def named_points(inputs: Inputs, x: Floats) -> list[dict[str, Level]]:
    """Turn encoded points into `{input: value}`, with whole numbers as integers."""
    return [
        {
            item.name: int(value) if item.integer and float(value).is_integer() else value
            for item, value in zip(inputs.items, row, strict=True)
        }
        for row in inputs.decode(x)
    ]
