"""The SDK without asyncio. Each method runs the coroutine of the same name, blocking where that would wait."""

import os
from collections.abc import Callable, Coroutine, Iterator, Sequence
from functools import wraps
from types import TracebackType
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack

from onward.client.asynchronous import AsyncClient, OpenOptions, WorkOptions, open_client
from onward.client.handoffs import Acceptance, AsyncHandoff, Terms
from onward.client.records import AsyncCollections, Changes
from onward.client.steps import Exceptions
from onward.client.waiting import BLOCKING, finish, iterate
from onward.client.work import ENTERED, AsyncWork
from onward.wire.offers import HandoffView
from onward.wire.work import SETTLE_SECONDS

P = ParamSpec("P")
T = TypeVar("T")


def blocking(method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]) -> Callable[Concatenate[Any, P], T]:
    @wraps(method)
    def call(self: Any, /, *arguments: P.args, **keywords: P.kwargs) -> T:
        return finish(method(self._twin, *arguments, **keywords))

    return call


class Work:
    """Work that this process holds. Leaving its `with` block completes it, and an exception fails it."""

    def __init__(self, twin: AsyncWork) -> None:
        self._twin = twin
        self.id, self.name, self.workflow = twin.id, twin.name, twin.workflow
        self.finished, self.lease_token, self.on_lost = twin.finished, twin.lease_token, twin.on_lost
        self.aio, self.inline = twin.aio, twin  #: the same work as coroutines: see `AsyncClient.inline`

    @property
    def is_held(self) -> bool:
        return self._twin.is_held

    @property
    def unused_steps(self) -> list[str]:
        return self._twin.unused_steps

    def step(self, name: str, fn: Callable[[], T], *, type: type[T] | None = None) -> T:
        return finish(self._twin.step(name, fn, type=type))

    def effect(
        self,
        name: str,
        fn: Callable[[str], T],
        *,
        check: Callable[[str], T | None] | None = None,
        idempotent: bool = False,
        not_done: Exceptions = (),
        settle_seconds: float = SETTLE_SECONDS,
        type: type[T] | None = None,
    ) -> T:
        return finish(
            self._twin.effect(
                name,
                fn,
                check=check,
                idempotent=idempotent,
                not_done=not_done,
                settle_seconds=settle_seconds,
                type=type,
            )
        )

    step.__doc__, effect.__doc__ = AsyncWork.step.__doc__, AsyncWork.effect.__doc__

    note = blocking(AsyncWork.note)
    attach = blocking(AsyncWork.attach)
    artifacts = blocking(AsyncWork.artifacts)
    fetch = blocking(AsyncWork.fetch)
    brief = blocking(AsyncWork.brief)
    confirm = blocking(AsyncWork.confirm)
    pause = blocking(AsyncWork.pause)
    complete = blocking(AsyncWork.complete)
    fail = blocking(AsyncWork.fail)
    release = blocking(AsyncWork.release)
    preview_handoff = blocking(AsyncWork.preview_handoff)

    def hand_off(self, **terms: Unpack[Terms]) -> "Handoff":
        return Handoff(finish(self._twin.hand_off(**terms)))

    hand_off.__doc__ = AsyncWork.hand_off.__doc__

    def __enter__(self) -> Self:
        finish(self._twin.__aenter__())
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        finish(self._twin.__aexit__(kind, error, trace))


def current_work() -> Work | None:
    """The work whose `with` block this code runs in, however deep. Tasks inherit it; plain threads do not."""
    if not (entered := ENTERED.get()):
        return None
    run = entered[-1]
    with run.naming:
        work: Work = run.as_current or Work(AsyncWork(run, BLOCKING))
        run.as_current = work
    return work


