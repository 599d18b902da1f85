"""A source for `train` whose teachers are the outputs of a user's function."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from distill import limits
from distill.backends.ops import Floats
from distill.data.columns import checked_names, infer_inputs
from distill.data.inputs import Input, Inputs, Level, default_names, require_names
from distill.data.numbers import noise_like
from distill.domain.bounds import complete_bounds, parse_bounds
from distill.domain.domain import Domain
from distill.errors import InvalidInput
from distill.likelihoods.outputs import Likelihoods
from distill.teachers.black_box import BlackBoxOutput, PosteriorFunction
from distill.teachers.diagnostics import Kind
from distill.teachers.spec import Spec

_WITHOUT_ROWS = 256  # If the training inputs are unknown, this many uniform points stand for them.
# The function is first tried on this many groups of this many points. The two numbers differ, so
# that swapped axes show.
_GROUPS, _GROUP = 16, 6


@dataclass(frozen=True)
class AnyPosterior:
    """The object that `distill.from_posterior` returns."""

    call: Callable[[Floats], Any]
    kind: Kind
    x: Any
    noise_variance: Any
    input_names: Sequence[str] | None
    output_names: Sequence[str] | None
    categories: Mapping[str, Sequence[Level]] | None = None

    def spec(self, bounds: Any) -> Spec:
        """Return the teachers, after checking the function near its rows and across the bounds."""
        rng = np.random.default_rng(0)
        inputs, x = self._training_inputs(bounds)
        stated = parse_bounds(bounds, inputs)
        if x is None and np.isnan(stated).any():
            raise InvalidInput("bounds: are needed for every input, since `x` was not given")
        domain = Domain(inputs, stated if x is None else complete_bounds(stated, inputs, x))
        x = domain.uniform(_WITHOUT_ROWS, rng) if x is None else np.unique(x, axis=0)
        limits.require(len(x), limits.SPEC_ROWS, "distinct rows in x", "Give a sample of them.")
        groups = domain.uniform(_GROUPS * _GROUP, rng).reshape(_GROUPS, _GROUP, -1)
        groups[:, 0] = np.clip(rng.choice(x, _GROUPS), domain.low, domain.high)
        groups[:, 1:3] += 0.95 * (groups[:, :1] - groups[:, 1:3]) * (domain.tolerance > 0)
        mean, covariance = PosteriorFunction(self.call)(groups)
        if not (covariance.any(axis=(0, 2, 3))).all():
            raise InvalidInput(
                "posterior: its variance is 0 everywhere, so there is none to distil"
            )
        limits.require(p := mean.shape[-1], limits.SEPARATE_OUTPUTS, "outputs")
        names = checked_names(self.output_names, p, "output_names") or default_names(p, "y")
        require_names(names, "output_names")
        given = 0.0 if self.noise_variance is None else self.noise_variance
        noise = noise_like(given, np.zeros((1, p)), "noise_variance")
        function = PosteriorFunction(self.call, p)
        function(groups[:, :1])  # A function that drops an axis of length 1 is refused here.
        teachers = tuple(
            BlackBoxOutput(function=function, output=j, kind=self.kind, x=x, noise_variance=one)
            for j, one in enumerate(noise[0].tolist())
        )
        return Spec(inputs, names, teachers, stated, Likelihoods.from_flags([False] * p))

    def _training_inputs(self, bounds: Any) -> tuple[Inputs, Floats | None]:
        if self.x is not None:
            return infer_inputs(self.x, "x", names=self.input_names, categories=self.categories)
        if bounds is None or not hasattr(bounds, "__len__"):
            raise InvalidInput("bounds: are needed, since `from_posterior` was not given `x`")
        if self.input_names is not None:
            names = self.input_names
        elif isinstance(bounds, Mapping):
            names = list(bounds)
        else:  # The bounds are a list of pairs, BoTorch's lows and highs, or one bare pair.
            shape = np.array(bounds, object).shape
            names = default_names(1 if len(shape) < 2 else shape[shape[1] != 2])
        checked = checked_names(names, len(names), "input_names") or ()
        return Inputs(tuple(Input(name=name) for name in checked)), None
