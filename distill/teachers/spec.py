"""Reads the GP spec, which is a trained GP as plain JSON. See docs/gp-spec.md."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from pydantic import Field, StrictInt
from scipy import linalg

from distill import limits
from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.data.columns import infer_inputs
from distill.data.input_constraints import InputConstraint, parse_constraints, with_steps
from distill.data.inputs import Inputs, Level, default_names, require_names
from distill.data.marks import marked
from distill.data.numbers import (
    LARGEST,
    floats,
    noise_like,
    require_finite,
    targets,
)
from distill.domain.bounds import parse_bounds
from distill.errors import InvalidInput
from distill.gp.kernels import (
    Combination,
    Kernel,
    require_small,
)
from distill.gp.prior import Prior
from distill.gp.rows import Rows
from distill.likelihoods.base import Likelihood
from distill.likelihoods.outputs import Likelihoods
from distill.records import NonNegative, Record, brief
from distill.teachers.base import TeacherSource
from distill.teachers.check import Check
from distill.teachers.exact import ExactTeacher
from distill.teachers.gp import GPTeacher
from distill.teachers.inducing import Inducing, InducingTeacher

SPEC_VERSION = 3
CHECK_TOLERANCE = 1e-6  # This is far over float64's rounding, and far under any misread parameter.
LOOSEST_CHECK_TOLERANCE = 0.01  # A looser check would pass another kernel.

# A covariance that was computed in float32 is symmetric and positive only to about this.
_COVARIANCE_TOLERANCE = 1e-5


class InducingDocument(Record):
    """A variational GP's Gaussian over the function at the points `x`."""

    x: Any = Field(description="m rows of d inputs.")
    mean: Any = Field(description="m numbers.")
    covariance: Any = Field(description="m x m numbers.")
    whitened: bool
    jitter: NonNegative = Field(
        0.0, le=LARGEST, description="Added to k(x, x), in the kernel's units."
    )


class CheckDocument(Record):
    """The source model's own answers, which the teacher must reproduce."""

    x: Any = Field(description="Rows of d inputs.")
    mean: Any = Field(description="One number a row.")
    variance: Any = Field(description="The latent variance, one number a row.")
    tolerance: float = Field(
        CHECK_TOLERANCE,
        gt=0,
        le=LOOSEST_CHECK_TOLERANCE,
        description="As a share of the prior's scale.",
    )


class SpecDocument(Prior):
    """One output's GP."""

    spec_version: StrictInt = Field(SPEC_VERSION, ge=1)
    x: Any = Field(None, description="n rows of d inputs.")
    y: Any = Field(None, description="n numbers.")
    noise_variance: Any = Field(None, description="One number, or one a row.")
    fitted_noise_variance: NonNegative = Field(
        0.0, description="How much of `noise_variance` was fitted, and so may be fitted again."
    )
    prediction_noise_variance: NonNegative | None = Field(None, le=LARGEST)
    inducing: InducingDocument | None = None
    input_names: tuple[str, ...] | None = None
    output_name: str | None = Field(None, min_length=1)
    categories: dict[str, tuple[Level, ...]] | None = None
    log: tuple[str, ...] = Field((), description="Inputs, or the output, that the GP sees as logs.")
    integer: tuple[str, ...] = Field((), description="Inputs that are whole numbers.")
    steps: dict[str, float] | None = Field(None, description="{input name: spacing of settings}.")
    input_constraints: tuple[InputConstraint, ...] | None = Field(
        None, description="Linear constraints. Relations in `x` are added, unless this is []."
    )
    bounds: Any = Field(None, description="{input name: [low, high]}, or a list in input order.")
    check: CheckDocument | None = None


@dataclass(frozen=True)
class Spec:
    """A teacher and a likelihood for each output. `bounds` are d x 2, and NaN where unstated."""

    inputs: Inputs
    output_names: tuple[str, ...]
    teachers: tuple[TeacherSource, ...]
    bounds: Floats
    likelihoods: Likelihoods
    input_constraints: tuple[InputConstraint, ...] | None = None


