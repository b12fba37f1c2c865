"""What each of a host's events does. A hook that has nothing to send imports no SDK and opens no database."""

import asyncio
import json
import os
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import Struct, convert

from onward.coding import state as states
from onward.coding.briefing import brief_of, entry, is_handed_off, unfinished, untrusted
from onward.coding.checkout import repository_tag
from onward.coding.conversation import UNSAVED, Conversation
from onward.coding.hosts import HOSTS, agent_of
from onward.coding.sensitive import without_secrets
from onward.coding.snapshot import glance
from onward.coding.transcript import Transcript
from onward.errors import Error
from onward.git import root_of
from onward.wire.views import WorkflowView

if TYPE_CHECKING:
    from onward.client import AsyncClient

BUDGET = 9_900  # both hosts cut what is over 10,000 characters
CONNECT_SECONDS = 2
QUIET_SECONDS = 30  # after a failure, tool calls go by without another try
LIMITS = ("rate_limit", "billing_error")
TAKES_CONTEXT = ("SessionStart", "UserPromptSubmit", "PostToolUse")

YOURS = (
    "Onward: this conversation holds the work below. Carry on from its brief, keep it up to date with the `onward` "
    "tools (`record_progress`), and call `finish_work` when it is done.\n\n"
)
OFFERED = (
    "Onward: this repository has open work, which this conversation does not hold. If the user wants it continued, "
    "first call the `onward` tool {call}. If they ask for something else, leave it alone.\n"
)


class Event(Struct):
    hook_event_name: str
    session_id: str
    cwd: str = "."
    transcript_path: str | None = None
    prompt: str = ""
    last_assistant_message: str | None = None
    tool_input: Any = None
    error: Any = None


class Connection:
    """Connects at the first call."""

    def __init__(self, agent: str | None, patience: float) -> None:
        self._agent, self._patience = agent, patience
        self._opening: asyncio.Future[AsyncClient] | None = None

    async def call(self, operation: str, returns: Any = Any, /, **arguments: Any) -> Any:
        self._opening = self._opening or asyncio.ensure_future(self._open())
        return await (await self._opening).call(operation, returns, **arguments)

    async def _open(self) -> "AsyncClient":
        from onward.client import connect_async

        try:
            return await asyncio.wait_for(connect_async(agent=self._agent, link=False, timeout=1), self._patience)
        except TimeoutError:
            raise Error(f"It had no answer within {self._patience} s.") from None

    async def close(self) -> None:
        if self._opening:
            await (await self._opening).close()
            trouble_file().unlink(missing_ok=True)


