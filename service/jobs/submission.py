"""Reading and checking what a caller asks to have distilled.

The API reads the caller's bytes to refuse what cannot work, and stores them as they came. The
training process reads them again, with the same code.
"""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, Field, StrictBool, StrictInt, field_validator

from distill.errors import InvalidInput
from distill.hosting import (
    DatasetDocument,
    Goal,
    Options,
    Record,
    TableChoices,
    brief,
    check_source,
)
from service.documents import parse_object
from service.storage.models import LARGEST_VERSION, NAME_PATTERN, is_name

REPLACE = "Serve the new version even though it lacks the serving one's observations."
BASE_VERSION = "Refuse unless this version is the one that serves; 0 stands for none."


def _require_name(name: str) -> str:
    if not is_name(name):
        raise ValueError(
            "expected up to 128 ASCII letters, digits, '.', '_' or '-', beginning with a letter "
            f"or a digit, got {brief(name)}"
        )
    return name


Name = Annotated[
    str, AfterValidator(_require_name), Field(json_schema_extra={"pattern": NAME_PATTERN})
]


class ServiceOptions(Options):
    """The options of docs/options.md. The service runs no method but `fkl`."""

    method: Literal["fkl"] = Field("fkl", description="The service runs only this method.")

    @field_validator("method", mode="before")
    @classmethod
    def _refuse_baselines(cls, value: Any) -> Any:
        if value != "fkl" and value in get_args(Options.model_fields["method"].annotation):
            raise ValueError(
                f"the service runs only 'fkl'; train {value!r} in Python or with `gp-distill "
                "train`, and upload the model file"
            )
        return value


class _DistillFields(Record):
    name: Name
    bounds: Any = Field(None, description="{input: [low, high]}, or a list in input order.")
    options: ServiceOptions | None = None


class DistillBody(_DistillFields):
    """A request to distil. Give exactly one of `dataset` and `gp`."""

    dataset: DatasetDocument | None = None
    gp: Any = Field(None, description="A GP spec, or a list with one for each output.")
    activate: StrictBool = Field(True, description="Whether the new version is to serve.")
    replace: StrictBool = Field(False, description=REPLACE)
    base_version: StrictInt | None = Field(None, ge=0, le=LARGEST_VERSION, description=BASE_VERSION)
    goal: dict[str, Any] | None = Field(None, description="A goal, stored with the new version.")


class UploadForm(TableChoices, _DistillFields):
    """The fields that come with an uploaded table or GP spec."""

    activate: bool = Field(True, description="Whether the new version is to serve.")
    replace: bool = Field(False, description=REPLACE)
    base_version: int | None = Field(None, ge=0, le=LARGEST_VERSION, description=BASE_VERSION)


class Envelope(Record):
    """How a job's bytes were sent: as the file `filename` of a `form`, or else as a JSON body."""

    filename: str = ""
    form: dict[str, Any] | None = None


class Accepted(Record):
    """A submission that has passed its checks. It is stored as its job's `request`."""

    format: Literal[1] = 1
    name: str
    activate: bool
    replace: bool = False
    base_version: int | None = None
    goal: dict[str, Any] | None = None
    envelope: Envelope
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class Submission:
    """A parsed submission. `source` is the dataset or the GP spec to distil."""

    fields: DistillBody | UploadForm
    source: Any

    @property
    def options(self) -> Options:
        return self.fields.options or Options.parse({}, "options")


def read(content: bytes, envelope: Envelope) -> Submission:
    if envelope.form is not None:
        form = UploadForm.parse(envelope.form, "")
        return Submission(fields=form, source=form.read(content, envelope.filename))
    body = DistillBody.parse(parse_object(content), "")
    if (body.dataset is None) == (body.gp is None):
        got = "neither" if body.gp is None else "both"
        raise InvalidInput(f"dataset, gp: give exactly one of them, got {got}")
    source = body.gp if body.dataset is None else body.dataset.dataset()
    return Submission(fields=body, source=source)


def check(content: bytes, envelope: Envelope, *, trained_here: bool = False) -> Accepted:
    """Raise for any fault that can be found without training. See `check_source`."""
    submission = read(content, envelope)
    fields = submission.fields
    goal = fields.goal if isinstance(fields, DistillBody) else None
    if goal is not None and not fields.activate:
        raise InvalidInput("goal: is for the serving version, but `activate` is false")
    warnings = check_source(
        submission.source,
        fields.bounds,
        submission.options,
        trained_here=trained_here,
        goal=None if goal is None else Goal.parse(goal, "goal"),
    )
    return Accepted(
        name=fields.name,
        activate=fields.activate,
        replace=fields.replace,
        base_version=fields.base_version,
        goal=goal,
        envelope=envelope,
        warnings=warnings,
    )


class Redistillation(Record):
    """The stored `request` of a re-distillation job.

    Attributes:
        automatic: whether the service started the job, and not a caller.
        student: the id of the student that was serving when the job was queued.
        pending: the number of observations that this student had not been trained on.
    """

    format: Literal[1] = 1
    automatic: bool
    refit: bool | None = None
    forget: tuple[int, ...] = ()
    confirm: tuple[int, ...] = ()
    bounds: Any = None
    log: tuple[str, ...] | Literal["auto"] | None = None
    relations: bool | None = None
    options: dict[str, Any] = Field(default_factory=dict)
    student: str
    pending: int
