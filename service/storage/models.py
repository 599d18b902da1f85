"""Model rows, which say for each name which version is serving and which number comes next."""

import re
from collections.abc import Collection
from dataclasses import dataclass

import sqlalchemy as sa

from distill.hosting import brief
from service.errors import NotFound
from service.storage import database
from service.storage.tables import models, versions

NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$"
LARGEST_VERSION = 2**31 - 1  # PostgreSQL's INTEGER holds no more.

_has_versions = sa.exists().where(versions.c.model == models.c.name)


@dataclass(frozen=True)
class Head:
    """A model's row.

    Attributes:
        serving: the number of the serving version, if there is one.
        last_version: the highest number that a version has had.
        revision: a count of the changes to this row, by which caches notice them.
        deletions: a count of those changes that deleted a version.
        next_id: an id above that of every data row that any version has had, even a deleted one.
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
    """Return the row of the model `name`. Raise `NotFound` unless it has a version."""
    query = models.select().where(models.c.name == name, _has_versions)
    row = connection.execute(query).first() if is_name(name) else None
    if row is None:
        raise NotFound(
            f"model: there is none named {brief(name)}; GET /models lists them, and a model "
            "appears once its job has succeeded",
            code="unknown_model",
        )
    return Head(**row._asdict())


def lock(connection: sa.Connection, name: str) -> None:
    """Lock the model `name` and its jobs against other changes until the transaction ends."""
    if is_name(name):
        database.lock(connection, f"model {name}")


def heads(connection: sa.Connection, names: Collection[str]) -> list[Head]:
    """Return the rows of `names`, including those of models that have been deleted."""
    return [
        Head(**row._asdict())
        for row in connection.execute(models.select().where(models.c.name.in_(names)))
    ]


def page(connection: sa.Connection, *, after: str | None, limit: int) -> list[Head]:
    query = models.select().where(_has_versions, models.c.name > (after or ""))
    return [
        Head(**row._asdict())
        for row in connection.execute(query.order_by(models.c.name).limit(limit))
    ]


def allocate_version(
    connection: sa.Connection, name: str, *, serve: bool, next_id: int = 0
) -> Head:
    """Take the next version number, and return the row, whose `last_version` it now is.

    The caller must hold the model's lock. The row is created if the name is new.
    """
    if not heads(connection, [name]):
        connection.execute(
            models.insert().values(name=name, last_version=0, revision=0, deletions=0)
        )
    number = models.c.last_version + 1
    highest_id = sa.case((models.c.next_id > next_id, models.c.next_id), else_=next_id)
    serving = number if serve else models.c.serving
    return _update(connection, name, last_version=number, serving=serving, next_id=highest_id)


def serve(connection: sa.Connection, name: str, version: int | None) -> Head:
    return _update(connection, name, serving=version)


def record_deletion(connection: sa.Connection, name: str) -> Head:
    return _update(connection, name, deletions=models.c.deletions + 1)


def _update(connection: sa.Connection, name: str, **values: object) -> Head:
    update = models.update().where(models.c.name == name)
    update = update.values(revision=models.c.revision + 1, **values)
    return Head(**connection.execute(update.returning(*models.c)).one()._asdict())
