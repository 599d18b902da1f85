"""Exports a model as an ONNX file. See docs/onnx.md."""

import json

import numpy as np
from pydantic import Field

from distill.backends.onnx_emitter import to_onnx
from distill.backends.tracer import Tracer
from distill.errors import InvalidInput
from distill.exports.float32 import float32_graph
from distill.exports.precision_check import PRECISE, with_precision_check
from distill.exports.source import ExportedFile, ExportOptions, ExportSource
from distill.runtime.graphs import GraphName, Precision

FORMAT_VERSION = 3

_REQUIRES = {
    "float64": "true float64 arithmetic. A runtime that computes doubles in float32, as OpenVINO "
    "does, gets NaN; export with dtype 'float32' for it",
    "float32": "float32 arithmetic. A runtime that computes in 16 bits gets NaN; in OpenVINO, set "
    "INFERENCE_PRECISION_HINT to f32",
}


class OnnxOptions(ExportOptions):
    graph: GraphName = Field("predict", description="What the graph computes.")
    dtype: Precision = Field(
        "float64", description="The type of the input, the outputs, and all but a network's layers."
    )


def onnx_file(source: ExportSource, options: OnnxOptions) -> ExportedFile:
    name, precision, dtype = options.graph, options.precision, options.dtype
    single = dtype == "float32"
    if single and precision == "float64":
        raise InvalidInput("precision: cannot be 'float64' in a file whose dtype is 'float32'")
    facts = {
        "format_version": FORMAT_VERSION,
        **source.metadata,
        "dtype": dtype,
        "requires": _REQUIRES[dtype],
    }
    if single:
        made = float32_graph(source, name)
        graph, warnings = made.graph, made.warnings
        facts |= {"float32_kl": made.kl, "float32_pairs": made.pairs}
    else:
        xp = Tracer(len(source.inputs), np.dtype(precision).type)
        graph, warnings = with_precision_check(source.graph(xp, name)), []
        facts |= {"float32_kl": None, "float32_pairs": False}
    metadata = {key: json.dumps(value) for key, value in (facts | {"warnings": warnings}).items()}
    return ExportedFile(to_onnx(graph, name, metadata, condition=PRECISE), warnings)
