"""Keep each finished measurement, so that a long benchmark can be stopped and started again."""

import argparse
import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any


def arguments(description: str | None, *, data: bool = True) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    if data:
        parser.add_argument("data", type=Path, help="the folder of tables and their splits")
    parser.add_argument(
        "--results",
        type=Results,
        default="benchmarks/results",
        help="where finished measurements are kept; delete it to measure again",
    )
    return parser


class Results:
    def __init__(self, folder: str) -> None:
        self.folder = Path(folder)

    def get(self, name: str, measure: Callable[[], Any]) -> Any:
        """What `measure` gave under this name before, or gives now, as JSON."""
        return json.loads(self.file(f"{name}.json", lambda: json.dumps(measure()).encode()))

    def file(self, name: str, make: Callable[[], bytes]) -> bytes:
        path = self.folder / name
        if not path.exists():
            content = make()
            path.parent.mkdir(parents=True, exist_ok=True)
            partial = path.with_name(f"{path.name}.partial")
            partial.write_bytes(content)
            partial.replace(path)
        return path.read_bytes()


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """As Markdown, each row as soon as it is known."""
    print(f"\n| {' | '.join(headings)} |\n|{'---|' * len(headings)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def nats(kl: float) -> str:
    return f"{kl:.2g}" if kl >= 1e-4 else "< 0.0001"
