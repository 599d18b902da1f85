"""How often linear relations are found in tables that have none, and in tables that have one."""

import itertools
from collections.abc import Callable

import numpy as np

from benchmarks.results import arguments, print_table
from distill.backends.ops import Floats
from distill.data.inputs import Input, Inputs
from distill.domain.relations import find_relations

Maker = Callable[[np.random.Generator], Floats]


def _shape(rng: np.random.Generator) -> tuple[int, int]:
    """Return few rows and columns, where accidents are likeliest."""
    return int(rng.integers(3, 13)), int(rng.integers(2, 9))


def _in_units(coded: Floats, rng: np.random.Generator) -> Floats:
    d = coded.shape[1]
    middle, half = rng.integers(2, 30, d) * 10, rng.choice([0.5, 1, 5, 10, 20], d)
    return np.asarray(np.round(middle + coded * half, 2))


def _factorial(d: int, levels: tuple[float, ...] = (-1, 1)) -> Floats:
    return np.array(list(itertools.product(levels, repeat=d)), float)


def _composite(rng: np.random.Generator) -> Floats:
    d = int(rng.integers(2, 5))
    star = round(2 ** (d / 4), 3) * np.eye(d)
    return np.vstack([_factorial(d), star, -star, np.zeros((3, d))])


def _some_runs(design: Floats, rng: np.random.Generator) -> Floats:
    return np.asarray(rng.permutation(design)[: rng.integers(3, len(design) + 1)])


def _one_at_a_time(rng: np.random.Generator) -> Floats:
    d = _shape(rng)[1]
    moves = [np.eye(d) * move for move in rng.permutation([-1, 1, 2])[: rng.integers(1, 4)]]
    return _in_units(np.vstack([*moves, np.zeros((rng.integers(2), d))]), rng)


def _latin_hypercube(rng: np.random.Generator) -> Floats:
    n, d = _shape(rng)
    return np.column_stack([(rng.permutation(n) + 0.5) / n for _ in range(d)])


def _changed_together(rng: np.random.Generator) -> Floats:
    """Sweep one input in each of two or three series, between which two others both change."""
    series, swept = np.meshgrid(np.arange(rng.integers(2, 4)), np.arange(rng.integers(4, 12)))
    return _in_units(np.column_stack([series.ravel(), series.ravel(), swept.ravel()]), rng)


def _shares(rows: int) -> Maker:
    def make(rng: np.random.Generator) -> Floats:
        shares = 100 * rng.dirichlet(np.ones(rng.integers(3, 7)), rows)
        return np.column_stack([shares, rng.uniform(20, 80, rows)]).round(rng.integers(3))

    return make


def _twice(coded: Floats, rng: np.random.Generator) -> Floats:
    return np.hstack([coded, _in_units(coded, rng)])


WITHOUT: dict[str, Maker] = {
    "uniform": lambda rng: rng.random(_shape(rng)),
    "rounded": lambda rng: (100 * rng.random(_shape(rng))).round(rng.integers(-1, 2)),
    "two levels": lambda rng: rng.choice([0.0, 1.0], _shape(rng)),
    "three levels": lambda rng: rng.choice([0.0, 50.0, 100.0], _shape(rng)),
    "Latin hypercube": _latin_hypercube,
    "part of a factorial": lambda rng: _in_units(_some_runs(_factorial(4), rng), rng),
    "part of a composite": lambda rng: _in_units(_some_runs(_composite(rng), rng), rng),
    "one factor at a time": _one_at_a_time,
    "changed together": _changed_together,
}
WITH: dict[str, Maker] = {
    **{f"rounded shares, {rows} rows": _shares(rows) for rows in (6, 8, 12, 30)},
    "factorial, coded too": lambda rng: _twice(_factorial(int(rng.integers(3, 6))), rng),
    "composite, coded too": lambda rng: _twice(_composite(rng), rng),
}


def share_found(make: Maker, tables: int, seed: int) -> float:
    """Return the share of such tables in which any relation is found."""
    rng, found = np.random.default_rng(seed), 0
    for x in (make(rng) for _ in range(tables)):
        inputs = Inputs(tuple(Input(name=f"x{i}") for i in range(x.shape[1])))
        found += bool(find_relations(inputs, x))
    return found / tables


def main() -> None:
    parser = arguments(__doc__, data=False)
    parser.add_argument("--tables", type=int, default=1_000)
    parser.add_argument("--seed", type=int, default=1, help="seed 0 is for tuning")
    given = parser.parse_args()
    for heading, makers in (("Tables without a relation", WITHOUT), ("Tables with one", WITH)):
        shares = (
            (name, share_found(one, given.tables, given.seed)) for name, one in makers.items()
        )
        print_table([heading, "Found in"], ((name, f"{share:.1%}") for name, share in shares))


if __name__ == "__main__":
    main()
