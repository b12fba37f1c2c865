"""Steps and effects: results that are recorded under a name, and what a holder does on meeting a doubt."""

import builtins
import inspect
import threading
import traceback
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import UnionType
from typing import Any, TypeVar

from msgspec.json import decode

from onward.client import values
from onward.client.channel import Channel
from onward.client.lease import Lease, Moment
from onward.client.waiting import FOREVER, Awaiting, NeverRan
from onward.errors import Error, Finished, InDoubt
from onward.wire.base import Page
from onward.wire.views import WorkflowView
from onward.wire.wording import how_to_resolve
from onward.wire.work import SETTLE_SECONDS, Intent, StepView

T = TypeVar("T")
Exceptions = type[Exception] | tuple[type[Exception], ...]


class Run:
    """One process's turn at a workflow."""

    def __init__(self, channel: Channel, workflow: WorkflowView, lease: Lease | None, checkpointed: list[str]) -> None:
        self.channel, self.workflow, self.lease = channel, workflow, lease
        self.checkpointed = set(checkpointed)
        self.recorded: dict[str, StepView] = {}  # what earlier runs did, until this one asks for it
        self.is_lent = False  # another process holds the work, and may record more at any time
        self.used: set[str] = set()
        self.unsure: set[str] = set()  # tried in this run, and perhaps recorded
        self.attached: dict[str, Path] = {}  # the files that go by their own names
        self.naming = threading.Lock()
        self.as_current: Any = None  # what `current_work` returns, so that it is always the same object


