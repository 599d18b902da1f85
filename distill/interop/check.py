"""Finishes drafts as specs, and verifies that each reproduces its source model's predictions."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any, cast

import numpy as np

from distill.backends.ops import Floats
from distill.backends.threads import threads_for
from distill.data.inputs import Inputs, default_names
from distill.data.numbers import LARGEST
from distill.errors import InvalidInput, TooLarge, TrainingFailed, UnsupportedModel
from distill.interop.drafts import (
    LOG_INPUTS,
    LOG_OUTPUT,
    READ_LEVELS,
    Draft,
    categorical_columns,
    leaves,
    points_of,
)
from distill.interop.source import SourceModel
from distill.teachers.check import Check
from distill.teachers.gp import NUDGE, GPTeacher
from distill.teachers.spec import LOOSEST_CHECK_TOLERANCE, SPEC_VERSION, parse_spec

# Each check point lies one of these distances from a training input, as a share of the inputs'
# ranges.
_DISTANCES = np.geomspace(1e-4, 10, 48)[:, None]
# The tolerance is this many times the rounding error seen here, because the check is repeated on
# other machines, which round differently.
_HEADROOM = 10
_LARGEST_LOG = math.log(LARGEST) - 1


@contextmanager
def suggest_from_posterior() -> Iterator[None]:
    """Add to every `UnsupportedModel` from a converter that `from_posterior` can be tried."""
    try:
        yield
    except UnsupportedModel as error:
        raise UnsupportedModel(
            f"{error}. from_posterior distils any model that gives a mean and a covariance"
        ) from error.__cause__


def checked_specs(sources: Sequence[SourceModel]) -> dict[str, Any] | list[dict[str, Any]]:
    """Return the verified spec as plain JSON, or a list of specs if there are several outputs.

    Each spec gets a `check` with its source model's predictions. Raises `UnsupportedModel` if a
    spec does not reproduce them.
    """
    specs, inputs, teachers = _parse_drafts(sources)
    with threads_for(max(teacher.size for teacher in teachers)):
        answers = [answer for source in sources for answer in _source_predictions(source)]
        for spec, teacher, (check, nudged) in zip(specs, teachers, answers, strict=True):
            transformed = replace(check, x=inputs.transform(inputs.encode(check.x)))
            tolerance = _passing_tolerance(replace(teacher), transformed, nudged)
            spec["check"] = _to_builtin(asdict(replace(check, tolerance=tolerance)))
    return specs[0] if len(specs) == 1 else specs


def closest_source(sources: Sequence[SourceModel]) -> SourceModel:
    """Of several ways to express one output, return the one that best matches the source model.

    The mean and the standard deviation are compared, relative to the source's standard deviation.
    """
    ((check, _),) = _source_predictions(sources[0])
    std = np.sqrt(np.maximum(check.variance, 0))

    def error(source: SourceModel) -> float:
        _, _, (teacher,) = _parse_drafts([source])
        mean, variance = teacher.moments(check.x)
        gaps = np.abs(mean - check.mean) + np.abs(np.sqrt(variance) - std)
        return float(np.max(gaps / (std + np.median(std) + np.finfo(float).tiny)))

    with threads_for(len(points_of(sources[0].drafts[0]))):
        return min(sources, key=error)


def _parse_drafts(
    sources: Sequence[SourceModel],
) -> tuple[list[Draft], Inputs, Sequence[GPTeacher]]:
    """Return the sources' specs without checks, the inputs, and the teacher of each spec."""
    drafts = [draft for source in sources for draft in source.drafts]
    shared = _categories(drafts)
    names = default_names(len(drafts), "y")
    specs = [
        _to_builtin(_to_spec(draft, name) | shared)
        for draft, name in zip(drafts, names, strict=True)
    ]
    try:
        parsed = parse_spec(specs[0] if len(specs) == 1 else specs, "spec")
    except TooLarge:
        raise
    except InvalidInput as error:
        raise UnsupportedModel(f"a spec cannot express this model: {error}") from None
    return specs, parsed.inputs, cast("Sequence[GPTeacher]", parsed.teachers)


def _to_spec(draft: Draft, output_name: str) -> Draft:
    """Replace the keys that only a draft has by a spec's `log`, and add the spec's version."""
    log = [*draft.get("log", ()), *(f"x{i}" for i in draft.get(LOG_INPUTS, ()))]
    if draft.get(LOG_OUTPUT):
        log.append(output_name)
    replaced = ("log", "integer", LOG_INPUTS, LOG_OUTPUT)
    spec = {key: value for key, value in draft.items() if key not in replaced}
    if log:
        spec["log"] = log
    if draft.get("integer"):
        spec["integer"] = draft["integer"]
    return {"spec_version": SPEC_VERSION} | spec


