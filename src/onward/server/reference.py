"""Renders the guides. Their tables come from the code's own, so they cannot drift from it."""

import json
import shlex
from typing import Any
from urllib.parse import urlencode

import jinja2

from onward.operations.operation import Operation
from onward.operations.table import OPERATIONS
from onward.rules.recovery.score import CHECKS
from onward.server.openapi import Json, openapi
from onward.settings import Settings
from onward.wire.codes import CODES
from onward.wire.protocols import RESPELLED

_RANGES = [
    ("minLength", "maxLength", " characters"),
    ("minItems", "maxItems", " items"),
    ("minimum", "maximum", ""),
]


def render(name: str, settings: Settings, base_url: str) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("onward.server", "guides"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {"curl": _curl, "type": _type, "limits": _limits, "json": json.dumps}
    templates.filters["spelled"] = lambda code, operation: operation.protocol.spell(code)
    return templates.get_template(name).render(
        PUBLIC_BASE_URL=base_url,
        settings=settings,
        api=openapi(settings),
        operations=OPERATIONS,
        codes=CODES,
        respelled=RESPELLED,
        checks=CHECKS,
    )


def _curl(operation: Operation) -> str:
    """The operation's example as a command. The path's values are shell variables."""
    url = "$ONWARD_URL" + operation.path.format_map({name: f"${name.upper()}" for name in operation.path_fields})
    example = {name: value for name, value in operation.example.items() if name not in operation.path_fields}
    words = ["curl -sS"]
    if operation.method != "GET":
        words.append(f"-X {operation.method}")
    if operation.permission != "open":
        words.append('-H "$AUTH"')
    if example and not operation.takes_body:
        query = {name: json.dumps(value) if isinstance(value, bool) else value for name, value in example.items()}
        url += "?" + urlencode(query, doseq=True)
    words.append(f'"{url}"')
    if example and operation.takes_body:
        words.append(f"\\\n  -H 'Content-Type: application/json' -d {shlex.quote(json.dumps(example))}")
    return " ".join(words)


def _type(schema: Json) -> str:
    if "$ref" in schema:
        return str(schema["$ref"].rpartition("/")[2])
    if "anyOf" in schema:
        return " or ".join(map(_type, schema["anyOf"]))
    if "enum" in schema:
        return " or ".join(f"`{value}`" for value in schema["enum"])
    if schema.get("items"):
        return f"array of {_type(schema['items'])}"
    return str(schema.get("format") or schema.get("contentEncoding") or schema.get("type", "any JSON"))


def _limits(schema: Json) -> str:
    rules: dict[str, Any] = schema.get("anyOf", [{}])[0] | schema
    found = []
    for least, most, unit in _RANGES:
        if least in rules and most in rules:
            found.append(f"{rules[least]} to {rules[most]}{unit}")
        elif least in rules or most in rules:
            found.append(f"at least {rules[least]}{unit}" if least in rules else f"up to {rules[most]}{unit}")
    if each := rules.get("items") and _limits(rules["items"]):
        found.append(f"each {each}")
    return ", ".join(found)
