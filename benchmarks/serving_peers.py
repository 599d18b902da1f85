"""FastAPI's empty route, and the usual FastAPI wrapper around an ONNX file."""

import os
from functools import cache
from typing import Any

import numpy as np
import onnxruntime
from fastapi import FastAPI, Response

app = FastAPI()


@app.get("/empty")
async def empty():  # type: ignore[no-untyped-def]  # FastAPI would validate an annotated answer.
    return {}


@app.get("/bare")
async def bare() -> Response:
    return Response()


@app.post("/v2/models/m/infer")
def infer(body: dict[str, Any]) -> dict[str, Any]:
    (tensor,) = body["inputs"]
    outputs = _session().run(None, {"x": np.reshape(tensor["data"], tensor["shape"])})
    return {"outputs": [{"data": output.ravel().tolist()} for output in outputs]}


@cache
def _session() -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession(os.environ["ONNX_FILE"], options)
