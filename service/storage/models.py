"""Named models: which version serves, and which number comes next."""

import re
from collections.abc import Collection
from dataclasses import dataclass

import sqlalchemy as sa

from distill.hosting import brief
from service.errors import NotFound
from service.storage import database
from service.storage.tables import models, versions

NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$"
LARGEST_VERSION = 2**31 - 1  # What PostgreSQL's INTEGER holds.

_has_versions = sa.exists().where(versions.c.model == models.c.name)


@dataclass(frozen=True)
class Head:
    """A model's row. `revision` counts its changes, and `deletions` those that lost a version.

    `next_id` is above the id of every row that any version has had, even a deleted one.
    """

    name: str
    serving: int | None
    last_version: int
    revision: int
    deletions: int
    next_id: int


def is_name(name: str) -> bool:
    return re.fullmatch(NAME_PATTERN, name) is not None


def find(connection: sa.Connection, name: str) -> Head:
    """The model `name`, which must have a version."""
    query = models.select().where(models.c.name == name, _has_versions)
    row = connection.execute(query).first() if is_name(name) else None
    if row is None:
        raise NotFound(
            f"model: there is none named {brief(name)}; GET /models lists them, and a model "
            "appears once its job has succeeded",
            code="unknown_model",
        )
    return Head(*row)


def lock(connection: sa.Connection, name: str) -> None:
    """Be alone in changing the model `name`, or its jobs, until the transaction ends."""
    if is_name(name):
        database.lock(connection, f"model {name}")


def heads(connection: sa.Connection, names: Collection[str]) -> list[Head]:
    """The rows of `names`, whether or not the models have been deleted since."""
    return [
        Head(*row) for row in connection.execute(models.select().where(models.c.name.in_(names)))
    ]


def page(connection: sa.Connection, *, after: str | None, limit: int) -> list[Head]:
    query = models.select().where(_has_versions, models.c.name > (after or ""))
    return [Head(*row) for row in connection.execute(query.order_by(models.c.name).limit(limit))]


def next_version(connection: sa.Connection, name: str, *, serve: bool, next_id: int = 0) -> Head:
    """Take the next number, as `last_version`, in a model that is locked or new."""
    if not heads(connection, [name]):
        connection.execute(
            models.insert().values(name=name, last_version=0, revision=0, deletions=0)
        )
    number = models.c.last_version + 1
    most = sa.case((models.c.next_id > next_id, models.c.next_id), else_=next_id)
    serving = number if serve else models.c.serving
    return _change(connection, name, last_version=number, serving=serving, next_id=most)


def serve(connection: sa.Connection, name: str, version: int | None) -> Head:
    return _change(connection, name, serving=version)


def count_deletion(connection: sa.Connection, name: str) -> Head:
    return _change(connection, name, deletions=models.c.deletions + 1)


def _change(connection: sa.Connection, name: str, **values: object) -> Head:
    update = models.update().where(models.c.name == name)
    update = update.values(revision=models.c.revision + 1, **values)
    return Head(*connection.execute(update.returning(*models.c)).one())
