"""What is deleted is gone from every table, and from the bytes of a SQLite file."""

import gzip
import io
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import sqlalchemy as sa

from distill.hosting import HostedModel
from service.errors import NotFound
from service.jobs.catalog import Catalog
from service.jobs.submission import Accepted, Envelope
from service.settings import Settings
from service.storage import jobs, tables
from service.storage.idempotency import Key
from tests.service import samples
from tests.service.jobs.test_catalog import claim, load, write

SECRET = 4711.25


def stored(catalog):
    """Return every cell of our tables and, for SQLite, every file in the database's folder."""
    with catalog.database.read() as connection:
        rows = [connection.execute(one.select()).all() for one in tables.metadata.sorted_tables]
    cells = [cell for table in rows for row in table for cell in row]
    parts = [cell if isinstance(cell, bytes) else str(cell).encode() for cell in cells]
    if file := catalog.database.engine.url.database:
        parts += [path.read_bytes() for path in Path(file).parent.iterdir()]
    return b"".join(parts)


def holds(content, value):
    return np.float64(value).tobytes() in content or str(value).encode() in content


def test_a_deleted_model_leaves_nothing_and_takes_nothing_of_anothers(database_url):
    settings = Settings(database=database_url, keep_uploads_days=1)
    with closing(Catalog(settings)) as catalog:
        for name, value in (("m", SECRET), ("other", 815.125)):
            message = f"row 3 has {value}"
            asked = Accepted(
                name=name, activate=True, envelope=Envelope(filename=message), warnings=(message,)
            )
            upload = json.dumps([value] * 5000).encode()
            done, failed, waiting = (
                catalog.submit(asked, io.BytesIO(upload), None) for _ in range(3)
            )
            catalog.publish(claim(catalog, done), samples.one_point())
            write(catalog, jobs.fail, claim(catalog, failed), message, "check_failed")
            catalog.observe(load(catalog, name), 1, value, None, None, Key("observe", name, ""))
            catalog.request_redistillation(name, None, bounds=[[0, value]])
        assert holds(stored(catalog), SECRET)
        catalog.delete_model("m")
        assert not holds(stored(catalog), SECRET)
        ends = [job.state for job in write(catalog, lambda c: jobs.page(c, name="m", limit=9))]
        assert ends == ["cancelled", "cancelled", "failed", "succeeded"]
        with pytest.raises(NotFound):
            catalog.delete_model("m")

        again = catalog.observe(
            load(catalog, "other"), 1, value, None, None, Key("observe", "other", "")
        )
        assert (again.row.version, write(catalog, jobs.find, waiting.id)) == (2, waiting)
        catalog.upload("m", samples.network(), activate=True)
        x = samples.points(10)
        assert catalog.observe(load(catalog), x, x[:, 0], None, None, None).redistillation.active


def test_a_forgotten_observation_goes_with_the_last_version_that_knows_it(catalog):
    catalog.upload("m", samples.one_point(), activate=True)
    kept, typo = catalog.observe(load(catalog), [1, 2], [0.5, SECRET], None, None, None).receipt[
        "ids"
    ]
    job = claim(catalog, catalog.request_redistillation("m", None, forget=[typo]))
    trained = samples.quietly(load(catalog).model.redistill, forget=[typo], refit=False)
    (late,) = catalog.observe(load(catalog), 3, 0.25, None, None, None).receipt["ids"]
    version = catalog.publish(job, HostedModel.from_bytes(trained.to_bytes())).version
    assert load(catalog).model.rows()["id"] == [0, kept, late]
    assert not holds(load(catalog).model.to_bytes(), SECRET)
    assert [SECRET] in load(catalog, version=2).model.rows()["y"]
    for earlier in range(1, version):
        catalog.delete_version("m", earlier)
    assert not holds(stored(catalog), SECRET)
    assert load(catalog).model.rows()["y"] == [[1], [0.5], [0.25]]


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_rows_that_have_moved_between_pages_leave_no_copy(catalog):
    random, values = np.random.default_rng(0), [SECRET + i for i in range(5)]
    for i in range(5):
        catalog.upload(f"m{i}", samples.one_point(), activate=True)
    rows = [
        {
            "id": str(n),
            "model": f"m{i}",
            "data": np.full(random.integers(40, 140), values[i]).tobytes(),
        }
        for n, i in enumerate(random.integers(5, size=600))
    ]
    write(catalog, sa.Connection.execute, tables.batches.insert(), rows)
    for i, value in enumerate(values):
        assert holds(stored(catalog), value)
        catalog.delete_model(f"m{i}")
        assert not holds(stored(catalog), value)


def test_an_upgrade_erases_what_an_earlier_release_had_deleted(tmp_path):
    sample = Path(__file__).parents[2] / "formats/v2/database.sqlite.gz"
    (path := tmp_path / "gp-distill.sqlite").write_bytes(gzip.decompress(sample.read_bytes()))
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute("PRAGMA secure_delete = OFF")
        connection.execute("INSERT INTO chunks VALUES ('gone', 0, ?)", [str(SECRET) * 100_000])
        connection.execute("DELETE FROM chunks WHERE blob = 'gone'")
    assert holds(path.read_bytes(), SECRET)
    Catalog(Settings(data=tmp_path, database=None)).close()
    assert not holds(path.read_bytes(), SECRET)
