"""A model's ONNX files, for users. See docs/onnx.md."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from distill.backends.onnx_emitter import to_onnx
from distill.backends.tracer import Tracer
from distill.data.levels import Levels, codes_for, index_warnings
from distill.posterior.base import Posterior
from distill.posterior.box import Box
from distill.runtime.graphs import GraphName, Precision, trace


def onnx_file(
    posteriors: Sequence[Posterior[Any]],
    box: Box,
    name: GraphName,
    precision: Precision,
    levels: Levels,
    interface: Mapping[str, Any],
) -> bytes:
    """A graph for users, with the model's `interface` in its metadata."""
    codes = codes_for(box.inputs, levels)
    facts = {
        # A reader that knows only version 1 gives indices, and must not take such a graph for one.
        "format_version": 2 if codes else 1,
        **interface,
        "levels": levels,
        "warnings": index_warnings(box.inputs) if levels == "index" else [],
    }
    metadata = {key: json.dumps(value) for key, value in facts.items()}
    return to_onnx(trace(Tracer(len(box.inputs), np.dtype(precision).type), posteriors, box, name, codes=codes), name, metadata)
