"""The variables of an FMU: their names, types and ranges, in the order of `unit.h`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Literal

import numpy as np

from distill.data.inputs import Input
from distill.exports.source import ExportSource
from distill.likelihoods.bernoulli import Bernoulli

# XML cannot hold most control characters at all, and FMI forbids tabs and line breaks in a name.
_FORBIDDEN = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ufffe\uffff]")
_LARGEST_INTEGER = 2**31 - 1  # An enumeration's values are C's `int`.


@dataclass(frozen=True)
class Variable:
    """One variable. Its value reference is its position among all.

    Attributes:
        attributes: those of its type's XML element, such as `start`, `min` and `max`.
        levels: for a categorical input, the number that stands for each level, by its name.
    """

    name: str
    description: str
    causality: Literal["input", "output", "independent"]
    type: Literal["Real", "Enumeration", "Boolean"] = "Real"
    attributes: dict[str, float] = field(default_factory=dict)
    levels: dict[str, float] = field(default_factory=dict)

    @property
    def is_continuous(self) -> bool:
        return self.type == "Real" and not self.levels


def variables(source: ExportSource) -> list[Variable]:
    """Return the inputs, means, stds, any noise variances, `in_domain` and the time."""
    items, likelihoods = source.inputs.items, source.likelihoods
    given = source.state.distillation.output_names
    # Importers put a column called "time" among the results, so no output may have that name.
    taken = {*source.inputs.names, "time"}
    names = [f"{name}_mean" if name in taken else name for name in given]
    start = _start(source)
    result = [_input(source, i, item, start[i]) for i, item in enumerate(items)]
    for name, own, likelihood in zip(names, given, likelihoods, strict=True):
        what = "The probability of" if isinstance(likelihood, Bernoulli) else "The mean of"
        result.append(Variable(name, f"{what} {own}", "output"))
    kinds = {"std": "The standard deviation of {}, without noise"}
    if likelihoods.noise_varies:
        kinds["noise_variance"] = "What noise adds to the variance of a measurement of {}"
    for suffix, text in kinds.items():
        for name in given:
            result.append(Variable(f"{name}_{suffix}", text.format(name), "output"))
    inside = "Whether the inputs lie where the model's fidelity was measured"
    result.append(Variable("in_domain", inside, "output", "Boolean"))
    result.append(Variable("time", "The time, on which no output depends", "independent"))
    distinct = _distinct([variable.name for variable in result])
    return [replace(variable, name=name) for variable, name in zip(result, distinct, strict=True)]


def as_xml_text(text: str) -> str:
    """Spell out the characters that an FMU's XML cannot hold, as Python's `repr` does."""
    return _FORBIDDEN.sub(lambda match: repr(match[0])[1:-1], text)


def _input(source: ExportSource, position: int, item: Input, start: float) -> Variable:
    if item.levels is None:
        low, high = source.domain.bounds[position].tolist()
        attributes = {"start": start, "min": low, "max": high}
        if high > low:
            attributes["nominal"] = max(abs(low), abs(high))
        description = "In days since 1970-01-01 UTC" if item.date else ""
        return Variable(item.name, description, "input", attributes=attributes)
    # A level has the same number as in the C file. The exact values come last in `codes`.
    by_index = {index: value for value, index in source.codes.get(position, {}).items()}
    numbers = [by_index.get(index, index) for index in range(len(item.levels))]
    levels = dict(zip(_distinct([str(level) for level in item.levels]), numbers, strict=True))
    if all(number % 1 == 0 and abs(number) <= _LARGEST_INTEGER for number in numbers):
        levels = {name: int(number) for name, number in levels.items()}
        return Variable(item.name, "", "input", "Enumeration", {"start": int(numbers[0])}, levels)
    attributes = {"start": numbers[0], "min": min(numbers), "max": max(numbers)}
    return Variable(item.name, f"One of {', '.join(levels)}", "input", "Real", attributes, levels)


def _start(source: ExportSource) -> list[float]:
    """Return the point of the domain that is nearest to the middle of the bounds."""
    domain = source.domain.transformed
    middle = domain.project(np.mean(domain.bounds, axis=1)[None])
    return list(source.domain.untransform(middle)[0].tolist())


def _distinct(names: Sequence[str]) -> list[str]:
    """Return valid names, none of them twice. The first of each that is valid stays as it is."""
    first = {name: i for i, name in reversed(list(enumerate(names))) if as_xml_text(name) == name}
    taken, result = set(first), []
    for i, name in enumerate(names):
        if first.get(name) != i:
            stem = as_xml_text(name)
            options = (f"{stem}_{n}" if n > 1 else stem for n in count(1))
            name = next(option for option in options if option not in taken)
            taken.add(name)
        result.append(name)
    return result
