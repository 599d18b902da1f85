"""Checks a source, its bounds and its options, before any training starts."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from distill import limits
from distill.backends.ops import Floats
from distill.data.dataset import Dataset
from distill.domain.bounds import complete_bounds, parse_bounds, range_of
from distill.domain.domain import Domain
from distill.domain.feasibility import require_feasible
from distill.errors import InvalidInput, TooLarge, UnsupportedModel
from distill.gp.rows import count_distinct
from distill.likelihoods.bernoulli import Bernoulli
from distill.likelihoods.outputs import Likelihoods
from distill.options import Options
from distill.pipeline.constraining import with_relations, with_rounding
from distill.pipeline.listing import as_typed
from distill.pipeline.origin import Origin
from distill.pipeline.output_bounds import split_bounds, with_bounds
from distill.pipeline.output_group import require_every_output
from distill.records import brief
from distill.teachers.any_posterior import AnyPosterior
from distill.teachers.diagnostics import FEWEST_ROWS_TO_FIT
from distill.teachers.spec import Spec, parse_spec

_NEEDS_A_NUMERIC_INPUT = ("periodic", "seasonal", "linear", "polynomial")
# Exact rows at one input may differ by this share of y's standard deviation, as rounding does.
_AGREEMENT = 1e-3


@dataclass(frozen=True)
class Task:
    """A distillation that is ready to run. The fit may still choose logarithms for a dataset."""

    source: Dataset | Spec
    domain: Domain
    likelihoods: Likelihoods
    options: Options
    origin: Origin

    @property
    def output_names(self) -> tuple[str, ...]:
        return self.source.output_names

    @property
    def groups(self) -> list[range]:
        """The columns of each output group."""
        p = len(self.output_names)
        return [range(p)] if self.options.shared_kernel else [range(j, j + 1) for j in range(p)]


def prepare(source: Any, *, bounds: Any = None, options: Options) -> Task:
    """Return the task, or raise for whatever can be known to be wrong before training."""
    if isinstance(source, str | os.PathLike) or hasattr(source, "shape"):
        raise InvalidInput(
            f"expected a Dataset or a GP spec, got a {type(source).__name__}; use "
            "distill.Dataset(x, y) for arrays and data frames, or distill.read_table(path)"
        )
    if isinstance(source, AnyPosterior):
        source = source.spec(bounds)
    if not isinstance(source, Dataset | Spec):
        source = parse_spec(source)
    bounds, of_outputs = split_bounds(bounds, source.inputs, source.output_names)
    stated = parse_bounds(bounds, source.inputs)
    require_consistent(options)
    if isinstance(source, Dataset):
        return _dataset_task(source, stated, of_outputs, options.with_auto_refit_default(True))
    for name in of_outputs:
        raise InvalidInput(
            f"bounds[{name!r}]: only a dataset's output can be bounded; a GP is distilled as it is"
        )
    return _spec_task(source, stated, options.with_auto_refit_default(False))


def _dataset_task(
    data: Dataset, stated: Floats, of_outputs: dict[str, Any], options: Options
) -> Task:
    marked = zip(data.output_names, Likelihoods.from_flags(data.log_outputs), strict=True)
    likelihoods = Likelihoods(Bernoulli() if name in data.binary else one for name, one in marked)
    likelihoods = with_bounds(likelihoods, data.output_names, of_outputs)
    likelihoods.require_possible(data.y, data.output_names, "y")
    require_censoring_supported(options, likelihoods)
    fewest = np.count_nonzero(~np.isnan(data.y), axis=0).min()
    require_trackable(options, likelihoods, is_fitted=fewest >= FEWEST_ROWS_TO_FIT)
    if options.noise == "varying" and data.noise_variance is not None:
        raise InvalidInput(
            "options.noise: 'varying' fits the noise, but `noise_variance` states it"
        )
    _require_exact_rows_to_agree(data)
    if not len(data):
        _require_stated_bounds(data, stated)
    if np.isnan(data.y).all():
        _require_enough_without_results(data, options)
    if options.shared_kernel:
        _require_shareable(data)
    else:
        advice = f"With the option shared_kernel, there may be {limits.OUTPUTS:,}."
        limits.require(len(data.output_names), limits.SEPARATE_OUTPUTS, "outputs", advice)
    if options.method != "fkl":
        advice = f"{options.method!r} is for comparisons on small tables; use 'fkl'."
        limits.require(len(data), limits.EXACT_ROWS, "rows for options.method", advice)
    if not isinstance(options.kernel, str):
        options.kernel.resolve(data.inputs, "options.kernel")
    elif options.kernel in _NEEDS_A_NUMERIC_INPUT and not data.inputs.numeric:
        raise InvalidInput(f"options.kernel: {options.kernel!r} needs a numeric input")
    domain, unstated_ends = _domain_of(data, data.x, stated)
    origin = Origin(
        unstated_ends,
        data.reading,
        data.doubts,
        finds_relations=data.input_constraints != (),
        failed_ids=np.flatnonzero(data.failed),
        failed_x=data.x[data.failed],
    )
    return Task(data, domain, likelihoods, options, origin)


def _spec_task(spec: Spec, stated: Floats, options: Options) -> Task:
    if options.kernel != "auto":
        raise InvalidInput("options.kernel: is for datasets; a GP spec has its own kernel")
    for name, value in (("robust", True), ("noise", "varying"), ("shared_kernel", True)):
        if getattr(options, name) == value:
            raise InvalidInput(f"options.{name}: is for datasets; a GP spec is distilled as it is")
    require_trainable(options, all(teacher.rows is not None for teacher in spec.teachers))
    x = spec.inputs.untransform(np.concatenate([teacher.support for teacher in spec.teachers]))
    domain, unstated_ends = _domain_of(spec, x, np.where(np.isnan(stated), spec.bounds, stated))
    origin = Origin(unstated_ends, finds_relations=spec.input_constraints != ())
    return Task(spec, domain, spec.likelihoods, options, origin)


def rows_run(source: Dataset | Spec) -> Floats:
    """Return the inputs of the source's rows in the user's units. Inducing points are no rows."""
    if isinstance(source, Dataset):
        return source.x
    kept = [teacher.rows.x for teacher in source.teachers if teacher.rows]
    x = source.inputs.untransform(np.vstack([np.empty((0, len(source.inputs))), *kept]))
    return as_typed(x, source.inputs.logs)


def _domain_of(source: Dataset | Spec, x: Floats, stated: Floats) -> tuple[Domain, Floats]:
    """Complete the `stated` bounds from the points `x`. Also return `Origin.unstated_ends`."""
    inputs, run = source.inputs, rows_run(source)
    rows = x if len(x) else np.ones((1, len(inputs)))
    domain = Domain(inputs, complete_bounds(stated, inputs, rows), source.input_constraints or ())
    domain = with_rounding(domain, run)
    require_feasible(domain)
    if source.input_constraints != ():
        domain = with_relations(domain, run)
    is_integer = np.array([item.integer for item in inputs.items])
    ends = np.where(is_integer[:, None], domain.bounds, range_of(rows))
    ends[list(inputs.categorical)] = np.nan  # A level without rows may be suggested too.
    return domain, np.where(np.isnan(stated), ends, np.nan)


def require_consistent(options: Options) -> None:
    """Raise if two options contradict each other."""
    others = {
        "robust": options.robust is True,
        "a varying noise": options.noise == "varying",
        f"the method {options.method!r}": options.method != "fkl",
    }
    for other, is_asked in others.items():
        if options.shared_kernel and is_asked:
            raise InvalidInput(f"options.shared_kernel: {other} treats each output by itself")
    if options.noise == "varying" and options.method != "fkl":
        raise InvalidInput(f"options.noise: the method {options.method!r} learns a constant noise")
    for name in ("width", "depth", "activation"):
        if options.features == "kernel" and getattr(options, name) is not None:
            raise InvalidInput(f"options.{name}: describes a network, but features is 'kernel'")
    if options.features == "kernel" and options.method != "fkl":
        raise InvalidInput(
            f"options.method: {options.method!r} trains a network, but features is 'kernel'"
        )


def require_censoring_supported(options: Options, likelihoods: Likelihoods) -> None:
    """Raise if an option needs Gaussian rows, and an output is bounded or pass/fail."""
    is_censored = any(likelihood.is_censored for likelihood in likelihoods)
    if is_censored and (options.shared_kernel or options.method != "fkl"):
        name = "shared_kernel" if options.shared_kernel else "method"
        raise InvalidInput(f"options.{name}: cannot take an output that is bounded or pass/fail")


def require_trainable(options: Options, keeps_rows: bool) -> None:
    """Raise if the method needs training rows, and the teachers do not keep them."""
    if options.method != "fkl" and not keeps_rows:
        raise UnsupportedModel(
            f"options.method: {options.method!r} learns from training rows, which a sparse or "
            "variational teacher does not keep; give it the rows as a dataset, or use 'fkl'"
        )


def _require_stated_bounds(data: Dataset, bounds: Floats) -> None:
    inputs = data.inputs
    if lacking := [inputs.names[i] for i in inputs.numeric if np.isnan(bounds[i]).any()]:
        raise InvalidInput(
            "bounds: a dataset that has no rows needs [low, high] for each numeric input, and "
            f"lacks them for {brief(lacking)}"
        )


def _require_enough_without_results(data: Dataset, options: Options) -> None:
    if options.shared_kernel or options.method != "fkl":
        name = "shared_kernel" if options.shared_kernel else "method"
        raise InvalidInput(f"options.{name}: needs rows with results, and the dataset has none")
    if data.noise_variance is not None and data.noise_variance[0, list(data.log_outputs)].any():
        raise InvalidInput(
            "noise_variance: that of a `log` output depends on its value; give it with each row"
        )


def _require_shareable(data: Dataset) -> None:
    require_every_output(data.y)
    if data.noise_variance is not None and data.noise_variance.any():
        raise InvalidInput(
            "noise_variance: shared_kernel fits one noise relative to each output's variance; "
            "leave it out, or give 0 for exact values"
        )
    if count_distinct(data.x, limits.EXACT_ROWS) is None:
        raise TooLarge(f"shared_kernel: is for up to {limits.EXACT_ROWS:,} distinct rows")


def _require_exact_rows_to_agree(data: Dataset) -> None:
    if data.noise_variance is None or not len(data):
        return
    for name, y, noise in zip(data.output_names, data.y.T, data.noise_variance.T, strict=True):
        rows = np.flatnonzero((noise == 0) & ~np.isnan(y) & (name not in data.binary))
        if not len(rows):
            continue
        _, first, group = np.unique(data.x[rows], axis=0, return_index=True, return_inverse=True)
        twins = rows[first[group.ravel()]]
        if (differ := np.abs(y[rows] - y[twins]) > _AGREEMENT * np.nanstd(y)).any():
            raise InvalidInput(
                f"noise_variance: is 0 for rows {twins[differ][0]} and {rows[differ][0]}, which "
                "have the same input but different y; leave it out to have it fitted"
            )


def require_trackable(options: Options, likelihoods: Likelihoods, *, is_fitted: bool) -> None:
    """Refuse a `window` for a model that could not follow a drift with it."""
    if options.window is None:
        return
    if any(isinstance(likelihood, Bernoulli) for likelihood in likelihoods):
        raise InvalidInput(
            "options.window: a pass/fail output cannot be tracked, since one result does not show "
            "how far it has drifted; leave that output out, or set binary=[]"
        )
    if not is_fitted:
        raise InvalidInput(
            f"options.window: needs {FEWEST_ROWS_TO_FIT} rows or more for each output, or a GP "
            "spec, since a model with a window never fits its hyperparameters to its observations"
        )
