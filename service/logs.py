"""Logging to standard error, for the API, the workers and their children.

A message begins with its fields, as in `job=ID model=NAME queued to distill`. The JSON format moves
them to keys of their own.
"""

import json
import logging
import re
from datetime import UTC, datetime
from typing import Any

from distill.errors import printable

_VERBOSE_LIBRARIES = ("alembic", "dbos", "uvicorn")
_FIELD = re.compile(r"(job|model|worker|api)=(\S+) ")


class _TextFormatter(logging.Formatter):
    """A formatter that escapes control characters, so that no name can steer a terminal."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))

    def formatException(self, ei: Any) -> str:
        return "\n".join(map(printable, super().formatException(ei).split("\n")))


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {}
        message = record.getMessage().encode(errors="replace").decode()
        while field := _FIELD.match(message):
            fields[field[1]] = field[2]
            message = message[field.end() :]
        if record.exc_info:
            trace = self.formatException(record.exc_info)
            fields["traceback"] = trace.encode(errors="replace").decode()
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(),
            "level": record.levelname.lower(),
            "logger": record.name,
            "process": record.process,
            "message": message,
        }
        # `json.dumps` escapes all but printable ASCII, so no name can steer a terminal.
        return json.dumps(line | fields, separators=(",", ":"))


def configure(level: str, log_format: str) -> None:
    handler = logging.StreamHandler()
    text = _TextFormatter("%(asctime)s %(levelname)s %(name)s[%(process)d] %(message)s")
    handler.setFormatter(_JsonFormatter() if log_format == "json" else text)
    logging.basicConfig(level=level.upper(), handlers=[handler])
    logging.captureWarnings(True)
    for name in _VERBOSE_LIBRARIES:
        logging.getLogger(name).setLevel(logging.WARNING)
    # DBOS adds a handler with a format of its own, unless it finds one.
    logging.getLogger("dbos").handlers = [logging.NullHandler()]
    logging.getLogger("dbos").propagate = True
    # This library logs each malformed upload, which the caller is told about anyway.
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)
