"""The backup and the restore of docs/databases.md, taken while the database is in use."""

import sqlite3
from contextlib import ExitStack, closing

import pytest

from service.jobs.catalog import Catalog
from service.settings import Settings
from service.storage import blobs, jobs, models, versions
from tests.service import samples
from tests.service.harness import read, submit


@pytest.fixture
def copy_of(request, tmp_path):
    """Back up a database, restore it elsewhere, and return the copy's address."""

    def copy_of(url):
        if url.startswith("sqlite"):  # The shell's `.backup` calls the same function.
            source = sqlite3.connect(url.removeprefix("sqlite:///"))
            with closing(source), closing(sqlite3.connect(tmp_path / "backup")) as backup:
                source.backup(backup)
            return f"sqlite:///{tmp_path}/backup"
        postgres = request.getfixturevalue("postgres")
        restored = stack.enter_context(postgres.database("restored"))
        postgres.tool("pg_dump", "--format=custom", f"--file={tmp_path}/backup", url)
        postgres.tool("pg_restore", "--no-owner", f"--dbname={restored}", tmp_path / "backup")
        return restored

    with ExitStack() as stack:
        yield copy_of


def test_models_observations_and_the_queue_come_back(catalog, database_url, copy_of):
    model = samples.one_point().observe(7, 2)
    catalog.upload("m", model, activate=True)
    job = submit(catalog, replace=True)
    copy = copy_of(database_url)
    catalog.delete_model("m")
    with closing(Catalog(Settings(database=copy))) as restored:
        row = read(restored, versions.find, read(restored, models.find, "m"))
        assert read(restored, versions.load, row).model.to_bytes() == model.to_bytes()
        assert restored.queue.list_unfinished() == [(job.id, None)]
        assert b'"gp"' in b"".join(blobs.stream(restored.database, job.payload))
        assert submit(restored, replace=True).number > job.number
        with restored.database.write() as connection:
            job = jobs.claim(connection, job.id, "a worker")
        assert restored.publish(job, model).version == 2
