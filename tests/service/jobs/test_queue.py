"""The queue, in a database that another DBOS application uses too."""

import sqlalchemy as sa

from service.jobs import retention
from service.settings import Settings
from service.storage import workers
from tests.service.harness import Worker, read, submit, until


def test_other_applications_workflows_are_neither_deleted_nor_run(catalog, database_url):
    schema = None if database_url.startswith("sqlite") else "dbos"
    for _ in range(3):
        catalog.cancel(submit(catalog).id)
    with catalog.database.write() as connection:
        workflows, queues = (
            sa.Table(name, sa.MetaData(), schema=schema, autoload_with=connection)
            for name in ("workflow_status", "queues")
        )
        ours = connection.execute(workflows.select()).mappings().first()
        connection.execute(queues.insert().values(name="mail", created_at=0, updated_at=0))
        for owner in (None, "shop"):
            for status in ("SUCCESS", "ERROR", "PENDING", "ENQUEUED"):
                other = {"application_name": owner, "status": status, "queue_name": "mail"}
                other |= {"workflow_uuid": f"other-{owner}-{status}", "executor_id": "local"}
                connection.execute(workflows.insert().values({**ours, **other}))

    def listed(theirs):
        query = workflows.select().where(workflows.c.workflow_uuid.startswith("other") == theirs)
        return set(read(catalog, lambda connection: connection.execute(query).all()))

    def only_theirs_are_left():
        retention.apply(catalog, Settings())
        return not listed(False)

    before = listed(True)
    assert len(catalog.queue.list_unfinished()) == 3
    with Worker(database=database_url):
        until(lambda: read(catalog, workers.count_alive))
        until(only_theirs_are_left)
    assert (len(before), listed(True)) == (8, before)
