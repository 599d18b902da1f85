"""The refusals that only a service makes. `service.api.errors` gives each its HTTP status."""

import logging
import re

from distill.errors import DistillError, InvalidInput, TooLarge

log = logging.getLogger(__name__)

# Torch, CUDA and ONNX Runtime say this in exceptions of their own.
_NO_MEMORY = re.compile("can't allocate memory|out of memory|bad_alloc|Failed to allocate")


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
    """The database, as a rule, cannot be used just now. The same request may work later."""

    code = "database_unavailable"


class Damaged(DistillError):
    """What is stored is not what was written."""

    code = "damaged"


def as_refusal(error: Exception, job: str = "") -> DistillError:
    """What to tell a caller, or the owner of `job`, about any exception."""
    if isinstance(error, DistillError):
        return error
    if isinstance(error, MemoryError) or _NO_MEMORY.search(str(error)):
        return TooLarge("ran out of memory; send fewer rows", code="out_of_memory")
    log.error("%sfailed unexpectedly", job and f"job={job} ", exc_info=error)
    return DistillError(
        f"an unexpected {type(error).__name__}: {error}. The service's log has the traceback",
        code="internal_error",
    )
