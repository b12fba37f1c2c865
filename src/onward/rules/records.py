"""Collections: records that outlive any one workflow, such as a conversation that is run turn after turn.

A collection has one unfinished run at most, which is named work. While that run is held, only its holder may write
to the collection. Every write locks the collection and then looks at the run, so none can slip past a takeover.
"""

from msgspec.structs import replace

from onward.errors import Refusal
from onward.rules.ledger import Key, Ledger, Row
from onward.rules.recovery.authority import authorize, require_writable
from onward.rules.recovery.deadlines import changing, find, settled
from onward.rules.recovery.holding import open_work
from onward.rules.recovery.model import FINAL, WRITABLE, Name, Workflow
from onward.rules.recovery.transitions import note_progress
from onward.rules.scopes import can_see, chosen_scope
from onward.wire.base import SECOND
from onward.wire.records import Change, OpenRun, WriteRecords, Written
from onward.wire.work import HeldWork

PROGRESS_GRAIN = SECOND // 20  # so that a burst of writes does not rewrite the workflow each time


class Collection(Row):
    """It stays when its last record goes, so that the names of its runs go on counting."""

    locked = True

    scope_id: str
    name: str
    runs: int = 0
    workflow_id: str | None = None  # the latest run

    def key(self) -> Key:
        return (self.scope_id, self.name)


class Record(Row):
    scope_id: str
    collection: str
    name: str
    value: bytes

    def key(self) -> Key:
        return (self.scope_id, self.collection, self.name)


def write_records(ledger: Ledger, request: WriteRecords) -> Written:
    scope_id = request.scope_id
    if not (scope_id and can_see(ledger, scope_id) and ledger.get(Collection, scope_id, request.collection)):
        scope_id = chosen_scope(ledger, scope_id)  # a collection that exists spares the reading of its scope
    work = find(ledger, request.workflow_id) if request.workflow_id else None
    if work:
        authorize(ledger, work, request.lease_token)
        require_writable(work)
    collection = _collection(ledger, scope_id, request.collection)
    run = _unfinished_run(ledger, collection)
    if run and run.status in WRITABLE and run.id != request.workflow_id:
        raise Refusal(
            "CLAIM_ALREADY_HELD",
            f"Nothing was saved: {run.agent!r} holds {run.name!r}, and only that run may write to "
            f"{collection.name!r} now. Write as part of that run, or wait until it ends.",
            retry_after=1,
            held_by_agent_id=run.agent,
            workflow_id=run.id,
        )
    if work and request.progress and (not work.progressed or ledger.now - work.progress_at > PROGRESS_GRAIN):
        note_progress(changing(ledger, work), ledger.now)
    _apply(ledger, collection, request.changes)
    return Written(scope_id)


def open_run(ledger: Ledger, request: OpenRun) -> HeldWork:
    collection = _collection(ledger, chosen_scope(ledger, request.scope_id), request.name)
    if run := _unfinished_run(ledger, collection):
        return open_work(ledger, replace(request, name=run.name))
    collection = ledger.edit(collection)
    while True:  # other work may have taken a name
        collection.runs += 1
        name = f"{collection.name[:180]}#{collection.runs}"
        if ledger.get(Name, name, collection.scope_id) is None:
            break
    _apply(ledger, collection, request.changes)
    opened = open_work(ledger, replace(request, name=name, metadata=request.metadata | {"collection": request.name}))
    collection.workflow_id = opened.workflow.id
    return opened


def _collection(ledger: Ledger, scope_id: str, name: str) -> Collection:
    return ledger.get(Collection, scope_id, name) or ledger.put(Collection(scope_id, name))


def _unfinished_run(ledger: Ledger, collection: Collection) -> Workflow | None:
    run = ledger.get(Workflow, collection.workflow_id) if collection.workflow_id else None
    return settled(ledger, run) if run and run.status not in FINAL else None


def _apply(ledger: Ledger, collection: Collection, changes: list[Change]) -> None:
    """Records may be large, so only those that `if_absent` asks about are read."""
    scope_id, name = collection.key()
    ledger.want([(Record, (scope_id, name, change.key)) for change in changes if change.if_absent])
    for change in changes:
        if change.if_absent and ledger.get(Record, scope_id, name, change.key):
            continue
        record = Record(scope_id, name, change.key, change.value or b"")
        if change.value is None:
            ledger.remove(record)
        else:
            ledger.put(record)
