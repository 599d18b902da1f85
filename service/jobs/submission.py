"""What a caller asks to have distilled, read from the bytes that were sent.

The API reads them to refuse what cannot work, and stores them as they came. The training child
reads them again, with the same code.
"""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, get_args

import numpy as np
from pydantic import AfterValidator, Field, StrictBool, field_validator

from distill.data.dataset import Dataset
from distill.data.inputs import Input, Inputs
from distill.errors import InvalidInput
from distill.options import Method, Options
from distill.pipeline.memory import memory_to_train, require_memory
from distill.pipeline.task import prepare
from distill.records import Record, brief
from service.documents import parse_object
from service.storage.models import NAME_PATTERN, is_name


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


class DatasetDocument(Record):
    x: Any = Field(description="n rows of d inputs.")
    y: Any = Field(description="n values, or n x p.")
    noise_variance: Any = Field(None, description="One number, or shaped like y.")
    input_names: list[str] | None = None
    output_names: list[str] | None = None
    categories: dict[str, Any] | None = Field(None, description="{input: [levels]}")
    dates: tuple[str, ...] = Field((), description="Inputs given as days since 1970-01-01 UTC.")

    def dataset(self) -> Dataset:
        try:
            dataset = Dataset(**{name: value for name, value in self if name != "dates"})
        except InvalidInput as error:
            raise type(error)(f"dataset: {error}", code=error.code) from None
        dates = [dataset.inputs.position(name, "dataset.dates") for name in self.dates]
        if np.isin(dates, dataset.inputs.categorical).any():
            raise InvalidInput("dataset.dates: give a date as a number, its days since 1970-01-01")
        items = enumerate(dataset.inputs.items)
        dataset.inputs = Inputs(
            tuple(Input(name=item.name, date=True) if i in dates else item for i, item in items)
        )
        return dataset


class ServiceOptions(Options):
    """See docs/options.md. The service runs no method but `fkl`."""

    method: Literal["fkl"] = Field("fkl", description="The only one that the service runs.")

    @field_validator("method", mode="before")
    @classmethod
    def _no_comparison(cls, value: Any) -> Any:
        if value != "fkl" and value in get_args(Method):
            raise ValueError(
                f"the service runs only 'fkl'; train {value!r} in Python or with `gp-distill "
                "train`, and upload the model file"
            )
        return value


class _Order(Record):
    name: Name
    bounds: Any = Field(None, description="{input: [low, high]}, or a list in input order.")
    options: ServiceOptions | None = None


class DistillBody(_Order):
    """Exactly one of `dataset` and `gp`."""

    dataset: DatasetDocument | None = None
    gp: Any = Field(None, description="A GP spec, or a list with one for each output.")
    activate: StrictBool = Field(True, description="Whether the new version is to serve.")


class TableChoices(Record):
    """How to read a table: the keywords of `distill.read_table`."""

    REPEATABLE: ClassVar = ("target", "ignore", "categorical", "keep", "noise_variance", "missing")

    target: tuple[str, ...] = Field((), description="An output. By default the last column.")
    ignore: tuple[str, ...] = Field((), description="A column to leave out.")
    categorical: tuple[str, ...] = Field((), description="A column whose values are levels.")
    keep: tuple[str, ...] = Field((), description="An input that looks like an identifier.")
    noise_variance: tuple[str, ...] = Field((), description="The column of each row's noise.")
    missing: tuple[str, ...] | None = Field(None, description="A value that means missing.")
    decimal: str | None = Field(None, description="The decimal mark, '.' or ','.")
    sheet: str | None = Field(None, description="A workbook's sheet.")

    @field_validator(*REPEATABLE)
    @classmethod
    def _drop_blanks(cls, values: tuple[str, ...] | None) -> tuple[str, ...] | None:
        # A blank is how a form or a command line spells an empty list.
        return values and tuple(filter(None, values))

    def read(self, content: bytes, filename: str) -> Any:
        """The GP spec that the file is, or else the dataset in its table."""
        from distill import tables  # Late, since pandas is large and predictions never need it.

        given = self.model_dump(include=set(TableChoices.model_fields), exclude_defaults=True)
        spec = tables.spec_in(content, filename)
        if spec is None:
            return tables.parse_table(content, filename=filename, **given)
        if given:
            raise InvalidInput(f"{', '.join(given)}: only for a table, and this is a GP spec")
        return spec


class UploadForm(TableChoices, _Order):
    """The fields that come with an uploaded table or GP spec."""

    activate: bool = Field(True, description="Whether the new version is to serve.")


class Envelope(Record):
    """How to read a job's bytes: as the file `filename` with its `form`, or else as JSON."""

    filename: str = ""
    form: dict[str, Any] | None = None


class Accepted(Record):
    """A submission that was found sound. It is stored as its job's request."""

    format: Literal[1] = 1
    name: str
    activate: bool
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
    """Raise whatever can be known to be wrong without training.

    A job that is `trained_here`, under this process's own limits, must fit in its memory too.
    """
    submission = read(content, envelope)
    order, source = submission.order, submission.source
    task = prepare(source, bounds=order.bounds, options=submission.options)
    if trained_here:
        require_memory(memory_to_train(task.source, task.options))
    warnings = source.warnings if isinstance(source, Dataset) else ()
    return Accepted(name=order.name, activate=order.activate, envelope=envelope, warnings=warnings)


class Redistillation(Record):
    """A re-distillation's request: of `student`, which had `pending` observations to take in."""

    format: Literal[1] = 1
    automatic: bool
    refit: bool = False
    options: dict[str, Any] = Field(default_factory=dict)
    student: str
    pending: int
