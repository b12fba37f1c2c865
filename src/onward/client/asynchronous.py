"""The client: opens, takes and submits work."""

import os
from collections.abc import Callable, Coroutine, Generator, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from typing import Any, Generic, Self, TypedDict, TypeVar, Unpack

from msgspec.json import decode

from onward.client import handoffs
from onward.client.channel import Channel, Transport
from onward.client.handoffs import AsyncHandoff, Texts
from onward.client.lease import Lease, Moment
from onward.client.records import AsyncCollections
from onward.client.steps import Run
from onward.client.values import require_known
from onward.client.waiting import AWAITING, BLOCKING, PATIENCE_SECONDS, Awaiting, polls
from onward.client.work import AsyncWork
from onward.errors import Busy, Error, LeaseLost
from onward.settings import server_url
from onward.wire.offers import HandoffView
from onward.wire.recovery import FailurePolicy, Priority
from onward.wire.views import CheckpointView, WorkflowView
from onward.wire.work import HeldWork, TakenWork

Entered = TypeVar("Entered", bound=AbstractAsyncContextManager[Any])

LENT_LEASE_SECONDS = 1


class WorkOptions(TypedDict, total=False):
    """What new work is created with. For work that exists, only `progress_timeout` applies."""

    objective: str
    title: str
    tags: Sequence[str]
    priority: Priority
    metadata: dict[str, Any]
    max_recoveries: int
    failure_policy: FailurePolicy
    heartbeat_timeout_seconds: int
    progress_timeout: float  # seconds without progress after which the work is listed as stalled
    scope_id: str
    contract_id: str  # from `create_contract`; its criteria and exclusions appear in the brief


class OpenOptions(WorkOptions, total=False):
    """Everything that `client.work` takes."""

    lease_seconds: int | None
    wait: float
    take_over: bool


class Opening(Generic[Entered]):
    """May be awaited, or entered with `async with`."""

    def __init__(self, opening: Callable[[], Coroutine[Any, Any, Entered]]) -> None:
        self.open = opening

    def __await__(self) -> Generator[Any, None, Entered]:
        return self.open().__await__()

    async def __aenter__(self) -> Entered:
        self._opened = await self.open()
        await self._opened.__aenter__()
        return self._opened

    async def __aexit__(self, *how: Any) -> None:
        await self._opened.__aexit__(*how)


