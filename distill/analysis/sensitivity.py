"""Sobol indices of a model's outputs."""

from collections.abc import Mapping
from typing import Any

from distill.backends.ops import Floats
from distill.pipeline.state import ModelState


def sensitivity(
    state: ModelState, *, distributions: Mapping[str, Any] | None, seed: int
) -> dict[str, Floats]:
    raise NotImplementedError
