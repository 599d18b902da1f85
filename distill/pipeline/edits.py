"""Changes a model's rows and domain ahead of a re-distillation. Its students are left alone."""

from dataclasses import replace

import numpy as np

from distill.backends.ops import Floats
from distill.data.inputs import Inputs
from distill.domain.bounds import complete_bounds, far_outside, range_of
from distill.domain.domain import Domain
from distill.errors import InvalidInput
from distill.pipeline.constraining import widened, with_relations, with_rounding
from distill.pipeline.distillation import Distillation
from distill.pipeline.listing import first_table
from distill.pipeline.observations import Observations
from distill.pipeline.output_group import OutputGroup
from distill.pipeline.row_index import Ids
from distill.teachers.diagnostics import FEWEST_ROWS_TO_FIT


def forget_rows(model: Distillation, observations: Observations, ids: Ids) -> Distillation:
    """Drop these rows from the teachers, and from the bounds that they gave."""
    if not len(ids):
        return model
    index = replace(model.row_index, forgotten=np.union1d(model.row_index.forgotten, ids))
    groups = tuple(_without_rows(group, model, observations, ids) for group in model.groups)
    is_empty = not len(groups[0].row_ids) and not len(index.trusted(observations))
    if is_empty and len(groups[0].columns) > 1:
        raise InvalidInput("forget: a model with shared_kernel must keep a row")
    origin, kept = model.origin, ~np.isin(model.origin.failed_ids, ids)
    origin = replace(origin, failed_ids=origin.failed_ids[kept], failed_x=origin.failed_x[kept])
    edited = replace(model, groups=groups, row_index=index, origin=origin)
    if (ids >= index.first_table_size).all() or not model.keeps_rows:
        return edited
    return _shrink_bounds(stop_searching_margin(edited), observations)


def move_bounds(model: Distillation, stated: Floats) -> Distillation:
    """Move the ends of the bounds that are not NaN in `stated`. They count as stated from now."""
    domain = model.domain
    bounds = np.where(np.isnan(stated), domain.bounds, stated)
    bounds = complete_bounds(bounds, domain.inputs, domain.bounds.T)
    return _with_bounds(
        model, bounds, np.where(np.isnan(stated), model.origin.unstated_ends, np.nan)
    )


def follow_constraints(
    model: Distillation, observations: Observations, *, refit: bool
) -> Distillation:
    """Bring the linear constraints up to date with the rows.

    A refit looks for relations again, which a forgotten row may have hidden. It looks in the first
    table only, since an optimizer's own suggestions may well lie on a line.
    """
    domain, index = model.domain, model.row_index
    if refit and model.origin.finds_relations:
        domain = with_relations(domain, first_table(model)[1].x)
    seen = index.trusted(observations)
    confirmed = np.isin(index.ids(seen), index.confirmed)
    domain = widened(with_rounding(domain, seen.x), seen.x, confirmed)
    return model if domain is model.domain else replace(model, domain=domain)


def with_log_inputs(
    domain: Domain, logs: list[int], unstated_ends: Floats, *, chosen: bool
) -> Domain:
    """Take the logarithms of these inputs alone, as `chosen` by the fit or else by the user."""
    if chosen and logs == domain.inputs.logs:
        return domain
    inputs = Inputs(
        tuple(
            item.model_copy(update={"log": i in logs, "chose_log": chosen and i in logs})
            for i, item in enumerate(domain.inputs.items)
        )
    )
    is_changed = np.isin(range(len(inputs)), np.setxor1d(logs, domain.inputs.logs))
    follows = is_changed[:, None] & ~np.isnan(unstated_ends)
    reach = np.where(follows, unstated_ends, domain.bounds)
    bounds = complete_bounds(np.where(follows, np.nan, domain.bounds), inputs, reach.T)
    return replace(domain, inputs=inputs, bounds=bounds)


def stop_searching_margin(model: Distillation) -> Distillation:
    return replace(model, origin=replace(model.origin, searches_margin=False))


def _without_rows(
    group: OutputGroup, model: Distillation, observations: Observations, ids: Ids
) -> OutputGroup:
    if not group.refittable:
        return group
    # The teacher's cross-validation also covers the observations that it was last fitted to.
    seen = model.row_index.in_use(observations).positions(group.columns)
    if group.fit.outliers and not group.fits_likelihood:
        seen = np.setdiff1d(seen, group.fit.outliers.observations).astype(np.intp)
    kept = ~np.isin(group.row_ids, ids)
    kept_later = ~np.isin(model.row_index.ids(observations)[seen], ids)
    teacher = group.refittable.select_rows(kept, kept_later)
    return replace(group, teacher=teacher, row_ids=group.row_ids[kept])


def _shrink_bounds(model: Distillation, observations: Observations) -> Distillation:
    """Move the unstated ends in to the rows that are left.

    The bounds themselves move only where a mistaken row had stretched them. Elsewhere, a point that
    was in the domain stays so.
    """
    inputs, old_bounds = model.domain.inputs, model.domain.bounds
    ends = model.origin.unstated_ends
    x = np.vstack([first_table(model)[1].x, model.row_index.trusted(observations).x])
    if len(x) < FEWEST_ROWS_TO_FIT:
        return model
    reach, unstated = range_of(x), ~np.isnan(ends)
    old = np.where(unstated, ends, reach)
    stretched = far_outside(inputs.transform(old.T), inputs.transform(reach.T).T)
    default = complete_bounds(np.full(ends.shape, np.nan), inputs, x)
    bounds = np.where(unstated & stretched.T.any(axis=1, keepdims=True), default, old_bounds)
    bounds = np.where(bounds[:, :1] <= bounds[:, 1:], bounds, old_bounds)
    return _with_bounds(model, bounds, np.where(unstated, reach, np.nan))


def _with_bounds(model: Distillation, bounds: Floats, unstated_ends: Floats) -> Distillation:
    origin = replace(model.origin, unstated_ends=unstated_ends)
    return replace(model, domain=replace(model.domain, bounds=bounds), origin=origin)
