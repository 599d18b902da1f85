"""Stores a campaign's goal, and opens and abandons its trials. `observing.py` closes the others.

A search takes too long to hold a transaction open. So it starts from a `Snapshot`, and its points
are stored only if no trial has been opened since; otherwise its caller searches again. A caller who
has lost in this way reserves the next turn, and younger requests wait for it, so that a stream of
quick searches cannot starve a slow one. Reservations only give fairness, and they expire, so a
caller may die at any moment.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from service.documents import to_json
from service.errors import Conflict, NotFound, Unavailable
from service.storage import campaigns, idempotency, models, versions
from service.storage.campaigns import Campaign, Point, Trial
from service.storage.database import Database
from service.storage.idempotency import Key
from service.storage.versions import Version

# A reservation lasts this many times as long as the search that lost, and these seconds more.
_RESERVED_SEARCHES, _RESERVED_EXTRA_SECONDS = 2, 1.0
_LONGEST_RESERVATION_SECONDS = 30  # Others wait no longer than this for a caller who has died.


@dataclass(frozen=True)
class Snapshot:
    """What a search for new trials starts from. `trials` are the open ones, by id."""

    campaign: Campaign
    trials: dict[int, Point]
    serving: Version


def read_snapshot(connection: sa.Connection, name: str) -> Snapshot:
    # Each read sees later commits than the one before. In this order, a trial that is opened
    # meanwhile outdates the campaign's row, and one that is observed meanwhile is in the version.
    models.find(connection, name)
    campaign = campaigns.find(connection, name)
    trials = campaigns.open_trials(connection, name)
    return Snapshot(campaign, trials, versions.find_serving(connection, name))


def must_wait(campaign: Campaign, began: float) -> bool:
    """Return whether a request that is older than the one that `began` then has the next turn."""
    return campaign.reserved_for is not None and campaign.reserved_for < began


def earlier_answer(connection: sa.Connection, key: Key | None) -> bytes | None:
    """Return the JSON that answered the request for trials under `key`, if there has been one."""
    stored = idempotency.find_answer(connection, key)
    return None if stored is None else str.encode(stored["json"])


def open_trials(
    database: Database,
    snapshot: Snapshot,
    points: list[Point],
    warnings: list[str],
    *,
    began: float,
    key: Key | None,
) -> bytes | None:
    """Store `points`, which were found from `snapshot`, as open trials, and return the answer.

    Return None, and store no trial, if the search has to be repeated. Later observations do not
    call for that, since the search had their trials as pending.
    """
    name, before = snapshot.serving.model, snapshot.campaign
    with database.write() as connection:
        if earlier := earlier_answer(connection, key):
            return earlier
        models.lock(connection, name)
        serving = versions.find_serving(connection, name)
        campaign = campaigns.find(connection, name)
        if must_wait(campaign, began):
            return None
        if (
            campaign.next_trial != before.next_trial
            or campaign.goal != before.goal
            or serving.student != snapshot.serving.student
        ):
            seconds = _RESERVED_SEARCHES * (campaign.read_at - before.read_at)
            seconds = min(seconds + _RESERVED_EXTRA_SECONDS, _LONGEST_RESERVATION_SECONDS)
            campaigns.reserve(connection, name, began, seconds)
            return None
        opened = campaigns.add_trials(connection, name, campaign.next_trial, points)
        answer = to_json(listed(opened) | ({"warnings": warnings} if warnings else {}))
        # The answer is kept as text, since PostgreSQL cannot search JSON in which a name has a NUL.
        idempotency.store_answer(connection, key, {"model": name, "json": answer.decode()})
    return answer


def end_turn(database: Database, name: str, began: float) -> None:
    """End any reservation of a request that had to try again, whatever has become of it."""
    with suppress(Unavailable), database.write() as connection:
        models.lock(connection, name)
        campaigns.release(connection, name, began)


def listed(trials: dict[int, Point]) -> dict[str, Any]:
    return {"trials": [{"id": trial_id, "x": x} for trial_id, x in trials.items()]}


def set_goal(database: Database, name: str, goal: dict[str, Any]) -> None:
    with database.write() as connection:
        models.lock(connection, name)
        models.find(connection, name)
        campaigns.set_goal(connection, name, goal)


def abandon(database: Database, name: str, trial_id: int) -> None:
    with database.write() as connection:
        models.lock(connection, name)
        models.find(connection, name)
        if not campaigns.close_trials(connection, name, [trial_id], version=None):
            trial = campaigns.find_trials(connection, name, [trial_id]).get(trial_id)
            raise not_open(name, trial_id, trial if trial and trial.version else None)


def not_open(name: str, trial_id: int, trial: Trial | None) -> Conflict | NotFound:
    """Return the error for an attempt to close a trial that is closed, or that does not exist."""
    if trial is None:
        return NotFound(
            f"trials: {name!r} has no open trial {trial_id}; GET /models/{name}/trials lists them",
            code="unknown_trial",
        )
    if trial.state == "abandoned":
        return Conflict(
            f"trials: trial {trial_id} was abandoned, so nothing was stored. To keep its result, "
            "observe it with its inputs and without the trial's id",
            code="trial_abandoned",
        )
    return Conflict(
        f"trials: trial {trial_id} is closed, since version {trial.version} stored its result; "
        "this request changed nothing",
        code="trial_closed",
    )
