"""What 5% outliers cost on the notebook's function, under each value of `robust`."""

import warnings
from functools import partial
from typing import Any

import numpy as np

import distill
from benchmarks import scenes
from benchmarks.results import arguments, print_table


def measure(seed: int) -> dict[str, Any]:
    grid = np.linspace(*scenes.BOUNDS, 400)
    (x, clean), dirty = scenes.rows("plain", seed), scenes.rows("outliers", seed)[1]
    wrong = clean != dirty

    def fit(x: Any, y: Any, robust: Any = False) -> tuple[float, list[int]]:
        with warnings.catch_warnings(action="ignore", category=distill.DistillWarning):
            model = distill.train(distill.Dataset(x, y), scenes.BOUNDS, robust=robust)
        error = model.predict(grid).mean[:, 0] - scenes.truth(grid)
        found = model.fidelity.outputs[0].teacher.outliers
        return float(np.sqrt(np.mean(error**2))), list(found.rows if found else ())

    least, (rmse, named) = fit(x, clean)[0], fit(x, dirty, "auto")
    missed = np.setdiff1d(np.flatnonzero(wrong), named)
    return {
        "ratios": {
            "Outliers, `robust=False`": fit(x, dirty)[0] / least,
            "Outliers, the default": rmse / least,
            "Outliers, `robust=True`": fit(x, dirty, True)[0] / least,
            "The true outliers deleted": fit(x[~wrong], dirty[~wrong])[0] / least,
            "Clean rows, the default": fit(x, clean, "auto")[0] / least,
        },
        "found": int(wrong[named].sum()),
        "false": int((~wrong[named]).sum()),
        "missed": np.abs(dirty - scenes.truth(x))[missed].tolist(),
    }


def main() -> None:
    parser = arguments(__doc__, data=False)
    parser.add_argument("--seeds", type=int, default=10)
    given = parser.parse_args()
    runs = [given.results.get(f"outliers/{s}", partial(measure, s)) for s in range(given.seeds)]
    ratios = {name: np.array([run["ratios"][name] for run in runs]) for name in runs[0]["ratios"]}
    print_table(
        ["Rows and fit", "Median", "Worst", "Seeds above 1.5"],
        ([k, f"{np.median(r):.2f}", f"{r.max():.2f}", (r > 1.5).sum()] for k, r in ratios.items()),
    )
    found, false = (sum(run[key] for run in runs) for key in ("found", "false"))
    missed = [size for run in runs for size in run["missed"]]
    print_table(
        ["Outliers named", "Missed", "Largest missed", "Other rows named"],
        [[found, len(missed), f"{max(missed, default=0):.2f}", false]],
    )


if __name__ == "__main__":
    main()
