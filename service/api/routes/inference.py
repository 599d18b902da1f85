"""The routes of the Open Inference Protocol, for clients of Triton, KServe and MLServer."""

from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from service.api import answering, bodies, openapi
from service.api.context import Context
from service.api.routes import probes
from service.api.routing import ModelName, VersionInPath, new_router
from service.serving import tensors
from service.serving.predictions import DEFAULT_OUTPUTS
from service.storage import versions

router = new_router("open inference protocol", strict=False)

_MODEL = "/v2/models/{name}"
INFER_ROUTE = _MODEL + "/infer"
_VERSION = "/v2/models/{name}/versions/{version}"
_INFER = openapi.json_body(
    tensors.InferRequest,
    points={"inputs": [{"name": "x", "datatype": "FP64", "shape": [2, 2], "data": [1, 1, 2.5, 0]}]},
)

router.get("/v2/health/live")(probes.health)
router.get("/v2/health/ready")(probes.ready)


@router.get("/v2")
async def server_metadata(request: Request) -> dict[str, Any]:
    """Return the server's name, version and protocol extensions."""
    return {
        "name": request.app.title,
        "version": request.app.version,
        "extensions": ["binary_tensor_data"],
    }


@router.get(_MODEL)
async def model_metadata(request: Request, name: ModelName) -> dict[str, Any]:
    """Describe the serving version's input and output tensors.

    A categorical column of `x` takes one of its `levels` if all of them are numbers, and otherwise
    the index of a level.
    """
    return await _metadata(request, name, None)


@router.get(_VERSION)
async def version_metadata(
    request: Request, name: ModelName, version: VersionInPath
) -> dict[str, Any]:
    """Describe one version's input and output tensors."""
    return await _metadata(request, name, version)


@router.get(_MODEL + "/ready")
async def model_ready(request: Request, name: ModelName) -> dict[str, Any]:
    """Load the serving version, and report that it is ready."""
    await Context.of(request).registry.get(name)
    return {"name": name, "ready": True}


@router.get(_VERSION + "/ready")
async def version_ready(
    request: Request, name: ModelName, version: VersionInPath
) -> dict[str, Any]:
    """Load one version, and report that it is ready."""
    await Context.of(request).registry.get(name, version)
    return {"name": name, "ready": True}


@router.post(INFER_ROUTE, openapi_extra=_INFER)
async def model_infer(request: Request, name: ModelName) -> Response:
    """Predict with the serving version. Gradients and `covariance` must be asked for by name."""
    return await _infer(request, name, None)


@router.post(_VERSION + "/infer", openapi_extra=_INFER)
async def version_infer(request: Request, name: ModelName, version: VersionInPath) -> Response:
    """Predict with one version."""
    return await _infer(request, name, version)


async def _metadata(request: Request, name: str, version: int | None) -> dict[str, Any]:
    context = Context.of(request)
    model = (await context.registry.get(name, version)).loaded.model
    numbers = await context.query(versions.numbers, name)
    numeric = {"datatype": "FP64", "shape": [-1, len(model.output_names)]}
    flags = {"datatype": "BOOL", "shape": [-1]}
    return {
        "name": name,
        "versions": [str(number) for number in numbers],
        "platform": "onnxruntime_onnx",
        "inputs": [{"name": tensors.INPUT, "datatype": "FP64", "shape": [-1, len(model.inputs)]}],
        "outputs": [
            {"name": output, **(flags if output == "in_domain" else numeric)}
            for output in DEFAULT_OUTPUTS
        ],
        "columns": [item.model_dump(mode="json") for item in model.inputs.items],
    }


async def _infer(request: Request, name: str, version: int | None) -> Response:
    chunks = await bodies.read(request)
    length = request.headers.get(tensors.HEADER_LENGTH)
    return await answering.respond(
        request, "infer", chunks, name=name, version=version, header_length=length
    )