class AsyncClient:
    def __init__(self, channel: Channel, waiting: Awaiting) -> None:
        self._channel, self._waiting = channel, waiting

    @property
    def aio(self) -> "AsyncClient":
        """The same client, for use on an event loop."""
        return AsyncClient(self._channel, AWAITING)

    @property
    def inline(self) -> "AsyncClient":
        """The same client, with coroutines that block and never suspend, so that `finish` runs them with no loop.

        With this and `aio`, a library writes its logic once for both kinds of caller.
        """
        return AsyncClient(self._channel, BLOCKING)

    def collections(self, scope_id: str | None = None) -> AsyncCollections:
        """Named sets of records, which outlive any one workflow and can be deleted."""
        return AsyncCollections(self, scope_id)

    def work(
        self,
        name: str,
        *,
        lease_seconds: int | None = None,
        wait: float = 0,
        take_over: bool = False,
        **options: Unpack[WorkOptions],
    ) -> Opening[AsyncWork]:
        """Start the work of this name, or take it over if its last holder is gone.

        A live holder or a hold raises `Busy`, after `wait` seconds. `take_over` fences a live holder out instead.
        """
        return self._open("open_work", name, {}, lease_seconds=lease_seconds, wait=wait, take_over=take_over, **options)

    def _open(
        self,
        operation: str,
        name: str,
        more: dict[str, Any],
        /,
        *,
        lease_seconds: int | None = None,
        wait: float = 0,
        take_over: bool = False,
        **options: Unpack[WorkOptions],
    ) -> Opening[AsyncWork]:
        arguments = _arguments(options, name=name, lease_seconds=lease_seconds, take_over=take_over, **more)

        async def opening() -> AsyncWork:
            for poll in polls(wait):
                try:
                    if work := await self._hold(
                        operation, arguments | poll, lambda reply: decode(reply, type=HeldWork)
                    ):
                        return work
                    refusal: Error = LeaseLost(
                        f"{name!r} was lost as soon as it was opened. Open it again.", "LEASE_EXPIRED"
                    )
                except Busy as busy:
                    refusal = busy
            raise refusal

        return Opening(opening)

    async def take(
        self,
        *,
        tags: Sequence[str] = (),
        wait: float = 0,
        lease_seconds: int | None = None,
        scope_id: str | None = None,
    ) -> AsyncWork | None:
        """Claim the best waiting work that has all these tags, by priority and then age. None after `wait` seconds."""
        arguments = _arguments({}, tags=tags, lease_seconds=lease_seconds, scope_id=scope_id)
        for poll in polls(wait):
            if work := await self._hold(
                "take_work", arguments | poll, lambda reply: decode(reply, type=TakenWork).work
            ):
                return work
        return None

    async def submit(self, name: str, **options: Unpack[WorkOptions]) -> WorkflowView:
        """Queue fresh work for whoever takes it. A name that exists is returned as it is."""
        reply = await self._waiting.ask(self._channel, "submit_work", _arguments(options, name=name))
        return decode(reply, type=WorkflowView)

    async def inbox(self, *, wait: float = 0) -> list[AsyncHandoff]:
        """Offers to you or to anyone, then your own offers that have a `question`. Empty after `wait` seconds."""
        return await handoffs.inbox(self, wait)

    async def handoff(self, name: str, revision: int | None = None) -> AsyncHandoff:
        """The handoff of the work that has this name or id: that revision, or the newest."""
        workflow = await self.call("find_work", WorkflowView, name=name)
        return AsyncHandoff(
            self, await self.call("get_handoff", HandoffView, workflow_id=workflow.id, revision=revision)
        )

    async def create_contract(
        self, contract_id: str, *, objective: str, done_when: Texts, exclusions: Texts = (), scope_id: str | None = None
    ) -> str:
        """Record what some work is, and when it is done. Returns `contract_id`, for new work in the scope to cite."""
        lists = {"in_scope": objective, "completion_criteria": done_when, "exclusions": exclusions}
        return await handoffs.create_contract(self, contract_id, objective, scope_id, **lists)

    async def join(self, workflow_id: str, lease_token: str) -> AsyncWork:
        """Record steps in work that another process holds and renews. Leaving its block ends nothing."""
        workflow, checkpointed = await self.call("get_workflow", WorkflowView, workflow_id=workflow_id), []
        if version := workflow.current_checkpoint_version:
            checkpoint = await self.call("get_checkpoint", CheckpointView, workflow_id=workflow_id, version=version)
            checkpointed = checkpoint.completed_steps
        lease = Lease(self._channel, workflow_id, lease_token, LENT_LEASE_SECONDS, Moment(0, 0, -1), renewed=False)
        run = Run(self._channel, workflow, lease, checkpointed)
        run.is_lent = True
        return AsyncWork(run, self._waiting)

    async def call(self, operation: str, returns: Any = Any, /, **arguments: Any) -> Any:
        """Run any operation of the API by its name, and return its reply as `returns`: plain JSON values by default."""
        reply = await self._waiting.ask(self._channel, operation, arguments, large=returns is bytes)
        return reply if returns is bytes else decode(reply, type=returns)

    async def close(self) -> None:
        """Release any work that is still held, and disconnect."""
        try:
            with suppress(Error):  # what cannot be released is freed when the link closes
                for lease in list(self._channel.leases):
                    with suppress(LeaseLost):
                        await lease.release(self._waiting)
        finally:
            await self._waiting.future(self._channel.close())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _hold(
        self, operation: str, arguments: dict[str, Any], held_in: Callable[[bytes], HeldWork | None]
    ) -> AsyncWork | None:
        """Run an operation that may grant a lease, and start keeping that lease."""
        asked, patience = Moment.now(self._channel), PATIENCE_SECONDS + arguments.get("wait_seconds", 0)
        held = held_in(await self._waiting.ask(self._channel, operation, arguments, patience=patience))
        if held is None:
            return None
        lease = None
        if held.lease_token:
            lease = Lease(self._channel, held.workflow.id, held.lease_token, held.lease_seconds, asked, renewed=True)
        run = Run(self._channel, held.workflow, lease, held.checkpointed_steps)
        work = AsyncWork(run, self._waiting)
        try:
            if held.workflow.step_count or held.doubts:
                await work._load_steps()
            if lease:
                await lease.confirm(self._waiting)  # the grant may be a replay, from before a link broke
        except LeaseLost:
            return None
        except BaseException as error:
            await work.__aexit__(None, error, None)
            raise
        return work


def connect_async(
    target: str | os.PathLike[str] | None = None,
    *,
    api_key: str | None = None,
    agent: str | None = None,
    timeout: float | None = None,
    link: bool = True,
) -> Opening[AsyncClient]:
    """As `connect`, for asyncio. Use it with `async with`."""
    return Opening(lambda: open_client(AWAITING, target, api_key, agent, timeout, link))


async def open_client(
    waiting: Awaiting,
    target: str | os.PathLike[str] | None,
    api_key: str | None,
    agent: str | None,
    timeout: float | None,
    link: bool,
) -> AsyncClient:
    place = os.fspath(target) if target else server_url()
    agent = agent or os.environ.get("ONWARD_AGENT")
    transport: Transport
    if is_remote := place.startswith(("http://", "https://")):
        from onward.client.remote import Remote

        transport = Remote(place, (api_key or os.environ.get("ONWARD_API_KEY", "")).strip(), agent, link=link)
    elif place and not target:
        raise Error("ONWARD_URL must start with http:// or https://. For a database, set ONWARD_DATABASE.")
    else:
        from onward.client.embedded import Embedded

        transport = Embedded(place or None, api_key, agent, link=link)
    channel = Channel(transport, timeout)
    try:
        await waiting.future(channel.opened)
        if is_remote:  # a wrong URL or key should fail here, and at once
            await waiting.ask(channel, "who_am_i", {}, keyed=False, patience=0)
    except BaseException:
        channel.close()
        raise
    return AsyncClient(channel, waiting)


def _arguments(options: WorkOptions, **more: Any) -> dict[str, Any]:
    require_known(options, WorkOptions)
    arguments = {**options, **more}
    arguments["progress_timeout_seconds"] = arguments.pop("progress_timeout", None)
    return {name: value for name, value in arguments.items() if value is not None}
