"""Problems for a whole optimisation loop. Each output is minimised, or held below 0."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from benchmarks.problems import HARTMANN_MINIMUM, branin, hartmann
from distill.backends.ops import Floats

_BRANIN_MINIMUM = 5 / (4 * np.pi)
_GRAMACY_MINIMUM = 0.5997880  # Gramacy et al., 2016, with its two constraints.
_BRANIN_CURRIN_VOLUME = 59.360119  # Daulton et al., 2020, under the reference point (18, 6).


@dataclass(frozen=True)
class Loop:
    """`function` takes the unit cube, but for a last input of so many `levels`, and gives N x p.

    The first `objectives` columns are minimised, and the others are constraints. A run that fails
    gives NaN.

    Attributes:
        reference: the point against which several objectives' hypervolume is measured.
        states_reference: whether the optimizers are told that point.
        parts: if not 0, the inputs are shares that add up to 1, in steps of `1 / parts`.
        target: the value that the one output should have, instead of its least.
        earlier: this many more rows are last year's, at level 0. All others are at level 1.
    """

    function: Callable[[Floats], Floats]
    inputs: int
    first: int
    steps: int
    best: float
    noise: float = 0.0
    objectives: int = 1
    reference: tuple[float, ...] = ()
    states_reference: bool = False
    levels: int = 0
    pool: Floats | None = field(default=None, repr=False)
    parts: int = 0
    target: float | None = None
    earlier: int = 0

    def start(self, rng: np.random.Generator) -> Floats:
        if self.pool is not None:
            return rng.choice(self.pool, self.first, replace=False)
        x = rng.random((self.earlier + self.first, self.inputs))
        if self.levels:
            rows = np.arange(len(x))
            x[:, -1] = rows >= self.earlier if self.earlier else rows % self.levels
        return x

    def measured(self, x: Floats, rng: np.random.Generator) -> Floats:
        y = self.function(x)
        return y + self.noise * rng.standard_normal(y.shape)

    def left(self, x: Floats) -> Floats:
        assert self.pool is not None
        return np.asarray(self.pool[~(self.pool[:, None] == x).all(-1).any(-1)])

    def losses(self, y: Floats) -> Floats:
        """Return what an optimizer that has no targets should minimise."""
        return y if self.target is None else np.abs(y - self.target)

    def regret(self, x: Floats) -> float:
        """Of the truly best feasible point that was tried; or the hypervolume that is missing."""
        y = self.losses(self.function(x[self.earlier :]))
        y = y[~np.isnan(y[:, 0])]
        if self.reference:
            a, b = np.minimum(y, self.reference)[np.argsort(y[:, 0])].T
            heights = self.reference[1] - np.minimum.accumulate(b)
            return float(self.best - np.diff(a, append=self.reference[0]) @ heights)
        feasible = (y[:, 1:] <= 0).all(axis=1)
        return float(y[feasible, 0].min(initial=y[:, 0].max()) - self.best)


def _branin(x: Floats) -> Floats:
    return branin(x[:, :2] * 15 - [5, 0])[:, None]


def _gramacy(x: Floats) -> Floats:
    a, b = x.T
    wavy = 1.5 - a - 2 * b - np.sin(2 * np.pi * (a**2 - 2 * b)) / 2
    return np.column_stack([a + b, wavy, a**2 + b**2 - 1.5])


def _mixed(x: Floats) -> Floats:
    """Each level moves, scales and lifts Branin's function."""
    level = x[:, 2:].astype(int)
    moved = _branin(x[:, :2] + np.array([0.1, 0.0, -0.1])[level])
    return np.asarray(moved * np.array([0.7, 1.0, 1.3])[level] + np.array([4.0, 0.0, 2.0])[level])


def _branin_currin(x: Floats) -> Floats:
    a, b = x.T
    ratio = np.polyval([2300, 1900, 2092, 60], a) / np.polyval([100, 500, 4, 20], a)
    return np.column_stack([_branin(x), -np.expm1(-0.5 / np.maximum(b, 1e-12)) * ratio])


