"""The schemas of request and response bodies.

Those that a child process also reads are in `service.jobs.submission` and `service.serving`.
"""

from collections import Counter
from datetime import UTC, datetime
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    StrictBool,
    StrictInt,
    field_validator,
    model_validator,
)

from distill import limits
from distill.hosting import Record, Repeats, ResultChoices, RuntimeName
from service.jobs.submission import ServiceOptions
from service.serving.requests import VersionNumber
from service.storage.campaigns import LARGEST_ID
from service.storage.jobs import JobState, Kind
from service.storage.versions import Origin

Moment = Annotated[datetime, AfterValidator(lambda moment: moment.astimezone(UTC))]

_REPEATS = "Whether to skip or keep rows that repeat an earlier table or batch."
_BASE_VERSION = "Refuse the request unless this version is the serving one."
_TRIALS = "The id of the open trial that each row closes."


def _require_distinct(ids: tuple[int, ...]) -> tuple[int, ...]:
    limits.require(len(ids), limits.OBSERVED_ROWS, "ids")
    if repeated := [trial_id for trial_id, count in Counter(ids).items() if count > 1]:
        raise ValueError(f"{repeated[0]} appears more than once, but a trial has one result")
    return ids


_ID_RANGE = Field(ge=0, le=LARGEST_ID)


class ObserveRequest(Record):
    model: str
    x: Any = Field(
        None,
        description="Rows of d inputs, or {input name: value} objects; or the trials' points.",
    )
    y: Any = Field(None, description="N values, N x p, or {output name: values}.")
    failed: Any = Field(None, description="True, or N booleans, for runs that gave no result.")
    noise_variance: Any = Field(None, description="One number, or shaped like y.")
    trials: Annotated[
        tuple[Annotated[StrictInt, _ID_RANGE], ...], AfterValidator(_require_distinct)
    ] = Field((), description=_TRIALS)
    repeats: Repeats = Field("skip", description=_REPEATS)
    base_version: VersionNumber | None = Field(None, description=_BASE_VERSION)

    @field_validator("trials", mode="before")
    @classmethod
    def _one_or_several(cls, given: Any) -> Any:
        return () if given is None else given if isinstance(given, list | tuple) else [given]

    @model_validator(mode="after")
    def _require_rows(self) -> Self:
        if self.x is None and not self.trials:
            raise ValueError("x: is required, unless `trials` names the trials that were run")
        if self.y is None and self.failed is None:
            raise ValueError("y: is required, unless the runs are marked `failed`")
        return self


class ObserveForm(ResultChoices):
    """The fields that come with an uploaded table of results."""

    REPEATABLE: ClassVar = (*ResultChoices.REPEATABLE, "trials")

    model: str
    trials: tuple[Annotated[int, _ID_RANGE], ...] = Field((), description=_TRIALS)
    repeats: Repeats = Field("skip", description=_REPEATS)
    base_version: VersionNumber | None = Field(None, description=_BASE_VERSION)


class ServingRequest(Record):
    version: VersionNumber


class RedistillRequest(Record):
    refit: StrictBool | None = Field(
        None,
        description="Whether to fit the hyperparameters again. By default they are refitted if "
        "they were fitted to a row that is now forgotten.",
    )
    forget: tuple[StrictInt, ...] | None = Field(None, description="The ids of rows to leave out.")
    confirm: tuple[StrictInt, ...] | None = Field(
        None, description="The ids of surprising rows that are known to be correct."
    )
    bounds: Any = Field(None, description="{input: [low, high]}. Others keep their bounds.")
    log: tuple[str, ...] | Literal["auto"] | None = Field(
        None, description="All the columns to model as logarithms, or `auto` to let fits choose."
    )
    relations: StrictBool | None = Field(
        None, description="Whether linear relations in the rows are constraints."
    )
    options: ServiceOptions | None = Field(None, description="The model's options to change.")


class Refusal(BaseModel):
    error: str = Field(description="What is wrong, and what to do.")
    code: str = Field(description="A stable identifier of the error, for programs.")