def _categories(drafts: Sequence[Draft]) -> Draft:
    """Return the specs' `categories` field, if any kernel is categorical.

    The levels of an input are the codes that occur in the training data.
    """
    codes: dict[int, set[float]] = {}
    for draft in drafts:
        for i in categorical_columns(draft):
            codes.setdefault(i, set()).update(points_of(draft)[:, i].tolist())
    for leaf in (leaf for draft in drafts for leaf in leaves(draft["kernel"])):
        if leaf["type"] not in READ_LEVELS and (
            both := sorted(codes.keys() & leaf.get("dims", ()))
        ):
            raise UnsupportedModel(
                f"CategoricalKernel: reads the inputs {both}, which another kernel reads as "
                "numbers. In a spec, an input is either categorical or numeric"
            )
    names = default_names(max(codes, default=0) + 1)
    levels = {
        names[i]: [int(code) if code.is_integer() else code for code in sorted(seen)]
        for i, seen in sorted(codes.items())
    }
    return {"categories": levels} if levels else {}


def _check_points(source: SourceModel) -> tuple[Floats, Floats]:
    """Return the check points, and a copy of them that is perturbed at the level of rounding.

    They range from very near the training inputs to far beyond them.
    """
    data = np.concatenate([points_of(draft) for draft in source.drafts], dtype=np.float64)
    categorical = sorted(set().union(*map(categorical_columns, source.drafts)))
    logs = list(source.drafts[0].get(LOG_INPUTS, ()))
    data[:, logs] = np.log(data[:, logs])
    random = np.random.default_rng(0)
    x = random.choice(data, len(_DISTANCES))
    unit = np.abs(source.drafts[0].get("input_scaling", {}).get("scale", 1.0))
    ranges = np.where(np.ptp(data, axis=0) > 0, np.ptp(data, axis=0), unit)
    x += _DISTANCES * ranges * random.standard_normal(x.shape)
    x[:, logs] = np.exp(x[:, logs].clip(-_LARGEST_LOG, _LARGEST_LOG))
    nudged = x * NUDGE
    for i in categorical:
        x[:, i] = nudged[:, i] = random.choice(data[:, i], len(x))
    return x, nudged


def _source_predictions(source: SourceModel) -> list[tuple[Check, Check]]:
    """Return for each output the source's predictions at the check points and at their copy."""
    if source.points is None:
        x, nudged = _check_points(source)
    else:
        x = nudged = source.points
    try:
        if source.points is None:
            moments = np.array(source.moments(np.concatenate([x, nudged])))
        else:
            moments = np.tile(source.moments(x), (1, 2, 1))
    except MemoryError:
        raise
    except Exception as error:
        raise UnsupportedModel(
            f"the model's own prediction fails, so a spec cannot be checked against it: {error!r}"
        ) from error
    if moments.shape != (2, 2 * len(x), len(source.drafts)) or not np.isfinite(moments).all():
        raise UnsupportedModel(
            f"the model does not predict a finite mean and variance for each of the "
            f"{len(source.drafts)} outputs that its training data has"
        )
    return [
        (
            Check(x, mean[: len(x)], variance[: len(x)], source.tolerance),
            Check(nudged, mean[len(x) :], variance[len(x) :], source.tolerance),
        )
        for mean, variance in moments.transpose(2, 0, 1)
    ]


def _passing_tolerance(teacher: GPTeacher, check: Check, nudged: Check) -> float:
    """Return the tolerance at which `teacher` passes `check`, or raise if it does not pass.

    The default tolerance is widened only if rounding explains the error. A nearly singular kernel
    matrix makes every solver's answers noisy. Perturbing the source's points and the teacher's
    scaling measures that noise, and a misread model is off by far more.
    """
    prior = check.scale(teacher.prior)
    if not prior.all():
        raise UnsupportedModel("the kernel's variance is 0, so there is no function to distil")

    def gap(a: tuple[Floats, Floats], b: tuple[Floats, Floats]) -> float:
        return float(max(np.max(abs(a[0] - b[0]) / prior**0.5), np.max(abs(a[1] - b[1]) / prior)))

    perturbed = teacher.nudged().moments(check.x)
    ours = teacher.moments(check.x)
    theirs = (check.mean, check.variance)
    error = gap(ours, theirs)
    rounding = max(gap(ours, perturbed), gap(theirs, (nudged.mean, nudged.variance)))
    tolerance = check.tolerance
    cause = "It does something that a spec cannot express"
    if error <= _HEADROOM**2 * rounding:
        needed = _HEADROOM * max(error, rounding)
        tolerance = min(max(needed, tolerance), LOOSEST_CHECK_TOLERANCE)
        cause = "Its kernel matrix is too close to singular; fit it with more noise"
    try:
        teacher.checked_by(replace(check, tolerance=tolerance))
    except TrainingFailed:
        raise UnsupportedModel(
            f"the model's own predictions differ from its spec's by {error:.2g} of the prior's "
            f"scale, where {tolerance:.2g} is allowed. {cause}"
        ) from None
    return tolerance


def _to_builtin(value: Any) -> Any:
    """Return `value` with its arrays and NumPy numbers converted to JSON's own types."""
    if isinstance(value, dict):
        return {name: _to_builtin(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_to_builtin(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value
