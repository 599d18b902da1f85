"""What the routes of one API process share."""

import asyncio
import math
from pathlib import Path
from weakref import WeakValueDictionary

from starlette.requests import Request

from service.api.metrics import Metrics
from service.api.traffic import Traffic
from service.jobs.catalog import Catalog
from service.processes.helpers import Helpers
from service.serving.changes import Changes
from service.serving.dispatch import Dispatcher
from service.serving.lanes import Lanes
from service.serving.plotter import Plotter
from service.serving.registry import Registry
from service.settings import Settings
from service.storage.reading import PROBE_SECONDS, DatabaseReader

SCOPE_KEY = "distill.context"


class Context:
    """`shared` is a folder that this process shares with the others on its port, if there are any.

    Attributes:
        query: reads the database, and `probe` does so with less patience.
        closes_at: once the server is shutting down, the moment at which calls are given up.
    """

    def __init__(self, settings: Settings, catalog: Catalog, shared: Path | None = None) -> None:
        self.settings = settings
        self.catalog = catalog
        self.query = DatabaseReader(catalog.database)
        self.probe = DatabaseReader(catalog.database, PROBE_SECONDS)
        changes = Changes(shared / "changes") if shared else None
        self.registry = Registry(catalog.database, settings, changes)
        self.metrics = Metrics(shared)
        self.traffic = Traffic(settings)
        self.helpers = Helpers("service.serving.helper", settings)
        self.lanes = Lanes()
        self.dispatcher = Dispatcher(
            self.registry,
            self.helpers,
            self.lanes,
            settings.max_answer_values,
            self.traffic.answers.wait_for_space,
        )
        self.plotter = Plotter()
        self.closes_at = math.inf
        self.observing: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @staticmethod
    def of(request: Request) -> "Context":
        context: Context = request.scope[SCOPE_KEY]
        return context

    @property
    def closing(self) -> bool:
        return self.closes_at < math.inf
