"""The GP spec: a trained GP as plain JSON. See docs/gp-spec.md."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import Field, StrictInt
from scipy import linalg

from distill import limits
from distill.data.bounds import parse_bounds
from distill.data.columns import read_points
from distill.data.inputs import Inputs, Level, default_names, require_distinct
from distill.data.numbers import floats, noise_like, targets
from distill.errors import InvalidInput, UnsupportedModel
from distill.gp.kernels import Categorical, Kernel, Product, Sum, require_small
from distill.gp.prior import Prior
from distill.gp.process import GP, Check, Inducing, Rows
from distill.ops import NUMPY, Floats
from distill.records import NonNegative, Record, brief

SPEC_VERSION = 1

# A covariance that was computed in float32 is symmetric and positive only to about this.
_COVARIANCE_TOLERANCE = 1e-5


class InducingDocument(Record):
    """A variational GP's Gaussian over the function at the points `x`."""

    x: Any = Field(description="m rows of d inputs.")
    mean: Any = Field(description="m numbers.")
    covariance: Any = Field(description="m x m numbers.")
    whitened: bool
    jitter: NonNegative = Field(0.0, description="Added to k(x, x), in the kernel's units.")


class CheckDocument(Record):
    """The source model's own answers, which the teacher must reproduce."""

    x: Any = Field(description="Rows of d inputs.")
    mean: Any = Field(description="One number a row.")
    variance: Any = Field(description="The latent variance, one number a row.")
    tolerance: float = Field(1e-6, gt=0, le=0.01, description="As a share of the prior's scale.")


class SpecDocument(Prior):
    """One output's GP."""

    spec_version: StrictInt = Field(SPEC_VERSION, ge=1)
    x: Any = Field(None, description="n rows of d inputs.")
    y: Any = Field(None, description="n numbers.")
    noise_variance: Any = Field(None, description="One number, or one a row.")
    prediction_noise_variance: NonNegative | None = None
    inducing: InducingDocument | None = None
    input_names: tuple[str, ...] | None = None
    output_name: str | None = Field(None, min_length=1)
    categories: dict[str, tuple[Level, ...]] | None = None
    bounds: Any = Field(None, description="{input name: [low, high]}, or a list in input order.")
    check: CheckDocument | None = None


@dataclass(frozen=True)
class Spec:
    """One GP for each output. `bounds` is d x 2, NaN where the spec states none."""

    inputs: Inputs
    output_names: tuple[str, ...]
    gps: tuple[GP, ...]
    bounds: Floats


def parse_spec(value: object, field: str = "gp") -> Spec:
    """Validate one spec, or a list with one for each output."""
    if isinstance(value, list | tuple):
        if not value:
            raise InvalidInput(f"{field}: expected a spec for each output, got an empty list")
        limits.require(len(value), limits.OUTPUTS, "outputs")
        raw = {f"{field}[{i}]": item for i, item in enumerate(value)}
    else:
        raw = {field: value}
    documents = {where: _document(item, where) for where, item in raw.items()}
    inputs = _shared_inputs(documents)
    defaults = default_names(len(documents), "y")
    names = tuple(
        document.output_name or default
        for document, default in zip(documents.values(), defaults, strict=True)
    )
    require_distinct(names, f"{field}: output_name")
    boxes = np.array([parse_bounds(d.bounds, inputs, f"{w}.bounds") for w, d in documents.items()])
    bounds = np.stack([np.fmin.reduce(boxes[..., 0]), np.fmax.reduce(boxes[..., 1])], axis=1)
    gps = tuple(_gp(document, inputs, where) for where, document in documents.items())
    return Spec(inputs, names, gps, bounds)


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


def _shared_inputs(documents: dict[str, SpecDocument]) -> Inputs:
    """The inputs that all outputs read. A level that any output has seen is known to all."""
    named = {d.input_names for d in documents.values() if d.input_names is not None}
    if len(named) > 1:
        raise InvalidInput(f"input_names: every output must have the same, got {brief(named)}")
    names = next(iter(named), None)
    categories: dict[str, tuple[Level, ...]] = {}
    for where, document in documents.items():
        for name, levels in (document.categories or {}).items():
            if categories.setdefault(name, levels) != levels:
                raise InvalidInput(f"{where}.categories[{name!r}]: differs between outputs")

    def read(x: Any, field: str, document: SpecDocument) -> tuple[Inputs, Floats]:
        return read_points(
            x,
            field,
            names=names,
            categories=categories,
            coded=_coded_positions(document.kernel, names, implied=not categories),
            rows=None if document.y is None else floats(document.y, f"{field[:-2]}.y").size,
        )

    found = [
        read(d.inducing.x, f"{where}.inducing.x", d) if d.inducing else read(d.x, f"{where}.x", d)
        for where, d in documents.items()
    ]
    if len({inputs.items for inputs, _ in found}) == 1:
        return found[0][0]
    if len({len(inputs) for inputs, _ in found}) > 1:
        counts = [len(inputs) for inputs, _ in found]
        raise InvalidInput(f"x: every output must have the same number of inputs, got {counts}")
    rows = [row for inputs, x in found for row in inputs.decode(x)]
    coded = {position for inputs, _ in found for position in inputs.categorical}
    return read_points(rows, "x", names=names, categories=categories, coded=coded)[0]


