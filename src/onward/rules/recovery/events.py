"""The event log. Secrets are masked before an event is stored, and each event is chained to the one before."""

import re
from hashlib import sha256
from typing import Any

from msgspec.json import encode

from onward.rules.ledger import Ledger
from onward.rules.recovery.model import Event, Workflow
from onward.wire.base import stamp
from onward.wire.masking import MASK
from onward.wire.views import EventView

LIKE_A_SECRET = re.compile(r"(nrb_|(?<!re)lease_)[A-Za-z0-9_-]{32,}")  # for events the protocol masks more widely
SECRET_FIELDS = frozenset(
    "authorization api_key apikey x-api-key lease_token x-lease-token key_hash password secret token".split()  # noqa: SIM905
)


def _mask(text: str) -> str:
    return LIKE_A_SECRET.sub(rf"\1{MASK}", text) if "nrb_" in text or "lease_" in text else text


def redact(value: Any) -> Any:
    if isinstance(value, str):
        return _mask(value)
    if isinstance(value, dict):
        return {_mask(key): MASK if key.lower() in SECRET_FIELDS else redact(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [redact(item) for item in value]
    return value


def emit(
    ledger: Ledger,
    workflow: Workflow,
    event_type: str,
    metadata: dict[str, Any],
    *,
    actor: str | None = None,
    version: int | None = None,
    generation: int | None = None,
    by_clock: bool = False,
) -> None:
    request_id = None if by_clock else ledger.origin.request_id
    event = EventView(
        ledger.new_id(),
        workflow.id,
        event_type,
        actor,
        request_id and _mask(request_id),
        version,
        generation,
        redact(metadata),
        stamp(ledger.now),
    )
    body = encode(event)
    workflow.chain = sha256(workflow.chain + body).digest()
    workflow.event_count += 1
    ledger.append(Event(workflow.id, workflow.scope_id, workflow.chain, body.decode()))
    ledger.announce(event)


def emit_as_holder(ledger: Ledger, workflow: Workflow, event_type: str, metadata: dict[str, Any]) -> None:
    agent_id = ledger.caller.agent_id
    emit(
        ledger, workflow, event_type, metadata, actor=agent_id, version=workflow.version, generation=workflow.generation
    )
