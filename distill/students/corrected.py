"""The neural student: a sparse GP of the teacher, and the networks that correct it."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from pydantic import Field

from distill import limits
from distill.backends.ops import Floats
from distill.data.stored import LARGEST_STORED, Arrays, Stored, prefixed
from distill.domain.domain import Domain
from distill.gp.prior import Prior
from distill.nn.embedding import Embedding
from distill.nn.radial import LEADING_VALUES, MOST_COORDINATES, MOST_TERMS, RadialFeatures
from distill.options import Activation
from distill.posterior.base import Posterior
from distill.posterior.blend import Blend
from distill.posterior.corrected import CorrectedPosterior
from distill.posterior.correlations import Correlations, weight_parts
from distill.posterior.kernel import KernelPosterior
from distill.posterior.local import MOST_BLOCKS, MOST_IN_A_BLOCK, LocalGPs
from distill.posterior.sparse import BANDS, SparseGP
from distill.records import NonNegative, Record
from distill.students.base import Cost, NeuralStudent, numbers_in
from distill.students.stored_layers import (
    LARGEST_WEIGHT,
    LearnedKernelRecord,
    layer_arrays,
    read_layers,
    require_embedding,
)

MOST_INDUCING_POINTS = 512
_SPARSE_ARRAYS = ("centres", "weights", "basis", "variances")
_RADIAL_ARRAYS = ("softness", "variances", "projections")


class CorrectedRecord(Record):
    """A corrected student's entry in the manifest. `learned` is for a teacher without a kernel."""

    embedding: Embedding
    terms: tuple[int, ...] = Field(min_length=1, max_length=MOST_TERMS)
    depth: int = Field(ge=1, le=limits.HIDDEN_LAYERS)
    correlation_depth: int = Field(ge=1, le=limits.HIDDEN_LAYERS)
    activation: Activation
    float32: bool
    local: bool = True
    mean_scale: NonNegative = Field(le=LARGEST_STORED)
    learned: LearnedKernelRecord | None


@dataclass(frozen=True, eq=False)
class CorrectedStudent(NeuralStudent[Posterior[Any]]):
    corrected: CorrectedPosterior

    @classmethod
    def of(
        cls, corrected: CorrectedPosterior, prior: Prior, worst_points: Floats | None = None
    ) -> Self:
        """A learned kernel holds only in the bounds, so outside the teacher's `prior` answers."""
        posterior: Posterior[Any] = corrected
        if corrected.sparse.learned:
            outside = KernelPosterior.of_prior(prior, corrected.sparse.centres[:1])
            posterior = Blend(corrected, outside, corrected.domain)
        return cls(posterior, corrected, worst_points=worst_points)

    @property
    def cost(self) -> Cost:
        own = self.corrected
        numbers = numbers_in((own.sparse, own.radial, own.layers, own.correlations.layers))
        return Cost(numbers, len(own.sparse.centres))

    def to_stored(self) -> Stored:
        own, sparse, radial = self.corrected, self.corrected.sparse, self.corrected.radial
        arrays = {name: getattr(sparse, name) for name in _SPARSE_ARRAYS}
        pooled, learned = {name: getattr(radial, name) for name in _RADIAL_ARRAYS}, None
        arrays |= prefixed("radial", pooled | {"values": radial.values.astype(np.float32)})
        arrays |= prefixed("whiteners", {str(i): one for i, one in sparse.whiteners})
        if local := sparse.local:
            arrays |= {"members": local.members.astype(float), "factors": local.factors}
        arrays |= layer_arrays(own.layers)
        arrays |= prefixed("correlations", layer_arrays(own.correlations.layers))
        if sparse.learned:
            fields, kernel = LearnedKernelRecord.stored(sparse.learned)
            learned, arrays = LearnedKernelRecord(**fields), arrays | prefixed("learned", kernel)
        record = CorrectedRecord(
            embedding=sparse.embedding,
            terms=radial.terms,
            depth=len(own.layers) - 1,
            correlation_depth=len(own.correlations.layers) - 1,
            activation=own.activation,
            float32=sparse.float32,
            local=sparse.local is not None,
            mean_scale=own.mean_scale,
            learned=learned,
        )
        return Stored({"corrected": record}, prefixed("corrected", arrays))

    @classmethod
    def from_stored(
        cls, record: CorrectedRecord, prior: Prior, domain: Domain, arrays: Arrays
    ) -> Self:
        arrays = arrays.under("corrected")
        sparse = _read_sparse_gp(record, prior, domain, arrays)
        radial = _read_radial_features(record.terms, sparse, arrays.under("radial"))
        width = sparse.summaries + radial.width + record.embedding.width
        heads = 2 if record.mean_scale else 1, len(weight_parts(len(record.terms)))
        layers = read_layers(width, record.depth, arrays, head=heads[0])
        mixing = read_layers(
            width, record.correlation_depth, arrays.under("correlations"), head=heads[1]
        )
        arrays.require((len(layers[-1].bias), len(mixing[-1].bias)) == heads)
        correlations = Correlations(sparse, record.terms, mixing)
        corrected = CorrectedPosterior(
            sparse, radial, layers, record.activation, record.mean_scale, correlations, domain
        )
        return cls.of(corrected, prior)


