"""A teacher that is a function in the user's process, and what a model keeps of it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NoReturn, Self

import numpy as np

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats, Ops
from distill.data.inputs import Inputs
from distill.data.numbers import floats
from distill.data.stored import Arrays, Stored
from distill.errors import InvalidInput, UnsupportedModel
from distill.gp.prior import Prior
from distill.gp.rows import Rows
from distill.posterior.box import Box
from distill.run import Run
from distill.teachers.base import Teacher
from distill.teachers.process import ProcessRecord
from distill.teachers.review import Kind, Review, TeacherReport
from distill.teachers.stand_in import stand_in_for

_AT_A_TIME = 2_048  # Points in one call of the function, whose memory is unknown.
_ROUNDING = 1e-5  # Of a group's largest variance: what float32 can do to a covariance.
_PROBES = 256
_REACHES = (0.05, 0.5, 3.0)  # Beyond the bounds, in their widths.


@dataclass(frozen=True)
class Function:
    """The user's function of points B x g x d, with each answer checked."""

    call: Callable[[Floats], Any]
    outputs: int | None = None

    def __call__(self, x: Floats) -> tuple[Floats, Floats]:
        """The means, B x g x p, and the covariances, B x p x g x g."""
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
    """Without what rounding has made asymmetric or negative. More than that is refused."""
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
class AbsentTeacher(Teacher):
    """What a model keeps of a function: where its data lay, and its students' scales."""

    stored_as = "function"

    x: Floats
    noise_variance: float
    stand_in: Prior | None = None

    @property
    def support(self) -> Floats:
        return self.x

    def moments(self, x: Floats, xp: Ops = NUMPY) -> tuple[Floats, Floats]:
        self.require_present()

    def joint(self, x: Floats, xp: Ops = NUMPY) -> tuple[Floats, Floats]:
        self.require_present()

    def review(self, box: Box, run: Run, before: TeacherReport | None = None) -> Review:
        self.require_present()

    def observing(self, rows: Rows) -> NoReturn:
        self.require_present()

    def require_present(self) -> NoReturn:
        raise UnsupportedModel(
            "this model came from `from_posterior`, and does not keep its teacher. To distil it "
            "again, update that teacher and call `from_posterior` anew"
        )

    def stored(self) -> Stored:
        assert self.stand_in is not None
        record = ProcessRecord(
            prior=self.stand_in, noise_variance=self.noise_variance, teacher="function", jitter=0
        )
        return Stored(dict(record), {"x": self.x})

    @classmethod
    def restored(cls, record: ProcessRecord, inputs: Inputs, arrays: Arrays) -> Self:
        x = arrays.points("x", inputs)
        return cls(x=x, noise_variance=record.noise_variance, stand_in=record.prior)


@dataclass(frozen=True, eq=False, kw_only=True)
class FunctionTeacher(Teacher):
    """One `output` of `function`. With `limits`, it is asked only between them."""

    function: Function
    output: int
    kind: Kind
    x: Floats
    noise_variance: float
    stand_in: Prior | None = None
    limits: tuple[Floats, Floats] | None = None

    @property
    def support(self) -> Floats:
        return self.x

    def moments(self, x: Floats, xp: Ops = NUMPY) -> tuple[Floats, Floats]:
        mean, covariance = self.joint(x[:, None])
        return mean[:, 0], covariance[:, 0, 0]

    def joint(self, x: Floats, xp: Ops = NUMPY) -> tuple[Floats, Floats]:
        x, step = np.clip(x, *self.limits) if self.limits else x, max(_AT_A_TIME // x.shape[1], 1)
        mean, covariance = np.empty(x.shape[:2]), np.empty((*x.shape[:2], x.shape[1]))
        for rows in (slice(i, i + step) for i in range(0, len(x), step)):
            means, covariances = self.function(x[rows])
            mean[rows], covariance[rows] = means[..., self.output], covariances[:, self.output]
        return mean, covariance

    def placed(self, box: Box, run: Run) -> Self:
        """Students are also shown a margin beyond the bounds, if the function answers there."""
        rng, width = run.rng("probes"), box.high - box.low
        inside = box.uniform(_PROBES, rng)
        answers, numeric = [self.moments(inside)], box.tolerance > 0
        for reach in _REACHES:
            shifted = inside + reach * width * numeric * rng.choice([-1, 0, 1], inside.shape)
            try:
                with np.errstate(all="ignore"):
                    answers.append(self.moments(shifted))
            except Exception:  # It need not be defined there, and may fail in any way.
                break
        margin = (len(answers) > 1) * box.margin * numeric
        limited = replace(self, limits=(box.low - margin, box.high + margin))
        mean, variance = (np.concatenate(column) for column in zip(*answers, strict=True))
        return replace(limited, stand_in=stand_in_for(limited, box, rng, (mean, variance)))

    def review(self, box: Box, run: Run, before: TeacherReport | None = None) -> Review:
        facts = {"rows": None, "size": self.size, "noise_variance": self.noise_variance}
        return Review(TeacherReport(kind=self.kind, kernel="unknown", held_out=None, **facts))

    def kept(self) -> AbsentTeacher:
        return AbsentTeacher(x=self.x, noise_variance=self.noise_variance, stand_in=self.stand_in)
