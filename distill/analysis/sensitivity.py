"""Sobol indices of a model's outputs, with intervals for the indices of the unknown function.

The indices are those of the predicted mean, on many points. The intervals are quantiles of the
indices of posterior draws. Draws are affordable only on few points, so the mean is their control
variate. For each part V of the variance:

    V(draw) = V(draw, few points) - V(mean, few points) + V(mean, many points)

A draw is the mean plus a deviation. How much the deviation varies has been calibrated on the rows,
but how that divides among the inputs and their interactions follows from the kernel's form, which
few rows cannot check. So each draw divides it anew, at random.
"""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from distill import limits
from distill.analysis.deviations import deviations
from distill.analysis.distributions import distributed
from distill.backends.numpy_ops import NUMPY
from distill.backends.ops import Floats
from distill.backends.threads import limit_threads
from distill.errors import DistillWarning, InvalidInput, printable
from distill.pipeline.state import ModelState
from distill.records import brief, require_whole
from distill.report import sobol

# The mean is evaluated on this many independent designs, whose spread gives the error of the
# integration, of this many points each. That settles an index to about 0.005.
DESIGNS, POINTS = 8, 1_024
# The draws use the first points of the first design. With this many draws, the ends of an interval
# are good to about a tenth of its width.
DRAWN_POINTS, DRAWS = 256, 400
_ENDS = (0.025, 0.975)
# This is the sum of the beta distribution's two parameters. At 1, the distribution is so wide that
# a part may get almost none of the unexplained variance, or most of it.
_CONCENTRATION = 1.0
# Few rows can make an input look idle by chance, so the beta's mean lies this far from the kernel's
# share towards an equal one.
_DOUBT = 0.5
_NO_SHARE = 1e-6  # An input with a smaller share is held fixed, or is not read by the kernel.


class Indices(NamedTuple):
    """The arrays that `Model.sensitivity` returns, and the warnings for whoever asked."""

    arrays: dict[str, Floats]
    warnings: list[str]


def sensitivity(
    state: ModelState, *, distributions: Mapping[str, Any] | None, seed: int
) -> dict[str, Floats]:
    """Answer as `Model.sensitivity` does."""
    found = sobol_indices(state, distributions, seed)
    for message in found.warnings:
        warnings.warn(printable(message), DistillWarning, stacklevel=3)
    return found.arrays


def require_analysable(state: ModelState, outputs: int) -> None:
    """Raise if the Sobol indices of so many of this model's outputs cannot be given."""
    domain = state.distillation.domain
    if domain.input_constraints:
        first = domain.input_constraints[0]
        raise InvalidInput(
            "Sobol indices need inputs that vary independently, but the "
            f"{'relation found in the rows' if first.found else 'input constraint'} {first} ties "
            "them together. Train on inputs that can be set freely, such as ratios"
        )
    limits.require(
        len(domain.inputs) * outputs, limits.SOBOL_INDICES, "inputs x outputs of Sobol indices"
    )


