"""Reads and writes the Open Inference Protocol's tensors, as JSON or as raw bytes after it."""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import ConfigDict, Field, ModelWrapValidatorHandler, StrictInt, model_validator

from distill import limits
from distill.errors import InvalidInput
from distill.hosting import HostedModel, Levels, Record, brief, floats, indices_of, unknown
from service.documents import parse_object
from service.errors import Malformed
from service.serving.requests import PredictionOptions

Floats: TypeAlias = NDArray[np.float64]

INPUT = "x"
HEADER_LENGTH = "Inference-Header-Content-Length"

_MAX_DIMENSIONS = 8  # No real batch has more dimensions, and this bounds the product of a shape.
_TYPES = {"FP64": "<f8", "FP32": "<f4", "FP16": "<f2", "INT64": "<i8", "INT32": "<i4"}


class _Message(Record):
    """A message of the protocol, in which a null field counts as absent."""

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: item for name, item in value.items() if item is not None}
        return value


class _Parameters(_Message):
    """A `parameters` object. Unknown ones are ignored, since the protocol lets clients send any."""

    model_config = ConfigDict(extra="ignore")

    @model_validator(mode="wrap")
    @classmethod
    def _only_the_known(cls, value: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        if isinstance(value, dict):
            value = {name: item for name, item in value.items() if name in cls.model_fields}
        return handler(value)


class InputParameters(_Parameters):
    binary_data_size: StrictInt | None = Field(None, ge=0)


class OutputParameters(_Parameters):
    binary_data: bool | None = None


class RequestParameters(PredictionOptions, _Parameters):
    binary_data_output: bool = False
    levels: Levels | None = Field(
        None, description="Whether numeric levels are given by `value`, the default, or by `index`."
    )


class InputTensor(_Message):
    name: Literal["x"]
    shape: list[Annotated[StrictInt, Field(ge=0, le=limits.POINTS)]] = Field(
        max_length=_MAX_DIMENSIONS
    )
    datatype: Literal["FP64", "FP32", "FP16", "INT64", "INT32"]
    data: Any = Field(None, description="The values, as a flat or a nested list.")
    parameters: InputParameters = InputParameters.parse({}, "")


class RequestedOutput(_Message):
    name: str
    parameters: OutputParameters = OutputParameters.parse({}, "")


class InferRequest(_Message):
    id: str | None = None
    model_name: str | None = Field(
        None, description="Ignored in favour of the path. KServe's client sends it."
    )
    inputs: list[InputTensor] = Field(min_length=1, max_length=1)
    outputs: tuple[RequestedOutput, ...] = ()
    parameters: RequestParameters = RequestParameters.parse({}, "")

    def binary_by_output(self, *, default: Sequence[str], known: Sequence[str]) -> dict[str, bool]:
        """Map each output that is to be returned to whether it is sent as raw bytes."""
        stated = {output.name: output.parameters.binary_data for output in self.outputs}
        for name in stated:
            if name not in known:
                raise InvalidInput(f"outputs: {unknown('output', name, known)}")
        return {
            name: self.parameters.binary_data_output if binary is None else binary
            for name, binary in (stated or dict.fromkeys(default)).items()
        }


def parse(content: bytes, header_length: str | None) -> tuple[InferRequest, memoryview]:
    """Split a body into its parsed JSON request and the raw bytes that follow that."""
    try:
        split = len(content) if header_length is None else int(header_length)
    except ValueError:
        split = -1
    if not 0 <= split <= len(content):
        raise Malformed(
            f"{HEADER_LENGTH}: expected 0 to {len(content)}, got {brief(header_length)}"
        )
    return InferRequest.parse(parse_object(content[:split]), ""), memoryview(content)[split:]


def points(request: InferRequest, raw: memoryview, model: HostedModel) -> Floats:
    """Return the request's points, `... x N x d`, with each level as its index."""
    x = model.inputs.shaped(decode(request.inputs[0], raw), INPUT)
    return indices_of(x, model.inputs, request.parameters.levels, INPUT)


def decode(tensor: InputTensor, raw: memoryview) -> Floats:
    """Return the tensor's values as finite numbers, in its stated shape."""
    size, dtype = tensor.parameters.binary_data_size, np.dtype(_TYPES[tensor.datatype])
    if (size is None) == (tensor.data is None):
        raise InvalidInput("inputs[0]: give either `data` or `parameters.binary_data_size`")
    if (size or 0) != len(raw) or len(raw) % dtype.itemsize:
        raise InvalidInput(
            f"inputs[0].parameters.binary_data_size: is {size}, but {len(raw)} bytes follow the "
            f"JSON, for values of {dtype.itemsize} bytes"
        )
    values = floats(tensor.data if size is None else np.frombuffer(raw, dtype), "inputs[0].data")
    nested_wrongly = values.ndim > 1 and list(values.shape) != tensor.shape
    if values.size != math.prod(tensor.shape) or nested_wrongly:
        raise InvalidInput(
            f"inputs[0].shape: is {tensor.shape}, but the data's is {list(values.shape)}"
        )
    if 0 in tensor.shape[:-2] + tensor.shape[-1:] and len(tensor.shape) > 1:
        raise InvalidInput(
            f"inputs[0].shape: only the number of points may be 0, got {tensor.shape}"
        )
    return values.reshape(tensor.shape)


def encode(
    arrays: Mapping[str, NDArray[Any]], binary: Mapping[str, bool]
) -> tuple[list[dict[str, Any]], list[bytes]]:
    """Return the JSON of the outputs named in `binary`, and the raw bytes that follow it.

    `binary` says for each output whether it is sent as raw bytes.
    """
    outputs: list[dict[str, Any]] = []
    raw = []
    for name, as_bytes in binary.items():
        is_boolean = arrays[name].dtype == np.bool_
        values = arrays[name].astype("?" if is_boolean else "<f8", copy=False)
        output = {"name": name, "datatype": "BOOL" if is_boolean else "FP64", "shape": values.shape}
        if as_bytes:
            raw.append(values.tobytes())
            outputs.append({**output, "parameters": {"binary_data_size": values.nbytes}})
        else:
            outputs.append({**output, "data": values.ravel()})
    return outputs, raw
