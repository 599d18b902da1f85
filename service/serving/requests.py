"""The schemas of requests for predictions, and for what is computed from many of them."""

from typing import Annotated, Any

from pydantic import Field, StrictBool, StrictInt, field_validator

from distill import limits
from distill.hosting import AcquisitionName, Goal, OutOfDomain, Precision, Record, SuggestArguments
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
    input_covariance: Any = Field(
        None, description="d x d, or N x d x d. Gives the moments over Gaussian inputs around `x`."
    )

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
    paired: StrictBool = Field(False, description="Evaluate draw i at point i alone, for N x p.")


class _OfVersion(Record):
    model: str
    version: VersionNumber | None = Field(None, description="By default the serving version.")


class SensitivityRequest(_OfVersion):
    distributions: Any = Field(
        None, description='{input: {"type": "norm", "loc": 2, "scale": 0.5}}. Others are uniform.'
    )
    seed: StrictInt = Field(0, ge=0, lt=2**63)


class BestRequest(Goal, _OfVersion):
    """A goal to rank the rows by. With none of its fields, the stored goal is used."""


class SuggestRequest(SuggestArguments, _OfVersion):
    """The arguments of `Model.suggest`."""


class TrialsRequest(Record):
    count: StrictInt = Field(1, ge=1, json_schema_extra={"maximum": limits.SUGGESTIONS})
    fixed: Any = Field(None, description="{input: value}, which every trial keeps.")
    candidates: Any = Field(None, description="The only points to choose from.")
    acquisition: AcquisitionName = "ei"
    seed: StrictInt = Field(0, ge=0, lt=2**63)
