"""The schemas of requests for predictions, draws and suggestions."""

from typing import Annotated, Any

from pydantic import Field, StrictInt, field_validator

from distill import limits
from distill.hosting import AcquisitionName, OutOfDomain, Precision, Record, SuggestArguments
from service.storage.models import LARGEST_VERSION

VersionNumber = Annotated[int, Field(ge=1, le=LARGEST_VERSION)]
Probability = Annotated[float, Field(gt=0, lt=1)]

_MAX_QUANTILES = 1_000


class AtPoints(Record):
    model: str
    x: Any = Field(description="Rows of d inputs, or {input name: value} objects.")


class PredictionOptions(Record):
    precision: Precision = Field(
        "float32", description="The precision in which the network runs. Answers are float64."
    )
    out_of_domain: OutOfDomain = Field(
        "flag", description="Whether to flag or refuse points outside the bounds."
    )


class PredictRequest(PredictionOptions, AtPoints):
    version: VersionNumber | None = Field(None, description="By default the serving version.")
    variance: bool = Field(True, description="False computes only the mean, which is quicker.")
    gradient: bool = Field(False, description="Add `mean_gradient` and `variance_gradient`.")
    covariance: bool = Field(False, description="Add the joint latent `covariance`.")
    quantile: tuple[Probability, ...] = Field(
        (), max_length=_MAX_QUANTILES, description="Add `quantiles` at these probabilities."
    )
    noisy: bool = Field(False, description="Give a new measurement's quantiles, not latent ones.")

    @field_validator("quantile", mode="before")
    @classmethod
    def _one_or_several(cls, given: Any) -> Any:
        return given if isinstance(given, list | tuple) else [given]


class SampleRequest(AtPoints):
    version: VersionNumber | None = None
    # The maximum is only documented here. It is checked with the call's other limits, so that
    # exceeding it gives `too_large` and not `invalid_input`.
    count: StrictInt = Field(1, ge=1, json_schema_extra={"maximum": limits.DRAWS})
    seed: StrictInt = Field(0, ge=0, lt=2**63)


class SuggestRequest(SuggestArguments):
    model: str
    version: VersionNumber | None = Field(None, description="By default the serving version.")


class TrialsRequest(Record):
    count: StrictInt = Field(1, ge=1, json_schema_extra={"maximum": limits.SUGGESTIONS})
    fixed: Any = Field(None, description="{input: value}, which every trial keeps.")
    candidates: Any = Field(None, description="The only points to choose from.")
    acquisition: AcquisitionName = "ei"
    seed: StrictInt = Field(0, ge=0, lt=2**63)
