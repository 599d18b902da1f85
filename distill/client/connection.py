"""What all of the client's methods share: the connection, and the sending of points."""

import os
from typing import Any, Self

from distill.client.transport import Transport, route
from distill.data.inputs import Input, Inputs
from distill.errors import DistillError


class Connection:
    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        timeout: float = 300,
        retries: int = 3,
    ) -> None:
        url = (os.environ.get("DISTILL_URL") or "http://127.0.0.1:8000") if url is None else url
        token = os.environ.get("DISTILL_TOKEN", "") if token is None else token
        self._http = Transport(url, token.strip(), timeout=timeout, retries=retries)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the client's connections."""
        self._http.close()

    def ready(self) -> bool:
        """Return whether the service and its database answer. The request is not retried."""
        try:
            return bool(self._http.call("GET", "/ready", retryable=False)["ready"])
        except DistillError as error:
            if error.code in ("unreachable", "timeout", "database_unavailable"):
                return False
            raise

    def _points_body(self, name: str, x: Any, version: int | None = None) -> dict[str, Any]:
        """Return the fields of a request about the points `x`."""
        return {"model": name, "x": self._plain_points(name, x, version), "version": version}

    def _plain_points(self, name: str, x: Any, version: int | None) -> Any:
        """Convert a data frame, or a row of one, to rows in the order of the model's inputs.

        JSON would lose their labels, so they are matched here, as a local model matches them.
        """
        if hasattr(x, "columns") or hasattr(x, "to_dict"):
            inputs = self._inputs(name, version)
            return inputs.decode(inputs.encode(x))
        return x

    def _inputs(self, name: str, version: int | None) -> Inputs:
        """Fetch a model's inputs from `/v2`, which a token that may only predict can read too."""
        path = route("v2", "models", name)
        if version is not None:
            path += route("versions", version)
        columns = self._http.call("GET", path)["columns"]
        return Inputs(tuple(Input.parse(column, "columns") for column in columns))