def _read_sparse_gp(
    record: CorrectedRecord, prior: Prior, domain: Domain, arrays: Arrays
) -> SparseGP:
    require_embedding(record.embedding, domain.inputs, arrays)
    e = record.embedding.width
    learned = record.learned.read(e, arrays.under("learned")) if record.learned else None
    prior, centres = learned.prior if learned else prior, arrays.points("centres", domain.inputs)
    variances = arrays.take("variances", None, BANDS)
    arrays.require_at_most(len(centres), limits.SPEC_ROWS, "rows", "centres")
    arrays.require_at_most(m := len(variances), MOST_INDUCING_POINTS, "rows", "variances")
    arrays.require(0 < m <= len(centres) and bool((variances >= 0).all()), "variances")
    weights, basis = arrays.take("weights", len(centres), 1), arrays.take("basis", m, m)
    arrays.require(set(record.terms) <= set(range(count := len(prior.kernel.terms()))), "radial")
    whiteners = tuple((i, arrays.take(f"whiteners/{i}", m, m)) for i in record.terms if count > 1)
    arrays.require(not any(np.tril(one, -1).any() for _, one in whiteners), "whiteners")
    local = _read_local_gps(len(record.terms), len(centres), arrays) if record.local else None
    sparse = SparseGP(prior, centres, weights, basis, variances, record.embedding, learned)
    return replace(sparse, float32=record.float32, whiteners=whiteners, local=local)


def _read_local_gps(terms: int, centres: int, arrays: Arrays) -> LocalGPs:
    members, factors = arrays.take("members", terms, None), arrays.take("factors", *[None] * 4)
    n, count = members.shape[1], factors.shape[1]
    arrays.require_at_most(count, MOST_BLOCKS, "blocks", "factors")
    are_centres = all(len(np.intersect1d(row, range(centres))) == n for row in members)
    arrays.require(0 < count <= n and are_centres, "members")
    arrays.require_at_most(size := -(-n // count), MOST_IN_A_BLOCK, "rows", "factors")
    is_triangular = not np.tril(factors, -1).any()
    arrays.require(factors.shape == (terms, count, size, size) and is_triangular, "factors")
    return LocalGPs(members.astype(np.intp), factors)


def _read_radial_features(
    terms: tuple[int, ...], sparse: SparseGP, arrays: Arrays
) -> RadialFeatures:
    shape = len(terms), len(sparse.centres)
    projections = arrays.take("projections", len(terms), sparse.embedding.width, None)
    arrays.require((k := projections.shape[-1]) > 0, "projections")
    arrays.require_at_most(k, MOST_COORDINATES, "columns", "projections")
    values = arrays.take("values", *shape, LEADING_VALUES + k, largest=LARGEST_WEIGHT)
    softness = arrays.take("softness", len(terms))
    arrays.require(bool((softness > 0).all()), "softness")
    return RadialFeatures(terms, softness, arrays.take("variances", *shape), values, projections)