class JobAnswer(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    id: str
    name: str
    kind: Kind
    state: JobState
    stage: str
    progress: float = Field(description="The fraction that is done, from 0 to 1.")
    kl: float | None = Field(description="The student's latest KL from its teacher.")
    version: int | None = Field(description="The version that the job published.")
    error: str | None
    code: str | None = Field(description="The stable identifier of `error`.")
    warnings: list[str]
    attempt: int
    created_at: Moment
    started_at: Moment | None
    finished_at: Moment | None


class JobPage(BaseModel):
    jobs: list[JobAnswer]
    next: str | None = Field(description="Pass this as `after` for the next page.")


class ModelAnswer(BaseModel):
    """One version of a model, with all the fields of `Model.describe`."""

    model_config = ConfigDict(extra="allow")

    name: str
    version: int | None = Field(description="The version asked for, or else the serving one.")
    serving: int | None = Field(
        description="The serving version. If there is none, the newest is described by default."
    )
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
    parent: int | None = Field(description="The version whose observations this one inherits.")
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
    """A prediction at N points, with d inputs and p outputs, in the user's units.

    Any batch dimensions of `x` come before the shapes given here.
    """

    mean: list[Any] = Field(description="N x p.")
    variance: list[Any] | None = Field(description="N x p, latent; null if not asked for.")
    noise_variance: list[Any] = Field(description="N x p: the noise of a new measurement.")
    in_domain: list[Any] = Field(description="N booleans, false outside the bounds.")
    mean_gradient: list[Any] | None = Field(None, description="N x p x d.")
    variance_gradient: list[Any] | None = Field(None, description="N x p x d.")
    covariance: list[Any] | None = Field(None, description="p x N x N, latent.")
    quantiles: list[Any] | None = Field(None, description="N x p for each `quantile`.")
    log: list[bool] | None = Field(None, description="Which outputs are log-normal, if any is.")
    likelihoods: list[dict[str, Any]] | None = Field(
        None, description="Each output's likelihood, unless all are Gaussian."
    )
    latent: list[Any] | None = Field(
        None, description="3 x N x p: the GP's own mean, variance and noise, under any link."
    )


class SampleAnswer(_FromVersion):
    samples: list[Any] = Field(description="count x N x p, latent; N x p if `paired`.")


class SensitivityAnswer(_FromVersion):
    inputs: list[str]
    outputs: list[str]
    first: list[list[float]] = Field(description="p x d first-order Sobol indices.")
    total: list[list[float]] = Field(description="p x d total indices.")
    first_interval: list[Any] = Field(description="p x d x 2, at 95%.")
    total_interval: list[Any] = Field(description="p x d x 2, at 95%.")
    warnings: list[str]


class BestAnswer(_FromVersion):
    ids: list[int] = Field(description="Empty if no measured row meets the constraints.")


class SuggestAnswer(_FromVersion):
    x: list[dict[str, Any]] = Field(description="`count` points, as {input: value}.")
    mean: list[list[float]] = Field(description="count x p.")
    variance: list[list[float]] = Field(description="count x p, latent.")
    feasibility: list[float] = Field(
        description="The probability that the run does not fail, and every constraint holds."
    )
    warnings: list[str] = Field(description="Which points are of little use, and why.")


class TrialAnswer(BaseModel):
    id: int
    x: dict[str, Any] = Field(description="The point to measure, as {input: value}.")


class TrialsAnswer(BaseModel):
    trials: list[TrialAnswer]


class NewTrialsAnswer(TrialsAnswer):
    warnings: list[str] | None = Field(None, description="The search's, if it has any.")


class RowsAnswer(_FromVersion):
    id: list[int]
    x: list[list[Any]] = Field(description="N x d.")
    y: list[list[float | None]] = Field(description="N x p; null where it was not measured.")
    noise_variance: list[list[float | None]] = Field(description="N x p.")
    failed: list[bool] = Field(description="Whether each run gave no result.")


class ObserveAnswer(_FromVersion):
    ids: list[int] = Field(description="The new rows' ids. If empty, no version was made.")
    skipped: int = Field(description="How many rows were skipped because the model had them.")
    surprise: list[list[float | None]] = Field(
        description="N x p: each distance from the prediction, in its standard deviations."
    )
    observations_since_fit: int
    stale: bool = Field(description="Whether it is time to distil again.")
    redistillation: JobAnswer | None = Field(
        description="The job that distils the model again, if it is stale or a refit is due."
    )
    warnings: list[str]


class Health(BaseModel):
    live: bool = True


class Readiness(BaseModel):
    ready: bool = True
    workers: int = Field(description="How many workers are alive. With none, jobs wait.")
    runtime: RuntimeName = Field(description="The runtime that computes predictions.")
