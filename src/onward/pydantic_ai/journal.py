"""Names an agent run's steps so that another process comes to the same names, and records them in the work."""

import itertools
import re
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from hashlib import sha256
from typing import Any
from weakref import WeakKeyDictionary

from pydantic_ai import RunContext, UserError, UserPromptPart
from pydantic_core import to_json

from onward import InDoubt, Work, current_work

BEGUN, ENDED = " begun", " ended"


class Names:
    """Numbers the uses of a name. What failed gives its number back, for whatever is tried in its place."""

    def __init__(self) -> None:
        self._taken: dict[str, object] = {}

    def take(self, name: str) -> str:
        name, mine = re.sub("[\0\ud800-\udfff]", "?", name), object()
        numbered = (f"{name} #{number}" if number > 1 else name for number in itertools.count(1))
        return next(each for each in numbered if self._taken.setdefault(each, mine) is mine)

    def free(self, name: str) -> None:
        self._taken.pop(name, None)


class Place:
    """Where agent runs start: in the work itself, or inside a step of another run, as when a tool asks an agent."""

    def __init__(self, holding: "Holding", prefix: str = "", results: dict[str, Any] | None = None) -> None:
        self.holding, self.prefix, self.results, self.runs = holding, prefix, results, Names()


class Holding:
    """What this process knows of the agent runs in one piece of work."""

    def __init__(self) -> None:
        self.top = Place(self)
        self.drawn_ids: set[str] = set()  # the run ids that the caller did not choose
        self.journals: dict[str | None, Journal] = {}
        self.unfinished: dict[str, dict[str, Any]] = {}  # results, kept for a second try in this process


HOLDINGS: WeakKeyDictionary[Work, Holding] = WeakKeyDictionary()
INSIDE: ContextVar[Place | None] = ContextVar("onward_step", default=None)


def held() -> tuple[Work, Holding]:
    work = current_work()
    assert work is not None, "Pydantic AI calls the backend only in a durable context"
    return work, HOLDINGS.get(work) or HOLDINGS.setdefault(work, Holding())


class Journal:
    """One agent run. It is known by its `run_id` if the caller chose one, and else by what it was asked.

    The order in which runs start would not do: runs that overlap start in another order when they are replayed.
    """

    def __init__(self, place: Place, name: str) -> None:
        self._place, self.name, self._steps = place, name, Names()
        self._results = place.holding.unfinished.setdefault(name, {}) if place.results is None else place.results
        self._doubt: InDoubt | None = None

    @classmethod
    async def of(cls, agent_name: str, ctx: RunContext[Any]) -> "Journal":
        work, holding = held()
        if journal := holding.journals.get(ctx.run_id):
            return journal
        inside, is_chosen = INSIDE.get(), ctx.run_id not in holding.drawn_ids
        place = inside if inside and inside.holding is holding else holding.top
        agent = f"{place.prefix}{_short(agent_name)}["
        name = place.runs.take(f"{agent}{_short(str(ctx.run_id)) if is_chosen else _asked(ctx)}]")
        if not is_chosen and name not in holding.unfinished:
            _refuse_to_start_afresh(work, place, agent, name)
        journal = holding.journals[ctx.run_id] = cls(place, name)
        await journal._mark(BEGUN)
        return journal

    async def end(self) -> None:
        await self._mark(ENDED)
        if self._place.results is None:
            self._place.holding.unfinished.pop(self.name).clear()

    def abandon(self) -> None:
        """The run raised, so asking the same again continues it, as it would in another process."""
        self._place.runs.free(self.name)

    async def _mark(self, how: str) -> None:
        if (name := self.name + how) not in self._results:
            self._results[name] = await held()[0].aio.step(name, lambda: None)

    async def record(self, what: str, body: Callable[[], Awaitable[Any]], *, is_effect: bool) -> Any:
        if self._doubt:  # a hook swallowed it, and the model must not get the chance to call that tool again
            raise self._doubt
        (work, holding), name = held(), self._steps.take(f"{self.name} {_short(what, 200)}")

        async def run(key: str = "") -> Any:
            token = INSIDE.set(Place(holding, f"{digest(name)}/", self._results))
            try:
                return await body()
            finally:
                INSIDE.reset(token)

        try:
            if name not in self._results:
                self._results[name] = await (work.aio.effect(name, run) if is_effect else work.aio.step(name, run))
        except BaseException as error:
            self._steps.free(name)
            self._doubt = error if isinstance(error, InDoubt) else self._doubt
            raise
        return self._results[name]


def _refuse_to_start_afresh(work: Work, place: Place, agent: str, name: str) -> None:
    """If a prompt holds the time, say, a resumed run would look new, and would call its tools again."""
    left = set(work.unused_steps)
    begun = {step.removesuffix(BEGUN) for step in left if step.startswith(agent) and step.endswith(BEGUN)}
    if name not in begun and (unfinished := sorted(run for run in begun if run + ENDED not in left)):
        place.runs.free(name)
        run_id = unfinished[0].removeprefix(agent).rpartition("]")[0]
        raise UserError(
            f"The run {unfinished[0]} of {work.name!r} is unfinished, and this one has another prompt, so it could "
            f"repeat that run's tool calls. Pass run_id={run_id!r} to continue that run, or any other `run_id` to "
            "start afresh. A prompt that is made in `work.step` stays the same."
        )


def _asked(ctx: RunContext[Any]) -> str:
    earlier = [part.content for message in ctx.messages for part in message.parts if isinstance(part, UserPromptPart)]
    return digest([ctx.prompt, earlier, len(ctx.messages)])


def digest(value: Any) -> str:
    return sha256(to_json(value, bytes_mode="base64")).hexdigest()[:12]


def _short(text: str, most: int = 100) -> str:
    return text if len(text) <= most else text[: most - 12] + digest(text)
