"""The table of file formats that a model can be exported to.

Python, the service's routes, the client, the command line and the page all read this table.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from distill.exports.c_file import COptions, c_file
from distill.exports.fmu.archive import FmuOptions, fmu_file
from distill.exports.onnx_file import OnnxOptions, onnx_file
from distill.exports.source import ExportedFile, ExportOptions, ExportSource
from distill.pipeline.state import ModelState
from distill.records import require_choice


@dataclass(frozen=True)
class Exporter:
    """One file format.

    Attributes:
        format: its name in `Model.export`, the route `/models/{name}/{format}` and `--format`.
        title: what a file of it is called in a sentence.
        suffixes: the endings of such a file, with the usual one first.
        options: a record, whose fields are its keywords, query parameters and flags. The service
            and the command line fill in a field called `name` with the model's or the file's name.
        downloads: the page's buttons, each with its options.
        variant: the option, if any, whose value goes into a downloaded file's name.
    """

    format: str
    title: str
    suffixes: tuple[str, ...]
    options: type[ExportOptions]
    write: Callable[[ExportSource, Any], ExportedFile]
    downloads: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    variant: str | None = None


EXPORTERS = {
    exporter.format: exporter
    for exporter in (
        Exporter(
            format="onnx",
            title="an ONNX file",
            suffixes=(".onnx",),
            options=OnnxOptions,
            write=onnx_file,
            downloads={
                "ONNX": {},
                "ONNX with gradients": {"graph": "gradient"},
                "ONNX of the mean": {"graph": "mean"},
                "ONNX in float32": {"dtype": "float32"},
                "ONNX features": {"graph": "features"},
            },
            variant="graph",
        ),
        Exporter(
            format="c",
            title="a C file",
            suffixes=(".c", ".h"),
            options=COptions,
            write=c_file,
            downloads={"C source": {}},
        ),
        Exporter(
            format="fmu",
            title="an FMU",
            suffixes=(".fmu",),
            options=FmuOptions,
            write=fmu_file,
            downloads={"FMU": {}},
        ),
    )
}


def exporter_for(format: str) -> Exporter:
    require_choice(format, "format", tuple(EXPORTERS))
    return EXPORTERS[format]


def export(
    state: ModelState, format: str, options: Mapping[str, Any], *, may_compile: bool = False
) -> ExportedFile:
    """Check `options`, and write the model in this `format`."""
    exporter = exporter_for(format)
    parsed = exporter.options.parse(options, "")
    return exporter.write(ExportSource(state, parsed.levels, may_compile), parsed)
