"""The objects that all routes of one API process share."""

import asyncio
import math
from pathlib import Path
from weakref import WeakValueDictionary

from starlette.requests import Request

from service.api.metrics import Metrics
from service.api.traffic import Traffic
from service.jobs.catalog import Catalog
from service.processes.helpers import Helpers
from service.serving.changes import ChangeTokens
from service.serving.dispatch import Dispatcher
from service.serving.limiters import Limiters
from service.serving.plotter import Plotter
from service.serving.registry import Registry
from service.settings import Settings
from service.storage.reading import PROBE_SECONDS, DatabaseReader

SCOPE_KEY = "distill.context"


class Context:
    """The state of one API process.

    Args:
        shared: a folder shared with the other API processes on the same port, if there are any.

    Attributes:
        query: runs a read of the database in a thread.
        probe: does the same with a shorter timeout, for readiness and metrics.
        closes_at: the `time.monotonic()` at which running calls are cancelled. It is infinite until
            the server starts to shut down.
        observing: a lock for each model that this process is adding observations to.
        searching: a lock for each model that this process is opening trials for.
    """

    def __init__(self, settings: Settings, catalog: Catalog, shared: Path | None = None) -> None:
        self.settings = settings
        self.catalog = catalog
        self.query = DatabaseReader(catalog.database)
        self.probe = DatabaseReader(catalog.database, PROBE_SECONDS)
        changes = ChangeTokens(shared / "changes") if shared else None
        self.registry = Registry(catalog.database, settings, changes)
        self.metrics = Metrics(shared)
        self.traffic = Traffic(settings)
        self.helpers = Helpers("service.serving.helper", settings)
        self.limiters = Limiters()
        self.dispatcher = Dispatcher(
            registry=self.registry,
            helpers=self.helpers,
            limiters=self.limiters,
            max_answer_values=settings.max_answer_values,
            wait_for_space=self.traffic.answers.wait_for_space,
        )
        self.plotter = Plotter()
        self.closes_at = math.inf
        self.observing: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self.searching: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @staticmethod
    def of(request: Request) -> "Context":
        context: Context = request.scope[SCOPE_KEY]
        return context

    @property
    def closing(self) -> bool:
        return self.closes_at < math.inf
