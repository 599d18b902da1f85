"""How a model becomes a version. `Catalog` holds the transaction and the lock of its name."""

import sqlalchemy as sa

from distill.hosting import HostedModel, Observations
from service.errors import Conflict
from service.storage import batches, models, versions
from service.storage.models import Head
from service.storage.versions import Origin, Version


def require_no_observation_lost(
    connection: sa.Connection, name: str, successor: HostedModel | None = None
) -> None:
    """Raise if the serving version has observations that would stop serving with it.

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


def start_afresh(
    connection: sa.Connection,
    name: str,
    model: HostedModel,
    student: str,
    origin: Origin,
    activate: bool,
) -> Version:
    """Add a version that takes nothing from the earlier ones."""
    head = models.next_version(connection, name, serve=activate, next_id=model.next_id)
    batch = batches.append(connection, name, None, model.observations)
    return versions.add(connection, head, model, origin=origin, student=student, batch=batch)


def add_observed(
    connection: sa.Connection, parent: Version, model: HostedModel
) -> tuple[Head, Version]:
    """Serve `model`, which is the version `parent` with further observations."""
    name, added = parent.model, model.observations[parent.observations :]
    batch = batches.append(connection, name, parent.batch, added)
    head = models.next_version(connection, name, serve=True, next_id=model.next_id)
    return head, versions.add(
        connection,
        head,
        model,
        origin="observe",
        student=parent.student,
        batch=batch,
        parent=parent.version,
    )


def carry_over(
    connection: sa.Connection, name: str, model: HostedModel, student: str, *, forgot: bool
) -> Version:
    """Serve a re-distilled `model` with all the serving version's observations, late ones too.

    If it `forgot` some, it gets batches of its own, in which those are erased. Deleting the
    earlier versions then removes their values from the database.
    """
    parent = versions.find(connection, models.find(connection, name))
    batch = parent.batch
    if (seen := batches.read(connection, batch)) is not None:
        if forgot:
            seen = Observations.concatenate([model.observations, seen[len(model.observations) :]])
            batch = batches.append(connection, name, None, seen)
        model = model.with_observations(seen).tried()
    head = models.next_version(connection, name, serve=True)
    return versions.add(
        connection,
        head,
        model,
        origin="redistill",
        student=student,
        batch=batch,
        parent=parent.version,
    )
