"""The link: one WebSocket that carries the table's operations. Each binary frame is a MessagePack array of these.

A large request, and any request where WebSockets are blocked, goes as `POST <PATH>/<operation>` instead.
"""

from msgspec import Struct

PATH = "/api/v1/link"
MAX_FRAME_BYTES = 4 * 1_048_576
FULL_FRAME_BYTES = 1_048_576  # a frame takes no more messages once it is this large
CANCEL = "cancel"  # in place of an operation: stop waiting on the request with this number


class Request(Struct, array_like=True, gc=False):
    number: int
    operation: str
    body: bytes  # JSON, holding the path's and the query's values too
    idempotency_key: str = ""


class Answer(Struct, array_like=True, gc=False):
    number: int
    status: int
    body: bytes  # as over HTTP
