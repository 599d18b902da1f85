"""Evaluates one output's teacher and student side by side, for the page's plots.

Both have seen the observations. A model keeps its teacher's rows but not their factorisation, so
this takes O(n^3) again.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import orjson

from distill import limits
from distill.analysis.sensitivity import sobol_indices
from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.backends.threads import threads_for
from distill.domain.domain import Domain
from distill.errors import DistillError, InvalidInput
from distill.formats import model_file
from distill.gp.rows import Rows
from distill.hosting.lines import Line, central_setting, line_along
from distill.likelihoods import noise
from distill.likelihoods.base import Likelihood
from distill.pipeline.distillation import Distillation
from distill.pipeline.listing import all_rows, as_typed
from distill.pipeline.observations import Observations
from distill.pipeline.output_group import OutputGroup
from distill.pipeline.revision import Revision
from distill.pipeline.state import ModelState
from distill.pipeline.updating import updated_output, updated_teacher
from distill.run import Run
from distill.students.oracle import TeacherOracle
from distill.teachers.gp import GPTeacher

# The scatter plot has this many points near the data, and as many across the bounds.
_SCATTERED = 200
# Each point costs the teacher O(n^2), so all slices share the first number of points. Each has
# between the other two.
_ALONG_ALL_INPUTS, _FEWEST_ALONG_ONE, _MOST_ALONG_ONE = 1_200, 21, 600
_MOST_LEVELS = 24  # The labels of this many levels fit under one plot.
# A report plots every output, and each of its inputs takes up to a tenth of a second. With more
# inputs times outputs than this, the page shows the report's `relevance` instead.
_MOST_INDICES = 96


@dataclass(frozen=True)
class Moments:
    """A latent mean and std."""

    mean: Floats
    std: Floats


@dataclass(frozen=True)
class Pair:
    teacher: Moments
    student: Moments


@dataclass(frozen=True)
class Band:
    """A median and a 95% interval, in the user's units."""

    median: Floats
    low: Floats
    high: Floats


@dataclass(frozen=True)
class Follower:
    """An input that a constraint moves along a slice, and its values there."""

    position: int
    x: Floats


@dataclass(frozen=True)
class Slice:
    """The posteriors along one input, at the values `x`.

    Attributes:
        measured: the y of a training row that lies on the slice, and NaN elsewhere.
        averaged: whether some of those values are averages of replicates.
        noisy: the student's band for a new measurement, if the noise varies.
        in_proportion: whether the `followers` keep their ratios to each other.
        is_cut: whether a constraint ends the slice before a bound of its input does.
    """

    teacher: Band
    student: Band
    x: Floats
    measured: Floats
    averaged: bool
    noisy: Band | None
    followers: list[Follower]
    in_proportion: bool
    is_cut: bool


@dataclass(frozen=True)
class Plots:
    """`slices` has a line for each input, through the encoded point `through`."""

    through: Floats
    through_a_row: bool
    slices: list[Slice]
    scattered: Pair


def plots(
    file: bytes,
    output: int,
    *,
    through: Sequence[float] | None = None,
    most_rows: int = limits.SPEC_ROWS,
) -> bytes:
    """Return the JSON of the `Plots` for the model in `file`, or of the `error` that prevents one.

    By default `through` is a central training input, where the teacher has something to say. The
    JSON then also has the output's `sensitivity`, which needs no teacher.
    """
    point = None if through is None else np.array(through)
    answer: dict[str, object] = {}
    try:
        state = ModelState(*model_file.loads(file))
        if point is None:
            answer["sensitivity"] = _sensitivity(state, output)
        answer |= vars(_compare(state, output, point, most_rows))
    except DistillError as error:
        answer["error"] = str(error)
    return orjson.dumps(answer, default=np.ndarray.tolist)


def _sensitivity(state: ModelState, output: int) -> dict[str, Floats] | None:
    """Return one output's Sobol indices, or None if it has none or they would take too long."""
    model = state.distillation
    if len(model.domain.inputs) * len(model.output_names) > _MOST_INDICES:
        return None
    try:
        arrays = sobol_indices(state, outputs=[output]).arrays
    except InvalidInput:
        return None
    return {name: array[0] for name, array in arrays.items()}


