"""The arguments that `train` and `submit` share: a file, how to read it, bounds and options."""

import argparse
import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, Self, get_args, get_origin

from distill.errors import InvalidInput
from distill.hosting import Options, TableChoices
from service.documents import parse_json


@dataclass(frozen=True)
class TrainingArguments:
    """The parsed arguments that say what to distil.

    Attributes:
        table: the keywords of `read_table` that were given.
        options: the training options that were given.
    """

    file: str
    table: dict[str, Any]
    bounds: Any
    options: dict[str, Any]

    @classmethod
    def of(cls, flags: Mapping[str, Any]) -> Self:
        given = {name: value for name, value in flags.items() if value is not None}
        file = given.pop("file")
        bounds = given.pop("bounds", None)
        table = {name: given.pop(name) for name in TableChoices.model_fields if name in given}
        options = {name: _parse_option(text) for name, text in given.items()}
        if bounds:
            bounds = parse_json(os.fsencode(bounds), "--bounds")
        return cls(file=file, table=table, bounds=bounds, options=options)


def add_training_arguments(
    parser: argparse.ArgumentParser, *, without: Collection[str] = ()
) -> None:
    """Add a flag for each keyword of `read_table`, and for each option that is not in `without`."""
    parser.add_argument("file", metavar="FILE", help="a table, or a GP spec as JSON")
    table = parser.add_argument_group("reading a table")
    for name, field in TableChoices.model_fields.items():
        repeatable = name in TableChoices.REPEATABLE
        table.add_argument(
            _flag(name),
            action="append" if repeatable else "store",
            metavar="JSON" if name in TableChoices.JSON_TEXT else "TEXT",
            help=f"{field.description} Repeatable." if repeatable else field.description,
        )
    options = parser.add_argument_group("distilling")
    options.add_argument(
        "--bounds", metavar="JSON", help="The inputs' bounds, such as '{\"load\": [0, 5]}'."
    )
    for name, field in Options.model_fields.items():
        if name in without:
            continue
        about = (field.description or "").replace("%", "%%")
        if field.default is False:
            options.add_argument(_flag(name), action="store_const", const="true", help=about)
            continue
        if name == "robust":  # This gives --robust and --no-robust. Without either, it is "auto".
            options.add_argument(_flag(name), action=argparse.BooleanOptionalAction, help=about)
            continue
        choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
        default = "" if field.default is None else f" Default: {field.default}."
        options.add_argument(
            _flag(name), metavar="|".join(choices) or "VALUE", help=about + default
        )


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _parse_option(text: str | bool) -> Any:
    """Parse an option's value as JSON. Anything else is taken as a word, which needs no quotes."""
    if isinstance(text, bool):
        return text
    with suppress(InvalidInput):
        return parse_json(os.fsencode(text))
    return text
