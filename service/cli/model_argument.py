"""The `MODEL` of a subcommand: a file, or a name in a service."""

import argparse
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from distill import Client, load
from distill.errors import DistillError
from distill.hosting import HostedModel
from service.cli.arguments import add_url


@dataclass(frozen=True)
class ModelArgument:
    model: str
    version: int | None
    url: str | None

    @property
    def file(self) -> Path | None:
        """None for a served model."""
        path = Path(self.model)
        is_file = os.sep in self.model or path.suffix == ".distill" or path.is_file()
        return path if is_file and not self._asks_a_service else None

    def load(self) -> HostedModel:
        if self.file:
            return HostedModel.of(load(self.model))
        with self.client() as client:
            return HostedModel.of(client.download(self.model, version=self.version))

    def load_described(self) -> tuple[HostedModel, dict[str, Any]]:
        """A served model's description also has its name and versions."""
        if self.file:
            model = self.load()
            return model, model.describe()
        with self.client() as client:
            description = client.model(self.model, version=self.version)
            downloaded = client.download(self.model, version=described_version(description))
            return HostedModel.of(downloaded), description

    @property
    def _asks_a_service(self) -> bool:
        return self.url is not None or self.version is not None

    @contextmanager
    def client(self) -> Iterator[Client]:
        try:
            with Client(self.url) as client:
                yield client
        except DistillError as error:
            if self._asks_a_service:
                raise
            message = f"there is no file {self.model}, so the service was asked: {error}"
            raise type(error)(message, code=error.code) from None


def described_version(description: dict[str, Any]) -> int:
    """With none serving and none asked for, a service describes the newest."""
    return int(description["version"] or description["versions"][-1])


def add_model(parser: argparse.ArgumentParser, *, versions: bool = True) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model file, or else a served model")
    if versions:
        about = "of a served model (default: the serving one)"
        parser.add_argument("--version", metavar="N", type=int, help=about)
    add_url(parser)
