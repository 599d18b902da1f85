"""Adds to the OpenAPI document what FastAPI cannot infer: request bodies, tokens and examples.

The examples work in the order in which the document lists them, and a test runs them.
"""

from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import BaseModel

from service.api.access import PROBES
from service.api.bodies import KEY_LENGTH

BINARY = {"type": "string", "format": "binary"}
OCTETS = "application/octet-stream"
FILE: dict[str, Any] = {"content": {OCTETS: {"schema": BINARY}}}
IDEMPOTENCY_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "Sending the same request under the same key again does its work once.",
    "schema": {"type": "string", "minLength": 1, "maxLength": KEY_LENGTH},
}

DATASET_EXAMPLE = {
    "name": "bracket",
    "dataset": {
        "x": [[load, alloy] for alloy in ("brass", "steel") for load in (0.5, 1.5, 3.0, 4.5)],
        "y": [0.16, 0.44, 0.93, 1.46, 0.09, 0.27, 0.52, 0.83],
        "input_names": ["load", "alloy"],
        "output_names": ["sag"],
    },
    "bounds": {"load": [0, 5]},
    "options": {"effort": "fast", "seed": 0},
}
SPEC_EXAMPLE = {
    "name": "one-point",
    "gp": {
        "kernel": {"type": "rbf", "lengthscale": 1.0, "variance": 1.0},
        "noise_variance": 0.25,
        "x": [[0.0]],
        "y": [1.0],
    },
    "bounds": [[-3, 3]],
}
POINTS_EXAMPLE = {"model": "bracket", "x": [[1.0, "steel"], [2.5, "brass"]]}


def schema_of(record: type[BaseModel]) -> dict[str, Any]:
    return record.model_json_schema(ref_template="#/components/schemas/{model}")


def json_body(
    record: type[BaseModel], *, idempotent: bool = False, **examples: Any
) -> dict[str, Any]:
    """Return the `openapi_extra` of a route that reads a JSON body of the schema `record` itself.

    `idempotent` documents that the route honours `Idempotency-Key`.
    """
    listed = {name: {"value": value} for name, value in examples.items()}
    content = {"application/json": {"schema": schema_of(record), "examples": listed}}
    extra: dict[str, Any] = {"requestBody": {"required": True, "content": content}}
    return {**extra, "parameters": [IDEMPOTENCY_KEY]} if idempotent else extra


def query(record: type[BaseModel], example: Mapping[str, Any], **overrides: Any) -> dict[str, Any]:
    """Return the `openapi_extra` of a route that reads a query of the schema `record` itself."""
    schema = schema_of(record)
    parameters = [
        {"name": name, "in": "query", "required": name in schema["required"], "schema": field}
        | ({"examples": {"example": {"value": example[name]}}} if name in example else {})
        for name, field in (schema["properties"] | overrides).items()
    ]
    return {"parameters": parameters}


def document(app: FastAPI, *, with_token: bool) -> dict[str, Any]:
    """Return the whole OpenAPI document. `with_token` adds the bearer security scheme."""
    whole = get_openapi(
        title=app.title, version=app.version, summary=app.summary, routes=app.routes
    )
    components = whole["components"]
    for path, operations in whole["paths"].items():
        for operation in operations.values():
            for content in operation.get("requestBody", {}).get("content", {}).values():
                components["schemas"].update(content["schema"].pop("$defs", {}))
            if with_token and path not in PROBES:
                operation["security"] = [{"token": []}]
    if with_token:
        components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    return whole


def or_form(
    extra: dict[str, Any], fields: type[BaseModel], json_text: tuple[str, ...] = ()
) -> dict[str, Any]:
    """Extend a route's `extra` so that its body may also be a form with a `file` and `fields`.

    The fields named in `json_text` are sent as JSON text.
    """
    form = schema_of(fields)
    text = {name: {"type": "string", "description": "As JSON text."} for name in json_text}
    form["properties"] = {"file": BINARY, **form["properties"], **text}
    form["required"].append("file")
    extra["requestBody"]["content"]["multipart/form-data"] = {"schema": form}
    return extra
