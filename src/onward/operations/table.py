"""The operations table. Routes, OpenAPI, the link and the reference pages all derive from it."""

from onward.operations import admin, records
from onward.operations.handoff import discovery, handoffs, offers, scopes
from onward.operations.recovery import artifacts, history, work, workflows

GROUPS = {
    "Recovery": workflows,
    "Artifacts": artifacts,
    "Work": work,
    "Records": records,
    "History": history,
    "Offers": offers,
    "Handoff": handoffs,
    "Scopes": scopes,
    "Discovery": discovery,
    "Admin": admin,
}

OPERATIONS = {operation.name: operation for group in GROUPS.values() for operation in group.OPERATIONS}