def parse_spec(value: object, field: str = "gp") -> Spec:
    """Validate one spec, or a list with one for each output."""
    if isinstance(value, list | tuple):
        if not value:
            raise InvalidInput(f"{field}: expected a spec for each output, got an empty list")
        limits.require(len(value), limits.SEPARATE_OUTPUTS, "outputs")
        raw = {f"{field}[{i}]": item for i, item in enumerate(value)}
    else:
        raw = {field: value}
    documents = {where: _document(item, where) for where, item in raw.items()}
    inputs = _shared_inputs(documents, field)
    defaults = default_names(len(documents), "y")
    names = tuple(
        document.output_name or default
        for document, default in zip(documents.values(), defaults, strict=True)
    )
    require_names(names, f"{field}: output_name")
    marks = [marked(inputs, names, d.log, d.integer, f"{w}.") for w, d in documents.items()]
    if len({found for found, _ in marks}) > 1:
        raise InvalidInput(f"{field}: the inputs in `log` or in `integer` differ between outputs")
    inputs = with_steps(marks[0][0], _shared(documents, "steps"), f"{field}.steps")
    constraints = parse_constraints(
        _shared(documents, "input_constraints"), inputs, f"{field}.input_constraints"
    )
    likelihoods = Likelihoods.from_flags(np.any([logs for _, logs in marks], axis=0))
    boxes = np.array([parse_bounds(d.bounds, inputs, f"{w}.bounds") for w, d in documents.items()])
    bounds = np.stack([np.fmin.reduce(boxes[..., 0]), np.fmax.reduce(boxes[..., 1])], axis=1)
    teachers = tuple(
        _teacher(document, inputs, likelihood, where, gaps=len(documents) > 1)
        for (where, document), likelihood in zip(documents.items(), likelihoods, strict=True)
    )
    return Spec(inputs, names, teachers, bounds, likelihoods, constraints)


def _shared(documents: dict[str, SpecDocument], name: str) -> Any:
    """Return a field that holds for all outputs, and that any of their specs may state."""
    shared = None
    for where, document in documents.items():
        if (value := getattr(document, name)) is not None:
            if shared is not None and value != shared:
                raise InvalidInput(f"{where}.{name}: differs between outputs")
            shared = value
    return shared


def _document(value: object, field: str) -> SpecDocument:
    if not isinstance(value, Mapping):
        raise InvalidInput(
            f"{field}: expected a GP spec (a JSON object), got {brief(value)}. A trained model "
            "becomes one through distill.from_sklearn, from_gpytorch or from_botorch"
        )
    version = value.get("spec_version", SPEC_VERSION)
    if isinstance(version, int) and version > SPEC_VERSION:
        raise InvalidInput(
            f"{field}.spec_version: {version} is from a newer release, and this one reads up to "
            f"{SPEC_VERSION}; upgrade gp-distill",
            code="newer_format",
        )
    require_small(value.get("kernel"))
    document = SpecDocument.parse(dict(value), field)
    missing = [name for name in ("x", "y") if getattr(document, name) is None]
    if document.inducing is None and missing:
        raise InvalidInput(
            f"{field}: the training data is missing ({' and '.join(missing)}). Hyperparameters "
            "alone do not define a posterior: give x and y, or `inducing` for a variational GP",
            code="missing_data",
        )
    if document.inducing is not None and len(missing) < 2:
        raise InvalidInput(f"{field}: give either x and y or `inducing`, not both")
    if document.noise_variance is None:
        raise InvalidInput(f"{field}.noise_variance: is required; give 0 for exact measurements")
    return document


