"""How closely students follow their teachers, on average and where an optimizer looks."""

from dataclasses import replace
from pathlib import Path

from benchmarks.made_up import MADE_UP
from benchmarks.problems import load
from benchmarks.results import Results, arguments, nats, print_table
from benchmarks.students import Case, scores

_TABLES = ("yacht", "boston", "energy", "concrete", "wine", "airfoil", "co2")
_LARGE = ("power", "kin8nm", "naval", "protein")
PARTS = {
    "defaults": (*_TABLES, "hartmann", "branin", "track", *_LARGE),
    "hard": tuple(MADE_UP),
}
_LEAST_TO_COMPARE = 1e-3  # A smaller KL is too little for the report's share of it to matter.


def row(name: str, split: int, data: Path, results: Results) -> list[object]:
    problem = replace(load(name, data, split), name=f"{name}-{split}")
    run = scores(Case(name, "auto", "auto"), split, problem, results)
    return [
        name,
        run["teacher"],
        run["student"],
        *(nats(run[key]) for key in ("kl_data", "kl_domain")),
        f"{run['reported'] / run['kl_data']:.2f}" if run["kl_data"] > _LEAST_TO_COMPARE else "",
        f"{run['slope']:.2f}",
        f"{run['wrong_way']:.1%}",
        f"{run['least_ratio']:.2f} ({run['reported_ratio']:.2f})",
        nats(run["conditioned"]),
        f"{run['operations'] / 1000:,.0f}",
    ]


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--only", nargs="+", help="the names of some problems")
    parser.add_argument("--split", type=int, default=2, help="splits 0 and 1 are for tuning")
    given = parser.parse_args()
    headings = ["Problem", "Teacher", "Student", "`kl_data`", "`kl_domain`", "Report"]
    headings += ["Slope error", "Wrong way", "Least ratio (report's)", "After observing"]
    for part in given.parts:
        names = [name for name in PARTS[part] if not given.only or name in given.only]
        rows = (row(name, given.split, given.data, given.results) for name in names)
        print_table([*headings, "Operations, thousands"], rows)


if __name__ == "__main__":
    main()
