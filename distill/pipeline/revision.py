"""Checks a re-distillation, and applies the user's changes to the rows and the bounds."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from distill.domain.bounds import parse_bounds
from distill.domain.domain import Domain
from distill.domain.feasibility import require_feasible
from distill.errors import InvalidInput, UnsupportedModel
from distill.likelihoods.outputs import Likelihoods
from distill.options import Options
from distill.pipeline.constraining import constraint_warnings
from distill.pipeline.discounting import outlier_ids
from distill.pipeline.distillation import Distillation
from distill.pipeline.edits import (
    follow_constraints,
    forget_rows,
    move_bounds,
    stop_searching_margin,
)
from distill.pipeline.listing import all_rows
from distill.pipeline.observations import Observations
from distill.pipeline.output_bounds import split_bounds, with_bounds
from distill.pipeline.overruling import is_auto, release_logs, set_relations, with_listed_logs
from distill.pipeline.row_index import Ids, RowIndex
from distill.pipeline.task import (
    require_censoring_supported,
    require_consistent,
    require_trackable,
    require_trainable,
)
from distill.records import brief
from distill.teachers.diagnostics import FEWEST_ROWS_TO_FIT
from distill.teachers.exact import ExactTeacher

# A refit is due once the rows have grown by this factor. All fits together then take only a
# few times as long as the last.
_GROWTH = 1.25


@dataclass(frozen=True)
class Revision:
    """A re-distillation that is ready to run.

    Attributes:
        model: has the new bounds and lacks the forgotten rows. Its students are still the old ones.
        domain, likelihoods: those of the result. The model's own still describe its stored rows.
        from_scratch: whether the refit must ignore the old hyperparameters, since they depend on a
            forgotten row, or are on another scale.
        warm_start: whether training may start from the old students.
        warnings: what has changed in the constraints.
    """

    model: Distillation
    domain: Domain
    likelihoods: Likelihoods
    options: Options
    refit: bool
    from_scratch: bool
    warm_start: bool
    warnings: tuple[str, ...] = ()

    def taught(self, observations: Observations) -> Observations:
        """Select the observations for the teacher. A window's stay pending, so they can leave."""
        return observations[: self.model.distilled] if self.options.window else observations

    @classmethod
    def unchanged(cls, model: Distillation) -> "Revision":
        return cls(model, model.domain, model.likelihoods, model.options, False, False, True)


