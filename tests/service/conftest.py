from contextlib import closing

import pytest

from service.jobs.catalog import Catalog
from service.settings import Settings
from tests.service import samples
from tests.service.harness import Postgres, Service


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as cluster:
        yield cluster


@pytest.fixture
def postgres_url(postgres):
    with postgres.database() as url:
        yield url


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    """An empty database of each kind."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/test.sqlite"
    return request.getfixturevalue("postgres_url")


@pytest.fixture
def catalog(database_url):
    with closing(Catalog(Settings(database=database_url, max_queued_jobs=3))) as catalog:
        yield catalog


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    """As a new user starts it. Tests share it, so each uses model names of its own."""
    with Service(data=tmp_path_factory.mktemp("data")) as service:
        yield service


@pytest.fixture(scope="session")
def guarded(tmp_path_factory):
    """With a token, low limits and no worker, so that jobs stay queued."""
    with Service(
        data=tmp_path_factory.mktemp("data"),
        workers=0,
        token="the-token-of-the-tests",
        predict_token="the-token-that-only-predicts",
        log_format="json",
        keep_uploads_days=1,
        allowed_hosts="api",
        allowed_origins="https://lab.example",
        max_body_bytes=100_000,
        max_upload_bytes=200_000,
        max_answer_values=1_000,
        max_queued_jobs=5,
        cache_models=2,
    ) as service:
        yield service


@pytest.fixture(scope="session")
def two_outputs(service):
    """The name of a model that no test changes."""
    return service.add(samples.two_outputs())
