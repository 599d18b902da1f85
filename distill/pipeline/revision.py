"""A re-distillation that is checked and ready to run."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from distill.data.bounds import parse_bounds
from distill.errors import InvalidInput, UnsupportedModel
from distill.options import Options
from distill.pipeline.distillation import Distillation
from distill.pipeline.edits import with_bounds, with_unstated_ends, without_rows
from distill.pipeline.ledger import Ids, Ledger
from distill.pipeline.observations import Observations
from distill.pipeline.task import require_consistent, require_trainable
from distill.records import brief
from distill.teachers.exact import ExactTeacher
from distill.teachers.review import FEWEST_ROWS_TO_FIT

# Of the rows since the last fit. All fits together then take a few times as long as the last.
_GROWTH = 1.25


@dataclass(frozen=True)
class Revision:
    """`model` has the new bounds and has forgotten its rows. Its students are still the old.

    Attributes:
        from_scratch: whether the refit must ignore the old hyperparameters, since a forgotten row
            shaped them.
        warm_start: whether training may start from the old students.
    """

    model: Distillation
    options: Options
    refit: bool
    from_scratch: bool
    warm_start: bool


def revise(
    model: Distillation,
    observations: Observations,
    *,
    refit: bool | None,
    forget: Any,
    confirm: Any,
    bounds: Any,
    options: Mapping[str, Any],
) -> Revision:
    """Apply the user's changes, and refuse all that can be known to be wrong before training."""
    model.teachers[0].require_present()
    updated, old = _options(model, options), model
    if refit and not model.keeps_rows:
        raise UnsupportedModel(
            "refit: a sparse, grouped or variational teacher does not keep its training rows, so "
            "its hyperparameters cannot be fitted again; distil the whole dataset anew"
        )
    forgotten = np.setdiff1d(_ids(forget, "forget", model, observations), model.ledger.forgotten)
    confirmed = _ids(confirm, "confirm", model, observations)
    model = without_rows(model, observations, forgotten)
    model = with_bounds(model, parse_bounds(bounds, model.units.inputs))
    ledger = _confirming(model, observations, confirmed)

    shaped = model.keeps_rows and _shaped_the_fit(forgotten, old, observations)
    readmitted = np.intersect1d(ledger.withheld, ledger.explained)
    if refit is False and len(readmitted):
        raise InvalidInput(
            f"refit: the last refit left out row {readmitted[0]}, so taking it in needs another"
        )
    if refit is None:
        refit = bool(len(readmitted)) or (shaped and _was_fitted_to_its_rows(old))
    elif not _was_fitted_to_its_rows(old):
        shaped = shaped and refit  # The user keeps hyperparameters that they gave.
    # A model that began without rows has no hyperparameters to keep.
    refit = refit or (not ledger.table and any(one.fitted is False for one in model.reports))
    shaped = shaped or ledger.fit_saw_forgotten
    ledger = replace(ledger, fit_saw_forgotten=shaped and not refit)
    if refit:
        ledger = replace(ledger, withheld=ledger.unconfirmed(observations))
        model = with_unstated_ends(model)

    # A student's weights and basis functions hold traces of every row that it has seen.
    unseen = np.isin(forgotten, ledger.of(observations)[model.distilled :]).all()
    warm_start = bool(unseen) and np.array_equal(model.units.bounds, old.units.bounds)
    return Revision(replace(model, ledger=ledger), updated, refit, shaped and refit, warm_start)


def is_refit_due(model: Distillation, observations: Observations) -> bool:
    ledger = model.ledger
    rows, then = ledger.table + len(observations), ledger.table + ledger.fitted
    if rows < FEWEST_ROWS_TO_FIT or rows <= then or not model.keeps_rows:
        return False
    if (model.guessing(observations[:0]) & ~model.guessing(observations)).any():
        return True  # An output that was measured late now has enough rows to be fitted.
    # A refit would leave a row far outside the bounds out, so that row is no reason for one.
    since = ledger.of(observations)[ledger.fitted :][observations.far[ledger.fitted :] == 0]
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


def _ids(given: Any, field: str, model: Distillation, observations: Observations) -> Ids:
    if given is None:
        return np.empty(0, np.int64)
    given = given.tolist() if hasattr(given, "tolist") else given
    ids = list(given) if isinstance(given, list | tuple | set | range) else [given]
    ledger = model.ledger
    known = set(np.concatenate([*ledger.ids, ledger.of(observations), ledger.forgotten]).tolist())
    for one in ids:
        if not isinstance(one, Integral) or isinstance(one, bool):
            raise InvalidInput(f"{field}: expected the ids of rows, got {brief(one)}")
        if one not in known and not model.keeps_rows and 0 <= int(one) < ledger.table:
            raise UnsupportedModel(
                f"{field}: row {one} is of the first table, which a sparse or grouped teacher does "
                "not keep; correct the table, and distil it anew"
            )
        if one not in known:
            message = f"{field}: no row has the id {brief(one)}; `rows` lists them"
            raise InvalidInput(message, code="unknown_row")
    return np.array(ids, np.int64)


def _confirming(model: Distillation, observations: Observations, ids: Ids) -> Ledger:
    """Accept these rows, and any row far outside the old bounds that the new bounds hold."""
    ledger, (low, high) = model.ledger, model.units.bounds.T
    if len(both := np.intersect1d(ids, ledger.forgotten)):
        raise InvalidInput(f"confirm: row {both[0]} is forgotten; observe it again instead")
    inside = ledger.of(observations)[((low <= observations.x) & (observations.x <= high)).all(1)]
    covered = np.intersect1d(inside, ledger.unconfirmed(observations))
    return replace(ledger, explained=np.union1d(ledger.explained, np.append(ids, covered)))


def _shaped_the_fit(ids: Ids, model: Distillation, observations: Observations) -> bool:
    """Say whether the hyperparameters may depend on any of these rows."""
    ledger = model.ledger
    if any(report.fitted is False for report in model.reports):
        return bool(len(ids))  # An unfitted prior takes its level and spread from every row.
    fitted = np.setdiff1d(ledger.of(observations)[: ledger.fitted], ledger.withheld)
    return bool((ids < ledger.table).any() or np.isin(ids, fitted).any())


def _was_fitted_to_its_rows(model: Distillation) -> bool:
    """Say whether that is known. The hyperparameters of a given GP may have been set by hand."""
    return (
        model.reports[0].fitted is not None
        or model.ledger.fitted > 0
        or any(isinstance(one, ExactTeacher) and one.fitted_noise for one in model.teachers)
    )
