"""Rows that exist only because another does: verify expects exactly these, and prune removes them with it."""

from onward.rules.keys import Agent, KeyOwner
from onward.rules.ledger import Row
from onward.rules.recovery.model import Name, Tagged, Waiting, Workflow
from onward.rules.scopes import Ancestry, Scope, ScopeReference

# For each such kind of row: its owner's kind, and the field that holds the owner's key.
OWNERS: dict[type[Row], tuple[type[Row], str]] = {
    Waiting: (Workflow, "workflow_id"),
    Tagged: (Workflow, "workflow_id"),
    Name: (Workflow, "workflow_id"),
    Ancestry: (Scope, "scope_id"),
    ScopeReference: (Scope, "scope_id"),
    KeyOwner: (Agent, "agent_id"),
}


def implied_by(row: Row) -> tuple[Row, ...]:
    if isinstance(row, Workflow):
        return (*row.derived(), *tags_of(row), *([Name(row.name, row.scope_id, row.id)] if row.name else ()))
    return row.derived()


def tags_of(workflow: Workflow) -> list[Tagged]:
    return [Tagged(tag, workflow.created_at, workflow.id) for tag in dict.fromkeys(workflow.tags)]