def _shared_inputs(documents: dict[str, SpecDocument], field: str) -> Inputs:
    """Return the inputs that all outputs read. A level that any output has seen is known to all."""
    names: tuple[str, ...] | None = None
    categories: dict[str, tuple[Level, ...]] = {}
    for where, document in documents.items():
        names = document.input_names if names is None else names
        if document.input_names not in (None, names):
            raise InvalidInput(f"{where}.input_names: differs between outputs")
        for name, levels in (document.categories or {}).items():
            if categories.setdefault(name, levels) != levels:
                raise InvalidInput(f"{where}.categories[{name!r}]: differs between outputs")
    known = names or default_names(limits.INPUTS)
    scope = () if categories else known
    dims = [dim for document in documents.values() for dim in _coded_dims(document.kernel, scope)]
    coded = {i for i, name in enumerate(known) if i in dims or name in dims}

    def read(document: SpecDocument, where: str) -> tuple[Inputs, Floats]:
        x, values, name = document.x, document.y, "y"
        if document.inducing is not None:
            x, values, name = document.inducing.x, document.inducing.mean, "mean"
            where = f"{where}.inducing"
        rows = floats(values, f"{where}.{name}", gaps=True).size
        return infer_inputs(
            x, f"{where}.x", names=names, categories=categories, coded=coded, rows=rows
        )

    found = [read(document, where) for where, document in documents.items()]
    if len({inputs.items for inputs, _ in found}) == 1:
        return found[0][0]
    if len({inputs.names for inputs, _ in found}) > 1:
        counts = [len(inputs) for inputs, _ in found]
        raise InvalidInput(
            f"{field}: every output's x must have the same columns; they have {counts} of them"
        )
    rows = [row for inputs, x in found for row in inputs.decode(x)]
    names = found[0][0].names
    return infer_inputs(rows, f"{field}: x", names=names, categories=categories, coded=coded)[0]


def _coded_dims(kernel: Kernel, scope: tuple[Any, ...]) -> list[Any]:
    """Return the `dims` that only a `categorical` node reads, and so must be categorical."""
    scope = kernel.dims or scope
    if isinstance(kernel, Combination):
        shared = any(node.reads == "numbers" for node in kernel.walk())
        return [d for child in kernel.kernels for d in _coded_dims(child, () if shared else scope)]
    dims = scope if kernel.reads == "levels" else ()
    return [dim for dim in dims if type(dim) in (int, str)]


def _require_levels_read(stated: Kernel, resolved: Kernel, inputs: Inputs, field: str) -> None:
    """Refuse a kernel that seems to read every input, but passes over a categorical one."""

    def reads_all(node: Kernel) -> bool:
        if isinstance(node, Combination):
            return node.dims is None and any(map(reads_all, node.kernels))
        return node.dims is None and node.reads == "numbers"

    read = {i for node in resolved.walk() if node.reads == "levels" for i in node.positions}
    unread = [inputs.items[i] for i in inputs.categorical if i not in read]
    if unread and reads_all(stated):
        raise InvalidInput(
            f"{field}.kernel: nothing reads the input {unread[0].name!r}, which is categorical, "
            f"with the levels {brief(unread[0].levels)}. Add a `categorical` kernel, or state "
            "`dims` to leave it out"
        )


def _require_in_range(prior: Prior, x: Floats, field: str) -> None:
    """Refuse parameters that overflow at the points `x`, which would fail only much later."""
    try:
        with np.errstate(all="ignore"):
            z = prior.scale_inputs(NUMPY, x)
            extremes = np.stack([z.min(axis=0), z.max(axis=0)])
            sizes = [
                z,
                prior.mean_at(NUMPY, z),
                np.sqrt(prior.variance_at(NUMPY, z)),
                np.sqrt(np.abs(prior.covariance(NUMPY, extremes, extremes))),
            ]
        fine = all((np.abs(size) <= LARGEST).all() for size in sizes)
    except OverflowError:
        fine = False
    if not fine:
        raise InvalidInput(
            f"{field}: the prior overflows at the given points; check the sizes of the parameters "
            "in `kernel`, `mean`, `input_scaling` and `output_scaling`"
        )