class Steps:
    """The part of `AsyncWork` that records and replays."""

    def __init__(self, run: Run, waiting: Awaiting) -> None:
        self._run, self._waiting = run, waiting
        self.workflow = run.workflow  #: as it was when opened
        self.id, self.name = run.workflow.id, run.workflow.name or run.workflow.title

    @property
    def unused_steps(self) -> list[str]:
        """The steps and effects that earlier runs left, and that this run has not come to."""
        return list(self._run.recorded)

    async def step(self, name: str, fn: Callable[[], Awaitable[T] | T], *, type: type[T] | None = None) -> T:
        """Run `fn` and record its result, or return the result that is recorded under `name`.

        A crash before the result is recorded runs `fn` again, so use `effect` for what must not happen twice.
        """
        with self._using(name):
            earlier = await self._earlier(name)
            if earlier and earlier.state == "done":
                return await self._result_of(earlier, type)  # type: ignore[no-any-return]
            if earlier:
                raise self._in_doubt(name, "An earlier run began it as an effect")
            if name in self._run.checkpointed:
                return None  # type: ignore[return-value]
            lease = self._lease(name)
            if not lease.is_certain:
                await lease.confirm(self._waiting)
            return await self._record("record_step", name, await self._waiting.run(fn), type)  # type: ignore[no-any-return]

    async def effect(
        self,
        name: str,
        fn: Callable[[str], Awaitable[T] | T],
        *,
        check: Callable[[str], Awaitable[T | None] | T | None] | None = None,
        idempotent: bool = False,
        not_done: Exceptions = (),
        settle_seconds: float = SETTLE_SECONDS,
        type: type[T] | None = None,
    ) -> T:
        """Record the intent to act, call `fn(key)`, and record its result. `key` is the same on every attempt.

        An attempt that left no result is in doubt. Then `check(key)` is asked: its result if the effect happened, or
        None if not, which is trusted only `settle_seconds` after that attempt's holder was last known alive. An
        `idempotent` effect is simply run again. With neither, this raises `InDoubt`.

        An exception from `fn` leaves the effect in doubt, unless it is one of `not_done`.
        """
        if not isinstance(not_done, (tuple, builtins.type, UnionType)):
            raise TypeError("`not_done` must be an exception class, or a tuple of them.")
        with self._using(name):
            earlier = await self._earlier(name)
            if earlier and earlier.state == "done":
                return await self._result_of(earlier, type)  # type: ignore[no-any-return]
            if earlier is None and name in self._run.checkpointed:
                return None  # type: ignore[return-value]
            lease = self._lease(name)
            may_repeat, pause = idempotent and check is None, 0.1
            while True:
                terms = {"name": name, "idempotent": may_repeat, "settle_seconds": settle_seconds}
                asked = Moment.now(lease.channel)
                intent = decode(await self._write("begin_effect", terms), type=Intent)
                if intent.state == "granted":
                    # A successor counts the settle time from our last word, so most of it must still lie ahead.
                    lease.speak_within(settle_seconds)
                    await lease.confirm_lately(self._waiting, asked, max(settle_seconds / 3, 5))
                    return await self._act(name, fn, intent, not_done, type)  # type: ignore[no-any-return]
                if intent.doubt is None:
                    return await self._result_of(await self._fetch_step(name), type)  # type: ignore[no-any-return]
                if intent.doubt.running:  # an attempt under this very lease was interrupted
                    await self._report(name, "unknown", "It was interrupted")
                    continue
                if check is None:
                    raise self._in_doubt(name, "It began and left no result, and it has no `check`")
                # How long is left was read before the check, so a "no" counts only if the check began in time.
                found, left = await self._waiting.run(check, intent.key), intent.doubt.settles_in_seconds
                if found is False:
                    raise self._in_doubt(name, "Its `check` returned False; it must return the result, or None")
                if found is not None:
                    return await self._record("finish_effect", name, found, type)  # type: ignore[no-any-return]
                if idempotent:
                    may_repeat = True
                elif left:
                    await self._waiting.sleep(min(left + 0.01, pause))
                    pause = min(pause * 2, 2)
                else:
                    await self._report(name, "not_done")

    async def _act(self, name: str, fn: Callable[[str], Any], intent: Intent, not_done: Exceptions, kind: Any) -> Any:
        lease = self._lease(name)
        with self._run.naming:
            lease.effects_running += 1
        try:
            result = await self._waiting.run(fn, intent.key)
        except Exception as error:
            if was_not_called := isinstance(error, TypeError) and _refuses_a_key(fn):
                error.add_note("It did not run. An effect's function takes one argument, the key: `lambda key: ...`")
            # That this attempt did nothing says nothing about an earlier one.
            did_nothing = (was_not_called or isinstance(error, (not_done, NeverRan))) and not intent.repeats
            await self._report(name, "not_done" if did_nothing else "unknown", describe(error))
            raise
        finally:
            with self._run.naming:
                lease.effects_running -= 1
        return await self._record("finish_effect", name, result, kind)

    async def _record(self, operation: str, name: str, value: Any, kind: Any) -> Any:
        stored, result = values.dump(name, value, kind)
        try:
            await self._write(operation, {"name": name, "result": stored}, keyed=False)
        except Error as error:
            # A person or a joined process may have got there first, while the function or the check ran.
            if error.code == "STEP_ALREADY_RECORDED":
                return await self._result_of(await self._fetch_step(name), kind)
            if error.code == "STEP_NOT_FOUND":  # resolved as not done, but we know better
                return await self._record("record_step", name, value, kind)
            raise
        return result

    async def _report(self, name: str, outcome: str, error: str | None = None) -> None:
        try:
            await self._write("finish_effect", {"name": name, "outcome": outcome, "error": error})
        except Error as refusal:
            if refusal.code not in ("EFFECT_NOT_SETTLED", "STEP_NOT_FOUND", "STEP_ALREADY_RECORDED"):
                raise  # in those cases the doubt has moved on, and the next look will show how

    def _lease(self, name: str | None = None) -> Lease:
        lease = self._run.lease
        if lease is None:
            barred = f"{name!r} cannot run in it" if name else "it only replays its results"
            message = f"{self.name!r} is complete, so {barred}. Use a new name for new work."
            raise Finished(message, "WORKFLOW_ALREADY_COMPLETED")
        lease.require_unended()
        return lease

    def _write(self, operation: str, arguments: dict[str, Any], *, keyed: bool = True) -> Awaitable[bytes]:
        return (self._run.lease or self._lease()).write(self._waiting, operation, arguments, keyed=keyed)

    async def _read(self, operation: str, arguments: dict[str, Any], *, large: bool = False) -> bytes:
        arguments["workflow_id"] = self.id
        return await self._waiting.ask(
            self._run.channel, operation, arguments, keyed=False, patience=FOREVER, large=large
        )

    async def _load_steps(self) -> None:
        page: Page[StepView] = Page([], None, has_more=True)
        while page.has_more:
            reply = await self._read("list_steps", {"limit": 1000, "results": True, "cursor": page.next_cursor})
            page = decode(reply, type=Page[StepView])
            self._run.recorded |= {step.name: step for step in page.items}

    @contextmanager
    def _using(self, name: str) -> Iterator[None]:
        """Take a name for this run. If its step raises, the name is free for another try."""
        run = self._run
        if not (isinstance(name, str) and 0 < len(name) <= 500 and name == storable(name)):
            raise Error(
                f"A step's name must be text of 1 to 500 characters, without NUL: {name!a:.80}", "INVALID_STEP_NAME"
            )
        with run.naming:
            if name in run.used:
                raise Error(
                    f"{name!r} was already used in this run. Give each step a name of its own.", "DUPLICATE_STEP_NAME"
                )
            run.used.add(name)
        try:
            yield
        except BaseException:
            run.unsure.add(name)
            run.used.discard(name)
            raise

    async def _earlier(self, name: str) -> StepView | None:
        run = self._run
        if not (run.is_lent or name in run.unsure):
            return run.recorded.pop(name, None)
        try:
            return await self._fetch_step(name)
        except Error as error:
            if error.code != "STEP_NOT_FOUND":
                raise
            return None

    async def _fetch_step(self, name: str, *, large: bool = False) -> StepView:
        return decode(await self._read("get_step", {"name": name}, large=large), type=StepView)

    async def _result_of(self, step: StepView, kind: Any) -> Any:
        if not step.has_result:
            step = await self._fetch_step(step.name, large=True)
        return values.load(step.name, step.result, kind)

    def _in_doubt(self, name: str, why: str) -> InDoubt:
        message = f"{name!r} may or may not have happened. {why}. Find out, then {how_to_resolve(self.id, name)}"
        return InDoubt(message, "EFFECT_IN_DOUBT", {"workflow_id": self.id, "name": name})


def describe(error: BaseException) -> str:
    return storable("".join(line for each in leaves(error) for line in traceback.format_exception_only(each)).strip())


def leaves(error: BaseException) -> list[BaseException]:
    """A task group wraps what its tasks raised, and says nothing of it."""
    if isinstance(error, BaseExceptionGroup):
        return [leaf for each in error.exceptions for leaf in leaves(each)]
    return [error]


def _refuses_a_key(fn: Callable[..., Any]) -> bool:
    try:
        inspect.signature(fn, follow_wrapped=False).bind("key")
    except (TypeError, ValueError) as error:
        return callable(fn) and isinstance(error, TypeError)
    return False


def storable(text: str) -> str:
    """Any text as the API will take it: no NUL, no lone surrogate, and not too long."""
    text = text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")
    return text if len(text) <= 2000 else text[:1994] + " [cut]"
