"""What each page reads. A page's function has the name of its template."""

import shlex
from typing import Any

import msgspec

from onward.errors import Refusal
from onward.server.dashboard import charts, words
from onward.server.dashboard.timeline import draw
from onward.server.dashboard.visit import Visit
from onward.wire import wording
from onward.wire.views import WorkflowView

Values = dict[str, Any]

FILTERS = ("search", "status", "attention", "priority", "tag", "agent_id", "scope_id")
ACTIONS = {"reopen": "reopen_workflow", "wake": "wake_work", "cancel": "cancel_workflow", "resolve": "resolve_effect"}
DOUBTS_SHOWN, FEED_LENGTH = 10, 12


async def overview(visit: Visit) -> Values:
    stats = await visit.call("get_stats")
    activity = await visit.call("get_activity", **visit.given("period_minutes"))
    # A handoff of a scope has no offer, and no workflow to flag it, so look for those among the newest.
    newest = (await visit.call("list_handoffs", newest_only=True)).items
    unanswered = [each for each in newest if words.is_unanswered(each) and not each.offer][:5]
    attention = {}
    for reason in words.ATTENTION:
        page = await visit.call("list_workflows", attention=reason, limit=_at_most(visit, 5))
        if page.items or (reason == "reserved" and unanswered):
            attention[reason] = page
    feed = stats.recent_events[:FEED_LENGTH]
    return {
        "stats": stats,
        "attention": attention,
        "causes": {work.id: await _cause(visit, work) for page in attention.values() for work in page.items},
        "unanswered": unanswered,
        "has_handoffs": bool(newest),
        "period_minutes": activity.period_minutes,
        "activity": charts.activity(activity),
        "recovery": charts.recovery_time(activity),
        "scores": charts.scores(stats.context_score_distribution),
        "feed": feed,
        "sources": {
            workflow_id: await visit.find("get_workflow", workflow_id=workflow_id)
            for workflow_id in {event.workflow_id for event in feed}
        },
    }


async def _cause(visit: Visit, work: WorkflowView) -> str | None:
    """What the record says about why this work is stuck."""
    reason = work.attention.reason if work.attention else work.hold and work.hold.reason
    if work.attention and reason == "in_doubt":
        return f"Effect: {shlex.split(work.attention.command)[-1]}"
    if reason in ("dead_letter", "backing_off"):
        events = await visit.call("list_workflow_events", workflow_id=work.id)
        for event in events.items:
            if event.event_type == "explicit_failure_reported":
                return str(event.metadata["reason"])
            if (trigger := event.metadata.get("trigger", "explicit_failure")) != "explicit_failure":
                return f"Its last holder {wording.ending(trigger)}."
    return work.hold.note if work.hold else None


async def workflows(visit: Visit) -> Values:
    filters = visit.given(*FILTERS)
    page = await visit.call("list_workflows", **filters, **visit.given("cursor"))
    if set(visit.query) == {"search"}:  # people paste names and ids too
        named = await visit.find("find_work", name=filters["search"])
        if named and all(each.id != named.id for each in page.items):
            page.items.insert(0, named)
    return {"page": page, "filters": filters}


async def queue(visit: Visit) -> Values:
    filters = visit.given("priority", "tag")
    return {
        "filters": filters,
        "safe": await visit.call("list_recoverable", resumable_only=True, cursor=visit.query.get("safe"), **filters),
        "blocked": await visit.call(
            "list_recoverable", blocked_only=True, cursor=visit.query.get("blocked"), **filters
        ),
    }


async def handoffs(visit: Visit) -> Values:
    return {"page": await visit.call("list_handoffs", newest_only=True, **visit.given("scope_id", "cursor"))}


async def handoff(visit: Visit) -> Values:
    continuity = await visit.call("get_scope_continuity", **visit.path, **visit.given("revision", "cursor"))
    if continuity.handoff is None:
        raise Refusal("HANDOFF_NOT_FOUND", "Nothing was handed off in this scope. Look at the list of handoffs.")
    source_id = visit.query.get("source")
    return {
        "continuity": continuity,
        "handoff": continuity.handoff,
        "boundaries": {each.source_id for each in continuity.timeline if each.kind == "handoff-boundary"},
        "source": source_id
        and await visit.find("get_source", source_type="content", source_id=source_id, **visit.path),
    }


