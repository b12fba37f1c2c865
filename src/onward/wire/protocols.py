"""How the two protocols differ on the wire. The path says which one a request speaks."""

from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec import Struct

from onward.errors import Error
from onward.wire.base import ErrorBody, Object
from onward.wire.codes import error_body


class Protocol(NamedTuple):
    error_type: type[Struct]
    error_body: Callable[[Error, str], Any]  # takes the request's id too
    spell: Callable[[str], str]  # an error code as this protocol writes it
    strict: bool = False  # no value in a body is converted to its field's type
    allows_nul: bool = False  # in free text; its types keep NUL out of whatever becomes a column
    max_body_bytes: int | None = None  # in place of the setting
    request_id_header: bytes | None = None  # beside X-Request-Id, with 16 hex digits
    key_before_routing: bool = False


class HandoffProblem(Struct):
    code: str
    message: str
    details: Object | None


class HandoffErrorBody(Struct):
    error: HandoffProblem


RESPELLED = {
    "UNAUTHENTICATED": "unauthorized",
    "ADMIN_REQUIRED": "forbidden",
    "BAD_REQUEST": "invalid_cursor",
    "SCHEMA_VALIDATION_FAILED": "invalid_request",
    "PAGE_SIZE_OUT_OF_RANGE": "invalid_request",
    "RECEIPT_IDENTITY": "receipt-identity",
    "SERVICE_UNAVAILABLE": "server_overloaded",
}
DETAILED = ("invalid_request", "handoff_", "inference_", "workflow_")


def _spell(code: str) -> str:
    return RESPELLED.get(code) or code.lower()


def _handoff_error(error: Error, request_id: str) -> Any:
    if error.code in ("NOT_FOUND", "HTTP_405"):
        return {"detail": error.message}
    code, details = _spell(error.code), error.details
    if violations := details.get("violations"):
        details = {"errors": [{"type": v["type"], "loc": v["location"], "msg": v["message"]} for v in violations]}
    return HandoffErrorBody(HandoffProblem(code, error.message, (code.startswith(DETAILED) and details) or None))


RECOVERY = Protocol(ErrorBody, error_body, str)
HANDOFF = Protocol(
    HandoffErrorBody,
    _handoff_error,
    _spell,
    strict=True,
    allows_nul=True,
    max_body_bytes=16 * 1_048_576,
    request_id_header=b"x-powercontext-request-id",
    key_before_routing=True,
)


def protocol_at(path: str) -> Protocol:
    return HANDOFF if path.startswith(("/v1/", "/health/")) else RECOVERY
