"""Measures well-formed JSON without decoding it, which can take thirty times its size in memory."""

from itertools import accumulate

CHUNK_BYTES = 1_048_576
_UP_AND_DOWN = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[{]}"))


def outline(json: bytes) -> bytes:
    """The JSON with its strings cut out."""
    plain, parts, in_string = json.replace(b"\\\\", b"").replace(b'\\"', b""), [], 0
    for start in range(0, len(plain), CHUNK_BYTES):
        pieces = plain[start : start + CHUNK_BYTES].split(b'"')
        parts.append(b"".join(pieces[in_string::2]))
        in_string = (in_string + len(pieces) - 1) % 2
    return b"".join(parts)


def is_deeper(json: bytes, limit: int) -> bool:
    if len(json) <= limit or _containers(json) <= limit:
        return False
    moves = memoryview(outline(json).translate(_UP_AND_DOWN, _NOT_BRACKETS)).cast("b")
    return max(accumulate(moves), default=0) > limit


def has_more_values(json: bytes, limit: int) -> bool:
    """An empty array or object counts as two."""
    if len(json) <= 2 * limit:
        return False
    bare = outline(json)
    return _containers(bare) + bare.count(b",") > limit


def _containers(json: bytes) -> int:
    return json.count(b"[") + json.count(b"{")
