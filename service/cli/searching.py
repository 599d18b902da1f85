"""The flags that state a goal and a search, which `suggest`, `goal`, `trials` and `best` share."""

import argparse
from collections.abc import Mapping
from typing import Any, get_args

from distill.hosting import AcquisitionName, HostedModel
from service.cli import terminal
from service.cli.arguments import parse_json_flag


def add_goal(parser: argparse.ArgumentParser) -> None:
    for name in ("minimize", "maximize"):
        parser.add_argument(
            f"--{name}", action="append", metavar="OUTPUT", help=f"an output to {name} (repeatable)"
        )
    parser.add_argument(
        "--target", metavar="JSON", help="values to aim at, such as '{\"thickness\": 550}'"
    )
    parser.add_argument(
        "--constraints",
        metavar="JSON",
        help="limits on outputs, such as '{\"stress\": [null, 250]}'",
    )


def add_search(parser: argparse.ArgumentParser, about_count: str) -> None:
    parser.add_argument("--count", metavar="N", type=int, help=about_count)
    parser.add_argument(
        "--fixed", metavar="JSON", help='inputs to hold fixed, such as \'{"alloy": "steel"}\''
    )
    parser.add_argument("--candidates", metavar="FILE", help="a table of points to choose from")
    parser.add_argument(
        "--acquisition",
        choices=get_args(AcquisitionName),
        help="the acquisition function (default: ei)",
    )
    parser.add_argument("--seed", metavar="N", type=int, help="the seed of the search (default: 0)")


def goal_of(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keywords for those flags of `add_goal` that were given."""
    goal = {name: flags[name] for name in ("minimize", "maximize")}
    goal |= {name: parse_json_flag(flags[name], f"--{name}") for name in ("target", "constraints")}
    return {name: value for name, value in goal.items() if value is not None}


def search_of(flags: Mapping[str, Any], model: HostedModel) -> dict[str, Any]:
    """Return the keywords for those flags of `add_search`, and `--pending`, that were given."""
    search = {name: flags[name] for name in ("count", "acquisition", "seed")}
    search["fixed"] = parse_json_flag(flags["fixed"], "--fixed")
    for name in ("pending", "candidates"):
        if flags.get(name) is not None:
            points = model.read_points(flags[name])
            search[name] = model.inputs.decode(points.x)
            for note in points.warnings:
                terminal.warn(note)
    return {name: value for name, value in search.items() if value is not None}