async def workflow(visit: Visit) -> Values:
    it = visit.path
    package = await visit.call("get_recovery_package", **it)
    work, doubts = package.workflow, [doubt for doubt in package.doubts if not doubt.running]
    offered = {
        "reopen": True,
        "wake": work.hold and work.hold.reason != "in_doubt",
        "cancel": work.status != "cancelled",
    }
    tab = visit.query.get("tab", "")
    if tab not in TABS:
        tab = "steps" if work.step_count or work.name else "checkpoints"
    return {
        "work": work,
        "package": package,
        "drawing": draw(await visit.call("get_timeline", **it), work, doubts, visit.service.now()),
        "actions": [action for action in offered if offered[action] and await visit.may(ACTIONS[action], **it)],
        "offer": work.hold and work.hold.reason == "reserved" and await visit.find("get_handoff", **it),
        "cause": await _cause(visit, work),
        "doubt_count": len(doubts),
        "doubts": [
            (
                doubt,
                wording.resolve_command(work.id, doubt.name),
                await visit.find("get_step", name=doubt.name, **it) if doubt.has_late_result else None,
                await visit.may("resolve_effect", name=doubt.name, outcome="done", **it),
            )
            for doubt in doubts[:DOUBTS_SHOWN]
        ],
        "tab": tab,
        "record": await TABS[tab](visit, it | visit.given("cursor")),
    }


async def _steps(visit: Visit, paging: Values) -> Any:
    return await visit.call("list_steps", limit=15, results=True, newest_first=True, **paging)


async def _checkpoints(visit: Visit, paging: Values) -> Any:
    page = await visit.call("list_checkpoints", limit=_at_most(visit, 5), **paging)
    diffs = {
        each.version: await visit.call("diff_checkpoint", version=each.version, **visit.path) for each in page.items
    }
    return page.of(lambda checkpoint: (checkpoint, diffs[checkpoint.version].diff))


async def _artifacts(visit: Visit, paging: Values) -> Any:
    return await visit.call("list_artifacts", limit=_at_most(visit, 25), **paging)


async def _handoffs(visit: Visit, paging: Values) -> Any:
    return await visit.call("get_work_continuity", **paging)


async def _events(visit: Visit, paging: Values) -> Any:
    return await visit.call("list_workflow_events", **paging)


async def _brief(visit: Visit, paging: Values) -> Any:
    return await visit.call("get_brief", **visit.path)


def _at_most(visit: Visit, limit: int) -> int:
    return min(limit, visit.service.settings.max_page_size)


async def act(visit: Visit, form: dict[str, str]) -> None:
    if form.get("action") not in ACTIONS:
        raise Refusal("BAD_REQUEST", "Nothing changed: the form names no action. Reload the page.")
    arguments: Values = {"reason": form.get("reason", "From the dashboard"), "outcome": form.get("outcome")}
    if form["action"] == "resolve":
        # As JSON, because a browser would change the line breaks in a name.
        arguments["name"] = _json(form.get("name", ""), "The effect's name")
        if form.get("outcome") == "done" and form.get("result", "").strip():
            arguments["result"] = _json(form["result"], "The result")
    await visit.call(ACTIONS[form["action"]], **arguments, **visit.path)


def _json(text: str, what: str) -> msgspec.Raw:
    try:
        return msgspec.json.decode(text, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError) as error:
        raise Refusal("BAD_REQUEST", f"Nothing changed. {what} must be JSON, with text in quotes: {error}.") from None


TABS = {
    "steps": _steps,
    "checkpoints": _checkpoints,
    "artifacts": _artifacts,
    "handoffs": _handoffs,
    "events": _events,
    "brief": _brief,
}
PAGES = {
    "": overview,
    "/workflows": workflows,
    "/workflows/{workflow_id}": workflow,
    "/queue": queue,
    "/handoffs": handoffs,
    "/handoffs/{scope_id}": handoff,
}
