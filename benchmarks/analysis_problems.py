"""Functions on the unit cube whose Sobol indices are known, and a cart-pole's dynamics."""

import numpy as np
from SALib.analyze import sobol as analyse
from SALib.sample import sobol as sample

from benchmarks.few_rows import borehole
from distill.backends.ops import Floats

_G = np.array([0, 1, 4.5, 9, 99, 99, 99, 99])
_SALIB_POINTS = 2**15


def ishigami(u: Floats) -> Floats:
    a, b, c = np.pi * (2 * u.T - 1)
    return np.asarray(np.sin(a) * (1 + 0.1 * c**4) + 7 * np.sin(b) ** 2)


def sobol_g(u: Floats) -> Floats:
    return np.asarray(np.prod((np.abs(4 * u - 2) + _G) / (1 + _G), axis=1))


def cart_pole(u: Floats) -> Floats:
    """Return the accelerations of cart and pole, for a speed, an angle, its rate and a force."""
    speed, angle, rate, force = ((2 * u - 1) * [2, np.pi, 4, 10]).T
    sin, cos = np.sin(angle), np.cos(angle)
    cart = (force - 0.5 * speed + 0.3 * sin * (0.5 * rate**2 - 9.81 * cos)) / (1 + 0.3 * sin**2)
    return np.column_stack([cart, (9.81 * sin - cart * cos) / 0.5])


def true_indices(name: str) -> Floats:
    """Return the first-order and the total indices, 2 x d: in closed form, or else from SALib."""
    if name == "Ishigami":
        a, b, ac = (1 + 0.1 * np.pi**4 / 5) ** 2 / 2, 49 / 8, 0.01 * np.pi**8 * 8 / 225
        return np.asarray(np.array([[a, b, 0], [a + ac, b, ac]]) / (a + b + ac))
    if name == "Sobol's g":
        parts = 1 / (3 * (1 + _G) ** 2)
        product = np.prod(1 + parts)
        return np.asarray(np.array([parts, parts * product / (1 + parts)]) / (product - 1))
    function, d = FUNCTIONS[name]
    problem = {"num_vars": d, "names": list(map(str, range(d))), "bounds": [[0, 1]] * d}
    y = function(sample.sample(problem, _SALIB_POINTS, calc_second_order=False, seed=1))
    found = analyse.analyze(problem, y, calc_second_order=False, num_resamples=2, seed=1)
    return np.array([found["S1"], found["ST"]]).clip(0)


def friedman(u: Floats) -> Floats:
    a, b, c, d, e = u.T
    return np.asarray(10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e)


FUNCTIONS = {
    "Ishigami": (ishigami, 3),
    "Sobol's g": (sobol_g, 8),
    "Borehole": (borehole, 8),
    "Friedman": (friedman, 5),
    "Cart-pole": (cart_pole, 4),
}
