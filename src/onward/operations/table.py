"""The operations table. Routes, OpenAPI, the link and the reference pages all derive from it."""

from onward.operations import admin, artifacts, recovery, work

OPERATIONS = {
    operation.name: operation for group in (recovery, artifacts, work, admin) for operation in group.OPERATIONS
}
