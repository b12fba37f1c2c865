"""Finds open work and tells a model about it. The hooks and the MCP tools share this."""

import asyncio
from collections.abc import Iterable
from hashlib import sha256
from typing import Any, Protocol

from onward.errors import Error
from onward.wire.base import Page
from onward.wire.views import ArtifactView, WorkflowView
from onward.wire.wording import printable, spoken
from onward.wire.work import Brief, HeldWork

SAVE_PREFIX = "uncommitted-"
OPEN_STATUSES = ("recoverable", "active", "claimed", "suspected_failed", "dead_letter")
LONGEST_ENTRY = 400


class Api(Protocol):
    async def call(self, operation: str, returns: Any = Any, /, **arguments: Any) -> Any: ...


async def unfinished(api: Api, statuses: Iterable[str] = OPEN_STATUSES, **filters: Any) -> list[WorkflowView]:
    """Work that waits comes before work that is held, and then the most recently touched."""
    asked = (api.call("list_workflows", Page[WorkflowView], status=status, **filters) for status in statuses)
    pages: list[Page[WorkflowView]] = await asyncio.gather(*asked)
    found = {workflow.id: workflow for page in pages for workflow in page.items}.values()
    return sorted(found, key=lambda workflow: (workflow.status == "recoverable", workflow.updated_at), reverse=True)


async def wake_and_open(api: Api, workflow: WorkflowView, **terms: Any) -> HeldWork:
    """Open work that may be paused. Waking it first, unlike taking it over, can never fence a live holder."""
    if is_paused(workflow):
        await api.call("wake_work", workflow_id=workflow.id)
    held: HeldWork = await api.call("open_work", HeldWork, name=workflow.id, **terms)
    return held


def is_paused(workflow: WorkflowView) -> bool:
    return workflow.hold is not None and workflow.hold.reason == "paused"


def is_handed_off(workflow: WorkflowView) -> bool:
    return workflow.hold is not None and workflow.hold.reason == "reserved"


async def saves_of(api: Api, workflow_id: str) -> list[ArtifactView]:
    """Each conversation's latest save of its uncommitted work, oldest first."""
    artifacts = await api.call("list_artifacts", Page[ArtifactView], workflow_id=workflow_id)
    return [each for each in artifacts.items if each.name.startswith(SAVE_PREFIX) and each.sha256]


async def fetch_save(api: Api, workflow_id: str, name: str | None) -> tuple[bytes, str]:
    """The latest save, or the named one, and a word about any others."""
    saves = await saves_of(api, workflow_id)
    chosen = [save for save in saves if name in (None, save.name)][-1:]
    others = ", ".join(repr(save.name) for save in saves[-10:] if save not in chosen)
    others = others and f" Other saves of this work: {others}."
    if not chosen:
        raise Error(f"Nothing was restored: {'no save has that name' if name else 'this work has no save'}.{others}")
    content: bytes = await api.call("get_file", bytes, workflow_id=workflow_id, sha256=chosen[0].sha256)
    if sha256(content).hexdigest() != chosen[0].sha256:
        raise Error("Nothing was restored: the stored save is damaged. Run `onward verify`.")
    return content, others


async def brief_of(api: Api, workflow_id: str, budget: int, *, saved_as: str = "") -> str:
    """The brief, and the latest save unless it is the reader's own."""
    saves, text = await saves_of(api, workflow_id), ""
    if saves and saves[-1].name != saved_as:
        text = (
            "\n## Uncommitted work\nIf this checkout lacks it, restore it before you edit: call the "
            f"`restore_changes` tool, or run `onward apply {workflow_id}`.\n"
            + untrusted([f"{saves[-1].name}, saved at {saves[-1].created_at[:19]}Z: {saves[-1].description}"], 1000)
        )
    brief: Brief = await api.call("get_brief", Brief, workflow_id=workflow_id, max_characters=budget - len(text))
    return brief.markdown + text


def entry(workflow: WorkflowView) -> str:
    state: str = "free" if workflow.status == "recoverable" else workflow.status
    if hold := workflow.hold:
        state = "handed off" if is_handed_off(workflow) else spoken(hold.reason)
        state += f" to {', '.join(hold.agent_ids)}" if hold.agent_ids else ""
        state += f" until {hold.until[:19]}Z" if hold.until else ""
        state += f": {hold.note[:120]}" if hold.note else ""
    elif workflow.current_agent_id:
        state = f"held by {workflow.current_agent_id}, last seen {workflow.heartbeat_age_seconds:.0f} s ago"
    return f"{workflow.name or workflow.id} ({state}): {workflow.objective[:120]}"


def untrusted(entries: Iterable[str], longest: int = LONGEST_ENTRY) -> str:
    """Agents' text, fenced as the brief fences it: one line each, so that none can close the block."""
    escaped = (printable(text[:longest]) for text in entries)
    return "```untrusted\n" + "".join(f"- {text[:longest]}\n" for text in escaped) + "```\n"