def revise(
    model: Distillation,
    observations: Observations,
    *,
    refit: bool | None,
    forget: Any,
    confirm: Any,
    bounds: Any,
    options: Mapping[str, Any],
    log: Any = None,
    relations: Any = None,
) -> Revision:
    """Apply the user's changes, and refuse all that can be known to be wrong before training."""
    for group in model.groups:
        group.updatable_teacher()  # This raises for a teacher that the model does not keep.
    old = model
    updated = _options(model, options)
    if refit and not model.keeps_rows:
        raise UnsupportedModel(
            "refit: a sparse, grouped or variational teacher does not keep its training rows, so "
            "its hyperparameters cannot be fitted again; distil the whole dataset anew"
        )
    forgotten = np.setdiff1d(_ids(forget, "forget", model, observations), model.row_index.forgotten)
    confirmed = _ids(confirm, "confirm", model, observations)
    model = forget_rows(model, observations, forgotten)
    if log is not None:
        model = release_logs(model, log)
    bounds, of_outputs = split_bounds(bounds, model.domain.inputs, model.output_names)
    model = move_bounds(model, parse_bounds(bounds, model.domain.inputs))
    if relations is not None:
        model = set_relations(model, relations)
    likelihoods = _likelihoods(model, observations, of_outputs, updated)
    is_unfitted = model.has_too_few_rows(observations[:0]).any()
    require_trackable(updated, likelihoods, is_fitted=not is_unfitted)
    cause = _needs_refit(model, observations, likelihoods, updated)
    if cause := cause if log is None else "log: a change":
        if refit is False or not model.keeps_rows:
            why = "`refit` is false" if model.keeps_rows else "this teacher keeps no rows for one"
            raise InvalidInput(f"{cause} needs a refit, but {why}")
        refit = True
    outliers = (outlier_ids(model, group, observations) for group in model.groups)
    if (
        refit is None
        and model.keeps_rows
        and any(np.isin(confirmed, own).any() for own in outliers)
    ):
        refit = _was_fitted_to_its_rows(model) or None  # The kernel has yet to allow for that row.
    index = _confirm(model, observations, confirmed)

    results = np.setdiff1d(forgotten, old.ids_without_results(observations))
    forgets_fitted_row = model.keeps_rows and _fit_depends_on(results, old, observations)
    fit_saw_forgotten = forgets_fitted_row or index.fit_saw_forgotten
    if refit is False and not _was_fitted_to_its_rows(old):
        fit_saw_forgotten = (
            False  # The user has said to keep hyperparameters that they set by hand.
        )
    refit = _should_refit(refit, old, index, forgets_fitted_row)
    index = replace(index, fit_saw_forgotten=fit_saw_forgotten and not refit)
    if refit:
        index = replace(index, withheld=index.unconfirmed(observations))
        model = stop_searching_margin(model)
    model = follow_constraints(replace(model, row_index=index), observations, refit=refit)
    domain = model.domain
    if log is not None and not is_auto(log):
        domain, likelihoods = with_listed_logs(model, observations, likelihoods, log)
    require_feasible(domain, field="bounds")
    rescaled = log is not None or likelihoods != model.likelihoods

    # A student's weights and basis functions hold traces of every row that it has seen.
    unseen = np.isin(results, index.ids(observations)[model.distilled :]).all()
    warm_start = bool(unseen) and np.array_equal(model.domain.bounds, old.domain.bounds)
    warm_start &= log is None
    warm_start &= model.domain.input_constraints == old.domain.input_constraints
    return Revision(
        model=model,
        domain=domain,
        likelihoods=likelihoods,
        options=updated,
        refit=refit,
        from_scratch=(fit_saw_forgotten and refit) or rescaled,
        warm_start=warm_start,
        warnings=tuple(constraint_warnings(model.domain, old.domain, observations.x)),
    )


def _likelihoods(
    model: Distillation, observations: Observations, bounds: dict[str, Any], options: Options
) -> Likelihoods:
    """Return the model's likelihoods with these `bounds` on outputs, which its rows must keep."""
    for group in model.groups:
        if not group.fits_likelihood and (named := bounds.keys() & group.names):
            raise UnsupportedModel(
                f"bounds[{named.pop()!r}]: an output can be bounded later only if its model was "
                "fitted to a dataset, keeps its rows, and has no shared_kernel"
            )
    likelihoods = with_bounds(model.likelihoods, model.output_names, bounds)
    if bounds:
        likelihoods.require_possible(all_rows(model, observations)[1].y, model.output_names, "y")
    require_censoring_supported(options, likelihoods)
    return likelihoods


def _needs_refit(
    model: Distillation, observations: Observations, likelihoods: Likelihoods, options: Options
) -> str | None:
    """Name a change that the present hyperparameters cannot follow, if there is one."""
    if likelihoods != model.likelihoods:
        return "bounds: a new bound on an output"
    if (model.domain.low[model.domain.inputs.logs] <= 0).any():
        return "bounds: a bound of 0 or less, on an input whose logarithm the fit chose,"
    if model.lacks_a_logarithm(model.row_index.in_use(observations)).any():
        return "a value of 0 or less, in a column whose logarithm the fit chose,"
    if options.noise != model.options.noise:
        if all(group.fits_likelihood for group in model.groups):
            return "options.noise: a change"
        raise InvalidInput("options.noise: is for a dataset's model that keeps its rows")
    return None


def _should_refit(asked: bool | None, model: Distillation, index: RowIndex, forgets: bool) -> bool:
    """Decide whether to refit, given what the user `asked` for.

    Unless they said, that happens if the call `forgets` a row that the hyperparameters were fitted
    to, or confirms one that the last refit left out.
    """
    readmitted = np.intersect1d(index.withheld, index.explained)
    if asked is False and len(readmitted):
        raise InvalidInput(
            f"refit: the last refit left out row {readmitted[0]}, so taking it in needs another"
        )
    if model.began_empty and any(group.fit.fitted is False for group in model.groups):
        return True  # A model that began without results has no hyperparameters to keep.
    if asked is not None:
        return asked
    return bool(len(readmitted)) or (forgets and _was_fitted_to_its_rows(model))


