"""How rows depend on each other: which exist only because another does, and which others they need."""

from onward.rules.handoff.journal import source_slots
from onward.rules.handoff.model import Binding, Entry, Journal, Revision, ScopeCreation
from onward.rules.keys import Agent, KeyOwner
from onward.rules.ledger import Row, Slot
from onward.rules.records import Collection, Record
from onward.rules.recovery.model import Artifact, File, Name, Tagged, Waiting, Workflow
from onward.rules.scopes import Ancestry, Scope, ScopeReference

# For each kind of implied row: its owner's kind, and the field that holds the owner's key.
OWNERS: dict[type[Row], tuple[type[Row], str]] = {
    Waiting: (Workflow, "workflow_id"),
    Tagged: (Workflow, "workflow_id"),
    Name: (Workflow, "workflow_id"),
    Ancestry: (Scope, "scope_id"),
    ScopeReference: (Scope, "scope_id"),
    KeyOwner: (Agent, "agent_id"),
}


def implied_by(row: Row) -> tuple[Row, ...]:
    """Rows whose whole content follows from this one."""
    match row:
        case Workflow():
            return (*row.derived(), *tags_of(row), *([Name(row.name, row.scope_id, row.id)] if row.name else ()))
        case Entry():
            return (row.source,)
    return row.derived()


def needed_by(row: Row) -> list[Slot]:
    """Rows that this one refers to, and that nothing ever removes before it."""
    match row:
        case Workflow() | Journal() | Binding() | ScopeCreation() | Collection():
            return [(Scope, (row.scope_id,))]
        case Scope():
            return [(Scope, (ancestor_id,)) for ancestor_id in row.ancestor_ids]
        case Artifact(attached=True):
            return [(File, (row.view.sha256,))]
        case Revision():
            return source_slots(row.scope_id, row.content.citations)
        case Record():
            return [(Collection, (row.scope_id, row.collection))]
    return []


def tags_of(workflow: Workflow) -> list[Tagged]:
    return [Tagged(tag, workflow.created_at, workflow.id) for tag in dict.fromkeys(workflow.tags)]
