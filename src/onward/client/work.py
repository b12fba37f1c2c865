"""Held work: its notes and files, and the ways in which holding it ends. Its steps and effects are in `steps`."""

import mimetypes
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from datetime import datetime, timedelta
from hashlib import sha256
from pathlib import Path
from types import TracebackType
from typing import Any, Self, Unpack

from msgspec.json import decode

from onward.client.handoffs import AsyncHandoff, Checks, Terms, offer_of, reports_of
from onward.client.steps import Run, Steps, describe, leaves, storable
from onward.client.waiting import AWAITING, BLOCKING
from onward.errors import Error, InDoubt
from onward.wire.base import Page
from onward.wire.offers import HandoffView
from onward.wire.views import ArtifactView
from onward.wire.work import MAX_FILE_BYTES, Brief

ENTERED: ContextVar[tuple[Run, ...]] = ContextVar("onward_work", default=())


class AsyncWork(Steps):
    """Work that this process holds. Leaving its `async with` block completes it, and an exception fails it."""

    @property
    def aio(self) -> "AsyncWork":
        """The same work, for use on an event loop."""
        return AsyncWork(self._run, AWAITING)

    @property
    def inline(self) -> "AsyncWork":
        """The same work, with coroutines that block: see `AsyncClient.inline`."""
        return AsyncWork(self._run, BLOCKING)

    @property
    def lease_token(self) -> str | None:
        """For `client.join` in another process. It is a secret."""
        return self._run.lease.token if self._run.lease else None

    @property
    def finished(self) -> bool:
        """The work was complete when it was opened, so it only replays."""
        return self._run.lease is None

    @property
    def is_held(self) -> bool:
        """False once the work is known to be lost, or was given up."""
        return self._run.lease is not None and self._run.lease.ended is None

    def on_lost(self, callback: Callable[[], object]) -> None:
        """Call this, from any thread, when the lease turns out to be lost. It must not block."""
        if lease := self._run.lease:
            lease.on_lost.append(callback)
            if lease.ended:
                lease.lose(lease.ended)

    async def note(
        self,
        remark: str | None = None,
        *,
        decision: str | None = None,
        dead_end: str | None = None,
        reason: str | None = None,
        plan: Sequence[str] | None = None,
        next_action: str | None = None,
    ) -> None:
        """Tell a successor something. Earlier notes stay. `reason` goes with the decision or the dead end."""
        if self.finished:
            return
        said = {"remark": remark, "decision": decision, "dead_end": dead_end, "next_action": next_action}
        notes: list[dict[str, Any]] = [
            {"kind": kind, "text": text, "reason": reason if kind in ("decision", "dead_end") else None}
            for kind, text in said.items()
            if text is not None
        ]
        notes += [] if plan is None else [{"kind": "plan", "steps": plan}]
        if not notes or (reason and decision is None and dead_end is None):
            raise Error(
                "A note needs a remark, decision, dead end, plan or next action; `reason` goes with a decision."
            )
        await self._write("add_notes", {"notes": notes})

    async def attach(
        self, path: str | os.PathLike[str], *, name: str | None = None, description: str | None = None
    ) -> ArtifactView:
        """Store a file of up to 32 MiB as a verified artifact, under its own name unless given another."""
        source = Path(path)
        if not name and (first := self._run.attached.setdefault(source.name, source.resolve())) != source.resolve():
            raise Error(f"{source} would replace {first}, which is attached as {source.name!r}. Give it a `name`.")
        name = name or source.name
        if self.finished:
            return await self._artifact(name)

        def read() -> bytes:
            with source.open("rb") as file:
                return file.read(MAX_FILE_BYTES + 1)

        content = await self._waiting.off_loop(read)
        if len(content) > MAX_FILE_BYTES:
            raise Error(f"{source} is over 32 MiB. Keep it elsewhere and register its URL.", "REQUEST_TOO_LARGE")
        file = {
            "name": name,
            "content": content,
            "content_type": mimetypes.guess_type(name)[0],
            "description": description,
        }
        return decode(await self._write("attach_file", file), type=ArtifactView)

    async def artifacts(self) -> list[ArtifactView]:
        return decode(await self._read("list_artifacts", {}), type=Page[ArtifactView]).items

    async def fetch(self, name: str) -> bytes:
        """The bytes of the file that was last attached under `name`, checked against its digest."""
        digest = (await self._artifact(name)).sha256
        content = await self._read("get_file", {"sha256": digest}, large=True)
        if sha256(content).hexdigest() != digest:
            raise Error(f"The stored file {name!r} is damaged. Run `onward verify`.", "ARTIFACT_VERIFICATION_FAILED")
        return content

    async def brief(self, max_characters: int = 10_000) -> str:
        """The work so far as Markdown, for a model or a person."""
        return decode(await self._read("get_brief", {"max_characters": max_characters}), type=Brief).markdown

    async def confirm(self) -> None:
        """Raise `LeaseLost` unless the lease is still good. Call it before acting outside a step or an effect."""
        await self._lease().confirm(self._waiting)

    async def pause(self, until: datetime | timedelta | None = None, *, note: str | None = None) -> None:
        """Free the work until then, or until someone wakes it. Leave the block next: nothing more can run in it."""
        when: dict[str, Any] = {}
        if isinstance(until, datetime):
            when = {"until": until.astimezone()}
        elif isinstance(until, timedelta):
            when = {"seconds": max(0, until.total_seconds())}
        elif until is not None:
            raise Error("`until` must be a datetime or a timedelta, because a number could mean either.")
        await self._end("paused", "pause_work", {**when, "note": note})

    async def hand_off(self, **terms: Unpack[Terms]) -> AsyncHandoff:
        """Offer the work to another agent, with the record as evidence, and give up the lease. Leave the block next."""
        from onward.client.asynchronous import AsyncClient  # which imports this module

        reply = await self._end("handed off", "hand_off_work", await offer_of(self._waiting, terms))
        return AsyncHandoff(AsyncClient(self._run.channel, self._waiting), decode(reply, type=HandoffView))

    async def preview_handoff(self, **terms: Unpack[Terms]) -> HandoffView:
        """What `hand_off` would offer. Nothing is written, so the ids in it are not the real ones."""
        reply = await self._write("preview_handoff", await offer_of(self._waiting, terms), keyed=False)
        return decode(reply, type=HandoffView)

    async def complete(self, summary: str | None = None, *, checks: Checks | None = None) -> None:
        """`checks`, such as {"tests": "passed"}, go into the outcome of a handoff."""
        if self.finished:
            return
        try:
            await self._end("completed", "complete_work", {"summary": summary, "checks": reports_of(checks)})
        except Error as error:
            for unmet in error.details.get("unmet_requirements", ()):
                if "effects" in unmet:
                    raise self._in_doubt(
                        unmet["effects"][0], "The work cannot complete until that is settled"
                    ) from None
            raise

    async def fail(self, reason: str | BaseException, *, checks: Checks | None = None) -> None:
        reason = describe(reason) if isinstance(reason, BaseException) else storable(reason) or "No reason was given"
        await self._end("failed", "fail_workflow", {"reason": reason, "checks": reports_of(checks)})

    async def release(self) -> None:
        """Return the work to the queue, spending none of its recovery budget."""
        if not self.finished:
            await self._lease().release(self._waiting)

    async def __aenter__(self) -> Self:
        ENTERED.set((*ENTERED.get(), self._run))
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        ENTERED.set(tuple(run for run in ENTERED.get() if run is not self._run))
        lease = self._run.lease
        if lease is None or self._run.is_lent:
            return
        try:
            if error is None:
                if lease.was_lost:
                    lease.require_unended()
                if lease.ended is None:
                    await self.complete()
            else:
                await self._leave(error)
        except BaseException as second:
            await self._leave(second)
            raise
        finally:
            lease.give_up("left")

    async def _leave(self, error: BaseException) -> None:
        """Record why the block was left. The caller must see its own error, so any of ours is dropped."""
        if not self.is_held:
            return
        with suppress(Error):
            if any(isinstance(each, InDoubt) and each.details.get("workflow_id") == self.id for each in leaves(error)):
                await self._end("put on hold", "pause_work", {"reason": "in_doubt"})
            elif isinstance(error, Exception) or (isinstance(error, SystemExit) and error.code):
                await self.fail(error)
            else:
                await self.release()

    async def _end(self, how: str, operation: str, arguments: dict[str, Any]) -> bytes:
        return await self._lease().end(self._waiting, how, operation, arguments)

    async def _artifact(self, name: str) -> ArtifactView:
        for artifact in reversed(await self.artifacts()):
            if artifact.name == name:
                return artifact
        raise Error(f"No file is attached as {name!r}. See `work.artifacts()`.", "ARTIFACT_NOT_FOUND")
