"""`gp-distill export`, whose formats and flags come from the library's table of exporters."""

import argparse
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from distill.errors import InvalidInput
from distill.hosting import EXPORTERS, is_stream, write_file
from service.cli import terminal
from service.cli.arguments import Commands, add_output, command
from service.cli.model_argument import ModelArgument, add_model
from service.cli.outputs import require_writable

# These are the options of all formats. Formats that share a name give it the same meaning.
_OPTIONS = {
    name: field
    for exporter in EXPORTERS.values()
    for name, field in exporter.options.model_fields.items()
}


def export(output: Path, form: str | None, **flags: Any) -> None:
    """Write a model as one self-contained file."""
    options = {name: value for name in _OPTIONS if (value := flags.pop(name)) is not None}
    given = ModelArgument(**flags)
    form = form or _format_of(output)
    known = EXPORTERS[form].options.model_fields
    for name in options:
        if name not in known:
            formats = (key for key, one in EXPORTERS.items() if name in one.options.model_fields)
            raise InvalidInput(f"--{name}: is only for --format {' or '.join(formats)}")
    if "name" in known:
        options.setdefault("name", output.stem)
    require_writable("--output", output, form, given.file)
    file = given.load().exported(form, options, may_compile=True)
    write_file(output, file.content)
    for message in file.warnings:
        terminal.warn(message)


def add_commands(commands: Commands) -> None:
    parser = command(commands, export)
    add_model(parser)
    add_output(parser, "FILE")
    parser.add_argument(
        "--format",
        dest="form",
        choices=tuple(EXPORTERS),
        help="the format to write (default: by FILE's ending)",
    )
    for name in _OPTIONS:
        _add_option(parser, name)


def _add_option(parser: argparse.ArgumentParser, name: str) -> None:
    field = _OPTIONS[name]
    types = (field.annotation, *get_args(field.annotation))
    choices = next((get_args(one) for one in types if get_origin(one) is Literal), None)
    text = (field.description or "").rstrip(".")
    default = "FILE's stem" if name == "name" else _default_of(name)
    suffix = f" (default: {default})" if default else ""
    parser.add_argument(f"--{name}", choices=choices, help=f"{text[0].lower()}{text[1:]}{suffix}")


def _default_of(name: str) -> str:
    """Describe an option's default, which may differ between the formats that have the option."""
    fields = {key: one.options.model_fields.get(name) for key, one in EXPORTERS.items()}
    defaults = {key: field.default for key, field in fields.items() if field and field.default}
    if len(set(defaults.values())) > 1:
        return ", ".join(f"{default} for {key}" for key, default in defaults.items())
    return next(iter(defaults.values()), "")


def _format_of(output: Path) -> str:
    """Return the format that the ending of `output` implies. A name with no ending gets ONNX."""
    ending = output.suffix.lower()
    for exporter in EXPORTERS.values():
        if ending in exporter.suffixes:
            return exporter.format
    if not ending or is_stream(output):
        return "onnx"
    usual = " or ".join(exporter.suffixes[0] for exporter in EXPORTERS.values())
    raise InvalidInput(
        f"--output: no export has the ending {output.suffix}; use {usual}, or give --format"
    )
