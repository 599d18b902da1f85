"""`gp-distill goal`, `trials`, `abandon` and `best`, for a campaign that a service keeps."""

from dataclasses import asdict
from typing import Any

from distill import Client
from distill.errors import InvalidInput
from distill.hosting import HostedModel
from service import sheets
from service.cli import terminal
from service.cli.arguments import Commands, add_json, add_url, command
from service.cli.loop import show_rows
from service.cli.model_argument import ModelArgument, add_model
from service.cli.searching import add_goal, add_search, goal_of, search_of


def goal(name: str, url: str | None, **flags: Any) -> None:
    """Store what a served model's trials are to optimise, or with no flags show it, as JSON."""
    with Client(url) as client:
        if given := goal_of(flags):
            client.set_goal(name, **given)
        terminal.show_json(client.goal(name))


def trials(name: str, url: str | None, key: str | None, as_json: bool, **flags: Any) -> None:
    """Open trials for the stored goal, or without --count list the open ones, as CSV to fill in."""
    with Client(url) as client, terminal.showing_warnings():
        model = HostedModel.of(client.download(name))
        search = search_of(flags, model)
        if "count" in search:
            found = client.new_trials(name, **search, idempotency_key=key)
        elif search or key:
            raise InvalidInput("--count: is needed to open trials; with no flags they are listed")
        else:
            found = client.trials(name)
    if as_json:
        terminal.show_json({"trials": [asdict(trial) for trial in found]})
        return
    terminal.show_csv(*sheets.of_trials(model, {trial.id: trial.x for trial in found}))


def abandon(name: str, ids: list[int], url: str | None) -> None:
    """Close trials that will not be run."""
    with Client(url) as client:
        for trial_id in ids:
            client.abandon(name, trial_id)
            terminal.show(f"Trial {trial_id} of {name} is abandoned.")


def best(model: str, version: int | None, url: str | None, as_json: bool, **flags: Any) -> None:
    """List the best measured row, or the Pareto front, by default for a served model's goal."""
    given = ModelArgument(model, version, url)
    loaded, wanted = given.load(), goal_of(flags)
    if not wanted and not given.file:
        with given.client() as client:
            wanted = client.goal(model)
    ids, rows = loaded.best(**wanted), loaded.rows()
    if not ids:
        terminal.warn("no row has measured the goal's outputs and meets its constraints")
    position = {row_id: i for i, row_id in enumerate(rows["id"])}
    chosen = {key: [column[position[row_id]] for row_id in ids] for key, column in rows.items()}
    show_rows(loaded, chosen, as_json)


def add_commands(commands: Commands) -> None:
    parsers = [command(commands, run) for run in (goal, trials, abandon)]
    for parser in parsers:
        parser.add_argument("name", metavar="NAME", help="a served model's name")
        add_url(parser)
    for_goal, for_trials, for_abandon = parsers
    add_goal(for_goal)
    add_search(for_trials, "how many trials to open")
    for_trials.add_argument(
        "--key", help="an idempotency key: the same command then gives the same trials again"
    )
    add_json(for_trials)
    for_abandon.add_argument("ids", metavar="ID", type=int, nargs="+", help="an open trial")

    parser = command(commands, best)
    add_model(parser)
    add_goal(parser)
    add_json(parser)
