"""A teacher that is a function in the user's process, and what a model keeps of it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats, Ops
from distill.data.inputs import Inputs
from distill.data.numbers import floats
from distill.data.stored import Arrays, Stored
from distill.domain.domain import Domain
from distill.errors import InvalidInput
from distill.gp.prior import Prior
from distill.run import Run
from distill.teachers.base import PreparedTeacher, StoredTeacher, Teacher, TeacherSource
from distill.teachers.diagnostics import Diagnostics, Kind, TeacherReport
from distill.teachers.gp import TeacherRecord
from distill.teachers.surrogate_prior import estimate_prior

# One call of the function gets at most this many points, since its memory is unknown.
_AT_A_TIME = 2_048
_ROUNDING = 1e-5  # Float32 can change a covariance by this share of a group's largest variance.
_PROBES = 256
_REACHES = (0.05, 0.5, 3.0)  # The function is probed this many widths of the bounds beyond them.


@dataclass(frozen=True)
class PosteriorFunction:
    """The user's function of B x g x d points. Each of its answers is checked."""

    call: Callable[[Floats], Any]
    outputs: int | None = None

    def __call__(self, x: Floats) -> tuple[Floats, Floats]:
        """Return the means, B x g x p, and the covariances, B x p x g x g."""
        answer, (count, g) = self.call(x.copy()), x.shape[:2]
        if not isinstance(answer, tuple | list) or len(answer) != 2:
            got = type(answer).__name__
            raise InvalidInput(f"posterior: expected it to return (mean, covariance), got a {got}")
        mean = floats(answer[0], "posterior: its mean")
        covariance = floats(answer[1], "posterior: its covariance")
        p = self.outputs or (mean.shape[-1] if mean.ndim == 3 else 1) or 1
        if (mean.shape, covariance.shape) != ((count, g, p), (count, p, g, g)):
            raise InvalidInput(
                f"posterior: for points of shape {x.shape}, expected a mean of shape B x g x p = "
                f"{(count, g, p)} and a covariance of shape B x p x g x g = {(count, p, g, g)}, "
                f"got {mean.shape} and {covariance.shape}"
            )
        return mean, _as_covariance(covariance, np.abs(mean).max(initial=0.0))


def _as_covariance(matrices: Floats, size_of_mean: float) -> Floats:
    """Remove the asymmetry and negative eigenvalues of rounding, and refuse more than that."""
    largest = np.abs(matrices).max(axis=(0, 2, 3), keepdims=True)
    slack = _ROUNDING * largest + (np.finfo(float).eps * size_of_mean) ** 2
    if (np.abs(matrices - matrices.mT) > slack).any():
        raise InvalidInput("posterior: its covariance is not symmetric")
    values, vectors = np.linalg.eigh((matrices + matrices.mT) / 2)
    if (values[..., None] < -slack).any():
        raise InvalidInput(
            "posterior: its covariance is not positive semi-definite: it has the eigenvalue "
            f"{values.min():.3g}, beside variances of up to {largest.max():.3g}"
        )
    return np.asarray((vectors * np.maximum(values, 0)[..., None, :]) @ vectors.mT)


@dataclass(frozen=True, eq=False, kw_only=True)
class BlackBoxOutput(TeacherSource):
    """One `output` of `function`, whose training inputs are `x`.

    With `limits`, points are clipped to them first, since the function may be undefined beyond.
    """

    function: PosteriorFunction
    output: int
    kind: Kind
    x: Floats
    noise_variance: float
    limits: tuple[Floats, Floats] | None = None

    @property
    def support(self) -> Floats:
        return self.x

    def joint(self, x: Floats) -> tuple[Floats, Floats]:
        """Return the means, G x g, and the covariances, G x g x g, of G groups of g points."""
        x = np.clip(x, *self.limits) if self.limits else x
        step = max(_AT_A_TIME // x.shape[1], 1)
        mean, covariance = np.empty(x.shape[:2]), np.empty((*x.shape[:2], x.shape[1]))
        for rows in (slice(i, i + step) for i in range(0, len(x), step)):
            means, covariances = self.function(x[rows])
            mean[rows], covariance[rows] = means[..., self.output], covariances[:, self.output]
        return mean, covariance

    def prepare(self, domain: Domain, run: Run) -> PreparedTeacher:
        """Probe the function. Students also learn the margin, if the function answers there."""
        rng = run.rng("probes")
        is_numeric = domain.tolerance > 0
        answers = self._probe(domain, rng)
        margin = domain.margin * is_numeric if len(answers) > 1 else 0.0
        clipped = replace(self, limits=(domain.low - margin, domain.high + margin))
        mean, variance = (np.concatenate(column).ravel() for column in zip(*answers, strict=True))
        prior = estimate_prior(clipped.joint, mean, variance, domain, rng)
        report = TeacherReport(
            kind=self.kind,
            kernel="unknown",
            rows=None,
            size=self.size,
            noise_variance=self.noise_variance,
            held_out=None,
        )
        return PreparedTeacher(
            teacher=BlackBoxTeacher(clipped, prior, self.noise_variance),
            stored=BlackBoxSummary(self.x, prior, self.noise_variance),
            training_inputs=self.x,
            diagnostics=[Diagnostics(report)],
        )

    def least_memory(self, float32_copy: bool) -> int:
        return 0

    def _probe(self, domain: Domain, rng: np.random.Generator) -> list[tuple[Floats, Floats]]:
        """Return the marginals inside the bounds, and ever further out until a call fails."""
        inside = domain.uniform(_PROBES, rng)
        answers = [self.joint(inside[:, None])]
        width = (domain.high - domain.low) * (domain.tolerance > 0)
        for reach in _REACHES:
            shifted = inside + reach * width * rng.choice([-1, 0, 1], inside.shape)
            try:
                with np.errstate(all="ignore"):
                    answers.append(self.joint(shifted[:, None]))
            except Exception:  # The function need not be defined there, and may fail in any way.
                break
        return answers


@dataclass(frozen=True, eq=False)
class BlackBoxTeacher(Teacher):
    """A function's output, with a surrogate `prior` that was estimated from its answers."""

    has_kernel = False

    source: BlackBoxOutput
    prior: Prior
    noise_variance: float

    @property
    def support(self) -> Floats:
        return self.source.x

    def moments(self, x: Floats, xp: Ops = NUMPY) -> tuple[Floats, Floats]:
        mean, covariance = self.source.joint(x[:, None])
        return mean[:, 0], covariance[:, 0, 0]

    def joint(self, x: Floats, xp: Ops = NUMPY) -> tuple[Floats, Floats]:
        return self.source.joint(x)


@dataclass(frozen=True, eq=False)
class BlackBoxSummary(StoredTeacher):
    """What a model keeps of a function: its training inputs, its surrogate prior and its noise."""

    stored_as = "function"

    x: Floats
    prior: Prior
    noise_variance: float

    @property
    def support(self) -> Floats:
        return self.x

    def count_numbers(self, size: int) -> int:
        return size * len(self.x.T)

    def to_stored(self) -> Stored:
        record = TeacherRecord(
            prior=self.prior, noise_variance=self.noise_variance, teacher=self.stored_as, jitter=0
        )
        return Stored(dict(record), {"x": self.x})

    @classmethod
    def from_stored(cls, record: TeacherRecord, inputs: Inputs, arrays: Arrays) -> Self:
        return cls(arrays.points("x", inputs), record.prior, record.noise_variance)
