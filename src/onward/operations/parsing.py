"""Turns what a caller sent into an operation's input, or refuses it with the place and the cause."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any, TypedDict

import msgspec
from msgspec import UNSET, Raw
from msgspec.inspect import CollectionType, LiteralType, Metadata, StructType, Type, UnionType, type_info

from onward.errors import Refusal
from onward.operations.measuring import has_more_values, is_deeper, outline
from onward.operations.operation import Operation
from onward.settings import Settings
from onward.wire.handoff import DEMANDS, Strict
from onward.wire.masking import mask
from onward.wire.recovery import CreateCheckpoint
from onward.wire.work import (
    MAX_MESSAGE_BYTES,
    MAX_RESULT_BYTES,
    NULL,
    WORK_LEASE_SECONDS,
    OpenWork,
    RenewWork,
    TakeWork,
)

MAX_DEPTH, MAX_DIGITS, MAX_VALUES = 128, 1000, 2**19  # a body of 1 MiB cannot hold more values
TOO_BIG = 10**MAX_DIGITS
DIGITS_AS_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
LONG_NUMBER = b"0" * (MAX_DIGITS + 1)
VAST_NUMBER = re.compile(rb"(?<![\d.])(\d{200}[\d.eE+-]*|[\d.]++[eE]\+?\d{3,})")
# What the protocols return as it came, under a checksum or a digest, is the agent's own. So is a checkpoint.
VERBATIM = frozenset(
    "lease_token result content changes initial_checkpoint contract handoff draft prepared outcome".split()  # noqa: SIM905
)
# Masked, two names could become one, and a location would lead elsewhere.
NAMING = frozenset(
    ("name", "tags", "collection", "source_id", "key", "idempotency_key", "agent_id", "to", "uri", "storage_key")
)
PLAINER = {f"Expected `str` matching regex {pattern!r}": f"Expected {demand}" for pattern, demand in DEMANDS.items()}

_decode = msgspec.json.Decoder().decode


def max_body_bytes(operation: Operation | None, settings: Settings) -> int:
    if operation is None:
        return settings.max_request_bytes
    return MAX_MESSAGE_BYTES if operation.opaque else operation.protocol.max_body_bytes or settings.max_request_bytes


def too_large(limit: int, size: int) -> Refusal:
    message = f"Nothing was saved: {size} bytes is over the limit of {limit}. Keep large data in an artifact."
    return Refusal("REQUEST_TOO_LARGE", message, max_request_bytes=limit, content_length=size)


def invalid(location: list[Any], message: str, kind: str) -> Refusal:
    where = ".".join(map(str, location))
    violations = [{"location": location, "message": message, "type": kind}]
    return Refusal("SCHEMA_VALIDATION_FAILED", f"{where}: {message}. Correct it and send again.", violations=violations)


def parse(operation: Operation, settings: Settings, body: bytes, parameters: dict[str, Any] | None = None) -> Any:
    """`parameters` come from a path and a query string, and win over fields of the body."""
    protocol = operation.protocol
    try:
        if operation.opaque:
            fields = _opaque_fields(operation, operation.opaque, body, settings.max_request_bytes)
        else:
            fields = _fields(body, protocol.allows_nul)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise invalid(["body"], f"Not a usable JSON object ({error})", "json_invalid") from None
    except RecursionError:
        raise invalid(["body"], "The JSON is nested too deeply", "too_deep") from None
    for name, value in (parameters or {}).items():
        _check(value, [_source(operation, name), name])
        fields[name] = value
    if operation.input is not CreateCheckpoint and operation.permission != "read":
        _hide_secrets(operation, fields)
    try:
        request = msgspec.convert(fields, operation.input, strict=protocol.strict and operation.takes_body)
    except msgspec.ValidationError as error:
        raise _violation(operation, str(error)) from None
    for name, bounds in bounded_fields(operation.input):
        default, least, most = bounds(settings)
        value = getattr(request, name)
        if value is UNSET:
            setattr(request, name, min(max(default, least), most))
        elif value is not None and not least <= value <= most:
            raise invalid([_source(operation, name), name], f"Expected {least} to {most}", "out_of_range")
    return request


def _fields(body: bytes, allows_nul: bool) -> dict[str, Any]:
    fields = _decode_bounded(body) if body.strip() else {}
    if not isinstance(fields, dict):
        raise invalid(["body"], "Expected a JSON object", "wrong_type")
    # Walking every body would be slow, so walk only those whose bytes could hold a fault.
    if b"\\u0000" in body or is_deeper(body, MAX_DEPTH) or LONG_NUMBER in body.translate(DIGITS_AS_ZEROS):
        _check(fields, ["body"], allows_nul)
    return fields


def _decode_bounded(json: bytes) -> Any:
    if has_more_values(json, MAX_VALUES):
        message = f"Nothing was saved: the JSON holds over {MAX_VALUES} values. Send large data as text, or as a file."
        raise Refusal("REQUEST_TOO_LARGE", message, max_values=MAX_VALUES)
    return _decode(json)


@cache
def _splitter(kind: type[msgspec.Struct], *unread: str) -> Callable[[bytes], dict[str, Any]]:
    """Decodes the fields that `kind` has, and builds nothing for any other. It only finds where the `unread` lie."""
    fields = dict.fromkeys(kind.__struct_fields__, Any) | dict.fromkeys(unread, Raw)
    return msgspec.json.Decoder(TypedDict("Fields", fields, total=False)).decode  # type: ignore[operator]


def _opaque_fields(operation: Operation, opaque: str, body: bytes, limit: int) -> dict[str, Any]:
    kind = operation.input
    if len(body) <= limit:
        fields = _splitter(kind, opaque)(body or b"{}")
    else:  # the other fields are measured before anything is built from them
        parts = _splitter(kind, *kind.__struct_fields__)(body)
        if (rest := len(body) - len(parts.get(opaque, b""))) > limit:
            raise too_large(limit, rest)
        fields = {name: raw if name == opaque else _decode(raw) for name, raw in parts.items()}
    for name, value in fields.items():
        if "\0" in value if type(value) is str else name != opaque:
            _check(value, ["body", name])
    if opaque == "result":
        _check_result(bytes(fields.get(opaque, NULL)))
    elif opaque in fields:
        fields[opaque] = _decode_bounded(bytes(fields[opaque]))
    return fields


def _check_result(result: bytes) -> None:
    """A result is kept as it came, NUL included. It only has to be something that a successor can read."""
    if len(result) > MAX_RESULT_BYTES:
        raise too_large(MAX_RESULT_BYTES, len(result))
    if len(result) <= 2 * MAX_VALUES:
        _decode(result)
    else:  # its syntax was checked on the way here, which leaves its encoding and the range of its numbers
        result.decode()
        bare = outline(result)
        digits = bare.translate(DIGITS_AS_ZEROS, b"+").lower()
        if b"e000" in digits or b"0" * 200 in digits:
            for number in VAST_NUMBER.finditer(bare):
                _decode(number[0])
    if is_deeper(result, MAX_DEPTH):
        raise invalid(["body", "result"], f"Nested more than {MAX_DEPTH} deep", "too_deep")


def _hide_secrets(operation: Operation, fields: dict[str, Any]) -> None:
    """Agents paste keys and tokens into what they write, and every other agent would read them there."""
    for name, value in fields.items():
        if name in VERBATIM or (type(value) is str and "_" not in value):  # most fields, on the hot paths
            continue
        if (masked := _masked(value)) != value:
            if name in NAMING:
                message = "This holds an API key or a lease token, which every reader would see"
                raise invalid([_source(operation, name), name], message, "secret")
            fields[name] = masked


def _masked(value: Any) -> Any:
    if type(value) is str:
        return mask(value)
    if type(value) is dict:
        return {mask(key): _masked(item) for key, item in value.items()}
    return list(map(_masked, value)) if type(value) is list else value


def _check(value: Any, location: list[Any], allows_nul: bool = False) -> None:
    if isinstance(value, str):
        if "\0" in value and not allows_nul:
            raise invalid(location, "Text may not hold NUL", "nul")
    elif isinstance(value, int):
        if abs(value) >= TOO_BIG:
            raise invalid(location, f"An integer may have {MAX_DIGITS} digits at most", "out_of_range")
    elif isinstance(value, (dict, list)):
        if len(location) > MAX_DEPTH:
            raise invalid(location[:2], f"Nested more than {MAX_DEPTH} deep", "too_deep")
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            _check(key, location, allows_nul)
            location.append(key)
            _check(item, location, allows_nul)
            location.pop()


def _source(operation: Operation, name: Any) -> str:
    return "path" if name in operation.path_fields else "body" if operation.takes_body else "query"


def _violation(operation: Operation, error: str) -> Refusal:
    message, _, path = error.rpartition(" - at `$") if " - at `$" in error else (error, "", "")
    location: list[Any] = [name or int(index) for name, index in re.findall(r"\.(\w+)|\[(\d{1,9})\]", path)]
    kind = "wrong_type" if ", got `" in message else "invalid"
    if missing := re.match(r"Object missing required field `(\w+)`", message):
        location, message, kind = [*location, missing[1]], "This field is required", "missing"
    if message.startswith("Invalid enum") and (choices := _choices(type_info(operation.input), location)):
        message = f"Expected one of: {', '.join(choices)}"
    message = PLAINER.get(message, message)
    return invalid([_source(operation, location[0] if location else None), *location], message[:200], kind)


def _choices(kind: Type, location: list[Any]) -> list[str]:
    match kind, location:
        case LiteralType(values), []:
            return list(map(str, values))
        case Metadata(inner), _:
            return _choices(inner, location)
        case UnionType(types), _:
            return [choice for each in types for choice in _choices(each, location)]
        case CollectionType(item), [_, *rest]:
            return _choices(item, rest)
        case StructType(fields=fields), [name, *rest]:
            return [choice for each in fields if each.encode_name == name for choice in _choices(each.type, rest)]
    return []


Bounds = Callable[[Settings], tuple[int, int, int]]
BOUNDS: dict[str, Bounds] = {  # the default, the least and the most
    "limit": lambda s: (s.default_page_size, 1, s.max_page_size),
    "max_recoveries": lambda s: (s.default_max_recoveries, 0, 50),
    "lease_seconds": lambda s: (s.default_lease_seconds, s.min_lease_seconds, s.max_lease_seconds),
    "heartbeat_timeout_seconds": lambda s: (
        s.default_heartbeat_timeout_seconds,
        s.min_heartbeat_timeout_seconds,
        s.max_heartbeat_timeout_seconds,
    ),
}


@cache
def bounded_fields(kind: type[msgspec.Struct]) -> list[tuple[str, Bounds]]:
    """The fields that have no fixed default, and so take their default and bounds from the settings."""
    bounds = BOUNDS
    if issubclass(kind, (OpenWork, TakeWork, RenewWork)):
        bounds = BOUNDS | {"lease_seconds": lambda s: (WORK_LEASE_SECONDS, s.min_lease_seconds, s.max_lease_seconds)}
    fields = () if issubclass(kind, Strict) else msgspec.structs.fields(kind)  # that protocol fixes its own
    return [(each.name, bounds[each.name]) for each in fields if each.name in bounds and each.default in (UNSET, None)]
