"""Collections of records, and their runs."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from onward.engine.queries import records as queries
from onward.operations.operation import Operation
from onward.operations.recovery.work import OPEN_ERRORS, open_work
from onward.operations.recovery.workflows import HOLDER_ERRORS
from onward.rules import records
from onward.rules.ledger import Slot
from onward.rules.recovery.model import Workflow
from onward.rules.scopes import DEFAULT_SCOPE, chosen_scope
from onward.wire import records as wire
from onward.wire.work import HeldWork

if TYPE_CHECKING:
    from onward.operations.call import Call


def its_rows(request: wire.WriteRecords) -> list[Slot]:
    slots: list[Slot] = [(Workflow, (request.workflow_id,))] if request.workflow_id else []
    if (scope_id := request.scope_id) is None:
        return [*slots, DEFAULT_SCOPE]
    slots.append((records.Collection, (scope_id, request.collection)))
    return slots + [(records.Record, (scope_id, request.collection, c.key)) for c in request.changes if c.if_absent]


async def read_records(call: Call, request: wire.ReadRecords) -> wire.Records:
    scope_id = await call.read(lambda ledger: chosen_scope(ledger, request.scope_id))
    return await queries.read(call.service.store, scope_id, request)


async def list_collections(call: Call, request: wire.Span) -> wire.CollectionNames:
    scope_id = await call.read(lambda ledger: chosen_scope(ledger, request.scope_id))
    return await queries.names(call.service.store, scope_id, request)


GREETING = [{"key": "turns/0001", "value": "SGVsbG8="}]

# fmt: off
OPERATIONS = [
    Operation(
        "write_records", "POST /api/v1/collections/write", "Set and delete records of a collection, all or none.",
        "write", wire.WriteRecords, wire.Written, records.write_records, needs=its_rows, opaque="changes",
        token_compared=False, counted=False, example={"collection": "chats/ada", "changes": GREETING},
        errors=f"{HOLDER_ERRORS} CLAIM_ALREADY_HELD WORKFLOW_NOT_FOUND SCOPE_NOT_FOUND",
    ),
    Operation(
        "read_records", "POST /api/v1/collections/read", "Read records in the order of their keys.",
        "read", wire.ReadRecords, wire.Records, handler=read_records, counted=False,
        errors="SCOPE_NOT_FOUND", example={"collection": "chats/ada", "prefix": "turns/"},
    ),
    Operation(
        "list_collections", "GET /api/v1/collections", "List the collections of a scope that hold records.",
        "read", wire.Span, wire.CollectionNames, handler=list_collections,
        errors="SCOPE_NOT_FOUND", example={"prefix": "chats/"},
    ),
    Operation(
        "open_run", "POST /api/v1/collections/run", "Take over a collection's unfinished run, or start its next.",
        "write", wire.OpenRun, HeldWork, handler=partial(open_work, rule=records.open_run), opaque="changes",
        needs=lambda _: (DEFAULT_SCOPE,), errors=OPEN_ERRORS, example={"name": "chats/bob", "tags": ["chat"]},
    ),
]
# fmt: on
