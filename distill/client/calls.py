"""The `Client`, which has one method for each route of the service."""

from distill.client.loop import Loop
from distill.client.models import Models
from distill.client.predicting import Predicting
from distill.client.training import Training


class Client(Training, Predicting, Loop, Models):
    """A client of a gp-distill service. Threads may share one.

    A request that the service refuses raises a `DistillError` with the service's `code`.

    Args:
        url: the service's address. The default is `DISTILL_URL`, or else http://127.0.0.1:8000.
        token: the bearer token. The default is `DISTILL_TOKEN`.
        timeout: how many seconds to wait for an answer.
        retries: how many times to retry a request while the service is unreachable or busy. Only
            reads, and writes under an idempotency key, are retried.
    """
