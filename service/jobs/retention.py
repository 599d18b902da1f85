"""Deleting what the settings no longer keep, and what interrupted work has left behind."""

import logging
from contextlib import suppress

from service.errors import Conflict, NotFound
from service.jobs.catalog import Catalog
from service.settings import Settings
from service.storage import blobs, idempotency, jobs, versions, workers

log = logging.getLogger(__name__)

_DAY = 24 * 3600


def apply(catalog: Catalog, settings: Settings) -> None:
    """Delete whatever has expired. Any number of workers may do this at once."""
    database = catalog.database
    job_seconds = settings.keep_jobs_days * _DAY
    with database.write() as connection:
        idempotency.expire(connection, job_seconds)
    with database.write() as connection:
        uploads = jobs.drop_uploads(connection, min(settings.keep_uploads_days * _DAY, job_seconds))
    blobs.release(database, *uploads)
    with database.write() as connection:
        jobs.delete_old(connection, job_seconds)
    if settings.keep_versions is not None:
        _delete_old_versions(catalog, settings.keep_versions)
    blobs.collect_garbage(database)
    with database.write() as connection:
        workers.delete_dead(connection)
    catalog.queue.delete_finished()


def _delete_old_versions(catalog: Catalog, keep: int) -> None:
    with catalog.database.read() as connection:
        surplus = versions.list_beyond_newest(connection, keep)
    for name, version in surplus:
        with suppress(Conflict, NotFound):  # The version is serving, or has just been deleted.
            # Scrubbing rewrites the whole file, which is too slow to do once a minute.
            catalog.delete_version(name, version, scrub=False)
            log.debug("model=%s version %d was deleted by retention", name, version)
