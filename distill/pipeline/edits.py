"""Changes a model's rows and bounds ahead of a re-distillation. Its students are left alone."""

from dataclasses import replace

import numpy as np

from distill.backends.ops import Floats
from distill.data.bounds import complete_bounds, far_outside, is_default_margin, range_of
from distill.errors import InvalidInput
from distill.pipeline.distillation import Distillation
from distill.pipeline.ledger import Ids
from distill.pipeline.listing import first_table
from distill.pipeline.observations import Observations
from distill.teachers.exact import ExactTeacher
from distill.teachers.review import FEWEST_ROWS_TO_FIT


def without_rows(model: Distillation, observations: Observations, ids: Ids) -> Distillation:
    """Forget these rows: drop them from the teachers, and from the bounds that they gave."""
    if not len(ids):
        return model
    ledger, observed = model.ledger, model.ledger.of(observations)
    before, kept = ledger.remembered(observations), [~np.isin(own, ids) for own in ledger.ids]
    ledger = replace(
        ledger,
        ids=tuple(own[rows] for own, rows in zip(ledger.ids, kept, strict=True)),
        forgotten=np.union1d(ledger.forgotten, ids),
    )
    if model.shared:
        if not (kept[0].any() or len(ledger.trusted(observations))):
            raise InvalidInput("forget: a model with shared_kernel must keep a row")
        shared = model.shared.keeping(kept[0])
        edited = replace(model, ledger=ledger, shared=shared, teachers=shared.outputs)
    else:
        teachers = list(model.teachers)
        for i, (teacher, report) in enumerate(zip(teachers, model.reports, strict=True)):
            if isinstance(teacher, ExactTeacher) and teacher.rows:
                later = ~np.isin(observed[before.of_output(i, report.outliers)], ids)
                teachers[i] = teacher.keeping(kept[i], later)
        edited = replace(model, ledger=ledger, teachers=tuple(teachers))
    if (ids >= ledger.table).all():
        return edited
    return _drawn_in(replace(edited, origin=with_unstated_ends(model).origin), observations)


def with_bounds(model: Distillation, stated: Floats) -> Distillation:
    """Move the ends of the bounds that are not NaN in `stated`. They count as stated from now."""
    units, ends = model.units, model.origin.unstated_ends
    bounds = np.where(np.isnan(stated), units.bounds, stated)
    bounds = complete_bounds(bounds, units.inputs, units.bounds.T)
    return _bounded(
        model, bounds, None if ends is None else np.where(np.isnan(stated), ends, np.nan)
    )


def with_unstated_ends(model: Distillation) -> Distillation:
    """Work out which ends of the bounds came from the rows, if the model's file did not say."""
    if model.origin.unstated_ends is not None or not len(x := first_table(model)[1].x):
        return model
    bounds = model.units.bounds
    unstated = is_default_margin(bounds, model.units.inputs, x) & (bounds != range_of(x))
    return _bounded(model, bounds, np.where(unstated, range_of(x), np.nan))


def _drawn_in(model: Distillation, observations: Observations) -> Distillation:
    """Draw the unstated ends in to the rows that are left.

    The bounds themselves move only where a slip had stretched them. Elsewhere, a point that was
    in the domain stays so.
    """
    inputs, ends = model.units.inputs, model.origin.unstated_ends
    x = np.vstack([first_table(model)[1].x, model.ledger.trusted(observations).x])
    if ends is None or len(x) < FEWEST_ROWS_TO_FIT:
        return model
    reach, unstated = range_of(x), ~np.isnan(ends)
    old = np.where(unstated, ends, reach)
    stretched = far_outside(inputs.logged(old.T), inputs.logged(reach.T).T)
    default = complete_bounds(np.full(ends.shape, np.nan), inputs, x)
    bounds = np.where(
        unstated & stretched.T.any(axis=1, keepdims=True), default, model.units.bounds
    )
    bounds = np.where(bounds[:, :1] <= bounds[:, 1:], bounds, model.units.bounds)
    return _bounded(model, bounds, np.where(unstated, reach, np.nan))


def _bounded(model: Distillation, bounds: Floats, unstated_ends: Floats | None) -> Distillation:
    origin = replace(model.origin, unstated_ends=unstated_ends)
    return replace(model, units=replace(model.units, bounds=bounds), origin=origin)
