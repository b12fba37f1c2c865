"""The operations table. Routes, OpenAPI, the link and the reference pages all derive from it."""

from onward.operations import admin, artifacts, discovery, handoff, history, offers, records, recovery, scopes, work

GROUPS = (recovery, artifacts, work, records, history, offers, handoff, scopes, discovery, admin)

OPERATIONS = {operation.name: operation for group in GROUPS for operation in group.OPERATIONS}
