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
# (Lengthscale as a share of the root of d, noise): a smooth, noisy reading and a detailed one.
_SMOOTH, _DETAILED, _FINE = (1.0, 0.1), (0.25, 0.01), (0.03, 0.01)
_MOST_INPUTS_FOR_A_FINE_START = 3  # With more, no rows are close enough to show such detail.
_SECOND_PART = (0.5, 0.1)  # Its lengthscale, likewise. Rows are closer where inputs are few.


def family_starts(family: Family, inputs: Inputs, sample: Standardised) -> list[Hyperparameters]:
    if not inputs.numeric:
        return [first_start(inputs)]
    d = len(inputs.numeric)
    readings = [_SMOOTH, _DETAILED] + [_FINE] * (d <= _MOST_INPUTS_FOR_A_FINE_START)
    starts = [
        (_PLAIN[name].model_copy(update={"lengthscale": (share * math.sqrt(d),)}), noise)
        for name in (_AUTO if family == "auto" else [family] * (family in _PLAIN))
        for share, noise in (readings[:1] if family == "auto" and name in _AUTO[2:] else readings)
    ]
    if family in ("auto", "periodic", "seasonal"):
        seasons = find_seasons(sample.x, sample.leading, inputs.numeric, insist=family != "auto")
        if family != "auto" and not seasons:
            seasons = [Season(inputs.numeric[0], 1.0)]
        build = _periodic if family == "periodic" else _seasonal
        starts += [(build(seasons[: i + 1], inputs), 0.01) for i in range(len(seasons))]
    return [Hyperparameters(_with_levels(kernel, inputs), noise) for kernel, noise in starts]


def first_start(inputs: Inputs) -> Hyperparameters:
    """What suits most functions, and needs no rows."""
    if not inputs.numeric:
        return Hyperparameters(k.Categorical().resolve(inputs, "kernel"), _SMOOTH[1])
    kernel = k.Matern(nu=2.5, lengthscale=(_SMOOTH[0] * math.sqrt(len(inputs.numeric)),))
    return Hyperparameters(_with_levels(kernel, inputs), _SMOOTH[1])


def with_detail(fitted: Hyperparameters, inputs: Inputs) -> Hyperparameters:
    """A start that reads some of the noise as a second function, with lengthscales of its own."""
    d = len(inputs.numeric)
    lengthscale = _SECOND_PART[d <= _MOST_INPUTS_FOR_A_FINE_START] * math.sqrt(d)
    detail = _with_levels(k.RBF(lengthscale=(lengthscale,), variance=fitted.noise), inputs)
    both = k.Sum(kernels=(fitted.kernel, detail)).resolve(inputs, "kernel")
    return Hyperparameters(both, fitted.noise / 2)


def tree_starts(
    tree: k.Kernel, inputs: Inputs, input_scale: Floats, output_scale: float
) -> list[Hyperparameters]:
    """The user's tree, whose values are in their units; then with the usual lengthscales."""
    given = _with_levels(tree, inputs).over(input_scale)
    return [
        Hyperparameters(given.times(1 / output_scale**2), _DETAILED[1]),
        Hyperparameters(given.usual(), _SMOOTH[1]),
    ]


def _with_levels(kernel: k.Kernel, inputs: Inputs) -> k.Kernel:
    """Resolved, and times a categorical kernel if there are such inputs and it has none."""
    if inputs.categorical and not any(node.reads == "levels" for node in kernel.walk()):
        kernel = k.Product(kernels=(kernel, k.Categorical(lengthscale=(3.0,))))
    return kernel.resolve(inputs, "options.kernel")


def _periodic(seasons: list[Season], inputs: Inputs) -> k.Kernel:
    waves = tuple(k.Periodic(dims=(s.position,), period=(s.period,)) for s in seasons)
    kernel: k.Kernel = waves[0] if len(waves) == 1 else k.Sum(kernels=waves)
    others = tuple(i for i in inputs.numeric if all(i != season.position for season in seasons))
    return k.Product(kernels=(kernel, k.RBF(dims=others))) if others else kernel


def _seasonal(seasons: list[Season], inputs: Inputs) -> k.Kernel:
    """A trend, seasons that may change slowly, and irregularities about as long as a season."""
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
