"""The operations table. Routes, OpenAPI, the link and the reference pages all derive from it."""

from onward.operations import admin, artifacts, history, recovery, work

GROUPS = (recovery, artifacts, work, history, admin)
OPERATIONS = {operation.name: operation for group in GROUPS for operation in group.OPERATIONS}
