"""Results as JSON. A result is stored only if it reads back as what it was, and every run gets what reads back."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from msgspec import Raw

from onward.errors import Error
from onward.wire.work import MAX_RESULT_BYTES


def _dump_model(value: Any) -> Raw:
    # Anything else becomes null, which then shows as a difference, with its path.
    is_model = hasattr(value, "model_dump_json") and not isinstance(value, type)
    return Raw(value.model_dump_json(by_alias=True, round_trip=True) if is_model else "null")


def _load_model(kind: Any, value: Any) -> Any:
    if not hasattr(kind, "model_validate_json"):
        raise TypeError(f"{kind!r} is no JSON type, dataclass or Pydantic model")
    return kind.model_validate_json(_encode(value))


_encode = msgspec.json.Encoder(enc_hook=_dump_model).encode
_decode = msgspec.json.Decoder().decode


def load(name: str, stored: bytes | Raw, kind: Any) -> Any:
    if kind is None:
        return _decode(stored)
    try:
        return msgspec.json.decode(stored, type=kind, dec_hook=_load_model)
    except (ValueError, TypeError) as error:
        message = f"The result of {name!r} does not fit its `type`: {error}. Change the type, or use a new name."
        raise Error(message, "UNSTORABLE_RESULT") from None


def dump(name: str, value: Any, kind: Any) -> tuple[Raw, Any]:
    """The JSON to store, and the value that it reads back as."""
    try:
        try:
            stored = _encode(value)
        except (TypeError, ValueError, OverflowError):
            raise _unstorable(name, *_unwritable(value, "result")) from None
        if len(stored) > MAX_RESULT_BYTES:
            message = (
                f"The result of {name!r} is {len(stored)} bytes, over the limit of 32 MiB. Return where it is kept."
            )
            raise Error(message, "REQUEST_TOO_LARGE")
        copy = load(name, stored, kind)
        if copy != value and (fault := _difference(value, copy, "result", typed=kind is not None)):
            raise _unstorable(name, *fault)
    except RecursionError:
        message = f"The result of {name!r} holds itself, or is nested too deeply. Flatten it."
        raise Error(message, "UNSTORABLE_RESULT") from None
    return Raw(stored), copy


def _parts(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, dict):
        return value
    if isinstance(value, (list, tuple)):
        return dict(enumerate(value))
    if isinstance(value, type):
        return None
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.asdict(value)
    return dict(value) if hasattr(value, "model_dump_json") else None


def _paths(value: Any, path: str) -> Iterator[tuple[Any, Any, str]]:
    for key, part in (_parts(value) or {}).items():
        yield key, part, f"{path}[{key!a}]" if isinstance(value, (dict, list, tuple)) else f"{path}.{key}"


def _unwritable(value: Any, path: str) -> tuple[str, Any]:
    for key, part, place in _paths(value, path):
        try:
            _encode({key: part})
        except (TypeError, ValueError, OverflowError):
            return _unwritable(part, place)
    return path, value


def _difference(value: Any, copy: Any, path: str, *, typed: bool) -> tuple[str, Any] | None:
    copies = _parts(copy)
    if _parts(value) is None or copies is None or not (typed or isinstance(value, (dict, list, tuple))):
        return None if value == copy else (path, value)
    for key, part, place in _paths(value, path):
        if key not in copies:
            return f"the key of {place}", key
        if fault := _difference(part, copies[key], place, typed=typed):
            return fault
    return None


def _unstorable(name: str, path: str, value: Any) -> Error:
    what = repr(value) if type(value) is float else f"of type {type(value).__name__}"
    return Error(
        f"The result of {name!r} cannot be stored: {path} is {what}, and would not read back the same. "
        "Return JSON values, or pass `type=` for a dataclass or a Pydantic model.",
        "UNSTORABLE_RESULT",
        {"path": path},
    )


def require_known(options: Mapping[str, Any], kind: type) -> None:
    if unknown := options.keys() - kind.__annotations__.keys():
        raise TypeError(f"Unknown option {min(unknown)!r}. The options are: {', '.join(kind.__annotations__)}")
