"""Puts the user's word in place of what a fit has chosen: the logarithms, and found relations."""

from dataclasses import replace
from typing import Any

import numpy as np

from distill.data.inputs import Inputs
from distill.data.marks import listed_names
from distill.domain.domain import Domain
from distill.errors import InvalidInput, UnsupportedModel
from distill.likelihoods.gaussian import Gaussian
from distill.likelihoods.log_normal import LogNormal
from distill.likelihoods.outputs import Likelihoods
from distill.pipeline.constraining import with_relations
from distill.pipeline.distillation import Distillation
from distill.pipeline.edits import with_log_inputs
from distill.pipeline.listing import all_rows, first_table
from distill.pipeline.observations import Observations
from distill.records import brief
from distill.teachers.exact import ExactTeacher


def release_logs(model: Distillation, log: Any) -> Distillation:
    """Make the present logarithms binding no more, and record who is to choose the next ones."""
    if not all(group.fits_likelihood for group in model.groups):
        raise UnsupportedModel(
            "log: can change later only if the model was fitted to a dataset, keeps its rows, and "
            "has no shared_kernel; distil the dataset anew"
        )
    items = (item.model_copy(update={"chose_log": item.log}) for item in model.domain.inputs.items)
    groups = tuple(
        replace(
            group,
            fit=group.fit.model_copy(update={"chooses_logs": is_auto(log)}),
            likelihoods=Likelihoods(
                one.model_copy(update={"chosen": True}) if isinstance(one, LogNormal) else one
                for one in group.likelihoods
            ),
        )
        for group in model.groups
    )
    return replace(model, domain=replace(model.domain, inputs=Inputs(tuple(items))), groups=groups)


def is_auto(log: Any) -> bool:
    return isinstance(log, str) and log == "auto"


def with_listed_logs(
    model: Distillation, observations: Observations, likelihoods: Likelihoods, log: Any
) -> tuple[Domain, Likelihoods]:
    """Return the domain and the likelihoods that take the logarithms of exactly these columns."""
    inputs, outputs = model.domain.inputs, model.output_names
    names = listed_names(log, (*inputs.names, *outputs), "log", "input or output")
    obstacles = _obstacles(model, all_rows(model, observations)[1], likelihoods)
    for name in names:
        if name in obstacles:
            raise InvalidInput(f"log: {brief(name)} {obstacles[name]}")
    listed = [name in names for name in outputs]
    for group, was, now in zip(model.groups, likelihoods.log_flags, listed, strict=True):
        if was != now and _has_noise_without_rows(model, group.columns.start, observations):
            raise InvalidInput(
                f"log: the stated noise of {brief(group.names[0])} cannot change its scale until a "
                "row has a noise of its own"
            )
    positions = [i for i, name in enumerate(inputs.names) if name in names]
    domain = with_log_inputs(model.domain, positions, model.origin.unstated_ends, chosen=False)
    return domain, Likelihoods(
        LogNormal() if is_log else one if one.is_censored else Gaussian()
        for one, is_log in zip(likelihoods, listed, strict=True)
    )


def may_take_logs(model: Distillation, rows: Observations) -> list[str]:
    """Return the inputs and outputs that `log` may list, given all of the model's `rows`."""
    obstacles = _obstacles(model, rows, model.likelihoods)
    names = (*model.domain.inputs.names, *model.output_names)
    return [name for name in names if name not in obstacles]


def _obstacles(model: Distillation, rows: Observations, likelihoods: Likelihoods) -> dict[str, str]:
    """Say of each column that can have no logarithm why that is."""
    found = {}
    ends = model.origin.unstated_ends
    lows = np.where(np.isnan(ends[:, 0]), model.domain.low, ends[:, 0])
    for item, values, low in zip(model.domain.inputs.items, rows.x.T, lows, strict=True):
        if item.levels or item.date:
            found[item.name] = "is categorical" if item.levels else "is a date"
        elif (values <= 0).any():
            found[item.name] = f"must be above 0, but a row has {values.min():g}"
        elif low <= 0:
            found[item.name] = f"must be above 0, but its lower bound is {low:g}"
    for name, values, likelihood in zip(model.output_names, rows.y.T, likelihoods, strict=True):
        if likelihood.is_censored:
            found[name] = "is bounded or pass/fail"
        elif (values <= 0).any():
            found[name] = f"must be above 0, but a row has {np.nanmin(values):g}"
    return found


def _has_noise_without_rows(model: Distillation, j: int, observations: Observations) -> bool:
    """Return whether output `j` has a stated noise that is known only on its present scale."""
    teacher = model.output_teachers[j]
    assert isinstance(teacher, ExactTeacher)
    rows = all_rows(model, model.row_index.in_use(observations))[1].rows(range(j, j + 1))
    is_stated = not teacher.fitted_noise and teacher.noise_variance > 0
    return is_stated and bool(np.isnan(rows.noise).all())


def set_relations(model: Distillation, relations: Any) -> Distillation:
    """Look for relations in the first table from now on, or drop those found and look no more."""
    if not isinstance(relations, bool | np.bool_):
        raise InvalidInput(f"relations: expected true or false, got {brief(relations)}")
    domain = model.domain
    if not relations:
        stated = tuple(one for one in domain.input_constraints if not one.found)
        domain = replace(domain, input_constraints=stated)
    elif model.keeps_rows:
        domain = with_relations(domain, first_table(model)[1].x)
    else:
        raise UnsupportedModel(
            "relations: this teacher keeps no rows in which to find them; distil the dataset anew"
        )
    origin = replace(model.origin, finds_relations=bool(relations))
    return replace(model, domain=domain, origin=origin)
