"""Time and memory from a CSV file of 8 inputs to a served model, for 100,000 and a million rows."""

import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.problems import ripples
from benchmarks.results import arguments, nats, print_table
from benchmarks.service import running_service


def measure(rows: int) -> list[str]:
    test_x, test_y = ripples(10_000, seed=1)
    with tempfile.TemporaryDirectory() as folder, running_service() as service:
        path, header = Path(folder, "rows.csv"), "a,b,c,d,e,f,g,h,y"
        np.savetxt(path, np.column_stack(ripples(rows)), "%.8g", ",", header=header, comments="")
        start = time.perf_counter()
        service.client.distill(path, name="m").wait()
        seconds = time.perf_counter() - start
        model = service.client.download("m")
    rmse = np.sqrt(np.mean((model.predict(test_x).mean[:, 0] - test_y) ** 2))
    kl = max(model.fidelity.kl_data, model.fidelity.kl_domain)
    return [f"{seconds:.0f}", f"{service.peak_bytes / 1e9:.2f}", f"{rmse:.3f}", nats(kl)]


def main() -> None:
    results = arguments(__doc__, data=False).parse_args().results
    print_table(
        ["Rows", "Seconds", "Peak GB, all processes", "Test RMSE (noise 0.1)", "The larger KL"],
        (
            [f"{rows:,}", *results.get(f"scale/{rows}", partial(measure, rows))]
            for rows in (100_000, 1_000_000)
        ),
    )


if __name__ == "__main__":
    main()
