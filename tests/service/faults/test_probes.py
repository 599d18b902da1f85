"""What a real service says of itself while a job is long or its database is frozen."""

import time

import pytest

from tests.service import samples
from tests.service.harness import Service, holding_sqlite, refused, until

pytestmark = pytest.mark.slow

WORKER_TIMEOUT = 15  # The default.
READ_SECONDS, SLACK = 8, 4


def test_a_worker_is_counted_throughout_a_job_that_outlasts_its_timeout(database_url):
    with Service(database=database_url) as service:
        job = service.client.distill(samples.ONE_POINT, "m")
        (training := service.training_process()).suspend()
        until(lambda: service.http.get("/ready").json()["workers"])
        end = time.monotonic() + 2 * WORKER_TIMEOUT
        while time.monotonic() < end:
            ready = service.http.get("/ready").json()
            assert ready == {"ready": True, "workers": 1, "runtime": "native"}
            time.sleep(0.2)
        running = service.job(job.id)
        assert (running["state"], running["warnings"]) == ("running", [])
        training.resume()
        done = service.finished(job.id)
        assert (done["state"], done["attempt"]) == ("succeeded", 1)


def test_reading_routes_answer_503_while_the_database_is_frozen(database_url, request):
    with Service(database=database_url, workers=0) as service:
        name = service.add(samples.one_point())
        service.client.predict(name, 0)
        sqlite = database_url.startswith("sqlite")
        with (
            holding_sqlite(database_url) if sqlite else request.getfixturevalue("postgres").frozen()
        ):
            for path in ("/models", f"/models/{name}", "/ready"):
                answer = service.http.get(path, timeout=READ_SECONDS + SLACK)
                refused(answer, 503, "database_unavailable")
            assert service.client.predict(name, 0).mean.item() == pytest.approx(0.8)
        until(lambda: service.http.get("/models").status_code == 200)
