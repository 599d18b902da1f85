"""Version rows. A version is immutable: a student, and the observations that it has seen."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import sqlalchemy as sa

from distill.errors import InvalidInput
from distill.hosting import HostedModel
from service.errors import Conflict, Damaged, NotFound
from service.storage import batches, blobs, models
from service.storage.models import Head
from service.storage.tables import students, versions

Origin: TypeAlias = Literal["distill", "redistill", "observe", "upload"]

# A row lists only this many of the newest surprising observations. It must stay small, since each
# observation makes a version.
_MAX_SURPRISING = 100


@dataclass(frozen=True)
class Version:
    """A version's row. `student` and `batch` are the ids of its parts."""

    model: str
    version: int
    origin: Origin
    parent: int | None
    student: str
    batch: str | None
    observations: int
    observations_since_fit: int
    stale: bool
    created_at: float
    refit_due: bool
    surprising: list[int]


@dataclass(frozen=True)
class Loaded:
    """A version's row, with its model in memory."""

    row: Version
    model: HostedModel


def find(connection: sa.Connection, head: Head, version: int | None = None) -> Version:
    """Return the row of `version`, or by default that of the serving version."""
    number = head.serving if version is None else version
    if number is None:
        raise Conflict(
            f"model: no version of {head.name!r} is serving; give a `version`, or choose one "
            f"with PUT /models/{head.name}/serving",
            code="not_serving",
        )
    row = connection.execute(versions.select().where(_matches(head.name, number))).first()
    if row is None:
        raise NotFound(
            f"version: {head.name!r} has no version {number}; GET /models/{head.name} lists them",
            code="unknown_version",
        )
    return Version(**row._asdict())


def find_serving(connection: sa.Connection, name: str) -> Version:
    return find(connection, models.find(connection, name))


def numbers(connection: sa.Connection, name: str) -> list[int]:
    query = sa.select(versions.c.version).where(versions.c.model == name)
    return list(connection.scalars(query.order_by(versions.c.version)))


def parents(connection: sa.Connection, name: str) -> dict[int, int | None]:
    """Map each of a model's versions to the one that it was made from, if any."""
    query = sa.select(versions.c.version, versions.c.parent).where(versions.c.model == name)
    return {row.version: row.parent for row in connection.execute(query)}


def page(connection: sa.Connection, name: str, *, after: int | None, limit: int) -> list[Version]:
    """List a model's versions, newest first, starting below the number `after`."""
    query = versions.select().where(versions.c.model == name)
    if after is not None:
        query = query.where(versions.c.version < after)
    rows = connection.execute(query.order_by(versions.c.version.desc()).limit(limit))
    return [Version(**row._asdict()) for row in rows]


def list_beyond_newest(connection: sa.Connection, keep: int) -> list[tuple[str, int]]:
    """List the names and numbers of all but each model's newest `keep` versions."""
    rank = sa.func.row_number().over(
        partition_by=versions.c.model, order_by=versions.c.version.desc()
    )
    ranked = sa.select(versions.c.model, versions.c.version, rank.label("rank")).subquery()
    query = sa.select(ranked.c.model, ranked.c.version).where(ranked.c.rank > keep)
    return [(name, version) for name, version in connection.execute(query)]


def observed_since(connection: sa.Connection, name: str, moment: float) -> bool:
    """Return whether an observation has made a version of `name` since the time `moment`."""
    recent = (versions.c.origin == "observe") & (versions.c.created_at > moment)
    return bool(connection.scalar(sa.select(sa.exists().where(versions.c.model == name, recent))))


def describe(connection: sa.Connection, row: Version) -> dict[str, Any]:
    """Return what `Model.describe` would, without loading the model."""
    stored = connection.scalar(
        sa.select(students.c.description).where(students.c.blob == row.student)
    )
    if stored is None:
        raise NotFound(f"model: {row.model!r} has just been deleted", code="unknown_model")
    return {
        **stored,
        "observations": row.observations,
        "observations_since_fit": row.observations_since_fit,
        "stale": row.stale,
        "surprising": row.surprising,
    }


def load(connection: sa.Connection, row: Version, *, near: Loaded | None = None) -> Loaded:
    """Load the version `row`, reading only what the loaded version `near` does not share."""
    try:
        # A model with a window lacks some rows of its batches, which another student may need.
        is_usable = near and (near.row.student == row.student or not near.model.window)
        known = (near.row.batch, near.model.observations) if near and is_usable else None
        seen = batches.read(connection, row.batch, known=known) if row.batch else None
        if near is not None and near.row.student == row.student:
            model = near.model.with_observations(
                near.model.observations[:0] if seen is None else seen
            )
        else:
            data = b"".join(blobs.read(connection, row.student))
            model = HostedModel.from_student_file(data, seen)
        if len(model.observations) != row.observations:
            raise InvalidInput("some of its observations are missing")
        return Loaded(row, model)
    except InvalidInput as error:
        # Parts also go missing when the version is deleted while it is being read.
        find(connection, models.find(connection, row.model), row.version)
        raise Damaged(
            f"version {row.version} of {row.model!r} cannot be loaded ({error}); serve another "
            "version, or restore a backup"
        ) from error


def add_student(connection: sa.Connection, name: str, blob: str, model: HostedModel) -> None:
    connection.execute(
        students.insert(), {"blob": blob, "model": name, "description": model.describe()}
    )


def add(
    connection: sa.Connection,
    head: Head,
    model: HostedModel,
    *,
    origin: Origin,
    student: str,
    batch: str | None,
    parent: int | None = None,
) -> Version:
    """Insert the row of `model`, whose parts are stored, as version `head.last_version`."""
    values = {
        "model": head.name,
        "version": head.last_version,
        "origin": origin,
        "parent": parent,
        "student": student,
        "batch": batch,
        "observations": len(model.observations),
        "observations_since_fit": model.observations_since_fit,
        "stale": model.stale,
        "refit_due": model.refits_itself,
        "surprising": model.surprising[-_MAX_SURPRISING:],
    }
    row = connection.execute(versions.insert().returning(*versions.c), values).one()
    return Version(**row._asdict())


def delete(connection: sa.Connection, row: Version) -> list[str]:
    """Delete a version and the parts that no other uses. Return the blobs to release."""
    connection.execute(versions.delete().where(_matches(row.model, row.version)))
    batches.prune(connection, row.batch)
    return _delete_unused_students(connection, row.model)


def delete_all(connection: sa.Connection, name: str) -> list[str]:
    """Delete every version of `name`, with their parts. Return the blobs to release."""
    connection.execute(versions.delete().where(versions.c.model == name))
    batches.delete_all(connection, name)
    return _delete_unused_students(connection, name)


def _delete_unused_students(connection: sa.Connection, name: str) -> list[str]:
    unused = ~sa.exists().where(versions.c.student == students.c.blob)
    statement = students.delete().where(students.c.model == name, unused)
    return list(connection.scalars(statement.returning(students.c.blob)))


def _matches(name: str, version: int) -> sa.ColumnElement[bool]:
    return (versions.c.model == name) & (versions.c.version == version)
