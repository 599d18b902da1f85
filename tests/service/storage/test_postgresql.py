"""PostgreSQL as operators have it: with defaults of its own, few rights, a pooler, and outages."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from urllib.parse import quote

import psycopg
import pytest
import sqlalchemy as sa
from dbos import DBOS
from dbos import error as dbos_errors

from distill.errors import InvalidInput
from service.errors import Unavailable
from service.jobs.catalog import Catalog
from service.jobs.queue import Queue
from service.settings import Settings
from service.storage import jobs, postgresql, tables, workers
from service.storage.database import Database, lock
from tests.service.harness import Worker, free_port, read, submit, until
from tests.service.proxies import Relay, pgbouncer

IDLE = "idle_in_transaction_session_timeout"


def start(url):
    return closing(Catalog(Settings(database=url)))


def execute(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(statement)


def show(connection, setting):
    return connection.exec_driver_sql(f"SHOW {setting}").scalar()


@pytest.fixture
def short_timeouts(monkeypatch):
    monkeypatch.setattr(postgresql, "ANSWER_SECONDS", 1)
    monkeypatch.setattr(postgresql, "CONNECT_SECONDS", 1)


def test_a_socket_folder_and_a_list_of_hosts_lead_to_the_server(postgres, postgres_url):
    user, server = postgres_url.rsplit("@", 1)
    for rest in (
        f"{quote(str(postgres.sockets), safe='')}:{postgres.port}/distill",
        f"/distill?host={postgres.sockets}&port={postgres.port}",
        f"127.0.0.1:{free_port()},{server}",
    ):
        with start(f"{user}@{rest}") as catalog:
            assert catalog.queue.list_unfinished() == []


def test_the_users_own_parameters_reach_the_connection(postgres_url):
    url = f"{postgres_url}?connect_timeout=17&options=-c%20{IDLE}%3D7s"
    with closing(Database(url)) as database, database.write() as connection:
        used = connection.connection.driver_connection.info.get_parameters()
        assert (used["connect_timeout"], used["keepalives_idle"]) == ("17", "10")
        assert show(connection, IDLE) == "7s"


def test_read_committed_is_asked_for(postgres_url):
    execute(postgres_url, "ALTER DATABASE distill SET default_transaction_isolation = serializable")
    with start(postgres_url) as catalog, catalog.database.write() as first:
        lock(first, "anything")
        job = submit(catalog)
        assert jobs.active(first) == [job]
        with ExitStack() as stack:
            stack.callback((engine := catalog.database.new_engine()).dispose)
            with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
                assert show(connection, "transaction_isolation") == "serializable"
            with engine.connect() as connection:
                assert show(connection, "transaction_isolation") == "read committed"


@pytest.mark.parametrize("granted", ["SCHEMA public", "DATABASE distill"])
def test_a_missing_right_is_named_with_the_statements_that_grant_it(
    postgres, postgres_url, granted
):
    user = granted.split()[0].lower() + "_only"
    execute(postgres_url, "REVOKE CREATE ON SCHEMA public FROM PUBLIC")
    execute(postgres_url, f"CREATE USER {user} PASSWORD 'p'; GRANT CREATE ON {granted} TO {user}")
    url = f"postgresql://{user}:p@127.0.0.1:{postgres.port}/distill"
    with closing(Database(url)) as database, pytest.raises(InvalidInput) as refusal:
        database.migrate()
        Queue(database)
    assert "permission denied" in str(refusal.value)
    execute(postgres_url, str(refusal.value).partition("CREATE right: ")[2])
    with start(url) as catalog:
        assert submit(catalog).state == "queued"


def test_sql_ascii_is_refused_unless_the_url_says_how_to_read_it(postgres):
    with postgres.database("ascii", "ENCODING SQL_ASCII TEMPLATE template0") as url:
        with closing(Database(url)) as database, pytest.raises(InvalidInput, match="SQL_ASCII"):
            database.migrate()
        with closing(Database(f"{url}?client_encoding=utf8")) as database:
            database.migrate()


def test_a_migration_lock_that_is_never_released_is_explained(tmp_path, monkeypatch):
    def time_out(url):
        raise dbos_errors.DBOSInitializationError(
            "Could not acquire migration advisory lock within 30s."
        )

    monkeypatch.setattr(DBOS, "migrate", time_out)
    with (
        closing(Database(f"sqlite:///{tmp_path}/file")) as database,
        pytest.raises(Unavailable, match=r"within 30s.*pooler"),
    ):
        Queue(database)


def test_pgbouncer_runs_jobs_and_keeps_no_setting_or_prepared_statement(
    postgres, postgres_url, caplog
):
    def start_and_stop(url):
        with start(url) as catalog:
            return catalog.queue.list_unfinished()

    with pgbouncer(postgres, postgres_url, pool_size=3) as url:
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(start_and_stop, [url] * 4)) == [[]] * 4
        with start(url) as catalog, Worker(database=url, job_timeout_seconds=0.1) as worker:
            for _ in range(6):  # By the sixth use the driver would prepare a statement.
                submit(catalog)
            until(lambda: not read(catalog, jobs.active))
            ended = read(catalog, lambda connection: jobs.page(connection, limit=9))
            assert [(job.code, job.attempt) for job in ended] == [("timed_out", 1)] * 6
            assert (read(catalog, show, IDLE), read(catalog, workers.count_alive)) == ("30s", 1)
            assert worker.stop() == 0
        assert "WARNING" not in worker.log and "Traceback" not in worker.log
        assert [record.message for record in caplog.records if record.levelname != "INFO"] == []
        left_behind = (
            f"SELECT current_setting('{IDLE}'), (SELECT count(*) FROM pg_prepared_statements), "
            "(SELECT count(*) FROM pg_listening_channels())"
        )
        with ExitStack() as stack:  # Three open transactions hold all the server's connections.
            for _ in range(3):
                connection = stack.enter_context(psycopg.connect(url))
                assert connection.execute(left_behind).fetchone() == ("0", 0, 0)
        # DBOS's migration may have left its one session lock, and the later starts did not mind.
        with psycopg.connect(url) as connection:
            locks = connection.execute("SELECT * FROM pg_locks WHERE locktype = 'advisory'")
            assert len(locks.fetchall()) <= 1


def test_no_call_waits_for_ever_on_a_frozen_server(postgres, postgres_url, request):
    with start(postgres_url):
        request.getfixturevalue("short_timeouts")
    large = {"blob": "b", "position": 0, "data": bytes(2**25)}  # More than the sockets' buffers.
    rows = [{"id": "a"}, {"id": "b"}]
    steps = {
        "statement": lambda connection: workers.count_alive(connection),
        "sending": lambda connection: connection.execute(tables.chunks.insert(), large),
        "several": lambda connection: connection.execute(tables.blobs.insert(), rows),
        "commit": lambda connection: None,
        "rollback": lambda connection: connection.rollback(),
    }

    def finish(step, transaction, connection):
        with transaction:
            step(connection)

    with start(postgres_url) as catalog, ThreadPoolExecutor(9) as pool:
        begun = [
            (step, stack := ExitStack(), stack.enter_context(catalog.database.write()))
            for step in steps.values()
        ]
        read(catalog, workers.count_alive)  # It leaves one connection in the pool, to be pinged.
        with postgres.frozen():
            under_way = [pool.submit(finish, *transaction) for transaction in begun]
            new = [
                pool.submit(read, catalog, jobs.active),
                pool.submit(catalog.queue.list_unfinished),
            ]
            until(lambda: all(call.done() for call in under_way + new))
        assert {type(call.exception()) for call in under_way + new} == {Unavailable}
        assert all("no answer in 1 s" in str(call.exception()) for call in under_way)
        job = submit(catalog)
        assert catalog.queue.list_unfinished() == [(job.id, None)]


def test_a_connection_that_fell_silent_in_the_pool_is_replaced(
    postgres, postgres_url, short_timeouts
):
    with Relay(postgres.port) as relay, closing(Database(relay.before(postgres_url))) as database:
        with database.read() as connection:
            before = connection.scalar(sa.func.pg_backend_pid())
        relay.fail_over()
        with database.read() as connection:
            assert connection.scalar(sa.func.pg_backend_pid()) != before


def test_a_connection_that_can_no_longer_write_is_replaced(postgres_url):
    with closing(Database(postgres_url)) as database:
        database.migrate()
        with database.write() as connection:
            connection.exec_driver_sql("SET default_transaction_read_only = on")
        with pytest.raises(Unavailable, match="read-only"), database.write() as connection:
            workers.record_heartbeat(connection, "w", 60)
        with database.write() as connection:
            workers.record_heartbeat(connection, "w", 60)
            assert workers.list_alive(connection, include_overdue=False) == {"w"}
