"""Holding work over stdio, where the process is the holder: its leases last as long as it does."""

import asyncio
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from onward import fingerprint
from onward.client import AsyncClient, connect_async
from onward.client.lease import Lease, Moment
from onward.coding import state as states
from onward.coding.checkout import commit_of, repository_tag
from onward.coding.conversation import Conversation
from onward.coding.restoring import paths_in
from onward.errors import Error, LeaseLost
from onward.git import GitError
from onward.mcp.holders import Held, Holder
from onward.settings import Settings
from onward.wire.live_state import Probe
from onward.wire.views import WorkflowView
from onward.wire.work import WORK_LEASE_SECONDS, HeldWork

PROBED_FILES = 400
WATCH_SECONDS = 0.5
POINTER_LEAD_SECONDS = 60  # how long before this process a host's first hook may have run


class ProcessHolder(Holder):
    def __init__(self, agent: str | None, root: Path | None) -> None:
        self.root, self._agent = root, agent
        self._client: AsyncClient | None = None
        self._leases: dict[str, Lease] = {}  # the latest last
        self._one_at_a_time = asyncio.Lock()

    async def client(self) -> AsyncClient:
        """Connects when first needed, so that a server that is down is a tool's error and not a failed start."""
        self._client = self._client or await connect_async(agent=self._agent, timeout=10)
        return self._client

    async def call(self, operation: str, returns: Any = Any, /, **arguments: Any) -> Any:
        return await (await self.client()).call(operation, returns, **arguments)

    def terms(self) -> dict[str, Any]:
        return {}

    def description(self) -> dict[str, Any]:
        root = self.root
        return {"tags": [repository_tag(root)], "metadata": {"base_commit": commit_of(root)}} if root else {}

    async def keep(self, work: HeldWork) -> str:
        assert work.lease_token is not None
        await self._renew_from_now_on(Held(work.workflow.id, work.lease_token), work.lease_seconds)
        return ""

    async def _renew_from_now_on(self, held: Held, seconds: int) -> None:
        self._stop_renewing(held.workflow_id)
        channel = (await self.client())._channel
        self._leases[held.workflow_id] = Lease(channel, *held, seconds, Moment(0, 0, -1), renewed=True)

    def _stop_renewing(self, workflow_id: str) -> None:
        if lease := self._leases.pop(workflow_id, None):
            lease.give_up("left")

    async def holds(self, workflow_id: str | None) -> str | None:
        if lease := self._leases.get(workflow_id or next(reversed(self._leases), "")):
            try:
                await self.call("renew_work", workflow_id=lease.workflow_id, lease_token=lease.token, check_only=True)
            except LeaseLost:
                self._stop_renewing(lease.workflow_id)
                return None
            self._leases[lease.workflow_id] = self._leases.pop(lease.workflow_id)
        return lease.workflow_id if lease else None

    async def held(self, reference: str) -> Held:
        ids = [(await self.call("find_work", WorkflowView, name=reference)).id] if reference else list(self._leases)
        ids = [each for each in ids if each in self._leases and not self._leases[each].ended] or ids[-1:]
        if len(ids) > 1:
            raise Error("Nothing was done: you hold several pieces of work. Name one in `work`.", "BAD_ARGUMENTS")
        if not (lease := self._leases.get(ids[0]) if ids else None):
            raise not_held()
        return Held(lease.workflow_id, lease.token)

    def drop(self, held: Held) -> None:
        self._stop_renewing(held.workflow_id)

    @asynccontextmanager
    async def turn(self, session_id: str | None) -> AsyncIterator[None]:
        async with self._one_at_a_time:
            yield

    async def watch(self) -> None:
        """Runs beside the tools."""

    async def close(self) -> None:
        """Whatever is still held goes back to the queue."""
        if self._client:
            await self._client.close()


