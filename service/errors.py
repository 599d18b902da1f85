"""The refusals that only a service makes. `service.api.errors` gives each its HTTP status."""

from distill.errors import DistillError, InvalidInput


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
