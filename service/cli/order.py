"""What `train` and `submit` are asked to distil: a file, how to read it, bounds and options."""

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
class Order:
    """`table` and `options` hold only what was given, as keywords."""

    file: str
    table: dict[str, Any]
    bounds: Any
    options: dict[str, Any]

    @classmethod
    def of(cls, flags: Mapping[str, Any]) -> Self:
        given = {name: value for name, value in flags.items() if value is not None}
        file, bounds = given.pop("file"), given.pop("bounds", None)
        table = {name: given.pop(name) for name in TableChoices.model_fields if name in given}
        options = {name: _value(text) for name, text in given.items()}
        return cls(file, table, bounds and parse_json(os.fsencode(bounds), "--bounds"), options)


def add_order(parser: argparse.ArgumentParser, *, without: Collection[str] = ()) -> None:
    parser.add_argument("file", metavar="FILE", help="a table, or a GP spec as JSON")
    table = parser.add_argument_group("reading a table")
    for name, field in TableChoices.model_fields.items():
        repeatable = name in TableChoices.REPEATABLE
        table.add_argument(
            _flag(name),
            action="append" if repeatable else "store",
            metavar="TEXT",
            help=f"{field.description}{' Repeatable.' * repeatable}",
        )
    options = parser.add_argument_group("distilling")
    options.add_argument("--bounds", metavar="JSON", help="Such as '{\"load\": [0, 5]}'.")
    for name, field in Options.model_fields.items():
        if name in without:
            continue
        about = (field.description or "").replace("%", "%%")
        if field.default is False:
            options.add_argument(_flag(name), action="store_const", const="true", help=about)
            continue
        words = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
        default = "" if field.default is None else f" Default: {field.default}."
        options.add_argument(_flag(name), metavar="|".join(words) or "VALUE", help=about + default)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _value(text: str) -> Any:
    """An option is spelled as in JSON, but a word needs no quotes."""
    with suppress(InvalidInput):
        return parse_json(os.fsencode(text))
    return text
