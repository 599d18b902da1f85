"""What a caller asks to have distilled, read from the bytes that were sent.

The API reads them to refuse what cannot work, and stores them as they came. The training child
reads them again, with the same code.
"""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, Field, StrictBool, field_validator

from distill.errors import InvalidInput
from distill.hosting import DatasetDocument, Options, Record, TableChoices, brief, check_source
from service.documents import parse_object
from service.storage.models import NAME_PATTERN, is_name

REPLACE = "Serve the new version even though it lacks the serving one's observations."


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
    """See docs/options.md. The service runs no method but `fkl`."""

    method: Literal["fkl"] = Field("fkl", description="The only one that the service runs.")

    @field_validator("method", mode="before")
    @classmethod
    def _no_comparison(cls, value: Any) -> Any:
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
    """Exactly one of `dataset` and `gp`."""

    dataset: DatasetDocument | None = None
    gp: Any = Field(None, description="A GP spec, or a list with one for each output.")
    activate: StrictBool = Field(True, description="Whether the new version is to serve.")
    replace: StrictBool = Field(False, description=REPLACE)


class UploadForm(TableChoices, _DistillFields):
    """The fields that come with an uploaded table or GP spec."""

    activate: bool = Field(True, description="Whether the new version is to serve.")
    replace: bool = Field(False, description=REPLACE)


class Envelope(Record):
    """How to read a job's bytes: as the file `filename` with its `form`, or else as JSON."""

    filename: str = ""
    form: dict[str, Any] | None = None


class Accepted(Record):
    """A submission that was found sound. It is stored as its job's request."""

    format: Literal[1] = 1
    name: str
    activate: bool
    replace: bool = False
    envelope: Envelope
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class Submission:
    order: DistillBody | UploadForm
    source: Any

    @property
    def options(self) -> Options:
        return self.order.options or Options.parse({}, "options")


def read(content: bytes, envelope: Envelope) -> Submission:
    if envelope.form is not None:
        form = UploadForm.parse(envelope.form, "")
        return Submission(form, form.read(content, envelope.filename))
    body = DistillBody.parse(parse_object(content), "")
    if (body.dataset is None) == (body.gp is None):
        got = "neither" if body.gp is None else "both"
        raise InvalidInput(f"dataset, gp: give exactly one of them, got {got}")
    return Submission(body, body.gp if body.dataset is None else body.dataset.dataset())


def check(content: bytes, envelope: Envelope, *, trained_here: bool = False) -> Accepted:
    """Raise whatever can be known to be wrong without training. See `check_source`."""
    submission = read(content, envelope)
    order, options = submission.order, submission.options
    warnings = check_source(submission.source, order.bounds, options, trained_here=trained_here)
    return Accepted(
        name=order.name,
        activate=order.activate,
        replace=order.replace,
        envelope=envelope,
        warnings=warnings,
    )


class Redistillation(Record):
    """A re-distillation's request: of `student`, which had `pending` observations to take in."""

    format: Literal[1] = 1
    automatic: bool
    refit: bool | None = None
    forget: tuple[int, ...] = ()
    confirm: tuple[int, ...] = ()
    bounds: Any = None
    options: dict[str, Any] = Field(default_factory=dict)
    student: str
    pending: int
