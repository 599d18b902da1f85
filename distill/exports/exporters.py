"""The table of file formats that a model can be exported to.

Python, the service's routes, the client, the command line and the page all read this table.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from distill.exports.c_file import COptions, c_file
from distill.exports.onnx_file import OnnxOptions, onnx_file
from distill.exports.source import ExportedFile, ExportOptions, ExportSource
from distill.pipeline.state import ModelState


@dataclass(frozen=True)
class Exporter:
    """One format.

    Attributes:
        format: its name in the route `/models/{name}/{format}`, in `--format`, and as a suffix.
        title: its name for people.
        options: a record, whose fields are its keywords, query parameters and flags.
    """

    format: str
    title: str
    media_type: str
    options: type[ExportOptions]
    write: Callable[[ExportSource, Any], ExportedFile]

    def export(self, state: ModelState, options: Mapping[str, Any]) -> ExportedFile:
        parsed = self.options.parse(options, "")
        return self.write(ExportSource(state, parsed.levels), parsed)


EXPORTERS = {
    exporter.format: exporter
    for exporter in (
        Exporter("onnx", "ONNX", "application/octet-stream", OnnxOptions, onnx_file),
        Exporter("c", "C", "text/x-c", COptions, c_file),
    )
}