def run(host: str, text: bytes, resume_after: int | None, seconds: float | None) -> None:
    """Handle one event. Whatever goes wrong, this ends in time and without an error, and leaves word for the doctor."""
    name = "an event"
    try:
        event = convert(json.loads(text), Event)
        name = event.hook_event_name
        if name not in HOSTS[host].events or (root := root_of(Path(event.cwd))) is None:
            return
        seconds = seconds or HOSTS[host].events[name] - 0.5
        watchdog = threading.Timer(seconds, _give_up, (name, f"It had no answer within {seconds} s."))
        watchdog.daemon = True
        watchdog.start()
        connection = Connection(agent_of(host), patience=max(CONNECT_SECONDS, seconds // 4))
        asyncio.run(_handle(host, event, root, resume_after, connection))
        watchdog.cancel()
    except Exception as error:
        _report(name, error.message if isinstance(error, Error) else repr(error))


def trouble_file() -> Path:
    return states.folder() / "trouble.txt"


def _report(event: str, problem: str) -> None:
    with suppress(OSError, ValueError):
        problem = without_secrets(problem)
        if event in ("Stop", "StopFailure"):
            print(json.dumps({"systemMessage": "Onward could not save this work. Run `onward doctor`."}), flush=True)
        trouble_file().write_text(f"{event}: {problem}")


def _give_up(event: str, problem: str) -> None:
    _report(event, problem)
    os._exit(0)


async def _handle(host: str, event: Event, root: Path, resume_after: int | None, connection: Connection) -> None:
    name, key = event.hook_event_name, states.key_of(host, event.session_id)
    states.point_to(host, key)
    with suppress(FileNotFoundError):
        if name == "PostToolUse" and time.time() - trouble_file().stat().st_mtime < QUIET_SECONDS:
            return
    with states.lock(key):
        conversation = Conversation(connection, key, root, resume_after)
        state = conversation.state
        if name not in ("StopFailure", "Interrupt", "SessionEnd"):  # the model is answering, so any limit is past
            state.transcript = Transcript.from_now_on(event.transcript_path or "")
        try:
            context = await HANDLERS[name](conversation, event) or ""
            if name in TAKES_CONTEXT and (context := "\n".join(filter(None, (state.news, context)))):
                print(json.dumps({"hookSpecificOutput": {"hookEventName": name, "additionalContext": context}}))
                state.news = ""
        finally:
            conversation.store()
    await connection.close()


async def _start(conversation: Conversation, event: Event) -> str | None:
    api, state = conversation.api, conversation.state
    states.forget_old()
    if not state.seen:
        conversation.overlook_changes()
    await conversation.join_lent()
    if await conversation.hold() and state.holding:
        return YOURS + await brief_of(api, state.holding.workflow_id, BUDGET - 500, saved_as=conversation.save_name)
    workflows = await conversation.close_finished(await unfinished(api, tag=repository_tag(conversation.root)))
    if not workflows:
        return None
    text = OFFERED.format(call=_way_in(workflows[0])) + "The first of these is the one below.\n"
    text += untrusted(map(entry, workflows[:5])) + "\n"
    return text + await brief_of(api, workflows[0].id, BUDGET - len(text) - len(state.news))


def _way_in(workflow: WorkflowView) -> str:
    if is_handed_off(workflow):
        return f'`restore_changes` with work "{workflow.id}", if there are any, and then `acknowledge`'
    return f'`open_work` with name "{workflow.id}"'


async def _prompt(conversation: Conversation, event: Event) -> None:
    state = conversation.state
    state.in_turn, state.prompt = True, _storable(event.prompt, 3900)
    if state.holding is None and state.seen != UNSAVED:
        conversation.overlook_changes()  # the user made these, between turns
    elif state.prompt:
        await conversation.note("remark", text=f"The user asked: {state.prompt}")


async def _tool_used(conversation: Conversation, event: Event) -> None:
    state = conversation.state
    state.in_turn = True
    if time.time() >= state.save_after and (now := glance(conversation.root)) != state.glance:
        await conversation.save(opening=True)
        state.glance = now
    if steps := _plan_in(event.tool_input):
        await conversation.note("plan", steps=steps)
    elif not state.is_kept:
        await conversation.hold()


def _plan_in(tool_input: Any) -> list[str]:
    """What is left of the host's own to-do list, if the tool was the one that keeps it."""
    items = (tool_input.get("todos") or tool_input.get("plan")) if isinstance(tool_input, dict) else None
    if not (isinstance(items, list) and all(isinstance(item, dict) and "status" in item for item in items)):
        return []
    left = (item.get("content") or item.get("step") or "" for item in items if item["status"] != "completed")
    return [step for each in left if (step := _storable(str(each), 500))][:100]


async def _stop(conversation: Conversation, event: Event) -> None:
    conversation.state.in_turn = False
    await conversation.save(opening=True)
    if said := _storable(event.last_assistant_message or "", 1000):
        await conversation.note("remark", text=f"The agent stopped and said: {said}")
    else:
        await conversation.hold()


async def _failure(conversation: Conversation, event: Event) -> None:
    conversation.state.in_turn = True  # the turn did not get to its end
    await (conversation.pause_at_limit() if event.error in LIMITS else conversation.save(opening=True))


async def _end(conversation: Conversation, event: Event) -> None:
    await conversation.leave()


def _storable(text: str, longest: int) -> str:
    return without_secrets(text[: longest * 2]).replace("\0", "").encode(errors="replace").decode().strip()[:longest]


HANDLERS = {
    "SessionStart": _start,
    "UserPromptSubmit": _prompt,
    "PostToolUse": _tool_used,
    "Stop": _stop,
    "StopFailure": _failure,
    "Interrupt": _failure,
    "SessionEnd": _end,
}
