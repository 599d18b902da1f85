import sqlalchemy as sa

from service.jobs import retention
from service.settings import Settings
from service.storage import jobs, models, tables, versions
from service.storage.idempotency import Key
from tests.service import samples
from tests.service.harness import read, submit


def count(catalog, table):
    return read(catalog, sa.Connection.scalar, sa.select(sa.func.count()).select_from(table))


def test_ended_jobs_and_their_uploads_go_when_they_are_old(catalog):
    key, ids = Key("distill", "k", ""), {}
    for days in (0, 2, 4):
        job = submit(catalog, key if days == 4 else None)
        ids[days], then = job.id, tables.Now() - days * 24 * 3600
        with catalog.database.write() as connection:
            jobs.cancel(connection, job)
            connection.execute(tables.jobs.update().filter_by(id=job.id).values(finished_at=then))
            connection.execute(tables.idempotency_keys.update().values(created_at=then))
    waiting = submit(catalog)
    for _ in range(2):
        retention.apply(catalog, Settings(keep_jobs_days=3, keep_uploads_days=1))
    with catalog.database.read() as connection:
        kept = {job.id: job.payload is not None for job in jobs.page(connection, limit=9)}
        assert jobs.count_by_state(connection) == {"cancelled": 3, "queued": 1}
    assert kept == {waiting.id: True, ids[0]: True, ids[2]: False}
    assert count(catalog, tables.chunks) == 2
    assert catalog.repeated(key) is None
    assert (waiting.id, None) in catalog.queue.list_unfinished()


def test_old_versions_go_but_never_the_serving_one_or_an_observation(catalog):
    _, row = catalog.upload("m", samples.one_point(), activate=True)
    catalog.upload("other", samples.one_point(), activate=False)
    loaded = read(catalog, versions.load, row)
    for x in range(1, 6):
        loaded = catalog.observe(loaded, x, 0, None, None, None).loaded
    catalog.serve("m", 2)
    retention.apply(catalog, Settings())
    assert count(catalog, tables.versions) == 7
    retention.apply(catalog, Settings(keep_versions=2))
    assert [read(catalog, versions.numbers, name) for name in ("m", "other")] == [[2, 5, 6], [1]]
    newest = read(catalog, versions.find, read(catalog, models.find, "m"), 6)
    assert read(catalog, versions.load, newest).model.observations.x.ravel().tolist() == [
        1,
        2,
        3,
        4,
        5,
    ]
