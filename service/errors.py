"""The errors that only the service raises. `service.api.errors` gives each its HTTP status."""

import logging
import re

from distill.errors import DistillError, InvalidInput, TooLarge

log = logging.getLogger(__name__)

# Torch, CUDA and ONNX Runtime do not raise MemoryError, but exceptions with these messages.
_NO_MEMORY = re.compile("can't allocate memory|out of memory|bad_alloc|Failed to allocate")


class Malformed(InvalidInput):
    """The request's body cannot be parsed at all."""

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
    """The database or a helper cannot be used just now. The same request may work later."""

    code = "database_unavailable"


class Damaged(DistillError):
    """Stored data is missing, or fails its checksum."""

    code = "damaged"


def as_refusal(error: Exception, job: str = "") -> DistillError:
    """Convert any exception to the error that a caller, or the owner of `job`, is shown.

    An unexpected exception is logged with its traceback.
    """
    if isinstance(error, DistillError):
        return error
    if isinstance(error, MemoryError) or _NO_MEMORY.search(str(error)):
        return TooLarge("ran out of memory; send fewer rows", code="out_of_memory")
    prefix = f"job={job} " if job else ""
    log.error("%sfailed unexpectedly", prefix, exc_info=error)
    return DistillError(
        f"an unexpected {type(error).__name__}: {error}. The service's log has the traceback",
        code="internal_error",
    )
