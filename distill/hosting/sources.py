"""Reads what is to be distilled from JSON or from a file, and checks that it can be."""

from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field, field_validator
from pydantic_core import from_json

from distill import limits
from distill.data.dataset import Dataset, remember
from distill.data.inputs import Inputs
from distill.data.reading import MOST_ENTRIES, TableReading
from distill.errors import InvalidInput, prefix_errors, printable
from distill.optimize.problem import Goal, LatentGoal
from distill.options import Options
from distill.pipeline.memory import memory_to_train, require_memory
from distill.pipeline.task import prepare
from distill.records import Record

# A doubt quotes only a few names, each shortened, so it is no longer than this.
_Doubt = Annotated[str, Field(max_length=limits.NAME_CHARACTERS)]
_STEPS = "{input: the spacing of its settings}."
_INPUT_CONSTRAINTS = '[{"sum": [inputs], "min": low, "max": high}]. By default it finds exact ones.'


class DatasetDocument(Record):
    """A dataset as JSON."""

    x: Any = Field(description="n rows of d inputs.")
    y: Any = Field(description="n values, or n x p with null for what was not measured.")
    noise_variance: Any = Field(None, description="One number, or shaped like y.")
    input_names: list[str] | None = None
    output_names: list[str] | None = None
    categories: dict[str, Any] | None = Field(None, description="{input: [levels]}")
    log: tuple[str, ...] | None = Field(
        None, description="Inputs and outputs that the GP sees as logs. By default it chooses."
    )
    binary: tuple[str, ...] | None = Field(
        None, description="Pass/fail outputs. By default those that hold booleans."
    )
    integer: tuple[str, ...] = Field((), description="Inputs that are whole numbers.")
    steps: Any = Field(None, description=_STEPS)
    input_constraints: Any = Field(None, description=_INPUT_CONSTRAINTS)
    failed: Any = Field(None, description="n booleans, true for a run that gave no result.")
    dates: tuple[str, ...] = Field((), description="Inputs given as days since 1970-01-01 UTC.")
    inputs: list[str] | None = Field(None, description="Which named columns of x are inputs.")
    keep: tuple[str, ...] = Field((), description="Columns that are taken as they are.")
    reading: TableReading | None = Field(None, description="What reading its table settled.")
    doubts: tuple[_Doubt, ...] = Field(
        (), max_length=MOST_ENTRIES, description="What reading its table left unsettled."
    )

    def dataset(self) -> Dataset:
        arguments = {k: v for k, v in self if k not in ("dates", "reading", "doubts")}
        with prefix_errors("dataset"):
            dataset = Dataset(**arguments)
        doubts = tuple(printable(doubt) for doubt in self.doubts if doubt not in dataset.doubts)
        dataset.doubts, dataset.warnings = (*doubts, *dataset.doubts), (*doubts, *dataset.warnings)
        dates = [dataset.inputs.position(name, "dataset.dates") for name in self.dates]
        if np.isin(dates, [*dataset.inputs.categorical, *dataset.inputs.logs]).any():
            raise InvalidInput("dataset.dates: give a date as a number, its days since 1970-01-01")
        items = enumerate(dataset.inputs.items)
        dataset.inputs = Inputs(
            tuple(
                item.model_copy(update={"date": True}) if i in dates else item for i, item in items
            )
        )
        remember(dataset, self.reading or dataset.reading)
        return dataset


class Reading(Record):
    """How a file's cells are read."""

    decimal: str | None = Field(None, description="The decimal mark, '.' or ','.")
    sheet: str | None = Field(None, description="A workbook's sheet.")
    encoding: str | None = Field(None, description="A text file's encoding, such as 'cp1251'.")
    skip_rows: int | None = Field(None, ge=0, description="The lines above the table.")

    @property
    def reading(self) -> dict[str, Any]:
        return self.model_dump(include=set(Reading.model_fields))


