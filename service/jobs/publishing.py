"""Storing a model as a new version.

Each function runs in a transaction that holds the lock on the model's name.
"""

import sqlalchemy as sa

from distill.errors import BadFile, InvalidInput
from distill.hosting import HostedModel, Observations
from service.errors import Conflict
from service.storage import batches, jobs, models, versions
from service.storage.models import Head
from service.storage.versions import Origin, Version


def require_base_version(connection: sa.Connection, name: str, base: int | None) -> None:
    """Raise unless the version `base` is serving, or none is and `base` is 0.

    A re-distillation of it counts too, since the service makes those by itself, from the same rows.
    """
    if base is None:
        return
    head = next(iter(models.heads(connection, [name])), None)
    serving = number = (head and head.serving) or 0
    while number > base > 0:
        rows = versions.page(connection, name, after=number + 1, limit=1)
        if not rows or (rows[0].version, rows[0].origin) != (number, "redistill"):
            break
        number = rows[0].parent or 0
    if number != base:
        found = f"version {serving}" if serving else "no version"
        raise Conflict(
            f"base_version: is {base}, but {found} of {name!r} is serving, so nothing was stored",
            code="version_conflict",
        )


def require_no_rival(connection: sa.Connection, name: str) -> None:
    """Raise if an unfinished job is about to make a new model of this name serve."""
    for job in jobs.active(connection, name):
        if job.kind == "distill" and job.request["activate"]:
            raise Conflict(
                f"base_version: job {job.id} is about to serve a new version of {name!r}; wait "
                "for it, cancel it, or choose another name",
                code="name_in_use",
            )


def require_no_observation_lost(
    connection: sa.Connection, name: str, successor: HostedModel | None = None
) -> None:
    """Raise if the serving version has observations that a new model would lack.

    An uploaded `successor` may have them all, as a downloaded and refitted model does.
    """
    head = next(iter(models.heads(connection, [name])), None)
    if head is None or head.serving is None:
        return
    row = versions.find(connection, head)
    if not row.observations:
        return
    if successor is not None and successor.accounts_for(versions.load(connection, row).model):
        return
    raise Conflict(
        f"name: version {row.version} of {name!r} is serving with observations "
        f"({row.observations:,}) that the new model would not have. To carry on with them, use the "
        "model as it is; to start afresh, choose another name or set `replace`",
        code="model_has_observations",
    )


def add_independent(
    connection: sa.Connection,
    name: str,
    model: HostedModel,
    student: str,
    origin: Origin,
    activate: bool,
) -> Version:
    """Add a version that shares no student and no observation with the earlier ones."""
    head = models.allocate_version(connection, name, serve=activate, next_id=model.next_id)
    batch = batches.append(connection, name, None, model.observations)
    return versions.add(connection, head, model, origin=origin, student=student, batch=batch)


def add_observed(
    connection: sa.Connection, parent: Version, model: HostedModel, first_id: int
) -> tuple[Head, Version]:
    """Add and serve `model`, which is the version `parent` with observations from `first_id` on.

    A model with a window starts a new chain of batches once in each window's length. Loading it
    then reads at most two windows, and deleting old versions frees the older rows.
    """
    name, size = parent.model, model.window
    if size and first_id // size != model.next_id // size:
        batch = batches.append(connection, name, None, model.observations)
    else:
        batch = batches.append(connection, name, parent.batch, model.observations_from(first_id))
    head = models.allocate_version(connection, name, serve=True, next_id=model.next_id)
    return head, versions.add(
        connection,
        head,
        model,
        origin="observe",
        student=parent.student,
        batch=batch,
        parent=parent.version,
    )


def add_redistilled(
    connection: sa.Connection, name: str, model: HostedModel, student: str, *, forgot: bool
) -> Version:
    """Add and serve a re-distilled `model`, with all the serving version's observations.

    Those include any that arrived during training. If the job `forgot` some, the version gets
    batches of its own, in which they are erased. Deleting the earlier versions then removes their
    values from the database. It also gets its own if a window has dropped some of the rows.
    """
    parent = versions.find_serving(connection, name)
    batch = parent.batch
    if (stored := batches.read(connection, batch)) is not None:
        late = stored[stored.numbered() >= model.observations.next_number]
        try:
            model = model.with_observations(Observations.concatenate([model.observations, late]))
        except BadFile:
            raise InvalidInput(
                "a row that was observed during this job has a value that the new logarithms or "
                "bounds rule out; forget that row, and ask again"
            ) from None
        model = model.tried()
        if forgot or len(model.observations) != len(stored):
            batch = batches.append(connection, name, None, model.observations)
    head = models.allocate_version(connection, name, serve=True)
    return versions.add(
        connection,
        head,
        model,
        origin="redistill",
        student=student,
        batch=batch,
        parent=parent.version,
    )
