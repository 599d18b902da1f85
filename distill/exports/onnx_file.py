"""A model's ONNX files. See docs/onnx.md."""

import json
from typing import get_args

import numpy as np

from distill.backends.onnx_emitter import to_onnx
from distill.backends.tracer import Tracer
from distill.errors import InvalidInput
from distill.exports.float32 import rounding_of
from distill.exports.subject import File, Subject
from distill.records import require_choice
from distill.runtime.graphs import GraphName, Precision

_NEEDS_FLOAT64 = (
    "true float64 arithmetic. A runtime that computes doubles in float32, as OpenVINO does, can be "
    "wrong without a sign; export with dtype 'float32' for it"
)
_NEEDS_FLOAT32 = "float32 arithmetic. Set a runtime that prefers 16 bits not to use them"


def onnx_file(subject: Subject, name: GraphName, precision: Precision, dtype: Precision) -> File:
    require_choice(name, "graph", get_args(GraphName))
    require_choice(precision, "precision", get_args(Precision))
    require_choice(dtype, "dtype", get_args(Precision))
    single = dtype == "float32"
    if single and precision == "float64":
        raise InvalidInput("precision: cannot be 'float64' in a file whose dtype is 'float32'")
    xp = Tracer(len(subject.box.inputs), np.dtype(precision).type, np.dtype(dtype).type)
    with np.errstate(over="ignore" if single else None):  # Measuring the file finds it.
        graph = subject.graph(xp, name)
    kl, warnings = rounding_of(subject, graph) if single else (None, [])
    facts = {
        # A reader that knows only version 1 gives indices in float64, and must not take these.
        "format_version": 2 if subject.codes or single else 1,
        **subject.facts,
        "dtype": dtype,
        "requires": _NEEDS_FLOAT32 if single else _NEEDS_FLOAT64,
        "float32_kl": kl,
        "warnings": warnings,
    }
    metadata = {key: json.dumps(value) for key, value in facts.items()}
    return File(to_onnx(graph, name, metadata), warnings)
