"""Holds one piece of work for one conversation of a coding agent, and saves the checkout into it.

Hooks and the MCP server both act through this, with one token between them, so neither fences the other. Hosts end
them in no fixed order, so every action starts from `hold`, which takes back work that nobody else has held since.
"""

import os
import re
import socket
import time
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from onward.coding import state as states
from onward.coding.briefing import SAVE_PREFIX, Api, is_paused, saves_of, unfinished, wake_and_open
from onward.coding.checkout import commit_of, repository_tag
from onward.coding.snapshot import Snapshot, capture
from onward.coding.state import Holding
from onward.coding.transcript import Transcript
from onward.errors import Busy, Error, LeaseLost
from onward.git import GitError
from onward.settings import Settings
from onward.wire.views import WorkflowView
from onward.wire.work import HeldWork

LONG_LEASE_SECONDS = 3600
SAVED_BYTES_A_SECOND = 50_000  # within a turn, a large save waits this long for the next
UNSAVED = "unsaved"
AT_REST = "Its conversation ended with changes uncommitted, on commit "


def long_lease(settings: Settings) -> int:
    return max(settings.min_lease_seconds, min(LONG_LEASE_SECONDS, settings.max_lease_seconds))


class Conversation:
    """Use it only under `state.lock(key)`."""

    def __init__(self, api: Api, key: str, root: Path, resume_after: int | None) -> None:
        self.api, self.key, self.resume_after = api, key, resume_after
        self.state, self.save_name = states.load(key), SAVE_PREFIX + key
        # An agent that steps into another repository must not have that saved over its work.
        home = Path(self.state.root or root)
        if self.state.holding and home != root and home.exists() and repository_tag(home) != repository_tag(root):
            root = home
        self.root = root
        if self.state.root != str(root):
            self.state.root, self.state.since = str(root), commit_of(root)

    def store(self) -> None:
        states.store(self.key, self.state)

    async def write(self, operation: str, **arguments: Any) -> Any:
        holding = self.state.holding
        assert holding is not None
        return await self.api.call(operation, workflow_id=holding.workflow_id, lease_token=holding.token, **arguments)

    async def hold(self) -> bool:
        """Renew the lease, or take it again. False if the conversation has no work, or has lost it to another."""
        state, holding = self.state, self.state.holding
        if holding is None:
            return False
        seconds = long_lease(Settings.from_environment())
        try:
            if holding.token:
                with suppress(LeaseLost):
                    # A renewal from a hook would untie the lease from the process whose death should end it.
                    await self.write("renew_work", lease_seconds=seconds, check_only=holding.lent or state.is_kept)
                    return True
            workflow = await self.api.call("get_workflow", WorkflowView, workflow_id=holding.workflow_id)
            is_free = workflow.status == "recoverable" and workflow.lease_generation == holding.generation
            if is_free and not holding.lent:
                with suppress(Busy):
                    held = await wake_and_open(self.api, workflow, lease_seconds=seconds)
                    holding.token, holding.generation = held.lease_token, held.workflow.lease_generation
                    state.keeper = 0
                    self.store()
                    return True
            if not (holding.automatic and workflow.status == "completed"):
                state.news = (
                    f"Onward: this conversation no longer holds work {workflow.id}, which another agent or a person "
                    f"has taken up or ended (it is {workflow.status}). Do no more on it until you have told the user."
                )
        except Error as error:
            if error.code not in ("WORKFLOW_NOT_FOUND", "WORKFLOW_PRUNED"):
                raise
        self.let_go()
        return False

    async def adopt(self, workflow: WorkflowView, token: str | None, **how: bool) -> None:
        """Make this the conversation's work, in place of any other."""
        state = self.state
        if state.holding and state.holding.workflow_id != workflow.id and await self.hold():
            await self.save()
            if state.holding.automatic:
                await self.write("complete_work", summary=f"Its conversation went on with work {workflow.id}.")
            elif not state.holding.lent:
                await self.pause("Its conversation turned to other work.")
        state.holding, state.keeper = Holding(workflow.id, workflow.lease_generation, token, **how), 0
        self.store()
        if isinstance(base := workflow.metadata.get("base_commit"), str):
            state.since = commit_of(self.root, base) or state.since
        state.seen = UNSAVED
        if await saves_of(self.api, workflow.id):
            self.overlook_changes()  # until something changes here, a predecessor's save stays the latest

    async def join_lent(self) -> None:
        """Under `onward run` or `onward worker`, the conversation's work is the one that they hold for it."""
        workflow_id, token = os.environ.get("ONWARD_WORK_ID"), os.environ.get("ONWARD_LEASE_TOKEN")
        if workflow_id and token and self.state.joined != (mark := sha256(token.encode()).hexdigest()):
            with suppress(LeaseLost):
                await self.api.call("renew_work", workflow_id=workflow_id, lease_token=token, check_only=True)
                await self.adopt(
                    await self.api.call("get_workflow", WorkflowView, workflow_id=workflow_id), token, lent=True
                )
            self.state.joined = mark

    def let_go(self) -> None:
        self.state.holding, self.state.keeper = None, 0
        self.overlook_changes()

    def overlook_changes(self) -> None:
        """The checkout as it is now needs no saving, and opens no work."""
        with suppress(GitError):
            self.state.seen = digest(self.snapshot())

    def snapshot(self) -> Snapshot:
        return capture(self.root, self.state.since)

    def description(self) -> dict[str, Any]:
        """What new work is created with here."""
        return {"tags": [repository_tag(self.root)], "metadata": {"base_commit": self.state.since}}

    async def save(self, *, opening: bool = False, anyway: bool = False) -> Snapshot:
        """Save the checkout if it changed. With `opening`, a change with no work to hold it opens some."""
        state, snapshot = self.state, self.snapshot()
        if (found := digest(snapshot)) == state.seen and not anyway:
            return snapshot
        state.seen = UNSAVED
        if not await self.hold() and opening and not snapshot.is_empty:
            await self._open_automatically()
        if state.holding:
            saves = await saves_of(self.api, state.holding.workflow_id)
            is_stored = bool(saves) and saves[-1].sha256 == found
            if not is_stored and (not snapshot.is_empty or any(save.name == self.save_name for save in saves)):
                content = snapshot.encoded()
                await self.write(
                    "attach_file", name=self.save_name, content=content, description=snapshot.summary[:2000]
                )
                state.save_after = time.time() + len(content) // SAVED_BYTES_A_SECOND
        state.seen = found
        return snapshot

    async def _open_automatically(self) -> None:
        prompt, description = self.state.prompt, self.description()
        words = re.findall(r"[^\W_]{1,20}", (prompt or self.root.name).lower())[:6]
        description["tags"].append(self._checkout_tag())
        held: HeldWork = await self.api.call(
            "open_work",
            HeldWork,
            name="-".join([*words, os.urandom(3).hex()]),
            objective=prompt or "Changes made in a conversation whose request was not recorded",
            lease_seconds=long_lease(Settings.from_environment()),
            **description,
        )
        await self.adopt(held.workflow, held.lease_token, automatic=True)
        await self.close_finished(await unfinished(self.api, tag=self._checkout_tag()), superseded=True)

    async def close_finished(self, workflows: list[WorkflowView], *, superseded: bool = False) -> list[WorkflowView]:
        """Nobody finishes automatic work by hand. It is over when its checkout has moved on. Returns the rest."""
        rest = []
        for workflow in workflows:
            note = (workflow.hold and is_paused(workflow) and workflow.hold.note) or ""
            is_at_rest = self._checkout_tag() in workflow.tags and note.startswith(AT_REST)
            if is_at_rest and (superseded or note != self._resting(self.snapshot())):
                with suppress(Busy):
                    token, why = (await wake_and_open(self.api, workflow)).lease_token, "Its checkout has moved on."
                    await self.api.call("complete_work", workflow_id=workflow.id, lease_token=token, summary=why)
            else:
                rest.append(workflow)
        return rest

    def _checkout_tag(self) -> str:
        return "checkout:" + sha256(os.fsencode(f"{socket.gethostname()}:{self.root}")).hexdigest()[:16]

    def _resting(self, snapshot: Snapshot) -> str | None:
        return f"{AT_REST}{(snapshot.head or 'none')[:12]}." if snapshot.patch else None

    async def note(self, kind: str, **body: Any) -> None:
        if await self.hold():
            await self.write("add_notes", notes=[{"kind": kind, **body}])

    async def pause(self, note: str, seconds: float | None = None) -> None:
        """A pause, unlike a release, keeps the work out of the queue, so nothing resumes it unattended."""
        await self.write("pause_work", note=note, seconds=seconds)
        assert self.state.holding is not None
        self.state.holding.token, self.state.keeper = None, 0

    async def pause_at_limit(self) -> None:
        try:
            await self.save(opening=True)
        finally:
            if await self.hold():
                await self.pause("Its agent reached a usage limit.", self.resume_after and self.resume_after * 60)
        self.state.transcript = Transcript.from_now_on(self.state.transcript.path)

    async def leave(self) -> None:
        """The conversation is over, for now."""
        state = self.state
        if state.transcript.shows_limit():
            return await self.pause_at_limit()
        snapshot = await self.save(opening=state.in_turn)
        if not (state.holding and state.holding.token) or state.holding.lent or not await self.hold():
            return None
        if state.in_turn:
            return await self.pause("Its conversation ended in the middle of a turn.")
        if not state.holding.automatic:
            return await self.pause("Its conversation ended.")
        if resting := self._resting(snapshot):
            return await self.pause(resting)
        await self.write("complete_work", summary="Its conversation ended with nothing uncommitted.")
        return self.let_go()


def digest(snapshot: Snapshot) -> str:
    return sha256(snapshot.encoded()).hexdigest()
