"""The two toolsets as MCP lists and calls them: the default tools, and the handoff protocol's operations."""

import json
import logging
import re
from collections.abc import Awaitable, Callable
from functools import cache, partial
from typing import Any, NamedTuple

import mcp.types as t
import msgspec

from onward.errors import Error
from onward.mcp import tools
from onward.mcp.arguments import mended, mistake, schema_of
from onward.mcp.handles import HANDLE
from onward.mcp.holders import Holder
from onward.operations.call import refusal_reply
from onward.operations.operation import Operation
from onward.operations.table import OPERATIONS

DEFAULT: tuple[type[tools.Tool], ...] = (
    tools.FindWork,
    tools.OpenWork,
    tools.RecordProgress,
    tools.BeginEffect,
    tools.FinishEffect,
    tools.PauseWork,
    tools.HandOff,
    tools.Acknowledge,
    tools.RestoreChanges,
    tools.FinishWork,
)
PROTOCOL = """
    create_work_contract handoff_current_work acknowledge_handoff record_task_outcome activate_handoff finalize_handoff
    commit_handoff continue_handoff prepare_handoff_hint get_handoff_report capture_content_source get_artifact
    get_artifact_revision create_scope list_scopes get_scope resolve_scope_binding set_scope_binding clear_scope_binding
""".split()  # noqa: SIM905

LOST = "Nothing was saved: you no longer hold this work. Call find_work to see who does, or open_work if nobody does."
# The API's own messages speak of tokens and shell commands. These say what a model can do instead.
REPLACED = {
    "FENCING_TOKEN_STALE": "Nothing was saved: this work was taken over. Stop working on it, and tell the user.",
    "LEASE_EXPIRED": LOST,
    "NOT_LEASE_HOLDER": "Nothing was saved: that handle is mistyped or not yours. If you lost yours, call find_work.",
}
ADVICE = {
    "CLAIM_ALREADY_HELD": "If that was you before you lost your place, or the user says it is gone, call open_work "
    "again with take_over: true.",
    "HANDOFF_NOT_CONFIRMED": "Drift in a checkout is usually mended by restore_changes. Put in `attest` only what you "
    "have made sure of.",
    "HANDOFF_SUPERSEDED": "Read the newer one with find_work and this name.",
    "WORKFLOW_NOT_FOUND": "find_work lists it.",
    "STEP_NOT_FOUND": "Use the name that begin_effect was given; the brief has it under 'In doubt'.",
    "COMPLETION_REQUIREMENTS_NOT_MET": "The brief (find_work with `name`) lists them; settle each with finish_effect.",
    "SERVICE_UNAVAILABLE": "Try again shortly. If it lasts, tell the user to run `onward doctor`.",
}


class Entry(NamedTuple):
    listing: t.Tool
    call: Callable[[Holder, dict[str, Any]], Awaitable[t.CallToolResult]]
    explain: Callable[[Exception], str]


@cache
def toolset(name: str, *, by_handle: bool, in_checkout: bool) -> dict[str, Entry]:
    if name == "handoff":
        entries = [_of_operation(OPERATIONS[each]) for each in PROTOCOL]
    else:
        entries = [_of_tool(kind, by_handle) for kind in DEFAULT if in_checkout or kind is not tools.RestoreChanges]
    return {entry.listing.name: entry for entry in entries}


def result(text: str, **more: Any) -> t.CallToolResult:
    return t.CallToolResult(content=[t.TextContent(type="text", text=text)], **more)


def _listing(name: str, description: str, schema: dict[str, Any], **hints: Any) -> t.Tool:
    annotations = t.ToolAnnotations(open_world_hint=False, **hints)
    return t.Tool(name=name, description=" ".join(description.split()), input_schema=schema, annotations=annotations)


def _of_tool(kind: type[tools.Tool], by_handle: bool) -> Entry:
    schema, reference = schema_of(kind), "handle" if by_handle else "work"
    if schema["properties"].pop("reference", None):
        described = "From open_work" if by_handle else "Its name; by default the work that you hold"
        schema["properties"][reference] = {"type": "string", "description": described}
        schema |= {"required": [*schema.get("required", ()), reference]} if by_handle else {}

    async def call(holder: Holder, arguments: dict[str, Any]) -> t.CallToolResult:
        fields = mended(schema, arguments)
        given = {"reference": fields.pop(reference)} if reference in fields else {}
        # A model may well write its handle into a note, for safe keeping.
        fields = json.loads(HANDLE.sub("[handle]", json.dumps(fields)))
        try:
            tool = msgspec.convert(fields | given, kind, strict=False)
        except (msgspec.ValidationError, UnicodeError) as error:
            field = re.search(r"`\$\.(\w+)", str(error))
            allowed = field and schema["properties"].get(field[1], {}).get("enum")
            raise mistake(f"{error}.{f' Use one of: {allowed}.' if allowed else ''}".replace("$.", "")) from None
        return result(await tool.run(holder))

    name = re.sub(r"(?<=.)(?=[A-Z])", "_", kind.__name__).lower()
    return Entry(_listing(name, schema.pop("description"), schema, **kind.hints), call, explain)


def explain(error: Exception) -> str:
    if not isinstance(error, Error):
        logging.getLogger("onward").error("A tool failed", exc_info=error)
        return f"Onward failed ({type(error).__name__}), through no fault of the call. Tell the user; the log has more."
    wait = (
        f" That is {error.retry_after} s from now." if error.code == "EFFECT_NOT_SETTLED" and error.retry_after else ""
    )
    return REPLACED.get(error.code) or f"{error.message}{wait} {ADVICE.get(error.code, '')}".strip()


def _of_operation(operation: Operation) -> Entry:
    schema = schema_of(operation.input)
    schema.pop("description", None)
    for name in operation.header_fields:
        del schema["properties"][name]

    async def call(holder: Holder, arguments: dict[str, Any]) -> t.CallToolResult:
        fields = mended(schema, arguments)
        text = (await holder.call(operation.name, bytes, **fields)).decode()
        if fields.get("format") == "markdown":
            return result(text)
        body = json.loads(text)
        if operation.name == "get_artifact":
            body = {"artifact": body, "etag": f'"revision:{body["revision"]}"', "status_code": 200}
        return result(json.dumps(body, ensure_ascii=False), structured_content=body)

    reads = operation.permission == "read"
    hints = {"read_only_hint": reads, "idempotent_hint": reads or operation.name == "commit_handoff"}
    return Entry(_listing(operation.name, operation.summary, schema, **hints), call, partial(_as_http, operation))


def _as_http(operation: Operation, error: Exception) -> str:
    if isinstance(error, Error) and error.code == "BAD_ARGUMENTS":
        error = Error(error.message, "SCHEMA_VALIDATION_FAILED")
    reply = refusal_reply(error, "", operation.protocol)
    return f"HTTP {reply.status}: {reply.body.decode()}"
