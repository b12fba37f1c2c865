"""Which table holds each kind of row, and the writes that a batch comes to."""

from collections import defaultdict
from collections.abc import Sequence
from operator import ne
from typing import Any

from msgspec.json import Decoder, encode
from msgspec.structs import astuple

from onward.rules import keys, liveness, records, replays, scopes
from onward.rules.handoff import model as handoff
from onward.rules.ledger import Batch, Key, Row
from onward.rules.recovery import model as recovery
from onward.rules.recovery.activity import Tally


class Counter(Row):
    scope_id: str
    name: str
    shard: int
    value: int


class Table:
    """A row is stored field by field, or, if `document` names its query columns, as JSON in `body` beside them."""

    def __init__(self, name: str, kind: type[Row], key: str, *, document: str | None = None, on_conflict: str = ""):
        self.name, self.kind, self.key, self.on_conflict = name, kind, tuple(key.split()), on_conflict
        self.is_document = document is not None
        self.columns = kind.__struct_fields__ if document is None else (*self.key, *document.split(), "body")
        self.selected = "body" if self.is_document else ", ".join(self.columns)
        self._decode = Decoder(kind).decode

    def row(self, selected: Sequence[Any]) -> Row:
        return self._decode(selected[0]) if self.is_document else self.kind(*selected)

    def values(self, row: Row) -> tuple[Any, ...]:
        return (*row.columns(), encode(row).decode()) if self.is_document else astuple(row)

    def change(self, before: Row, after: Row) -> tuple[tuple[bool, ...], tuple[Any, ...]]:
        """Which columns to set, and the new values of all. The last is always set, so there is something to set."""
        values = self.values(after)
        old = before.columns() if self.is_document else astuple(before)[:-1]
        return (*map(ne, old, values), True), values


WORKFLOW_COLUMNS = (
    "scope_id status priority created_at creator agent attention link held_remotely "
    "due_second updated_second due_at updated_at"
)
ADD_UP = "ON CONFLICT (scope_id, name, shard) DO UPDATE SET value = counters.value + excluded.value"
ADD_UP_ACTIVITY = "ON CONFLICT (slot, scope_id, name, shard) DO UPDATE SET value = activity.value + excluded.value"
OVERWRITE = "ON CONFLICT (scope_id, collection, name) DO UPDATE SET value = excluded.value"
# The lock keeps a prune from removing a file that is being attached again.
KEEP_AND_LOCK = "ON CONFLICT (sha256) DO UPDATE SET sha256 = excluded.sha256 WHERE false"

TABLES = {
    table.kind: table
    for table in (
        Table("facts", scopes.Fact, "name"),
        Table("liveness", liveness.Liveness, "id", document=""),
        Table("counters", Counter, "scope_id name shard", on_conflict=ADD_UP),
        Table("activity", Tally, "slot scope_id name shard", on_conflict=ADD_UP_ACTIVITY),
        Table("scopes", scopes.Scope, "id", document="parent_id title summary"),
        Table("scope_references", scopes.ScopeReference, "scope_id place"),
        Table("ancestry", scopes.Ancestry, "ancestor_id scope_id"),
        Table("agents", keys.Agent, "id", document=""),
        Table("key_owners", keys.KeyOwner, "hash"),
        Table("replays", replays.Replay, "id"),
        Table("workflows", recovery.Workflow, "id", document=WORKFLOW_COLUMNS),
        Table("descriptions", recovery.Description, "workflow_id", document="folded_title folded_objective"),
        Table("workflow_tags", recovery.Tagged, "tag created_at workflow_id"),
        Table("work_names", recovery.Name, "name scope_id"),
        Table("queue", recovery.Waiting, "workflow_id tag"),
        Table("fences", recovery.Fence, "workflow_id token_hash"),
        Table("checkpoints", recovery.Checkpoint, "workflow_id version", document=""),
        Table("events", recovery.Event, "position"),
        Table("artifacts", recovery.Artifact, "workflow_id name version", document="id number storage_key"),
        Table("files", recovery.File, "sha256", on_conflict=KEEP_AND_LOCK),
        Table("steps", recovery.Step, "workflow_id name"),
        Table("notes", recovery.Note, "workflow_id digest", document=""),
        Table("scope_creations", handoff.ScopeCreation, "namespace idempotency_key"),
        Table("bindings", handoff.Binding, "integration kind external_id"),
        Table("journals", handoff.Journal, "scope_id", document="head"),
        Table("sources", handoff.Source, "scope_id source_id", document=""),
        Table("entries", handoff.Entry, "scope_id position", document="kind"),
        Table("revisions", handoff.Revision, "scope_id revision", document=""),
        Table("transfers", handoff.Transfer, "scope_id revision", document="created_at sender offered_to asked_by"),
        Table("collections", records.Collection, "scope_id name", document=""),
        Table("records", records.Record, "scope_id collection name", on_conflict=OVERWRITE),
    )
}


class Writes:
    """The difference between a batch's rows before and after, with the derived rows and counters that follow."""

    def __init__(self, batch: Batch, shard: int) -> None:
        self.inserts: dict[Table, list[Row]] = defaultdict(list)
        self.updates: dict[Table, list[tuple[Row, Row]]] = defaultdict(list)
        self.deletes: dict[Table, list[Key]] = defaultdict(list)
        self._counts: dict[tuple[str, str], int] = defaultdict(int)
        for slot, row in batch.changed.items():
            if row is None and slot not in batch.stored:  # removed without being read
                self.deletes[TABLES[slot[0]]].append(slot[1])
            self._change(batch.stored.get(slot), row)
        tallies: dict[tuple[int, str, str], int] = defaultdict(int)
        for row in batch.appended:
            if type(row) is Tally:
                tallies[row.slot, row.scope_id, row.name] += row.value
            else:
                self.inserts[TABLES[type(row)]].append(row)
        # Sorted, so that two servers on one shard lock its rows in the same order.
        for key, amount in sorted(tallies.items()):
            self.inserts[TABLES[Tally]].append(Tally(*key, shard, amount))
        for (scope_id, name), amount in sorted(self._counts.items()):
            if amount:
                self.inserts[TABLES[Counter]].append(Counter(scope_id, name, shard, amount))

    def __bool__(self) -> bool:
        return bool(self.inserts or self.updates or self.deletes)

    def _change(self, before: Row | None, after: Row | None) -> None:
        if before is None:
            if after is None:
                return
            self.inserts[TABLES[type(after)]].append(after)
        elif after is None:
            self.deletes[TABLES[type(before)]].append(before.key())
        else:
            self.updates[TABLES[type(after)]].append((before, after))

        was, now = before.derived() if before else (), after.derived() if after else ()
        if was != now:
            old = {(type(row), row.key()): row for row in was}
            new = {(type(row), row.key()): row for row in now}
            for slot in old | new:
                if old.get(slot) != new.get(slot):
                    self._change(old.get(slot), new.get(slot))

        lost, gained = before.counts() if before else (), after.counts() if after else ()
        if lost != gained:
            for scope_id, name, amount in lost:
                self._counts[scope_id, name] -= amount
            for scope_id, name, amount in gained:
                self._counts[scope_id, name] += amount
