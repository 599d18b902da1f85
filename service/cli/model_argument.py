"""The `MODEL` argument of a subcommand, which is a model file or the name of a served model."""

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
    """`MODEL` as it was typed, with the values of `--version` and `--url`."""

    model: str
    version: int | None
    url: str | None

    @property
    def file(self) -> Path | None:
        """The path of the model file, or None if `MODEL` names a served model."""
        path = Path(self.model)
        is_file = os.sep in self.model or path.suffix == ".distill" or path.is_file()
        return path if is_file and not self._flags_name_a_service else None

    def load(self) -> HostedModel:
        """Load the model from its file, or download it from the service."""
        if self.file:
            return HostedModel.of(load(self.model))
        with self.client() as client:
            return HostedModel.of(client.download(self.model, version=self.version))

    def load_described(self) -> tuple[HostedModel, dict[str, Any]]:
        """Return the model and its description. A served one's also has its name and versions."""
        if self.file:
            model = self.load()
            return model, model.describe()
        with self.client() as client:
            description = client.model(self.model, version=self.version)
            downloaded = client.download(self.model, version=described_version(description))
            return HostedModel.of(downloaded), description

    @property
    def _flags_name_a_service(self) -> bool:
        return self.url is not None or self.version is not None

    @contextmanager
    def client(self) -> Iterator[Client]:
        """Open a client of the service.

        Unless a flag asked for the service, `MODEL` may be a mistyped file name, so errors say that
        too.
        """
        try:
            with Client(self.url) as client:
                yield client
        except DistillError as error:
            if self._flags_name_a_service:
                raise
            message = f"there is no file {self.model}, so the service was asked: {error}"
            raise type(error)(message, code=error.code) from None


def described_version(description: dict[str, Any]) -> int:
    """Return the number of the version that a service described, by default the newest one."""
    return int(description["version"] or description["versions"][-1])


def add_model(parser: argparse.ArgumentParser, *, versions: bool = True) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model file, or a served model's name")
    if versions:
        about = "the version of a served model (default: the serving one)"
        parser.add_argument("--version", metavar="N", type=int, help=about)
    add_url(parser)
