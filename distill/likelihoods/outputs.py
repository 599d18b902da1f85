"""The kinds of likelihood, and the likelihoods of all of a model's outputs together."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Annotated, Any, Self, TypeAlias

import numpy as np
from pydantic import Field, TypeAdapter

from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats, Ops, Tensor
from distill.likelihoods.base import Likelihood, MomentDerivatives
from distill.likelihoods.bernoulli import Bernoulli
from distill.likelihoods.bounded import Bounded
from distill.likelihoods.gaussian import Gaussian
from distill.likelihoods.log_normal import LogNormal

AnyLikelihood: TypeAlias = Annotated[
    Gaussian | LogNormal | Bounded | Bernoulli, Field(discriminator="type")
]


class Likelihoods(tuple[AnyLikelihood, ...]):
    """The likelihoods of p outputs. Each method is `Likelihood`'s, for `... x p` arrays.

    Outputs of one kind are converted together, so a graph does not grow with their number.
    """

    @classmethod
    def from_flags(cls, log: Iterable[bool]) -> Self:
        """Return the likelihoods that a user asked for. Their noise is not yet known."""
        return cls(LogNormal() if is_log else Gaussian() for is_log in log)

    @classmethod
    def parse(cls, summaries: object) -> Self:
        """Undo `summaries`."""
        return cls(TypeAdapter(list[AnyLikelihood]).validate_python(summaries))

    @cached_property
    def summaries(self) -> list[dict[str, Any]]:
        return [likelihood.summary() for likelihood in self]

    @cached_property
    def log_flags(self) -> tuple[bool, ...]:
        """For each output, whether the GP models its logarithm."""
        return tuple(isinstance(likelihood, LogNormal) for likelihood in self)

    @cached_property
    def is_identity(self) -> bool:
        return all(likelihood.is_identity for likelihood in self)

    @cached_property
    def is_gaussian(self) -> bool:
        """Whether a mean and two variances say all that there is to say of a new measurement."""
        return self.is_identity and not any(one.degrees_of_freedom for one in self)

    @cached_property
    def noise_varies(self) -> bool:
        return any(likelihood.noise_profile for likelihood in self)

    @cached_property
    def noise_variances(self) -> Floats:
        return np.array([likelihood.noise_variance for likelihood in self])

    @cached_property
    def variance_weights(self) -> Floats:
        return np.array([likelihood.variance_weight for likelihood in self])

    def select(self, outputs: Iterable[int]) -> Self:
        return type(self)(self[j] for j in outputs)

    def with_noise(self, noise_variances: Iterable[float]) -> Self:
        pairs = zip(self, noise_variances, strict=True)
        return type(self)(
            likelihood.model_copy(update={"noise_variance": float(noise)})
            for likelihood, noise in pairs
        )

    def noise_at(self, xp: Ops, x: Tensor) -> Tensor:
        """Return a new measurement's latent noise variances at transformed points, N x p."""
        factors = xp.fill(x, 1.0)
        if self.noise_varies:
            profiles = (likelihood.noise_profile for likelihood in self)
            factors = xp.concat([profile(xp, x) if profile else factors for profile in profiles])
        return factors * xp.constant(self.noise_variances)

    def require_possible(self, y: Floats, names: Sequence[str], field: str) -> None:
        if not self.is_identity:
            for j, likelihood in enumerate(self):
                likelihood.require_possible(y[..., j], f"{field}[{names[j]!r}]")

    def link(self, xp: Ops, values: Tensor) -> Tensor:
        return self._apply(xp, lambda one, *args: [one.link(xp, *args)], values)[0]

    def inverse_link(self, xp: Ops, f: Tensor) -> Tensor:
        return self._apply(xp, lambda one, *args: [one.inverse_link(xp, *args)], f)[0]

    def latent_noise(self, xp: Ops, y: Tensor, noise: Tensor) -> Tensor:
        return self._apply(xp, lambda one, *args: [one.latent_noise(xp, *args)], y, noise)[0]

    def to_latent(self, y: Floats, noise: Floats) -> tuple[Floats, Floats]:
        """Return the measurements' `latent_value` and `latent_noise`."""
        if self.is_identity:
            return y, noise
        values = self._apply(NUMPY, lambda one, *args: [one.latent_value(*args)], y)[0]
        return values, self.latent_noise(NUMPY, y, np.broadcast_to(noise, y.shape))

    def measurement_noise(self, y: Floats, noise: Floats) -> Floats:
        noise = np.broadcast_to(noise, y.shape)
        parts = self._apply(NUMPY, lambda one, *args: [one.measurement_noise(*args)], y, noise)
        return np.asarray(parts[0])

    def moments(self, xp: Ops, mean: Tensor, variance: Tensor) -> list[Tensor]:
        return self._apply(xp, lambda one, *args: one.moments(xp, *args), mean, variance)

    def moment_derivatives(self, xp: Ops, mean: Tensor, variance: Tensor) -> MomentDerivatives:
        parts = self._apply(
            xp, lambda one, *args: one.moment_derivatives(xp, *args), mean, variance
        )
        return MomentDerivatives(*parts)

    def added_variance(self, xp: Ops, mean: Tensor, variance: Tensor, noise: Tensor) -> Tensor:
        moments = mean, variance, noise
        return self._apply(xp, lambda one, *args: [one.added_variance(xp, *args)], *moments)[0]

    def _apply(
        self, xp: Ops, formula: Callable[..., Sequence[Tensor]], *arrays: Tensor
    ) -> list[Tensor]:
        """Call `formula(likelihood, *arrays)` on each kind's columns, and join the results."""
        # A moment may rightly overflow, and NaN stands for a value that was not measured.
        with np.errstate(all="ignore"):
            if len(self._kinds) == 1:
                return list(formula(self._kinds[0][0], *arrays))
            results = [
                formula(likelihood, *(xp.columns(array, columns) for array in arrays))
                for likelihood, columns in self._kinds
            ]
        order = np.argsort(np.concatenate([columns for _, columns in self._kinds])).tolist()
        return [xp.columns(xp.concat(parts), order) for parts in zip(*results, strict=True)]

    @cached_property
    def _kinds(self) -> list[tuple[Likelihood, list[int]]]:
        """For each kind, one likelihood whose fields are arrays, and the columns that it serves."""
        kinds: list[tuple[Likelihood, list[int]]] = []
        for kind in dict.fromkeys(map(type, self)):
            columns = [j for j, likelihood in enumerate(self) if type(likelihood) is kind]
            names = dict(self[columns[0]]).keys() - Likelihood.model_fields.keys() - {"type"}
            fields = {name: np.array([getattr(self[j], name) for j in columns]) for name in names}
            kinds.append((self[columns[0]].model_copy(update=fields), columns))
        return kinds
