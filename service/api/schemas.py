"""The shapes of requests and answers.

Those that a child process reads too are in `service.jobs.submission` and `service.serving`.
"""

from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StrictBool, StrictInt

from distill.hosting import Record, Repeats, ResultChoices, RuntimeName
from service.jobs.submission import ServiceOptions
from service.serving.requests import AtPoints, VersionNumber
from service.storage.jobs import JobState, Kind
from service.storage.versions import Origin

Moment = Annotated[datetime, AfterValidator(lambda moment: moment.astimezone(UTC))]

_REPEATS = "What to do with rows that are an earlier table or batch over again."


class ObserveRequest(AtPoints):
    y: Any = Field(description="N values, N x p, or {output name: values}.")
    noise_variance: Any = Field(None, description="One number, or shaped like y.")
    repeats: Repeats = Field("skip", description=_REPEATS)
    base_version: VersionNumber | None = Field(None, description="Refuse unless this is serving.")


class ObserveForm(ResultChoices):
    """The fields that come with an uploaded table of results."""

    model: str
    repeats: Repeats = Field("skip", description=_REPEATS)
    base_version: VersionNumber | None = Field(None, description="Refuse unless this is serving.")


class ServingRequest(Record):
    version: VersionNumber


class RedistillRequest(Record):
    refit: StrictBool | None = Field(
        None,
        description="Fit the hyperparameters again. By default, if a forgotten row shaped them.",
    )
    forget: tuple[StrictInt, ...] | None = Field(None, description="The ids of rows to leave out.")
    confirm: tuple[StrictInt, ...] | None = Field(
        None, description="The ids of surprising rows that are no mistakes."
    )
    bounds: Any = Field(None, description="{input: [low, high]}. The others stay.")
    options: ServiceOptions | None = Field(None, description="Changes to the model's own.")


class Refusal(BaseModel):
    error: str = Field(description="What is wrong, and what to do.")
    code: str = Field(description="A stable word.")


class JobAnswer(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    id: str
    name: str
    kind: Kind
    state: JobState
    stage: str
    progress: float = Field(description="From 0 to 1.")
    kl: float | None = Field(description="The latest estimate while training.")
    version: int | None = Field(description="The version that it published.")
    error: str | None
    code: str | None = Field(description="The error's stable word.")
    warnings: list[str]
    attempt: int
    created_at: Moment
    started_at: Moment | None
    finished_at: Moment | None


class JobPage(BaseModel):
    jobs: list[JobAnswer]
    next: str | None = Field(description="Pass this as `after` for the next page.")


class ModelAnswer(BaseModel):
    """All that `Model.describe` says of one version."""

    model_config = ConfigDict(extra="allow")

    name: str
    version: int | None = Field(description="The one asked for, or else the serving one.")
    serving: int | None = Field(description="If null, the newest version is described.")
    versions: list[int]
    inputs: list[str]
    outputs: list[str]
    bounds: list[list[float] | None] = Field(description="[low, high]; null if categorical.")
    categories: dict[str, list[Any]] = Field(description="Each categorical input's levels.")
    fidelity: dict[str, Any]
    observations_since_fit: int
    surprising: list[int] = Field(description="The ids of rows far from their predictions.")


class ModelPage(BaseModel):
    models: list[ModelAnswer]
    next: str | None


class VersionAnswer(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    version: int
    origin: Origin
    parent: int | None = Field(description="The version whose observations it carries on.")
    observations: int
    observations_since_fit: int
    created_at: Moment


class VersionPage(BaseModel):
    versions: list[VersionAnswer]
    next: int | None


class _FromVersion(BaseModel):
    model: str
    version: int


class PredictAnswer(_FromVersion):
    """In the user's units, after any batch dimensions of `x`."""

    mean: list[Any] = Field(description="N x p.")
    variance: list[Any] | None = Field(description="N x p, latent; null if not asked for.")
    noise_variance: list[Any] = Field(description="N x p, which a new measurement adds.")
    in_domain: list[Any] = Field(description="N booleans, false outside the bounds.")
    mean_gradient: list[Any] | None = Field(None, description="N x p x d.")
    variance_gradient: list[Any] | None = Field(None, description="N x p x d.")
    covariance: list[Any] | None = Field(None, description="p x N x N, latent.")
    quantiles: list[Any] | None = Field(None, description="N x p for each `quantile`, latent.")
    log: list[bool] | None = Field(None, description="If some output is log-normal, which are.")


class SampleAnswer(_FromVersion):
    samples: list[Any] = Field(description="count x N x p, latent.")


class SuggestAnswer(_FromVersion):
    x: list[dict[str, Any]] = Field(description="`count` points, as {input: value}.")
    mean: list[list[float]] = Field(description="count x p.")
    variance: list[list[float]] = Field(description="count x p, latent.")
    feasibility: list[float] = Field(description="The probability that every constraint holds.")


class RowsAnswer(_FromVersion):
    id: list[int]
    x: list[list[Any]] = Field(description="N x d.")
    y: list[list[float | None]] = Field(description="N x p; null where it was not measured.")
    noise_variance: list[list[float | None]] = Field(description="N x p.")


class ObserveAnswer(_FromVersion):
    ids: list[int] = Field(description="Of the new rows. With none, no version was made.")
    skipped: int = Field(description="How many rows the model had already.")
    surprise: list[list[float | None]] = Field(
        description="N x p: each distance from the prediction, in its standard deviations."
    )
    observations_since_fit: int
    stale: bool = Field(description="Whether it is time to distil again.")
    redistillation: JobAnswer | None = Field(description="If it is stale or due a refit, that job.")
    warnings: list[str]


class Health(BaseModel):
    live: bool = True


class Readiness(BaseModel):
    ready: bool = True
    workers: int = Field(description="How many are alive. With none, jobs wait.")
    runtime: RuntimeName = Field(description="The one that answers predictions.")
