"""A distillation that is checked and ready to run."""

import copy
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from distill import limits
from distill.backends.ops import Floats
from distill.data.bounds import complete_bounds, parse_bounds, range_of
from distill.data.dataset import Dataset
from distill.errors import InvalidInput, TooLarge, UnsupportedModel
from distill.gp.rows import count_distinct
from distill.options import Options
from distill.pipeline.origin import Origin
from distill.posterior.box import Box
from distill.posterior.units import Units
from distill.records import brief
from distill.teachers.any_posterior import AnyPosterior
from distill.teachers.base import Teacher
from distill.teachers.spec import Spec, parse_spec

_NEEDS_A_NUMERIC_INPUT = ("periodic", "seasonal", "linear", "polynomial")
_AGREEMENT = 1e-3  # Of y's standard deviation: less is rounding.
_SAME_NOISE = 1e-3  # Relative: what rounding a multiple for a request leaves.


@dataclass(frozen=True)
class Task:
    """`source` is in the GP's units."""

    source: Dataset | Spec
    units: Units
    options: Options
    origin: Origin

    @property
    def box(self) -> Box:
        return self.units.box


def prepare(source: Any, *, bounds: Any = None, options: Options) -> Task:
    """Refuse everything that can be known to be wrong before any training."""
    if isinstance(source, str | os.PathLike) or hasattr(source, "shape"):
        raise InvalidInput(
            f"expected a Dataset or a GP spec, got a {type(source).__name__}; use "
            "distill.Dataset(x, y) for arrays and data frames, or distill.read_table(path)"
        )
    if isinstance(source, AnyPosterior):
        source = source.spec(bounds)
    if not isinstance(source, Dataset | Spec):
        source = parse_spec(source)
    inputs = source.inputs
    stated = parse_bounds(bounds, inputs)
    require_consistent(options)
    if isinstance(source, Dataset):
        x = source.x
        _require_exact_rows_to_agree(source)
        if not len(x):
            _require_enough_without_rows(source, stated, options)
        if options.shared_kernel:
            _require_shareable(source)
        else:
            advice = f"With the option shared_kernel, there may be {limits.OUTPUTS:,}."
            limits.require(len(source.output_names), limits.SEPARATE_OUTPUTS, "outputs", advice)
        if options.method != "fkl":
            advice = f"{options.method!r} is for comparisons on small tables; use 'fkl'."
            limits.require(len(x), limits.EXACT_ROWS, "rows for options.method", advice)
        if not isinstance(options.kernel, str):
            options.kernel.resolve(inputs, "options.kernel")
        elif options.kernel in _NEEDS_A_NUMERIC_INPUT and not inputs.numeric:
            raise InvalidInput(f"options.kernel: {options.kernel!r} needs a numeric input")
    else:
        if options.kernel != "auto":
            raise InvalidInput("options.kernel: is for datasets; a GP spec has its own kernel")
        for name in ("robust", "shared_kernel"):
            if getattr(options, name):
                raise InvalidInput(
                    f"options.{name}: is for datasets; a GP spec is distilled as it is"
                )
        require_trainable(options, source.teachers)
        x = inputs.unlogged(np.concatenate([teacher.support for teacher in source.teachers]))
        stated = np.where(np.isnan(stated), source.bounds, stated)
    rows = x if len(x) else np.ones((1, len(inputs)))
    units = Units(inputs, complete_bounds(stated, inputs, rows), source.log_outputs)
    unstated_ends = np.where(np.isnan(stated), range_of(rows), np.nan)
    unstated_ends[list(inputs.categorical)] = np.nan  # A level without rows may be tried too.
    whole = [item.integer for item in inputs.items]
    unstated_ends[whole] = np.where(np.isnan(stated), units.bounds, np.nan)[whole]
    if not isinstance(source, Dataset):
        return Task(source, units, options.settled(False), Origin(unstated_ends=unstated_ends))
    origin = Origin(source.reading, source.doubts, unstated_ends)
    return Task(_as_seen(source, units) if len(x) else source, units, options.settled(True), origin)


def _as_seen(data: Dataset, units: Units) -> Dataset:
    seen, stated = copy.copy(data), data.noise_variance
    seen.x = data.inputs.logged(data.x)
    seen.y, noise = units.measured(data.y, np.zeros(data.y.shape[1]) if stated is None else stated)
    seen.noise_variance = None if stated is None else np.where(np.isnan(data.y), 0.0, noise)
    return seen


def require_every_output(y: Floats) -> None:
    if len(gaps := np.argwhere(np.isnan(y))):
        raise InvalidInput(
            f"y[{gaps[0, 0]}][{gaps[0, 1]}]: is missing, but with shared_kernel all outputs have "
            "the same rows; leave that row out, or distil without the option"
        )


def require_consistent(options: Options) -> None:
    if options.shared_kernel and (options.robust or options.method != "fkl"):
        other = "robust" if options.robust else f"the method {options.method!r}"
        raise InvalidInput(f"options.shared_kernel: {other} treats each output by itself")
    for name in ("width", "depth", "activation"):
        if options.features == "kernel" and getattr(options, name) is not None:
            raise InvalidInput(f"options.{name}: describes a network, but features is 'kernel'")
    if options.features == "kernel" and options.method != "fkl":
        raise InvalidInput(
            f"options.method: {options.method!r} trains a network, but features is 'kernel'"
        )


def require_one_relative_noise(noise: Floats, own: Floats) -> None:
    """Of outputs that share a kernel. `own` is the model's, and NaN stands for it."""
    relative = np.where(np.isnan(noise), own, noise) / np.where(own > 0, own, np.inf)
    unequal = np.ptp(relative, axis=1) > _SAME_NOISE * relative.max(axis=1)
    if (unequal | ((own == 0) & (noise > 0)).any(axis=1)).any():
        raise InvalidInput(
            "noise_variance: with shared_kernel, a row's noise is one multiple of the model's own "
            "noise_variance for all outputs; give 0, such a multiple, or none"
        )


def require_trainable(options: Options, teachers: Sequence[Teacher]) -> None:
    if options.method != "fkl" and any(teacher.rows is None for teacher in teachers):
        raise UnsupportedModel(
            f"options.method: {options.method!r} learns from training rows, which a sparse or "
            "variational teacher does not keep; give it the rows as a dataset, or use 'fkl'"
        )


def _require_enough_without_rows(data: Dataset, bounds: Floats, options: Options) -> None:
    inputs = data.inputs
    if lacking := [inputs.names[i] for i in inputs.numeric if np.isnan(bounds[i]).any()]:
        raise InvalidInput(
            "bounds: a dataset that has no rows needs [low, high] for each numeric input, and "
            f"lacks them for {brief(lacking)}"
        )
    if options.shared_kernel or options.method != "fkl":
        name = "shared_kernel" if options.shared_kernel else "method"
        raise InvalidInput(f"options.{name}: needs rows, and the dataset has none")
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
    for y, noise in zip(data.y.T, data.noise_variance.T, strict=True):
        rows = np.flatnonzero((noise == 0) & ~np.isnan(y))
        _, first, group = np.unique(data.x[rows], axis=0, return_index=True, return_inverse=True)
        twins = rows[first[group.ravel()]]
        if (differ := np.abs(y[rows] - y[twins]) > _AGREEMENT * np.nanstd(y)).any():
            raise InvalidInput(
                f"noise_variance: is 0 for rows {twins[differ][0]} and {rows[differ][0]}, which "
                "have the same input but different y; leave it out to have it fitted"
            )
