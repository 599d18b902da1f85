"""A model's ONNX files. See docs/onnx.md."""

import json
from typing import get_args

import numpy as np

from distill.backends.onnx_emitter import to_onnx
from distill.backends.tracer import Tracer
from distill.errors import InvalidInput
from distill.exports.float32 import float32_graph
from distill.exports.precision_check import PRECISE, with_precision_check
from distill.exports.subject import File, Subject
from distill.records import require_choice
from distill.runtime.graphs import GraphName, Precision

_REQUIRES = {
    "float64": "true float64 arithmetic. A runtime that computes doubles in float32, as OpenVINO "
    "does, gets NaN; export with dtype 'float32' for it",
    "float32": "float32 arithmetic. A runtime that computes in 16 bits gets NaN; in OpenVINO, set "
    "INFERENCE_PRECISION_HINT to f32",
}


def onnx_file(subject: Subject, name: GraphName, precision: Precision, dtype: Precision) -> File:
    require_choice(name, "graph", get_args(GraphName))
    require_choice(precision, "precision", get_args(Precision))
    require_choice(dtype, "dtype", get_args(Precision))
    single = dtype == "float32"
    if single and precision == "float64":
        raise InvalidInput("precision: cannot be 'float64' in a file whose dtype is 'float32'")
    facts = {
        # A reader that knows only version 1 gives indices in float64, and must not take these.
        "format_version": 2 if subject.codes or single else 1,
        **subject.facts,
        "dtype": dtype,
        "requires": _REQUIRES[dtype],
    }
    if single:
        made = float32_graph(subject, name)
        graph, warnings = made.graph, made.warnings
        facts |= {"float32_kl": made.kl, "float32_pairs": made.pairs}
    else:
        xp = Tracer(len(subject.box.inputs), np.dtype(precision).type)
        graph, warnings = with_precision_check(subject.graph(xp, name)), []
        facts |= {"float32_kl": None, "float32_pairs": False}
    metadata = {key: json.dumps(value) for key, value in (facts | {"warnings": warnings}).items()}
    return File(to_onnx(graph, name, metadata, condition=PRECISE), warnings)