def _strongest_concrete(data: Path) -> Loop:
    table = np.loadtxt(data / "concrete.csv", delimiter=",", skiprows=1)
    x, first = np.unique(table[:, :-1], axis=0, return_index=True)
    x, y = (x - x.min(0)) / np.ptp(x, axis=0), -table[first, -1:]

    def looked_up(points: Floats) -> Floats:
        return np.asarray(y[np.abs(points[:, None] - x).sum(-1).argmin(-1)])

    return Loop(looked_up, 8, 10, 20, y.min(), pool=x)


def _blend(x: Floats) -> Floats:
    """A Scheffé polynomial of five shares, with a narrow gain near one recipe."""
    a, b, c, d, e = x.T
    scheffe = x @ [5, 2, 3, 1, 4] + 14 * a * b + 9 * c * e - 8 * a * d + 40 * a * b * c
    gain = 3 * np.exp(-((x - [0.3, 0.25, 0.3, 0.0, 0.15]) ** 2).sum(axis=1) / 0.08)
    return np.asarray(-(scheffe + gain)[:, None])


def _best_blend(parts: int = 20) -> Loop:
    counts = np.indices([parts + 1] * 4).reshape(4, -1).T
    counts = counts[counts.sum(axis=1) <= parts]
    recipes = np.column_stack([counts, parts - counts.sum(axis=1)]) / parts
    return Loop(_blend, 5, 8, 14, _blend(recipes).min(), pool=recipes, parts=parts)


def _failing(x: Floats) -> Floats:
    """A bowl whose centre lies where runs fail, so the optimum is on that region's edge."""
    bowl = ((x - [0.8, 0.7]) ** 2).sum(axis=1)
    return np.where(x.sum(axis=1) > 1.2, np.nan, bowl)[:, None]


def _cliff(x: Floats) -> Floats:
    bowl = ((x - [0.3, 0.6, 0.45]) ** 2).sum(axis=1)
    return np.asarray((bowl + 50 * np.sqrt(np.maximum(x[:, 0] + x[:, 2] - 1.1, 0)))[:, None])


def _zdt(power: float) -> Loop:
    """Zitzler, Deb and Thiele's problems in four inputs. The front is `1 - f ** power`."""

    def both(x: Floats) -> Floats:
        g = 1 + 9 * x[:, 1:].mean(axis=1)
        return np.column_stack([x[:, 0], g * (1 - (x[:, 0] / g) ** power)])

    return Loop(both, 4, 8, 16, 0.21 + 1 / (1 + power), objectives=2, reference=(1.1, 1.1))


def _thickness(x: Floats) -> Floats:
    a, b, c = x.T
    return np.asarray((420 + 160 * a * b + 70 * np.sin(2 * c) + 30 * a)[:, None])


def _two_years(x: Floats) -> Floats:
    """Last year, Branin's function was moved, scaled and lifted."""
    return np.where(x[:, 2:] == 1, _branin(x), 0.8 * _branin(x + 0.05) + 10)


def loops(data: Path) -> dict[str, Loop]:
    six = (lambda x: hartmann(x)[:, None], 6, 12, 28, HARTMANN_MINIMUM)
    return {
        "Branin": Loop(_branin, 2, 5, 20, _BRANIN_MINIMUM),
        "Hartmann-6": Loop(*six),
        "Hartmann-6 with noise": Loop(*six, noise=0.1),
        "Constrained": Loop(_gramacy, 2, 6, 14, _GRAMACY_MINIMUM),
        "Mixed": Loop(_mixed, 3, 9, 16, _BRANIN_MINIMUM, levels=3),
        "Two objectives": Loop(
            *(_branin_currin, 2, 6, 14, _BRANIN_CURRIN_VOLUME),
            objectives=2,
            reference=(18.0, 6.0),
            states_reference=True,
        ),
        "A pool of concrete mixes": _strongest_concrete(data),
        "A mixture in steps": _best_blend(),
        "Failed runs": Loop(_failing, 2, 8, 16, 0.045),
        "A cliff": Loop(_cliff, 3, 8, 20, 0.0),
        "ZDT1": _zdt(0.5),
        "ZDT2": _zdt(2.0),
        "A target": Loop(_thickness, 3, 6, 10, 0.0, noise=0.3, target=550.0),
        "Last year's data": Loop(_two_years, 3, 3, 8, _BRANIN_MINIMUM, levels=2, earlier=20),
    }
