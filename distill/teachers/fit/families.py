"""The kernels from which a fit starts, for standardised data."""

import math

from distill.backends.ops import Floats
from distill.data.inputs import Inputs
from distill.gp import kernels as k
from distill.options import Family
from distill.teachers.fit.evidence import Hyperparameters, Standardised
from distill.teachers.fit.seasons import Season, find_seasons

_PLAIN: dict[str, k.Kernel] = {
    "rbf": k.RBF(),
    "matern": k.Matern(nu=2.5),
    "matern52": k.Matern(nu=2.5),
    "matern32": k.Matern(nu=1.5),
    "matern12": k.Matern(nu=0.5),
    "rational_quadratic": k.RationalQuadratic(),
    "linear": k.Linear(offset=1.0),
    "polynomial": k.Polynomial(),
}
_AUTO = ("rbf", "matern52", "matern32", "rational_quadratic")
# Each pair is a starting lengthscale, as a share of the root of d, and a starting noise variance.
# They explain the data as smooth and noisy, as detailed, or as very detailed.
_SMOOTH, _DETAILED, _FINE = (1.0, 0.1), (0.25, 0.01), (0.03, 0.01)
MOST_INPUTS_FOR_A_FINE_START = 3  # With more, no rows are close enough to show such detail.


def family_starts(family: Family, inputs: Inputs, sample: Standardised) -> list[Hyperparameters]:
    if not inputs.numeric:
        return [default_start(inputs)]
    d = len(inputs.numeric)
    scales = [_SMOOTH, _DETAILED]
    if d <= MOST_INPUTS_FOR_A_FINE_START:
        scales.append(_FINE)
    names = _AUTO if family == "auto" else [name for name in _PLAIN if name == family]
    starts = [
        (_PLAIN[name].model_copy(update={"lengthscale": (share * math.sqrt(d),)}), noise)
        for name in names
        for share, noise in (scales[:1] if family == "auto" and name in _AUTO[2:] else scales)
    ]
    if family in ("auto", "periodic", "seasonal"):
        seasons = find_seasons(sample.x, sample.leading, inputs.numeric, insist=family != "auto")
        if family != "auto" and not seasons:
            seasons = [Season(inputs.numeric[0], 1.0)]
        build = _periodic if family == "periodic" else _seasonal
        starts += [(build(seasons[: i + 1], inputs), 0.01) for i in range(len(seasons))]
    return [Hyperparameters(with_levels(kernel, inputs), noise) for kernel, noise in starts]


def default_start(inputs: Inputs) -> Hyperparameters:
    """Return a Matern 5/2 kernel, which suits most functions and needs no rows."""
    if not inputs.numeric:
        return Hyperparameters(k.Categorical().resolve(inputs, "kernel"), _SMOOTH[1])
    kernel = k.Matern(nu=2.5, lengthscale=(_SMOOTH[0] * math.sqrt(len(inputs.numeric)),))
    return Hyperparameters(with_levels(kernel, inputs), _SMOOTH[1])


def tree_starts(
    tree: k.Kernel, inputs: Inputs, input_scale: Floats, output_scale: float
) -> list[Hyperparameters]:
    """Return two starts for a user's kernel tree: with its values, and with the defaults."""
    given = with_levels(tree, inputs).rescale_inputs(input_scale)
    return [
        Hyperparameters(given.scale(1 / output_scale**2), _DETAILED[1]),
        Hyperparameters(given.with_defaults(), _SMOOTH[1]),
    ]


def with_levels(kernel: k.Kernel, inputs: Inputs) -> k.Kernel:
    """Resolve `kernel`, and multiply it by a categorical kernel if levels would go unread."""
    if inputs.categorical and not any(node.reads == "levels" for node in kernel.walk()):
        kernel = k.Product(kernels=(kernel, k.Categorical(lengthscale=(3.0,))))
    return kernel.resolve(inputs, "options.kernel")


def _periodic(seasons: list[Season], inputs: Inputs) -> k.Kernel:
    waves = tuple(k.Periodic(dims=(s.position,), period=(s.period,)) for s in seasons)
    kernel: k.Kernel = waves[0] if len(waves) == 1 else k.Sum(kernels=waves)
    others = tuple(i for i in inputs.numeric if all(i != season.position for season in seasons))
    return k.Product(kernels=(kernel, k.RBF(dims=others))) if others else kernel


def _seasonal(seasons: list[Season], inputs: Inputs) -> k.Kernel:
    """Return the sum of a trend, slowly changing seasons, and short irregularities."""
    root, periods = math.sqrt(len(inputs.numeric)), dict(seasons)
    waves = (
        k.Product(
            kernels=(
                k.Periodic(dims=(season.position,), period=(season.period,), variance=0.1),
                k.RBF(lengthscale=(3 * root,)),
            )
        )
        for season in seasons
    )
    short = tuple(periods.get(i, root) for i in inputs.numeric)
    irregular = k.Matern(nu=1.5, lengthscale=short, variance=0.01)
    return k.Sum(kernels=(k.RBF(lengthscale=(root,)), *waves, irregular))
