"""Drafts to finished specs, each with a check that it is shown to reproduce."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from distill.backends.ops import Floats
from distill.data.inputs import default_names
from distill.errors import InvalidInput, TooLarge, TrainingFailed, UnsupportedModel
from distill.gp.prior import InputScaling, OutputScaling
from distill.interop.drafts import Draft, categorical_columns, leaves, points_of
from distill.interop.source import Source
from distill.teachers.check import Check
from distill.teachers.process import ProcessTeacher
from distill.teachers.spec import CHECK_TOLERANCE, LOOSEST_CHECK_TOLERANCE, parse_spec

# How far each check point lies from a training input, as a share of the inputs' ranges.
_DISTANCES = np.geomspace(1e-4, 10, 48)[:, None]
# A factor that changes every rounding error and, in exact arithmetic, next to nothing.
_NUDGE = 1 + 2.0**-50
# The check is repeated on other machines, whose rounding errors are not the ones seen here.
_HEADROOM = 10


def checked_specs(sources: Sequence[Source]) -> dict[str, Any] | list[dict[str, Any]]:
    """Plain JSON: one spec, or a list of them if there are several outputs."""
    drafts = [draft for source in sources for draft in source.drafts]
    shared = _categories(drafts)
    specs = [_plain(_versioned(draft) | shared) for draft in drafts]
    result = specs[0] if len(specs) == 1 else specs
    try:
        parsed = parse_spec(result, "spec")
    except TooLarge:
        raise
    except InvalidInput as error:
        raise UnsupportedModel(f"a spec cannot express this model: {error}") from None
    answers = [answer for source in sources for answer in _answers(source)]
    for spec, teacher, (check, nudged) in zip(specs, parsed.teachers, answers, strict=True):
        tolerance = _tolerance(
            teacher.lean(), replace(check, x=parsed.inputs.encode(check.x)), nudged
        )
        spec["check"] = _plain(asdict(replace(check, tolerance=tolerance)))
    return result


def _versioned(draft: Draft) -> Draft:
    """In the oldest version that can say it all, so that older services read it where they can."""
    return {"spec_version": 2 if "fitted_noise_variance" in draft else 1} | draft


def _categories(drafts: Sequence[Draft]) -> Draft:
    """The `categories` field: the codes that categorical kernels have seen, if any."""
    codes: dict[int, set[float]] = {}
    for draft in drafts:
        for i in categorical_columns(draft):
            codes.setdefault(i, set()).update(points_of(draft)[:, i].tolist())
    for leaf in (leaf for draft in drafts for leaf in leaves(draft["kernel"])):
        if leaf["type"] != "categorical" and (both := sorted(codes.keys() & leaf.get("dims", ()))):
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


def _answers(source: Source) -> list[tuple[Check, Check]]:
    """For each output, the source's answers at the check points, and at those points nudged."""
    data = np.concatenate([points_of(draft) for draft in source.drafts])
    coded = sorted(set().union(*map(categorical_columns, source.drafts)))
    random = np.random.default_rng(0)
    x = random.choice(data, len(_DISTANCES))
    unit = np.abs(source.drafts[0].get("input_scaling", {}).get("scale", 1.0))
    ranges = np.where(np.ptp(data, axis=0) > 0, np.ptp(data, axis=0), unit)
    x += _DISTANCES * ranges * random.standard_normal(x.shape)
    nudged = x * _NUDGE
    for i in coded:
        x[:, i] = nudged[:, i] = random.choice(data[:, i], len(x))
    try:
        moments = np.array(source.moments(np.concatenate([x, nudged])))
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
            Check(x, mean[: len(x)], variance[: len(x)], CHECK_TOLERANCE),
            Check(nudged, mean[len(x) :], variance[len(x) :], CHECK_TOLERANCE),
        )
        for mean, variance in moments.transpose(2, 0, 1)
    ]


def _tolerance(teacher: ProcessTeacher, check: Check, nudged: Check) -> float:
    """The tolerance at which `teacher` passes `check`: the default, unless rounding explains more.

    A nearly singular kernel matrix makes every solver's answers noisy. Nudging the source's points
    and the teacher's scaling shows how noisy, and a misread model is off by far more than that.
    """
    prior = check.scale(teacher.prior)
    if not prior.all():
        raise UnsupportedModel("the kernel's variance is 0, so there is no function to distil")

    def gap(a: tuple[Floats, Floats], b: tuple[Floats, Floats]) -> float:
        return float(max(np.max(abs(a[0] - b[0]) / prior**0.5), np.max(abs(a[1] - b[1]) / prior)))

    twin = _nudged(teacher).moments(check.x)
    ours, theirs = teacher.moments(check.x), (check.mean, check.variance)
    error = gap(ours, theirs)
    rounding = max(gap(ours, twin), gap(theirs, (nudged.mean, nudged.variance)))
    tolerance, cause = CHECK_TOLERANCE, "It does something that a spec cannot express"
    if error <= _HEADROOM**2 * rounding:
        needed = _HEADROOM * max(error, rounding)
        tolerance = min(max(needed, CHECK_TOLERANCE), LOOSEST_CHECK_TOLERANCE)
        cause = "Its kernel matrix is too close to singular; fit it with more noise"
    try:
        replace(check, tolerance=tolerance).require(teacher.prior, *ours)
    except TrainingFailed:
        raise UnsupportedModel(
            f"the model's own predictions differ from its spec's by {error:.2g} of the prior's "
            f"scale, where {tolerance:.2g} is allowed. {cause}"
        ) from None
    return tolerance


def _nudged(teacher: ProcessTeacher) -> ProcessTeacher:
    inputs, output = teacher.prior.input_scaling, teacher.prior.output_scaling
    update = {
        "input_scaling": InputScaling(
            shift=inputs.shift, scale=tuple(scale * _NUDGE for scale in inputs.scale)
        ),
        "output_scaling": OutputScaling(shift=output.shift, scale=output.scale * _NUDGE),
    }
    return replace(teacher, prior=teacher.prior.model_copy(update=update))


def _plain(value: Any) -> Any:
    """`value` in JSON's own types."""
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value