class ResultChoices(Reading):
    """How to read a table of results: the keywords of `Model.observe`."""

    REPEATABLE: ClassVar[tuple[str, ...]] = ("noise_variance", "noise_std", "missing", "keep")

    missing: tuple[str, ...] = Field((), description="A value that means missing.")
    keep: tuple[str, ...] = Field((), description="A column whose codes, such as -999, are real.")
    noise_variance: tuple[str, ...] = Field((), description="The column of each row's variance.")
    noise_std: tuple[str, ...] = Field((), description="That of its standard deviation or error.")

    @property
    def reading(self) -> dict[str, Any]:
        return super().reading | {"missing": self.missing, "keep": tuple(filter(None, self.keep))}


class TableChoices(Reading):
    """How to read a table: the keywords of `distill.read_table`."""

    REPEATABLE: ClassVar = (
        "inputs",
        "target",
        "ignore",
        "include",
        "categorical",
        "keep",
        "log",
        "integer",
        "binary",
        "noise_variance",
        "noise_std",
        "missing",
    )
    JSON_TEXT: ClassVar = ("steps", "input_constraints")

    inputs: tuple[str, ...] = Field((), description="An input. By default all without a role.")
    target: tuple[str, ...] = Field((), description="An output. By default the last column.")
    ignore: tuple[str, ...] = Field((), description="A column to leave out.")
    include: tuple[str, ...] = Field((), description="An input that would be left out or doubted.")
    categorical: tuple[str, ...] = Field((), description="A column whose values are levels.")
    keep: tuple[str, ...] = Field((), description="A column that is taken as it is.")
    log: tuple[str, ...] | None = Field(
        None, description="A column that the GP sees as its logarithm. A blank stands for none."
    )
    binary: tuple[str, ...] | None = Field(None, description="A pass/fail output.")
    integer: tuple[str, ...] = Field((), description="An input of whole numbers.")
    noise_variance: tuple[str, ...] = Field((), description="The column of each row's variance.")
    noise_std: tuple[str, ...] = Field((), description="That of its standard deviation or error.")
    missing: tuple[str, ...] | None = Field(None, description="A value that means missing.")
    steps: Any = Field(None, description=_STEPS)
    input_constraints: Any = Field(None, description=_INPUT_CONSTRAINTS)

    @field_validator(*JSON_TEXT)
    @classmethod
    def _parse_text(cls, value: Any) -> Any:
        # A form and a command line can only give text.
        try:
            return from_json(value) if isinstance(value, str) else value
        except (TypeError, ValueError) as error:
            raise ValueError(f"expected JSON ({error})") from None

    @field_validator(*REPEATABLE)
    @classmethod
    def _drop_blanks(cls, values: tuple[str, ...] | None) -> tuple[str, ...] | None:
        # A blank is how a form or a command line spells an empty list.
        return values and tuple(filter(None, values))

    def read(self, content: bytes, filename: str) -> Any:
        """Return the GP spec that the file is, or else the dataset in its table."""
        from distill import tables  # Late, since pandas is large and predictions never need it.

        given = self.model_dump(include=set(TableChoices.model_fields), exclude_defaults=True)
        spec = tables.spec_in(content, filename, encoding=self.encoding)
        if spec is None:
            return tables.parse_table(content, filename=filename, **given)
        if unused := [name for name in given if name != "encoding" and given[name] != ()]:
            raise InvalidInput(f"{', '.join(unused)}: only for a table, and this is a GP spec")
        return spec

    def read_file(self, path: str) -> Any:
        from distill.tables import read_bytes  # Late, since pandas is large.

        return self.read(read_bytes(path), path)


def check_source(
    source: Any,
    bounds: Any,
    options: Options,
    *,
    trained_here: bool = False,
    goal: Goal | None = None,
) -> tuple[str, ...]:
    """Raise what `train` would refuse, without importing torch, and return the source's warnings.

    A source that is `trained_here`, under this process's own limits, must fit in its memory too.
    A `goal` must be one that the model's suggestions could follow.
    """
    task = prepare(source, bounds=bounds, options=options)
    if goal is not None:
        with prefix_errors("goal"):
            LatentGoal.of(goal, task)
    if trained_here:
        require_memory(memory_to_train(task.source, task.options))
    return source.warnings if isinstance(source, Dataset) else ()
