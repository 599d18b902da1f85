"""The answer of `Model.suggest`."""

from dataclasses import dataclass

from distill.backends.ops import Floats
from distill.data.inputs import Inputs, Level


@dataclass(slots=True, eq=False)
class Suggestion:
    """Points to measure, the most promising first, and what the model predicts there now."""

    x: list[dict[str, Level]]  # Ready for `predict` and `observe`.
    mean: Floats  # count x p
    variance: Floats  # count x p, latent
    feasibility: Floats  # count: the probability that every constraint holds


def named_points(inputs: Inputs, x: Floats) -> list[dict[str, Level]]:
    return [
        {
            item.name: int(value) if item.integer and float(value).is_integer() else value
            for item, value in zip(inputs.items, row, strict=True)
        }
        for row in inputs.decode(x)
    ]