class ConversationHolder(ProcessHolder):
    """Under a coding agent the work is the conversation's, whether a tool or a hook opened it.

    This process renews its lease, so that the lease outlasts a long build or an idle night, and ends with the host.
    """

    root: Path
    _conversation: Conversation

    def __init__(self, agent: str | None, root: Path, host: str, resume_after: int | None) -> None:
        super().__init__(agent, root)
        self._host, self._resume_after = host, resume_after
        self._host_pid, self._began = os.getppid(), time.time() - POINTER_LEAD_SECONDS
        self._own_key = states.key_of(host, os.urandom(16).hex())  # for a host that runs no hooks
        self._told_key: str | None = None
        self._kept: dict[str, Held] = {}  # by conversation: one host process may have several

    def _key(self) -> str:
        return self._told_key or states.pointed_to(self._host, self._host_pid, after=self._began) or self._own_key

    @asynccontextmanager
    async def turn(self, session_id: str | None) -> AsyncIterator[None]:
        if session_id:
            self._told_key = states.key_of(self._host, session_id)
        async with self._in(self._key()):
            await self._conversation.join_lent()
            yield

    @asynccontextmanager
    async def _in(self, key: str) -> AsyncIterator[Conversation]:
        async with self._one_at_a_time:
            with await asyncio.to_thread(states.lock, key):
                root = Path(states.load(key).root or self.root)  # hooks know if the agent has moved to a worktree
                conversation = self._conversation = Conversation(self, key, root, self._resume_after)
                self.root, self.save_name = conversation.root, conversation.save_name
                try:
                    yield conversation
                finally:
                    try:
                        await self._renew_for(conversation)
                    finally:
                        conversation.store()

    async def _renew_for(self, conversation: Conversation) -> None:
        state, before = conversation.state, self._kept.pop(conversation.key, None)
        if before and (lease := self._leases.get(before.workflow_id)) and lease.token == before.lease_token:
            if _held_in(state) == before and not lease.ended:
                self._kept[conversation.key], state.keeper = before, os.getpid()
                return
            self._stop_renewing(before.workflow_id)
            if state.holding and _held_in(state) == before:
                state.holding.token, state.keeper = None, 0  # the next hook finds out why, and tells the agent
        if (held := _held_in(state)) and (state.keeper == os.getpid() or not state.is_kept):
            settings = Settings.from_environment()
            seconds = min(max(WORK_LEASE_SECONDS, settings.min_lease_seconds), settings.max_lease_seconds)
            await self._renew_from_now_on(held, seconds)
            self._kept[conversation.key], state.keeper = held, os.getpid()

    async def watch(self) -> None:
        """Pick up what hooks opened or gave up, and notice a limit for which the host runs no hook."""
        while True:
            await asyncio.sleep(WATCH_SECONDS)
            for key in {self._key(), *self._kept}:
                with suppress(Error, OSError):
                    state, kept = states.load(key), self._kept.get(key)
                    if kept and state.transcript.shows_limit():
                        async with self._in(key) as conversation:
                            if conversation.state.transcript.shows_limit():  # still, now that no hook runs
                                await conversation.pause_at_limit()
                    elif self._is_behind(state, kept):
                        async with self._in(key):
                            pass

    def _is_behind(self, state: states.State, kept: Held | None) -> bool:
        if kept is None:
            return _held_in(state) is not None and not state.is_kept
        lease = self._leases.get(kept.workflow_id)
        return _held_in(state) != kept or lease is None or lease.ended is not None

    def description(self) -> dict[str, Any]:
        return self._conversation.description()

    async def keep(self, work: HeldWork) -> str:
        await self._conversation.adopt(work.workflow, work.lease_token)
        self._conversation.state.news = ""
        await self.save()
        return ""

    async def holds(self, workflow_id: str | None) -> str | None:
        holding = self._conversation.state.holding
        if holding and workflow_id in (None, holding.workflow_id) and await self._conversation.hold():
            holding.automatic = False
            return holding.workflow_id
        return None

    async def held(self, reference: str) -> Held:
        state = self._conversation.state
        wanted = (await self.call("find_work", WorkflowView, name=reference)).id if reference else None
        if await self.holds(wanted) and state.holding and state.holding.token:
            return Held(state.holding.workflow_id, state.holding.token)
        news, state.news = state.news, ""
        raise Error(f"Nothing was done. {news}", "NOT_HELD") if news else not_held()

    async def save(self) -> None:
        with suppress(GitError):  # the next hook tries again, and reports it
            await self._conversation.save()

    async def live_state(self) -> list[Probe]:
        """If the save leaves something out, no receiver could match the whole checkout: only what was saved."""
        snapshot = await self._conversation.save(anyway=True)
        if not snapshot.left_out:
            return await super().live_state()
        paths = [path for path in paths_in(self.root, snapshot.patch) if path.isprintable() and len(path) <= 1000]
        files = fingerprint.observe(self.root, [Probe("file", path) for path in paths[:PROBED_FILES]])
        return [Probe("git_commit", "HEAD", snapshot.head or "none"), *files]

    def restored(self) -> None:
        if self._conversation.state.holding is None:
            self._conversation.overlook_changes()

    def drop(self, held: Held) -> None:
        self._conversation.let_go()

    async def close(self) -> None:
        """The host is ending, or was killed. In that case nothing else will save its last edits."""
        for key in list(self._kept) or [key for key in [self._key()] if not states.load(key).is_kept]:
            with suppress(Error):
                async with self._in(key) as conversation:
                    await conversation.leave()
        await super().close()


def _held_in(state: states.State) -> Held | None:
    """The lease that needs renewing, if there is one."""
    holding = state.holding
    return Held(holding.workflow_id, holding.token) if holding and holding.token and not holding.lent else None


def not_held() -> Error:
    return Error("Nothing was done: you do not hold that work. Call open_work, or find_work to look.", "NOT_HELD")
