"""The service's settings. Each is a `DISTILL_*` environment variable; see docs/operations.md."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    SecretStr,
    ValidationError,
    ValidationInfo,
    field_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from distill import limits
from distill.errors import InvalidInput

_PREFIX = "DISTILL_"
_DATABASE_FILE = "gp-distill.sqlite"


def _split_list(value: Any) -> Any:
    return value.lower().replace(",", " ").split() if isinstance(value, str) else value


CommaSeparated = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split_list)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=_PREFIX, env_ignore_empty=True, frozen=True)

    data: Path = Path("gp-distill-data")
    database: SecretStr | None = None

    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    api_processes: int = Field(1, ge=1, le=256)
    token: SecretStr | None = None
    predict_token: SecretStr | None = None
    open: bool = False
    allowed_hosts: CommaSeparated = ()
    allowed_origins: CommaSeparated = ()
    root_path: str = ""

    max_upload_bytes: int = Field(limits.FILE_BYTES, ge=1)
    max_body_bytes: int = Field(64 * 2**20, ge=1)
    max_answer_values: int = Field(20_000_000, ge=1)
    max_queued_jobs: int = Field(100, ge=1)
    call_timeout_seconds: float = Field(600, gt=0)
    client_timeout_seconds: float = Field(30, ge=1)
    cache_bytes: int | None = Field(None, ge=1)
    cache_models: int = Field(1024, ge=1)
    cache_graph_bytes: int | None = Field(None, ge=1)

    workers: int = Field(1, ge=0, le=256)
    worker_timeout_seconds: float = Field(15, ge=1)
    job_timeout_seconds: float = Field(6 * 3600, gt=0)
    training_niceness: int = Field(10, ge=0, le=19)

    keep_jobs_days: float = Field(30, gt=0, le=1e6)
    keep_uploads_days: float = Field(0, ge=0, le=1e6)
    keep_versions: int | None = Field(None, ge=1, le=10**9)

    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_format: Literal["text", "json"] = "text"

    @field_validator("port", mode="before")
    @classmethod
    def _ignore_kubernetes_link(cls, port: Any) -> Any:
        # Kubernetes gives every pod DISTILL_PORT=tcp://... if a Service is named `distill`.
        linked = isinstance(port, str) and port.startswith("tcp://")
        return cls.model_fields["port"].default if linked else port

    @field_validator("root_path")
    @classmethod
    def _check_root_path(cls, path: str) -> str:
        if not re.fullmatch(r"(/[\w.~-]+)*/?", path, re.ASCII):
            raise ValueError("expected a path such as /gp, of letters, digits, '.', '_' and '-'")
        return path.rstrip("/")

    @field_validator("token", "predict_token")
    @classmethod
    def _check_token_characters(cls, token: SecretStr | None) -> SecretStr | None:
        if token and not all("!" <= letter <= "~" for letter in token.get_secret_value()):
            raise ValueError("a token is printable ASCII without spaces")
        return token

    @field_validator("predict_token")
    @classmethod
    def _require_separate_main_token(
        cls, token: SecretStr | None, info: ValidationInfo
    ) -> SecretStr | None:
        if token and info.data.get("token") in (None, token):
            raise ValueError("needs a DISTILL_TOKEN beside it, and a different one")
        return token

    @classmethod
    def load(cls, **flags: Any) -> Self:
        """Read the settings from the environment. A flag that is not None beats its variable."""
        given = {name: value for name, value in flags.items() if value is not None}
        if "data" in given:
            given.setdefault("database", None)  # The flag --data beats DISTILL_DATABASE too.
        try:
            return cls(**given)
        except ValidationError as error:
            # The message leaves out the offending value, which may be a secret.
            first = error.errors()[0]
            name = str(first["loc"][0])
            source = f"--{name.replace('_', '-')}" if name in given else _PREFIX + name.upper()
            raise InvalidInput(f"{source}: {first['msg'].removeprefix('Value error, ')}") from None

    @property
    def database_url(self) -> str:
        if self.database is not None:
            return self.database.get_secret_value()
        return f"sqlite:///{self.data.absolute() / _DATABASE_FILE}"
