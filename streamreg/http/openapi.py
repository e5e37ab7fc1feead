"""The OpenAPI document. FastAPI describes the parameters, and msgspec the responses."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import msgspec
from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi

from streamreg.config.root import Config
from streamreg.http.responses import Probe, Problem
from streamreg.query.prediction_formula import build_prediction_formula
from streamreg.query.requests import get_parameter_name

_REFERENCE_TEMPLATE = "#/components/schemas/{name}"
_ERROR_DESCRIPTIONS = {
    "401": "The server has a token, and the request lacks it",
    "403": "The Host header is not a loopback name",
    "404": "No such model or series",
    "422": "A parameter is wrong",
    "503": "The stored state is being restored",
}


def describe_operation(response_type: type) -> dict[str, Any]:
    """Return the `openapi_extra` of a route whose body is a `response_type`."""
    if response_type is Probe:
        probe_responses = {
            "200": _describe_response("Passed", response_type),
            "503": _describe_response("Failed", response_type),
        }
        return {"responses": probe_responses, "security": []}
    error_responses = {
        code: _describe_response(description, Problem)
        for code, description in _ERROR_DESCRIPTIONS.items()
    }
    return {
        "responses": {"200": _describe_response("The answer", response_type), **error_responses}
    }


def build_document(app: FastAPI, response_types: Sequence[type], config: Config) -> dict[str, Any]:
    """Return the document, with the configured models and their prediction parameters."""
    document = get_openapi(title="streamreg", version=version("streamreg"), routes=app.routes)
    _, schemas = msgspec.json.schema_components(response_types, ref_template=_REFERENCE_TEMPLATE)
    document["components"] = {"schemas": _make_numbers_nullable(schemas)}
    if config.http and config.http.token:
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"token": []}]
    for path, methods in document["paths"].items():
        for parameter in methods["get"].get("parameters", ()):
            if parameter["name"] == "model":
                parameter["schema"] = {"type": "string", "enum": list(config.models)}
        if path.endswith("/predict"):
            methods["get"]["parameters"] += _describe_prediction_parameters(config)
    return document


def _describe_response(description: str, response_type: type) -> dict[str, Any]:
    schema = {"$ref": _REFERENCE_TEMPLATE.format(name=response_type.__name__)}
    return {"description": description, "content": {"application/json": {"schema": schema}}}


def _describe_prediction_parameters(config: Config) -> list[dict[str, Any]]:
    schemas: dict[str, dict[str, Any]] = {}
    for formula in (build_prediction_formula(model.formula) for model in config.models.values()):
        for field in formula.predictor_fields:
            if field in formula.key_fields:
                schemas[field] = {"type": "string"}
            schemas.setdefault(field, {"type": "number"})
        level = {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1}
        schemas.setdefault(get_parameter_name("confidence_level", formula), level)
        if formula.uses_time:
            schemas.setdefault(
                get_parameter_name("time", formula), {"type": "string", "format": "date-time"}
            )
    return [{"name": name, "in": "query", "schema": schema} for name, schema in schemas.items()]


def _make_numbers_nullable(schema: Any) -> Any:
    """Return `schema` with every number nullable, since NaN is serialized as null."""
    if isinstance(schema, list):
        return list(map(_make_numbers_nullable, schema))
    if not isinstance(schema, dict):
        return schema
    if schema.get("type") == "number":
        return schema | {"type": ["number", "null"]}
    return {key: _make_numbers_nullable(value) for key, value in schema.items()}
