"""A re-distillation that is checked and ready to run."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from distill.data.bounds import complete_bounds, parse_bounds
from distill.errors import InvalidInput, UnsupportedModel
from distill.options import Options
from distill.pipeline.distillation import Distillation
from distill.pipeline.ledger import Ids
from distill.pipeline.observations import Observations
from distill.pipeline.task import require_consistent, require_trainable
from distill.posterior.units import Units
from distill.records import brief
from distill.teachers.exact import ExactTeacher
from distill.teachers.review import FEWEST_ROWS_TO_FIT

# Of the rows since the last fit. All fits together then take a few times as long as the last.
_GROWTH = 1.25


@dataclass(frozen=True)
class Revision:
    """`model` has the new bounds and has forgotten its rows. Its students are still the old."""

    model: Distillation
    options: Options
    refit: bool
    same_bounds: bool
    notes: tuple[str, ...]


def revise(
    model: Distillation,
    observations: Observations,
    *,
    refit: bool,
    forget: Any,
    bounds: Any,
    options: Mapping[str, Any],
) -> Revision:
    """Refuse everything that can be known to be wrong before any training."""
    model.teachers[0].require_present()
    updated, units, ledger = _options(model, options), _units(model.units, bounds), model.ledger
    if refit and not model.keeps_rows:
        raise UnsupportedModel(
            "refit: a sparse, grouped or variational teacher does not keep its training rows, so "
            "its hyperparameters cannot be fitted again; distil the whole dataset anew"
        )
    ids, notes = _known(forget, model, observations), []
    fitted = observations[: ledger.fitted]
    if model.keeps_rows and not refit:
        # A model that began without rows has no hyperparameters to keep. Nor is it any use to
        # forget a mistake and keep a fit that was made for its sake.
        unfitted = not ledger.table and any(one.fitted is False for one in model.reports)
        for_a_mistake = np.isin(ledger.of(fitted)[fitted.surprising > 0], ids).any()
        refit = unfitted or bool(updated.auto_refit and for_a_mistake)
        shaped_the_fit = (ids < ledger.table).any() or np.isin(ids, ledger.of(fitted)).any()
        if shaped_the_fit and not refit and any(one.fitted for one in model.reports):
            notes.append(
                "the hyperparameters were fitted with rows that are now forgotten; if those were "
                "mistakes, distil again with refit"
            )
    revised = replace(_without(model, observations, ids), units=units)
    same_bounds = np.array_equal(units.bounds, model.units.bounds)
    return Revision(revised, updated, refit, same_bounds, tuple(notes))


def is_refit_due(model: Distillation, observations: Observations) -> bool:
    ledger = model.ledger
    rows, then = ledger.table + len(observations), ledger.table + ledger.fitted
    if rows < FEWEST_ROWS_TO_FIT or rows <= then or not model.keeps_rows:
        return False
    since = ledger.of(observations)[ledger.fitted :]
    return rows >= _GROWTH * then or bool(np.isin(ledger.surprising(observations), since).any())


def _options(model: Distillation, changes: Mapping[str, Any]) -> Options:
    if "kernel" in changes:
        raise InvalidInput("options.kernel: a model keeps its kernel; train a new one instead")
    updated = model.options.updated(changes).settled(bool(model.options.auto_refit))
    if updated.shared_kernel != model.options.shared_kernel:
        raise InvalidInput("options.shared_kernel: is fixed for a model; train a new one instead")
    require_consistent(updated)
    require_trainable(updated, model.teachers)
    return updated


def _units(units: Units, bounds: Any) -> Units:
    """What is not stated stays."""
    stated = parse_bounds(bounds, units.inputs)
    stated = np.where(np.isnan(stated), units.bounds, stated)
    return replace(units, bounds=complete_bounds(stated, units.inputs, units.bounds.T))


def _known(forget: Any, model: Distillation, observations: Observations) -> Ids:
    """Those that are not forgotten already."""
    forget = forget.tolist() if hasattr(forget, "tolist") else forget
    given = list(forget) if isinstance(forget, list | tuple | set | range) else [forget]
    ledger = model.ledger
    known = set(np.concatenate([*ledger.ids, ledger.of(observations), ledger.forgotten]).tolist())
    for one in given if forget is not None else ():
        if not isinstance(one, Integral) or isinstance(one, bool):
            raise InvalidInput(f"forget: expected the ids of rows, got {brief(one)}")
        if one not in known and not model.keeps_rows and 0 <= int(one) < ledger.table:
            raise UnsupportedModel(
                f"forget: row {one} is of the first table, which a sparse or grouped teacher does "
                "not keep; correct the table, and distil it anew"
            )
        if one not in known:
            message = f"forget: no row has the id {brief(one)}; `rows` lists them"
            raise InvalidInput(message, code="unknown_row")
    return np.setdiff1d(np.array([] if forget is None else given, np.int64), ledger.forgotten)


def _without(model: Distillation, observations: Observations, ids: Ids) -> Distillation:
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
        if not (kept[0].any() or len(ledger.remembered(observations).of_output(0))):
            raise InvalidInput("forget: a model with shared_kernel must keep a row")
        shared = model.shared.keeping(kept[0])
        return replace(model, ledger=ledger, shared=shared, teachers=shared.outputs)
    teachers = list(model.teachers)
    for i, (teacher, report) in enumerate(zip(teachers, model.reports, strict=True)):
        if isinstance(teacher, ExactTeacher) and teacher.rows:
            later = ~np.isin(observed[before.of_output(i, report.outliers)], ids)
            teachers[i] = teacher.keeping(kept[i], later)
    return replace(model, ledger=ledger, teachers=tuple(teachers))