def _coded_positions(kernel: Kernel, names: tuple[str, ...] | None, *, implied: bool) -> set[int]:
    """The inputs that a `categorical` node marks as categorical by reading them."""
    known = list(names or default_names(limits.INPUTS))

    def read(node: Kernel, inherited: tuple[Any, ...]) -> list[Any]:
        dims = node.dims or inherited
        if isinstance(node, Sum | Product):
            return [dim for child in node.kernels for dim in read(child, dims)]
        return list(dims) if isinstance(node, Categorical) else []

    alone = implied and isinstance(kernel, Categorical)
    dims = read(kernel, tuple(known) if alone else ())
    return {d if type(d) is int else known.index(d) for d in dims if type(d) is int or d in known}


def _gp(document: SpecDocument, inputs: Inputs, field: str) -> GP:
    prior = Prior(**{name: getattr(document, name) for name in Prior.model_fields})
    prior = prior.resolve(inputs, field)
    data: Rows | Inducing
    if document.inducing is None:
        x = _points(document.x, inputs, f"{field}.x")
        limits.require(
            len(x),
            limits.SPEC_ROWS,
            f"rows in {field}.x",
            "Send the rows as a dataset, which gets a sparse teacher, or give inducing points.",
        )
        y = _column(document.y, len(x), f"{field}.y")
        noise = noise_like(document.noise_variance, y[:, None], f"{field}.noise_variance")[:, 0]
        data = Rows(x, y, noise)
    else:
        data = _inducing(document.inducing, prior, inputs, f"{field}.inducing")
        noise = noise_like(document.noise_variance, np.zeros((1, 1)), f"{field}.noise_variance")
    check = None
    if (given := document.check) is not None:
        x = _points(given.x, inputs, f"{field}.check.x")
        limits.require(len(x), limits.COVARIANCE_POINTS, f"rows in {field}.check.x")
        mean = _column(given.mean, len(x), f"{field}.check.mean")
        variance = _column(given.variance, len(x), f"{field}.check.variance")
        check = Check(x, mean, variance, given.tolerance)
    stated = document.prediction_noise_variance
    return GP(prior, data, float(noise.mean()) if stated is None else stated, check)


def _points(value: Any, inputs: Inputs, field: str) -> Floats:
    x = inputs.encode(value, field)
    if x.ndim != 2 or not len(x):
        raise InvalidInput(f"{field}: expected a list of rows, n x d, got shape {x.shape}")
    return x


def _column(value: Any, rows: int, field: str) -> Floats:
    values = targets(value, rows, field)
    if values.shape[1] != 1:
        raise InvalidInput(
            f"{field}: has {values.shape[1]} columns, but a spec describes one output; give a list "
            "with one spec for each"
        )
    return values[:, 0]


def _inducing(document: InducingDocument, prior: Prior, inputs: Inputs, field: str) -> Inducing:
    x = _points(document.x, inputs, f"{field}.x")
    m = len(x)
    limits.require(m, limits.INDUCING_POINTS, f"rows in {field}.x")
    mean = _column(document.mean, m, f"{field}.mean")
    covariance = floats(document.covariance, f"{field}.covariance")
    if covariance.shape != (m, m):
        raise InvalidInput(f"{field}.covariance: expected {m} x {m}, got {covariance.shape}")
    slack = _COVARIANCE_TOLERANCE * np.abs(covariance).max()
    if np.abs(covariance - covariance.T).max() > slack or linalg.eigvalsh(covariance)[0] < -slack:
        raise InvalidInput(f"{field}.covariance: is not symmetric and positive semi-definite")
    jitter = document.jitter * prior.output_scaling.scale**2
    z = prior.scaled(NUMPY, x)
    try:
        factor = linalg.cholesky(prior.covariance(NUMPY, z, z) + jitter * np.eye(m), lower=True)
    except (linalg.LinAlgError, ValueError):
        raise UnsupportedModel(
            f"{field}: the kernel matrix of the inducing points is singular; give the `jitter` "
            "that the source model adds to it"
        ) from None
    if not document.whitened:
        mean = linalg.solve_triangular(factor, mean - prior.mean_at(NUMPY, z)[:, 0], lower=True)
        half = linalg.solve_triangular(factor, covariance, lower=True)
        covariance = linalg.solve_triangular(factor, half.T, lower=True)
    return Inducing(x, mean, (covariance + covariance.T) / 2, jitter)