class Handoff:
    """One exact revision of a workflow's handoff. `AsyncHandoff` describes each method."""

    def __init__(self, twin: AsyncHandoff) -> None:
        self._twin = twin
        self.id, self.name, self.sender, self.revision = twin.id, twin.name, twin.sender, twin.revision

    @property
    def view(self) -> HandoffView:
        return self._twin.view

    @property
    def question(self) -> str | None:
        return self._twin.question

    check = blocking(AsyncHandoff.check)
    accept = blocking(AsyncHandoff.accept)
    decline = blocking(AsyncHandoff.decline)
    ask = blocking(AsyncHandoff.ask)
    wait = blocking(AsyncHandoff.wait)

    def take(self, *, lease_seconds: int | None = None, **how: Unpack[Acceptance]) -> Work:
        return Work(finish(self._twin.take(lease_seconds=lease_seconds, **how)))

    def clarify(self, answer: str) -> "Handoff":
        return Handoff(finish(self._twin.clarify(answer)))


class Collections:
    """The collections of one scope. `AsyncCollections` describes each method."""

    def __init__(self, twin: AsyncCollections) -> None:
        self._twin = twin

    write = blocking(AsyncCollections.write)
    get = blocking(AsyncCollections.get)
    names = blocking(AsyncCollections.names)

    def scan(self, collection: str, prefix: str = "", **how: Any) -> Iterator[tuple[str, bytes]]:
        return iterate(self._twin.scan(collection, prefix, **how))

    def run(self, collection: str, first: Changes | None = None, **options: Unpack[OpenOptions]) -> Work:
        return Work(finish(self._twin.run(collection, first, **options)))


class Client:
    """A connection to Onward. Threads may share it."""

    def __init__(self, twin: AsyncClient) -> None:
        self._twin = twin
        self.aio, self.inline = twin.aio, twin  #: the same client as coroutines: see `AsyncClient.inline`

    def collections(self, scope_id: str | None = None) -> Collections:
        """Named sets of records, which outlive any one workflow and can be deleted."""
        return Collections(self._twin.collections(scope_id))

    def work(
        self,
        name: str,
        *,
        lease_seconds: int | None = None,
        wait: float = 0,
        take_over: bool = False,
        **options: Unpack[WorkOptions],
    ) -> Work:
        opening = self._twin.work(name, lease_seconds=lease_seconds, wait=wait, take_over=take_over, **options)
        return Work(finish(opening.open()))

    def take(
        self,
        *,
        tags: Sequence[str] = (),
        wait: float = 0,
        lease_seconds: int | None = None,
        scope_id: str | None = None,
    ) -> Work | None:
        work = finish(self._twin.take(tags=tags, wait=wait, lease_seconds=lease_seconds, scope_id=scope_id))
        return Work(work) if work else None

    def join(self, workflow_id: str, lease_token: str) -> Work:
        return Work(finish(self._twin.join(workflow_id, lease_token)))

    work.__doc__, take.__doc__, join.__doc__ = (
        AsyncClient.work.__doc__,
        AsyncClient.take.__doc__,
        AsyncClient.join.__doc__,
    )

    def inbox(self, *, wait: float = 0) -> list[Handoff]:
        return list(map(Handoff, finish(self._twin.inbox(wait=wait))))

    def handoff(self, name: str, revision: int | None = None) -> Handoff:
        return Handoff(finish(self._twin.handoff(name, revision)))

    inbox.__doc__, handoff.__doc__ = AsyncClient.inbox.__doc__, AsyncClient.handoff.__doc__

    create_contract = blocking(AsyncClient.create_contract)
    submit = blocking(AsyncClient.submit)
    call = blocking(AsyncClient.call)
    close = blocking(AsyncClient.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def connect(
    target: str | os.PathLike[str] | None = None,
    *,
    api_key: str | None = None,
    agent: str | None = None,
    timeout: float | None = None,
    link: bool = True,
) -> Client:
    """Connect to a server's URL, or run embedded on a SQLite file or a PostgreSQL URL.

    With no `target`: ONWARD_URL, else ONWARD_DATABASE, else the file in ONWARD_HOME. A server takes `api_key` (or
    ONWARD_API_KEY); embedded, `agent` (or ONWARD_AGENT, or the user's name) says who you are.

    Through an outage a holder keeps trying, and other calls try for a minute; `timeout` shortens both. With
    `link=False` leases are not tied to this process, and end only by time.
    """
    return Client(finish(open_client(BLOCKING, target, api_key, agent, timeout, link)))