def _compare(state: ModelState, output: int, through: Floats | None, most_rows: int) -> Plots:
    model, observations, rng = state.distillation, state.observations, np.random.default_rng(0)
    domain = model.domain.transformed
    group = next(group for group in model.groups if output in group.columns)
    teacher, rows = _teacher_of(model, group, output, observations)
    limits.require(teacher.size, most_rows, "rows of a teacher to plot")
    likelihood = model.likelihoods[output]
    distinct, counts = np.unique(rows.x, axis=0, return_counts=True)
    rows, repeated = rows.merged() if len(rows.y) else rows, distinct[counts > 1]
    runtime = state.latent_runtime()

    def both(x: Floats) -> tuple[Moments, Moments]:
        # What overflows is a gap in the plot.
        with np.errstate(all="ignore"), threads_for(teacher.size):
            mean, variance = teacher.moments(x)
            means, variances, _ = runtime.run(x, threads=1)
            student = Moments(means[:, output], np.sqrt(variances[:, output]))
            return Moments(mean, np.sqrt(variance)), student

    sampler = TeacherOracle.of(teacher, teacher.support, domain, Run(model.options)).sampler
    row = None
    if through is None:
        has_rows = group.fit.rows != 0 or len(rows.y) > 0  # A prior's support is a mere stand-in.
        row = _central(sampler.training_inputs, model.domain) if has_rows else None
        through = central_setting(model.domain) if row is None else row
    slices = []
    for i in range(len(domain.inputs)):
        line = line_along(model.domain, through, i)
        values, measured = _along(line, rows)
        points = line.at(values)
        x = model.domain.inputs.transform(points)
        moments, noisy = both(x), None
        if likelihood.noise_profile:
            std = np.hypot(moments[1].std, np.sqrt(likelihood.noise_at(x)))
            noisy = _band(replace(moments[1], std=std), likelihood, likelihood.degrees_of_freedom)
        of_teacher, of_student = (_band(one, likelihood, None) for one in moments)
        slices.append(
            Slice(
                teacher=of_teacher,
                student=of_student,
                x=values,
                measured=measured,
                averaged=bool(line.holds(repeated).any()),
                noisy=noisy,
                followers=[Follower(j, points[:, j]) for j in line.followers],
                in_proportion=line.in_proportion,
                is_cut=not np.allclose(
                    [line.low, line.high], line.domain.bounds[i], 0, line.domain.tolerance[i]
                ),
            )
        )
    x = np.concatenate([sampler.like_data(_SCATTERED, rng), sampler.uniform(_SCATTERED, rng)])
    return Plots(through, row is not None, slices, Pair(*both(x)))


def _band(moments: Moments, likelihood: Likelihood, dof: float | None) -> Band:
    with np.errstate(all="ignore"):  # What overflows is a gap in the plot.
        latent = (moments.mean + noise.quantile(q, dof) * moments.std for q in (0.5, 0.025, 0.975))
        return Band(*(likelihood.inverse_link(NUMPY, one) for one in latent))


def _teacher_of(
    model: Distillation, group: OutputGroup, output: int, observations: Observations
) -> tuple[GPTeacher, Rows]:
    """Return an output's teacher with its observations, and the user's rows to draw."""
    revision, run = Revision.unchanged(model), Run(model.options)
    group.updatable_teacher()  # This raises for a teacher that the model does not keep.
    if group.fits_likelihood:
        teacher = updated_output(revision, group, observations, None, run).gp
    else:
        updated = updated_teacher(revision, group, observations, None, run).conditioned
        teacher = updated.outputs[group.columns.index(output)]  # type: ignore[assignment]
    # An approximate teacher does not keep the first table, so only the observations are drawn.
    every = all_rows(model, model.row_index.in_use(observations))[1]
    rows = every.rows(range(output, output + 1))
    return teacher, replace(rows, noise=np.ones(len(rows.y)))


def _central(z: Floats, domain: Domain) -> Floats | None:
    """Return the most central of the transformed rows `z` in the domain, in the user's units."""
    transformed, varying = domain.transformed, list(domain.varying)
    if not len(z := z[transformed.contains(z)]):
        return None
    offsets = (z - np.median(z, axis=0))[:, varying] / np.ptp(transformed.bounds, axis=1)[varying]
    row = domain.untransform(z[[np.argmin(np.abs(offsets).sum(axis=1))]])
    return np.asarray(as_typed(row, domain.inputs.logs)[0])


def _along(line: Line, rows: Rows) -> tuple[Floats, Floats]:
    """Return ascending values along the line, among them those of the rows on it, and their y."""
    i, inputs = line.position, line.domain.inputs
    count = int(np.clip(_ALONG_ALL_INPUTS // len(inputs), _FEWEST_ALONG_ONE, _MOST_ALONG_ONE))
    on_line = np.flatnonzero(line.holds(rows.x))
    if levels := inputs.level_counts[i]:
        count = min(levels, _MOST_LEVELS)
        grid, on_line = np.arange(count, dtype=np.float64), on_line[rows.x[on_line, i] < count]
    else:
        grid = line.grid(count, rows.x)
    on_line = on_line[:: len(on_line) // (count + 1) + 1]
    values = np.union1d(grid, rows.x[on_line, i])
    measured = np.full(len(values), np.nan)
    measured[np.searchsorted(values, rows.x[on_line, i])] = rows.y[on_line]
    return values, measured
