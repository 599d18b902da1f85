"""Gives each output of a dataset its likelihood, from its marks and from any bounds on it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from distill.data.inputs import Input, Inputs
from distill.domain.bounds import parse_bounds
from distill.errors import InvalidInput
from distill.likelihoods.bernoulli import Bernoulli
from distill.likelihoods.bounded import Bounded
from distill.likelihoods.log_normal import LogNormal
from distill.likelihoods.outputs import AnyLikelihood, Likelihoods
from distill.records import brief


def split_bounds(given: Any, inputs: Inputs, outputs: Sequence[str]) -> tuple[Any, dict[str, Any]]:
    """Return the bounds of the inputs, and those of the outputs by name."""
    if not isinstance(given, Mapping):
        return given, {}
    own = {k: v for k, v in given.items() if k in outputs and k not in inputs.names}
    return {k: v for k, v in given.items() if k not in own}, own


def with_bounds(
    likelihoods: Likelihoods, names: Sequence[str], bounds: Mapping[str, Any]
) -> Likelihoods:
    """Bound the named outputs. An end that is not stated stays as it was."""
    return Likelihoods(
        _bounded(likelihood, name, bounds[name]) if name in bounds else likelihood
        for name, likelihood in zip(names, likelihoods, strict=True)
    )


def _bounded(likelihood: AnyLikelihood, name: str, given: Any) -> AnyLikelihood:
    ends = parse_bounds({name: given}, Inputs((Input(name=name),)))[0]
    if isinstance(likelihood, Bounded):
        ends = np.where(np.isnan(ends), np.array([likelihood.low, likelihood.high], float), ends)
    low, high = (None if np.isnan(end) else float(end) for end in ends)
    where = f"bounds[{brief(name)}]"
    if ends[0] >= ends[1]:
        raise InvalidInput(f"{where}: low ({low:g}) must be below high ({high:g})")
    if isinstance(likelihood, Bernoulli) and not (ends[0] > 0 or ends[1] < 1):
        return likelihood
    is_logged = isinstance(likelihood, LogNormal) and not likelihood.chosen
    if np.isnan(ends).all() or (is_logged and high is None and ends[0] <= 0):
        return likelihood
    if is_logged or isinstance(likelihood, Bernoulli):
        kind = "is listed in `log`" if is_logged else "is pass/fail"
        raise InvalidInput(f"{where}: the output {kind}, so it cannot also be bounded")
    if isinstance(likelihood, Bounded) and (low, high) == (likelihood.low, likelihood.high):
        return likelihood
    return Bounded(low=low, high=high)
