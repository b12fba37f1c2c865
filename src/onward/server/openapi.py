"""The OpenAPI document, drawn from the operations table and the server's settings."""

import json
from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import msgspec

from onward.errors import Refusal
from onward.operations.admin import DESCRIPTION
from onward.operations.operation import Operation
from onward.operations.parsing import bounded_fields
from onward.operations.table import GROUPS, OPERATIONS
from onward.settings import Settings
from onward.version import __version__
from onward.wire.codes import CODES
from onward.wire.handoff_scopes import ReportReply
from onward.wire.protocols import HANDOFF

Json = dict[str, Any]

_SCHEMAS = "#/components/schemas/"
_KEY_NEEDED = {
    "open": "Needs no key.",
    "read": "Needs any key.",
    "write": "Needs a key that may write.",
    "admin": "Needs an admin key.",
    "operator": "Needs an admin key that is not limited to scopes.",
}
_IDEMPOTENCY_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "Any unique text. A retry with the same key and input gets the first answer, and does nothing.",
    "schema": {"type": "string"},
}


def openapi(settings: Settings) -> Json:
    kinds = [kind for each in OPERATIONS.values() for kind in (each.input, each.output, each.protocol.error_type)]
    references, schemas = msgspec.json.schema_components(kinds, ref_template=_SCHEMAS + "{name}")
    schema_of = dict(zip(kinds, references, strict=True))
    paths: Json = {}
    tags = []
    for tag, group in GROUPS.items():
        tags.append({"name": tag, "description": group.__doc__ or ""})
        for operation in group.OPERATIONS:
            fields = deepcopy(schemas[schema_of[operation.input]["$ref"].removeprefix(_SCHEMAS)])
            paths.setdefault(operation.path, {})[operation.method.lower()] = {
                "operationId": operation.name,
                "tags": [tag],
                "summary": operation.name.replace("_", " ").capitalize(),
                "description": f"{operation.summary} {_KEY_NEEDED[operation.permission]}",
                "security": [] if operation.permission == "open" else [{"bearer": []}, {"apiKey": []}],
                **_request(operation, fields, settings),
                "responses": _responses(operation, schema_of),
            }
    return {
        "openapi": "3.1.0",
        "info": {"title": "Onward", "version": __version__, "description": f"{DESCRIPTION} Agents start at /skill.md."},
        "servers": [{"url": settings.public_base_url.rstrip("/") or "/"}],
        "tags": tags,
        "paths": paths,
        "components": {
            "schemas": _reachable(paths, schemas),
            "securitySchemes": {
                "bearer": {"type": "http", "scheme": "bearer"},
                "apiKey": {"type": "apiKey", "in": "header", "name": "X-API-Key"},
            },
        },
    }


def _request(operation: Operation, schema: Json, settings: Settings) -> Json:
    """One type holds all of an operation's input. HTTP splits it between the path and the query or the body."""
    required_first = sorted(schema["properties"].items(), key=lambda field: field[0] not in schema["required"])
    fields = schema["properties"] = dict(required_first)
    example = dict(operation.example)
    for name, bounds in bounded_fields(operation.input):
        default, least, most = bounds(settings)
        fields[name] = {"default": min(max(default, least), most), "minimum": least, "maximum": most} | fields[name]
    parameters = [
        {
            "name": name.replace("_", "-") if name in operation.header_fields else name,
            "in": "path" if name in operation.path_fields else "header" if name in operation.header_fields else "query",
            "required": name in operation.path_fields or name in schema["required"],
            "schema": fields.pop(name),
            **({"example": example.pop(name)} if name in example else {}),
        }
        for name in list(fields)
        if name in operation.path_fields or not operation.takes_body
    ]
    request: Json = {"parameters": [*parameters, _IDEMPOTENCY_KEY] if operation.method == "POST" else parameters}
    if fields:
        schema["required"] = [name for name in schema["required"] if name in fields]
        content = {"application/json": {"schema": schema, "example": example}}
        request["requestBody"] = {"required": bool(schema["required"]), "content": content}
    return request


def _responses(operation: Operation, schema_of: dict[Any, Json]) -> Json:
    content: Json = {"application/json": {"schema": schema_of[operation.output]}}
    if operation.output is bytes:
        content = {"application/octet-stream": {}}
    elif operation.output is ReportReply:
        either = {"anyOf": [schema_of[ReportReply], {"type": "object", "description": "With `download`: the report."}]}
        content = {"application/json": {"schema": either}, "text/markdown": {}}
    responses: Json = {str(operation.status): {"description": "Success.", "content": content}}
    if "if_none_match" in operation.header_fields:
        responses["304"] = {"description": "The revision is the one that `If-None-Match` names."}
    examples: dict[int, Json] = {}
    protocol = operation.protocol
    for name in _error_codes(operation):
        code = CODES[name]
        body = protocol.error_body(Refusal(name, f"{code.cause} {code.remedy}"), "5f0c6a0e3b5d4c0f9a3e7d1b2c4a6e8f")
        examples.setdefault(code.status, {})[protocol.spell(name)] = {"value": msgspec.to_builtins(body)}
    for status, by_code in sorted(examples.items()):
        responses[str(status)] = {
            "description": ", ".join(f"`{name}`" for name in by_code),
            "content": {"application/json": {"schema": schema_of[protocol.error_type], "examples": by_code}},
        }
    return responses


def _error_codes(operation: Operation) -> Iterator[str]:
    """Its own codes, and those that any operation of its kind can give."""
    if operation.name == "readiness":
        yield "SERVICE_UNAVAILABLE"
    if operation.permission == "open":
        return
    if operation.protocol is HANDOFF:
        yield from ("FORBIDDEN", "SCOPE_NOT_FOUND")
    yield from operation.errors.split()
    yield from ("UNAUTHENTICATED", "SCHEMA_VALIDATION_FAILED", "SERVICE_UNAVAILABLE")
    if operation.permission != "read":
        yield from ("FORBIDDEN",) if operation.permission == "write" else ("ADMIN_REQUIRED", "FORBIDDEN")
    if "workflow_id" in operation.path_fields:
        yield "WORKFLOW_NOT_FOUND"
    if "cursor" in operation.input.__struct_fields__:
        yield "BAD_REQUEST"
    if operation.method == "POST":
        yield from ("IDEMPOTENCY_KEY_REUSED", "REQUEST_TOO_LARGE")
    if operation.counted:
        yield "RATE_LIMITED"


def _reachable(paths: Json, schemas: Json) -> Json:
    """Leaves out the input types, whose fields now stand in their operations."""
    text = json.dumps([paths, schemas])
    return {name: schema for name, schema in sorted(schemas.items()) if f'"{_SCHEMAS}{name}"' in text}