@limit_threads(1)  # The matrices are small, and the result then does not depend on the threads.
def sobol_indices(
    state: ModelState,
    distributions: Mapping[str, Any] | None = None,
    seed: int = 0,
    outputs: Sequence[int] | None = None,
) -> Indices:
    """Return the indices of all outputs, or of those at the ascending positions `outputs`."""
    model = state.distillation
    outputs = list(range(len(model.output_names)) if outputs is None else outputs)
    require_whole(seed, "seed", 0)
    require_analysable(state, len(outputs))
    rng, d = np.random.default_rng(int(seed)), len(model.domain.inputs)
    unit = np.array([sobol.unit_pairs(POINTS, d, rng) for _ in range(DESIGNS)])
    designs, messages = distributed(unit, distributions, model.domain)

    def mean_at(x: Floats) -> Floats:  # Under a link, the mean depends on the latent variance.
        means = state.runtime.run(x, variance=not model.likelihoods.is_identity)[0]
        return np.asarray(means[:, outputs])

    with np.errstate(all="ignore"):  # What overflows is refused below.
        each = np.array([sobol.variances_of(mean_at, a, b) for a, b in designs])
        parts = each.mean(axis=0)
        spread = (each - parts) / np.sqrt(DESIGNS * (DESIGNS - 1))
        errors = np.einsum("sr,rpk->psk", rng.standard_t(DESIGNS - 1, (DRAWS, DESIGNS)), spread)
        a, b = designs[0, :, :DRAWN_POINTS]
        offsets = parts - sobol.variances_of(mean_at, a, b)
        drawn = np.array(list(_drawn_variances(state, outputs, a, b, int(seed))))
        drawn += offsets[:, None] + errors
    for j, is_finite in zip(outputs, np.isfinite(drawn).all(axis=(1, 2)), strict=True):
        if not is_finite:
            raise InvalidInput(
                f"output {brief(model.output_names[j])} overflows for some of these inputs, so it "
                "has no variance to divide; narrow the bounds or the distributions",
                code="overflow",
            )
    arrays: dict[str, Floats] = {}
    estimates = zip(("first", "total"), sobol.indices(parts), sobol.indices(drawn), strict=True)
    for name, index, draws in estimates:
        low, high = np.quantile(draws, _ENDS, axis=1)
        # Every draw depends a little on every input, so only the mean can show one to be idle.
        interval = np.stack([np.minimum(low, index), np.maximum(high, index)], axis=-1)
        arrays |= {name: index, f"{name}_interval": interval}
    return Indices(arrays, messages)


def _drawn_variances(
    state: ModelState, outputs: Sequence[int], a: Floats, b: Floats, seed: int
) -> Iterator[Floats]:
    """Yield `sobol.variances` of each output's draws, DRAWS x (1 + 2 d)."""
    model = state.distillation
    a, b = map(model.domain.inputs.transform, (a, b))
    for group, posterior in zip(model.groups, state.posteriors, strict=True):
        if not (wanted := [j for j in outputs if j in group.columns]):
            continue
        # Outputs that share a kernel have the same correlations, and so can share their draws.
        rng = np.random.default_rng([seed, group.columns[0]])
        standard: Iterable[Floats] = deviations(posterior.outputs[0], a, b, DRAWS, rng)
        standard = list(standard) if len(wanted) > 1 else standard
        moments = [
            (at.mean, np.broadcast_to(np.sqrt(at.variance), at.mean.shape))
            for at in (posterior.marginals(NUMPY, x) for x in (a, b, *sobol.mixed(a, b)))
        ]
        for j in wanted:
            own = [group.columns.index(j)]
            values = (
                model.likelihoods[j].inverse_link(NUMPY, mean[:, own] + std[:, own] * draws)
                for (mean, std), draws in zip(moments, standard, strict=True)
            )
            both = (np.stack([one, one - one.mean(axis=1, keepdims=True)], 1) for one in values)
            whole, of_deviation = sobol.variances(next(both), next(both), both)
            yield whole - of_deviation + _divided_anew(of_deviation, rng)


def _divided_anew(parts: Floats, rng: np.random.Generator) -> Floats:
    """Redraw the share of each part in a deviation's variance, from a beta distribution."""
    first, total = sobol.indices(np.nan_to_num(parts))
    has_effect = total > _NO_SHARE
    equal = has_effect / np.maximum(has_effect.sum(axis=1, keepdims=True), 1)
    means = (1 - _DOUBT) * np.hstack([first, total]) + _DOUBT * np.hstack([equal, equal])
    means = means.clip(_NO_SHARE, 1 - _NO_SHARE)
    shares = rng.beta(_CONCENTRATION * means, _CONCENTRATION * (1 - means))
    return np.hstack([parts[:, :1], parts[:, :1] * shares])