def _teacher(
    document: SpecDocument, inputs: Inputs, likelihood: Likelihood, field: str, *, gaps: bool
) -> GPTeacher:
    """Build one output's teacher. With `gaps`, a row whose `y` is missing is left out."""
    prior = Prior(**{name: getattr(document, name) for name in Prior.model_fields})
    prior = prior.resolve(inputs, field)
    _require_levels_read(document.kernel, prior.kernel, inputs, field)
    teacher: Callable[..., GPTeacher]
    if document.inducing is None:
        x = _points(document.x, inputs, f"{field}.x")
        limits.require(
            len(x),
            limits.SPEC_ROWS,
            f"rows in {field}.x",
            "Send the rows as a dataset, which gets a sparse teacher, or give inducing points.",
        )
        _require_in_range(prior, x, field)
        y = _column(document.y, len(x), f"{field}.y", gaps=gaps)
        likelihood.require_possible(y, f"{field}.y")
        noise = noise_like(document.noise_variance, y[:, None], f"{field}.noise_variance")[:, 0]
        rows = Rows(x, likelihood.link(NUMPY, y), noise)[~np.isnan(y)]
        teacher, noise = partial(ExactTeacher, data=rows), rows.noise
    else:
        inducing = _inducing(document.inducing, prior, inputs, f"{field}.inducing")
        teacher = partial(InducingTeacher, data=inducing)
        noise = noise_like(document.noise_variance, np.zeros((1, 1)), f"{field}.noise_variance")
    check = None
    if (given := document.check) is not None:
        x = _points(given.x, inputs, f"{field}.check.x")
        limits.require(len(x), limits.COVARIANCE_POINTS, f"rows in {field}.check.x")
        mean = _column(given.mean, len(x), f"{field}.check.mean")
        variance = _column(given.variance, len(x), f"{field}.check.variance")
        check = Check(x, mean, variance, given.tolerance)
    if (new_noise := document.prediction_noise_variance) is None:
        # The mean of equal numbers may differ from them by rounding, so it is not taken then.
        new_noise = float(noise.mean() if np.ptp(noise) else noise.max())
    if (fitted := document.fitted_noise_variance) > noise.min():
        raise InvalidInput(
            f"{field}.fitted_noise_variance: is a part of every row's noise_variance, so it can be "
            f"at most {float(noise.min())}, got {fitted}"
        )
    return teacher(prior=prior, noise_variance=new_noise, fitted_noise=fitted, check=check)


def _points(value: Any, inputs: Inputs, field: str) -> Floats:
    x = inputs.encode(value, field)
    if x.ndim != 2 or not len(x):
        raise InvalidInput(f"{field}: expected a list of rows, n x d, got shape {x.shape}")
    return inputs.transform(x)


def _column(value: Any, rows: int, field: str, *, gaps: bool = False) -> Floats:
    given = floats(value, field, gaps=gaps)
    missing = np.isnan(given) & ~np.isnan(given).all()
    values = targets(np.where(missing, 0.0, given), rows, field)
    if values.shape[1] != 1:
        raise InvalidInput(
            f"{field}: has {values.shape[1]} columns, but a spec describes one output; give a list "
            "with one spec for each"
        )
    return np.where(missing.ravel(), np.nan, values[:, 0])


def _inducing(document: InducingDocument, prior: Prior, inputs: Inputs, field: str) -> Inducing:
    x = _points(document.x, inputs, f"{field}.x")
    m = len(x)
    limits.require(m, limits.INDUCING_POINTS, f"rows in {field}.x")
    _require_in_range(prior, x, field)
    mean = _column(document.mean, m, f"{field}.mean")
    covariance = floats(document.covariance, f"{field}.covariance")
    if covariance.shape != (m, m):
        raise InvalidInput(f"{field}.covariance: expected {m} x {m}, got {covariance.shape}")
    if not _is_covariance(covariance):
        raise InvalidInput(f"{field}.covariance: is not symmetric and positive semi-definite")
    jitter = document.jitter * prior.output_scaling.scale**2
    z = prior.scale_inputs(NUMPY, x)
    try:
        factor = linalg.cholesky(prior.covariance(NUMPY, z, z) + jitter * np.eye(m), lower=True)
    except ValueError:
        raise InvalidInput(
            f"{field}: the kernel matrix of the inducing points is singular; give the `jitter` "
            "that the source model adds to it"
        ) from None
    if not document.whitened:
        solve = partial(linalg.solve_triangular, factor, lower=True, check_finite=False)
        mean = solve(mean - prior.mean_at(NUMPY, z)[:, 0])
        covariance = solve(solve(covariance).T)
        require_finite(mean, f"{field}.mean, once whitened")
        require_finite(covariance, f"{field}.covariance, once whitened")
    return Inducing(x, mean, (covariance + covariance.T) / 2, jitter)


def _is_covariance(matrix: Floats) -> bool:
    unit = matrix / (np.abs(matrix).max() or 1.0)
    _, failed = linalg.lapack.dpotrf(unit + _COVARIANCE_TOLERANCE * np.eye(len(unit)))
    return not failed and bool(np.abs(unit - unit.T).max() <= _COVARIANCE_TOLERANCE)
