"""One log format for the API, the workers and their children, on standard error."""

import logging

_QUIET = ("alembic", "dbos", "uvicorn")


def configure(level: str) -> None:
    logging.basicConfig(
        level=level.upper(), format="%(asctime)s %(levelname)s %(name)s[%(process)d] %(message)s"
    )
    for name in _QUIET:
        logging.getLogger(name).setLevel(logging.WARNING)
    # It logs each malformed upload, which the caller is told about anyway.
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)
