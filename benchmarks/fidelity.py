"""How closely students follow their teachers, on test rows and across the bounds."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.made_up import MADE_UP
from benchmarks.problems import load
from benchmarks.results import Results, arguments, nats, print_table
from benchmarks.students import Case, scores

_SMALL = ("yacht", "boston", "energy", "concrete", "wine", "airfoil", "hartmann")
_OTHERS = ("power", "kin8nm", "co2", "branin", "naval", "protein")
_FINE = ("concrete", "energy", "airfoil", "hartmann")

# Each case with its number of splits.
PARTS = {
    "defaults": [
        *((Case(name, "auto", "auto"), 3) for name in _SMALL),
        *((Case(name, "auto", "auto"), 1) for name in _OTHERS),
    ],
    "hard": [(Case(name, "auto", "auto"), 1) for name in ("protein-9000", *MADE_UP)],
    "thorough": [(Case(name, "auto", "neural", "thorough", 0.002), 1) for name in _FINE],
}


def rows(cases: list[tuple[Case, int]], data: Path, results: Results) -> Iterator[list[object]]:
    for case, splits in cases:
        runs = []
        for split in range(1, splits + 1):  # Split 0 is for tuning.
            problem = replace(load(case.problem, data, split), name=f"{case.problem}-{split}")
            runs.append(scores(case, split, problem, results))

        def median(key: str, runs: list[dict[str, Any]] = runs) -> float:
            return float(np.median([run[key] for run in runs]))

        honesty = [run["reported"] / run["kl_data"] for run in runs if run["kl_data"] > 0.003]
        yield [
            case.problem,
            runs[0]["teacher"],
            ", ".join(sorted({run["student"] for run in runs})),
            *(nats(median(key)) for key in ("kl_data", "kl_domain", "worst")),
            f"{median('correlation'):.3f}",
            ", ".join(f"{ratio:.2f}" for ratio in sorted(honesty)),
            f"{median('operations') / 1000:,.0f}",
            f"{median('megabytes'):.1f}",
        ]


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--only", nargs="+", help="the names of some problems")
    given = parser.parse_args()
    headings = ["Problem", "Teacher", "Student", "`kl_data`", "`kl_domain`", "Worst"]
    headings += ["Correlation error", "Report", "Operations, thousands", "ONNX, MB"]
    for part in given.parts:
        print(f"\n{part}")
        cases = [pair for pair in PARTS[part] if not given.only or pair[0].problem in given.only]
        print_table(headings, rows(cases, given.data, given.results))


if __name__ == "__main__":
    main()