def is_refit_due(model: Distillation, observations: Observations) -> bool:
    """Return whether the rows have grown or surprised the model enough for a refit."""
    if model.options.window:
        return False
    index = model.row_index
    rows = model.count_results(observations)
    rows_at_fit = model.count_results(observations[: index.observations_at_fit])
    if rows < FEWEST_ROWS_TO_FIT or rows <= rows_at_fit or not model.keeps_rows:
        return False
    if (model.has_too_few_rows(observations[:0]) & ~model.has_too_few_rows(observations)).any():
        return True  # An output that was measured late now has enough rows to be fitted.
    # A refit would leave a row far outside the bounds out, so it does not count as a surprise.
    since = index.ids(observations)[index.observations_at_fit :][
        observations.far[index.observations_at_fit :] == 0
    ]
    return rows >= _GROWTH * rows_at_fit or bool(
        np.isin(index.surprising(observations), since).any()
    )


def _options(model: Distillation, changes: Mapping[str, Any]) -> Options:
    if "kernel" in changes:
        raise InvalidInput("options.kernel: a model keeps its kernel; train a new one instead")
    updated = model.options.updated(changes).with_auto_refit_default(bool(model.options.auto_refit))
    if updated.shared_kernel != model.options.shared_kernel:
        raise InvalidInput("options.shared_kernel: is fixed for a model; train a new one instead")
    require_consistent(updated)
    require_trainable(updated, model.keeps_rows)
    return updated


def _ids(given: Any, field: str, model: Distillation, observations: Observations) -> Ids:
    """Check that `given` holds the ids of this model's rows, and return them as an array."""
    if given is None:
        return np.empty(0, np.int64)
    given = given.tolist() if hasattr(given, "tolist") else given
    ids = list(given) if isinstance(given, list | tuple | set | range) else [given]
    index = model.row_index
    kept = [model.origin.failed_ids, *(group.row_ids for group in model.groups)]
    known = set(np.concatenate([*kept, index.ids(observations), index.forgotten]).tolist())
    for one in ids:
        if not isinstance(one, Integral) or isinstance(one, bool):
            raise InvalidInput(f"{field}: expected the ids of rows, got {brief(one)}")
        if one not in known and not model.keeps_rows and 0 <= int(one) < index.first_table_size:
            raise UnsupportedModel(
                f"{field}: row {one} is of the first table, which a sparse or grouped teacher does "
                "not keep; correct the table, and distil it anew"
            )
        if one not in known:
            message = f"{field}: no row has the id {brief(one)}; `rows` lists them"
            raise InvalidInput(message, code="unknown_row")
    return np.array(ids, np.int64)


def _confirm(model: Distillation, observations: Observations, ids: Ids) -> RowIndex:
    """Accept these rows, and any row far outside the old bounds that the new bounds hold."""
    index = model.row_index
    low, high = model.domain.bounds.T
    if len(both := np.intersect1d(ids, index.forgotten)):
        raise InvalidInput(f"confirm: row {both[0]} is forgotten; observe it again instead")
    inside = index.ids(observations)[((low <= observations.x) & (observations.x <= high)).all(1)]
    covered = np.intersect1d(inside, index.unconfirmed(observations))
    return replace(
        index,
        explained=np.union1d(index.explained, np.append(ids, covered)),
        confirmed=np.union1d(index.confirmed, ids),
    )


def _fit_depends_on(ids: Ids, model: Distillation, observations: Observations) -> bool:
    """Say whether the hyperparameters may depend on any of these rows."""
    index = model.row_index
    if any(group.fit.fitted is False for group in model.groups):
        return bool(len(ids))  # An unfitted prior takes its level and spread from every row.
    fitted = np.setdiff1d(index.ids(observations)[: index.observations_at_fit], index.withheld)
    return bool((ids < index.first_table_size).any() or np.isin(ids, fitted).any())


def _was_fitted_to_its_rows(model: Distillation) -> bool:
    """Return whether the hyperparameters are known to have been fitted, not set by hand."""
    teachers = (group.teacher for group in model.groups)
    return (
        model.groups[0].fit.fitted is not None
        or model.row_index.observations_at_fit > 0
        or any(isinstance(one, ExactTeacher) and one.fitted_noise for one in teachers)
    )
