"""The stored form of the protocol's types, and the digests that are taken over it."""

from hashlib import sha256
from typing import Any

import rfc8785
from msgspec.json import Encoder, decode
from msgspec.json import format as reformat

encode = Encoder().encode


def stored(wire_json: bytes) -> bytes:
    """The compact stored form of one of the protocol's types, none of which has a free-form field.

    Inside a JSON string every quote is escaped, so these patterns can only match keys.
    """
    return wire_json.replace(b'_ref":{"name":', b'_ref":{"source_type":').replace(b'"generation":null,', b"")


def stored_value(value: Any) -> Any:
    return decode(stored(encode(value)))


def indented(wire_json: bytes) -> str:
    return reformat(stored(wire_json), indent=2).decode()


def digest(data: bytes) -> str:
    return "sha256:" + sha256(data).hexdigest()


def compact_digest(value: Any) -> str:
    return digest(stored(encode(value)))


def canonical_digest(plain: Any) -> str:
    return digest(rfc8785.dumps(plain))
