"""The refusals that only a service makes. `service.api.errors` gives each its HTTP status."""

import logging

from distill.errors import DistillError, InvalidInput

log = logging.getLogger(__name__)


class Malformed(InvalidInput):
    """A request body that cannot be read at all."""

    code = "malformed_request"


class Unauthorized(DistillError):
    code = "unauthorized"


class Forbidden(DistillError):
    code = "forbidden"


class NotFound(DistillError):
    code = "not_found"


class Conflict(DistillError):
    code = "conflict"


class QueueFull(DistillError):
    code = "queue_full"


class Unavailable(DistillError):
    """The database cannot be used just now. The same request may work later."""

    code = "database_unavailable"


class Damaged(DistillError):
    """What is stored is not what was written."""

    code = "damaged"


def as_refusal(error: Exception) -> DistillError:
    """What to tell a job's owner about any exception."""
    if isinstance(error, DistillError):
        return error
    if isinstance(error, MemoryError):
        return DistillError("ran out of memory; send fewer rows", code="out_of_memory")
    log.error("a job failed", exc_info=error)
    return DistillError(
        f"an unexpected {type(error).__name__}: {error}. The service's log has the traceback",
        code="internal_error",
    )
