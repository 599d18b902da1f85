"""The `MODEL` of `predict`, `inspect` and `export`: a file, or a name in a service."""

import argparse
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from distill.client import Client
from distill.errors import DistillError
from distill.model import Model, load
from service.cli.arguments import add_url


@dataclass(frozen=True)
class Source:
    model: str
    version: int | None
    url: str | None

    @property
    def is_file(self) -> bool:
        if self._asks_a_service:
            return False
        return os.sep in self.model or self.model.endswith(".distill") or Path(self.model).is_file()

    def load(self) -> Model:
        if self.is_file:
            return load(self.model)
        with self._client() as client:
            return client.download(self.model, version=self.version)

    def describe(self) -> dict[str, Any]:
        if self.is_file:
            return load(self.model).describe()
        with self._client() as client:
            return client.model(self.model, version=self.version)

    @property
    def _asks_a_service(self) -> bool:
        return self.url is not None or self.version is not None

    @contextmanager
    def _client(self) -> Iterator[Client]:
        try:
            with Client(self.url) as client:
                yield client
        except DistillError as error:
            if self._asks_a_service:
                raise
            message = f"there is no file {self.model}, so the service was asked: {error}"
            raise type(error)(message, code=error.code) from None


def add_source(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model file, or else a served model")
    parser.add_argument(
        "--version", metavar="N", type=int, help="of a served model (default: the serving one)"
    )
    add_url(parser)
