"""Tool schemas that any model's API accepts, and the reading of arguments as models really send them."""

import json
import re
from typing import Any

import msgspec

from onward.errors import Error

Schema = dict[str, Any]
# The ways in which tool-call markup starts an argument. `{}` stands for the names of the tool's other arguments.
LEAKS = (
    r"""<(?:[\w-]+:)?parameter(?:\s+name\s*=\s*["']?|=)({})["']?\s*>""",
    r"<arg_key>\s*({})\s*</arg_key>",
    r"</(?:[\w-]+:)?(?:parameter|{own})>\s*<({})[>\s\"]",
)


def schema_of(kind: Any) -> Schema:
    """The type's JSON Schema with every reference written out, and without what a model has no use for."""
    whole = msgspec.json.schema(kind)

    def flat(node: Any) -> Any:
        if isinstance(node, list):
            return [flat(item) for item in node]
        if not isinstance(node, dict):
            return node
        if reference := node.get("$ref"):
            node = whole["$defs"][reference.rpartition("/")[2]] | node
        dropped = ("$ref", "$defs", "title", "discriminator")
        kept = {
            key: {name: flat(field) for name, field in value.items()} if key == "properties" else flat(value)
            for key, value in node.items()
            if key not in dropped and (value or key not in ("default", "required"))
        }
        is_words = "enum" in kept and all(isinstance(word, str) for word in kept["enum"])
        return kept | {"type": "string"} if is_words else kept

    return flat(whole)  # type: ignore[no-any-return]


def mended(schema: Schema, arguments: dict[str, Any]) -> dict[str, Any]:
    """Decode by declared type what was sent as text, and drop empty optionals. Refuse what cannot be mended."""
    properties, fields = schema["properties"], {}
    for name, value in arguments.items():
        _refuse_leak(name, value, [other for other in properties if other != name])
    for name, value in arguments.items():
        types = _types(properties.get(name, {}))
        value = _decoded(value, types)
        if value in (None, "", []) and name not in schema.get("required", ()):
            continue
        if name not in properties:
            raise mistake(f"there is no argument {name[:60]!r}. The arguments are: {', '.join(properties) or 'none'}.")
        fields[name] = value
    return fields


def mistake(what: str) -> Error:
    return Error(f"Nothing was done: {what} Correct the call and send it again.", "BAD_ARGUMENTS")


def _types(schema: Schema) -> set[str]:
    return {schema["type"]} if "type" in schema else {each for one in schema.get("anyOf", ()) for each in _types(one)}


def _decoded(value: Any, types: set[str]) -> Any:
    if not isinstance(value, str):
        is_for_text = types - {"null"} == {"string"} and value not in (None, [])
        return json.dumps(value, ensure_ascii=False) if is_for_text else value
    if "string" in types or not types:
        return value
    if not (text := value.strip()):
        return ""
    try:
        decoded = json.loads(text.lower() if "boolean" in types else text)
    except (ValueError, RecursionError):
        decoded = value
        if text.startswith(('["', "['", "[{")):
            return value  # a broken list, which must not be stored as its one item
    return [value] if "array" in types and not isinstance(decoded, list | None) else decoded


def _refuse_leak(name: str, value: Any, others: list[str]) -> None:
    names = "|".join(map(re.escape, others))
    for text in value if isinstance(value, list) else [value]:
        for leak in LEAKS if others and isinstance(text, str) and "<" in text else ():
            if found := re.search(leak.format(names, own=re.escape(name)), text):
                raise mistake(
                    f"`{name[:60]}` holds tool-call markup that swallowed `{found[1]}`. "
                    "Give each argument on its own, as plain JSON with no tags."
                )
