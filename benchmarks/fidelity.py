"""How closely students follow their teachers, on test rows and across the bounds."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.problems import KERNELS, load
from benchmarks.results import Results, arguments, nats, print_table
from benchmarks.students import Case, scores

_NEURAL = [name for name in KERNELS if name not in ("branin", "co2")]
_TABLES = [*(name for name in KERNELS if name not in ("hartmann", "branin")), "naval", "protein"]

# One target for every table of a part. It only decides when training stops.
PARTS = {
    "neural": [Case(name, KERNELS[name], "neural", target_kl=0.004) for name in _NEURAL],
    "thorough": [
        Case(name, KERNELS[name], "neural", "thorough", 0.02) for name in ("airfoil", "hartmann")
    ],
    "auto": [Case(name, kernel, "auto") for name, kernel in KERNELS.items()],
    "defaults": [Case(name, "auto", "auto") for name in _TABLES],
}


def rows(cases: list[Case], seeds: int, data: Path, results: Results) -> Iterator[list[object]]:
    for case in cases:
        problem = load(case.problem, data)
        runs = [scores(case, seed, problem, results) for seed in range(seeds)]

        def median(key: str, runs: list[dict[str, Any]] = runs) -> float:
            return float(np.median([run[key] for run in runs]))

        met = [run["std_share"] for run in runs if run["target_met"]]
        flattery = [run["reported"] / run["kl_data"] for run in runs if run["kl_data"] > 0.003]
        yield [
            case.problem,
            runs[0]["teacher"],
            ", ".join(sorted({run["student"] for run in runs})),
            nats(median("kl_data")),
            nats(median("kl_domain")),
            f"{min(met):.1%}" if met else "missed",
            f"{min(flattery):.2f}" if flattery else "",
            f"{median('steps'):,.0f}",
        ]


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--only", nargs="+", help="the names of some problems")
    parser.add_argument("--seeds", type=int, default=3)
    given = parser.parse_args()
    headings = ["Problem", "Teacher", "Student", "`kl_data`", "`kl_domain`"]
    headings += ["Std within 0.8 to 1.25", "Reported over measured", "Steps"]
    for part in given.parts:
        print(f"\n{part}")
        cases = [case for case in PARTS[part] if not given.only or case.problem in given.only]
        print_table(headings, rows(cases, given.seeds, given.data, given.results))


if __name__ == "__main__":
    main()
