"""Campaign rows and their trials. Each change needs the model's lock.

A trial is open until it is observed or abandoned. It then loses its point, and keeps its row, so
that a caller who tries to close it again can be told what became of it.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import sqlalchemy as sa

from service.storage.tables import Now, campaigns, trials

Point: TypeAlias = dict[str, Any]
TrialState: TypeAlias = Literal["open", "observed", "abandoned"]

LARGEST_ID = 2**53 - 1  # A program whose only numbers are doubles can hold no larger id.


@dataclass(frozen=True)
class Campaign:
    """A campaign's row, at the moment `read_at` on the database's clock.

    Attributes:
        goal: the goal as its caller wrote it, or None.
        next_trial: an id above that of every trial that this name has had.
        reserved_for: when the request began that has reserved the next turn to open trials, or
            None if no reservation is in force.
    """

    goal: dict[str, Any] | None
    next_trial: int
    reserved_for: float | None
    read_at: float


@dataclass(frozen=True)
class Trial:
    """A trial's row. An open one has its point `x`, and an observed one the `version` it made."""

    id: int
    state: TrialState
    x: Point | None
    version: int | None


def find(connection: sa.Connection, name: str) -> Campaign:
    """Return the campaign of the model `name`, which is empty if it has no row yet."""
    now = connection.execute(sa.select(Now())).scalar_one()
    row = connection.execute(campaigns.select().filter_by(model=name)).first()
    if row is None:
        return Campaign(goal=None, next_trial=1, reserved_for=None, read_at=now)
    is_reserved = row.reserved_until is not None and row.reserved_until > now
    return Campaign(
        goal=row.goal,
        next_trial=row.next_trial,
        reserved_for=row.reserved_for if is_reserved else None,
        read_at=now,
    )


def set_goal(connection: sa.Connection, name: str, goal: dict[str, Any]) -> None:
    _update(connection, name, goal=goal)


def reserve(connection: sa.Connection, name: str, began: float, seconds: float) -> None:
    """Reserve the next turn to open trials for the request that `began` then, for `seconds`."""
    _update(connection, name, reserved_for=began, reserved_until=Now() + seconds)


def release(connection: sa.Connection, name: str, began: float) -> None:
    """End the reservation of the request that `began` then, if it has one."""
    own = campaigns.update().filter_by(model=name, reserved_for=began)
    connection.execute(own.values(reserved_for=None, reserved_until=None))


def add_trials(
    connection: sa.Connection, name: str, first_id: int, points: Sequence[Point]
) -> dict[int, Point]:
    """Open a trial at each point, with ids from the campaign's `next_trial`, `first_id`, on."""
    added = dict(enumerate(points, first_id))
    _update(connection, name, next_trial=first_id + len(added))
    rows = [{"model": name, "id": i, "state": "open", "x": x} for i, x in added.items()]
    connection.execute(trials.insert(), rows)
    return added


def open_trials(connection: sa.Connection, name: str) -> dict[int, Point]:
    """Return the point of each open trial by its id, oldest first."""
    query = sa.select(trials.c.id, trials.c.x).filter_by(model=name, state="open")
    return {row.id: row.x for row in connection.execute(query.order_by(trials.c.id))}


def find_trials(connection: sa.Connection, name: str, ids: Collection[int]) -> dict[int, Trial]:
    """Return those of the trials `ids` that exist, by id."""
    columns = (trials.c.id, trials.c.state, trials.c.x, trials.c.version)
    query = sa.select(*columns).where(trials.c.model == name, trials.c.id.in_(ids))
    return {row.id: Trial(**row._asdict()) for row in connection.execute(query)}


def close_trials(
    connection: sa.Connection, name: str, ids: Collection[int], version: int | None
) -> int:
    """Close open trials as observed by `version`, or else as abandoned. Return how many were."""
    still_open = trials.update().filter_by(model=name, state="open").where(trials.c.id.in_(ids))
    state = "abandoned" if version is None else "observed"
    return connection.execute(still_open.values(state=state, x=None, version=version)).rowcount


def erase(connection: sa.Connection, name: str) -> None:
    """Delete the goal and every trial. The count of ids stays, so that none is given twice."""
    connection.execute(trials.delete().filter_by(model=name))
    own = campaigns.update().filter_by(model=name)
    connection.execute(own.values(goal=None, reserved_for=None, reserved_until=None))


def _update(connection: sa.Connection, name: str, **values: object) -> None:
    """Set these columns of the campaign's row, which is created if need be."""
    if not connection.execute(campaigns.update().filter_by(model=name).values(values)).rowcount:
        connection.execute(campaigns.insert().values({"model": name, "next_trial": 1, **values}))
