"""Finds the best measured rows."""

from distill.optimize.problem import Goal
from distill.pipeline.state import ModelState


def best_rows(goal: Goal, state: ModelState) -> list[int]:
    raise NotImplementedError
