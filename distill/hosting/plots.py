"""One output's teacher and student side by side, for plots. Both have seen the observations.

A model keeps its teacher's rows but not their factorisation, so this takes O(n^3) again.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import orjson

from distill import limits
from distill.backends.ops import Floats
from distill.backends.threads import threads_for
from distill.errors import DistillError
from distill.formats import model_file
from distill.gp.rows import Rows
from distill.pipeline.distillation import Distillation
from distill.pipeline.observations import Observations
from distill.posterior.box import Box
from distill.run import Run
from distill.runtime.runner import Runtime
from distill.students.scorer import Scorer

_SCATTERED = 200  # Near the data, and as many across the bounds.
# Each point costs the teacher O(n^2), so the inputs share them, down to what still draws a curve.
_ALONG_ALL_INPUTS, _FEWEST_ALONG_ONE, _MOST_ALONG_ONE = 1_200, 21, 600
_MOST_LEVELS = 24  # Their labels fit under one plot.


@dataclass(frozen=True)
class Moments:
    """Latent. Of a `log` output they are its logarithm's, and the page draws their exponential."""

    mean: Floats
    std: Floats


@dataclass(frozen=True)
class Pair:
    teacher: Moments
    student: Moments


@dataclass(frozen=True)
class Slice(Pair):
    """At the values `x` of one input. `measured` is NaN but where a training row lies.

    It is `averaged` if some of those rows repeat an input.
    """

    x: Floats
    measured: Floats
    averaged: bool


@dataclass(frozen=True)
class Plots:
    """`slices` has a line for each input, through the encoded point `through`."""

    through: Floats
    slices: list[Slice]
    scattered: Pair


def plots(
    file: bytes,
    output: int,
    *,
    through: Sequence[float] | None = None,
    most_rows: int = limits.SPEC_ROWS,
) -> bytes:
    """The JSON of the `Plots` for the model in `file`, or of the `error` that prevents one.

    By default `through` is a central training input, where the teacher has something to say.
    """
    point = None if through is None else np.array(through)
    try:
        comparison = _compare(*model_file.loads(file), output, point, most_rows)
    except DistillError as error:
        return orjson.dumps({"error": str(error)})
    return orjson.dumps(comparison, default=np.ndarray.tolist)


def _compare(
    distillation: Distillation,
    observations: Observations,
    output: int,
    through: Floats | None,
    most_rows: int,
) -> Plots:
    distillation = distillation.scaled_to(observations)
    kept, box, rng = distillation.teachers[output], distillation.box, np.random.default_rng(0)
    outliers = distillation.fidelity.outputs[output].teacher.outliers
    units = distillation.units
    seen = distillation.ledger.remembered(observations).seen(units)
    observed = seen.rows(output, kept.noise_variance, outliers)
    teacher = kept.observing(observed)
    limits.require(teacher.size, most_rows, "rows of a teacher to plot")
    rows = teacher.rows or observed  # Of a sparse teacher, only these are known.
    distinct, counts = np.unique(rows.x, axis=0, return_counts=True)
    rows, repeated = rows.merged() if len(rows.y) else rows, distinct[counts > 1]
    runtime = Runtime(distillation.posteriors(observations), box)

    def both(x: Floats) -> tuple[Moments, Moments]:
        # What overflows is a gap in the plot.
        with np.errstate(all="ignore"), threads_for(teacher.size):
            mean, variance = teacher.moments(x)
            means, variances, _ = runtime.run(x, threads=1)
            student = Moments(means[:, output], np.sqrt(variances[:, output]))
            return Moments(mean, np.sqrt(variance)), student

    sampler = Scorer.of(teacher, box, Run(distillation.options)).sampler
    through = _central(sampler.anchors, box) if through is None else units.inputs.logged(through)
    slices = []
    for i in range(len(box.inputs)):
        values, measured = _along(i, through, box, rows)
        x = np.tile(through, (len(values), 1))
        x[:, i] = values
        averaged = bool(np.delete(repeated == through, i, axis=1).all(axis=1).any())
        slices.append(Slice(*both(x), units.shown(x)[:, i], measured, averaged))
    x = np.concatenate([sampler.data(_SCATTERED, rng), sampler.uniform(_SCATTERED, rng)])
    return Plots(units.shown(through), slices, Pair(*both(x)))


def _central(x: Floats, box: Box) -> Floats:
    varying = list(box.varying)
    offsets = (x - np.median(x, axis=0))[:, varying] / (box.high - box.low)[varying]
    return np.asarray(x[np.argmin(np.abs(offsets).sum(axis=1))])


def _along(i: int, through: Floats, box: Box, rows: Rows) -> tuple[Floats, Floats]:
    """Ascending values of input `i`, which include those of the rows on the line, and their y."""
    count = int(np.clip(_ALONG_ALL_INPUTS // len(through), _FEWEST_ALONG_ONE, _MOST_ALONG_ONE))
    if levels := box.inputs.level_counts[i]:
        count = min(levels, _MOST_LEVELS)
        grid = np.arange(count, dtype=np.float64)
    else:
        grid = np.linspace(box.low[i], box.high[i], count)
    aligned = np.delete(rows.x == through, i, axis=1).all(axis=1)
    on_line = np.flatnonzero(aligned & (grid[0] <= rows.x[:, i]) & (rows.x[:, i] <= grid[-1]))
    on_line = on_line[:: len(on_line) // (count + 1) + 1]
    values = np.union1d(grid, rows.x[on_line, i])
    measured = np.full(len(values), np.nan)
    measured[np.searchsorted(values, rows.x[on_line, i])] = rows.y[on_line]
    return values, measured
