"""A lease as its holder sees it: renewed from the channel's thread, and trusted only by the holder's own clock."""

import asyncio
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from onward.client.channel import Channel
from onward.client.waiting import AWAITING, FOREVER, Awaiting
from onward.errors import Error, InDoubt, LeaseLost

LEAVING_SECONDS = 3  # how long an interrupted program tries to release its work


class Moment(NamedTuple):
    """When a request left. The wall clock is read too, because the monotonic one stops while a machine sleeps."""

    monotonic: float
    wall: float
    epoch: int

    @classmethod
    def now(cls, channel: Channel) -> "Moment":
        return cls(time.monotonic(), time.time(), channel.epoch)

    def age(self) -> float:
        return max(time.monotonic() - self.monotonic, time.time() - self.wall)


class Lease:
    """One that is not `renewed` is another process's, lent to this one."""

    def __init__(self, channel: Channel, workflow_id: str, token: str, seconds: float, asked: Moment, *, renewed: bool):
        self.channel, self.workflow_id, self.token, self.seconds = channel, workflow_id, token, seconds
        self.ended: LeaseLost | None = None
        self.on_lost: list[Callable[[], object]] = []
        self.was_lost = self._is_ending = False
        self.effects_running = 0
        self._pace = seconds  # it is renewed three times in this long
        self._asked, self._renewed = asked, renewed
        self._timer: asyncio.TimerHandle | None = None
        self._renewing: asyncio.Task[None] | None = None
        if renewed:
            channel.leases.add(self)
            channel.soon(self._schedule)

    @property
    def is_certain(self) -> bool:
        """The server counts the lease from when our request arrived, so counting from when it left is safe."""
        asked = self._asked
        return asked.age() < self.seconds * 0.9 and asked.epoch == self.channel.epoch and self.ended is None

    async def confirm(self, waiting: Awaiting) -> None:
        """Return only when the lease is certain."""
        while not self.is_certain:
            self.require_unended()
            await self._renew(waiting)

    async def confirm_lately(self, waiting: Awaiting, since: Moment, seconds: float) -> None:
        """As `confirm`, and the server must also have heard from us within `seconds`. It last did after `since`."""
        while not (self.is_certain and since.age() < seconds):
            self.require_unended()
            since = Moment.now(self.channel)
            await self._renew(waiting)

    def speak_within(self, seconds: float) -> None:
        """Renew often enough that a live holder is never silent for so long."""
        if seconds and max(seconds, 1) < self._pace:
            self._pace = max(seconds, 1)
            self.channel.soon(self._schedule)

    def require_unended(self) -> None:
        if ended := self.ended:
            raise LeaseLost(ended.message, ended.code, ended.details)

    async def write(
        self,
        waiting: Awaiting,
        operation: str,
        arguments: dict[str, Any],
        *,
        keyed: bool = True,
        patience: float = FOREVER,
    ) -> bytes:
        """A write under the lease. It is sent even if the lease is known to be lost, so that a late result is seen."""
        arguments["workflow_id"], arguments["lease_token"] = self.workflow_id, self.token
        try:
            return await waiting.ask(self.channel, operation, arguments, keyed=keyed, patience=patience)
        except LeaseLost as error:
            if not (self._is_ending and operation == "renew_work"):  # our own last write may have overtaken it
                self.lose(error)
            raise
        except InDoubt as error:
            error.details["workflow_id"] = self.workflow_id
            raise

    async def end(
        self, waiting: Awaiting, how: str, operation: str, arguments: dict[str, Any], patience: float = FOREVER
    ) -> bytes:
        """The write that ends the lease."""
        self.require_unended()
        self._is_ending = True
        try:
            reply = await self.write(waiting, operation, arguments, patience=patience)
            self.give_up(how)
        finally:
            self._is_ending = False
        return reply

    async def release(self, waiting: Awaiting) -> None:
        try:
            await self.end(waiting, "released", "release_claim", {"reason": "interrupted"}, LEAVING_SECONDS)
        finally:
            self.give_up("released")

    def give_up(self, how: str) -> None:
        self.ended = self.ended or LeaseLost(
            f"This work was {how}, so it is no longer held. Open it again.", "LEASE_EXPIRED"
        )
        self.on_lost.clear()
        self.channel.soon(self._schedule)

    def lose(self, error: LeaseLost) -> None:
        if self.ended is None:
            self.ended, self.was_lost = error, True
        while self.on_lost and self.was_lost:
            self.on_lost.pop()()

    async def _renew(self, waiting: Awaiting) -> None:
        asked = Moment.now(self.channel)
        terms = {"lease_seconds": self.seconds, "link_epoch": asked.epoch} if self._renewed else {"check_only": True}
        await self.write(waiting, "renew_work", terms, keyed=False)
        self._asked = max(self._asked, asked)

    def _schedule(self, at_least: float = 0) -> None:
        if self._timer:
            self._timer.cancel()
        if not self._renewed or (self.ended and not self.effects_running):
            self.channel.leases.discard(self)
        elif self._renewing is None:
            # Rounded down to a common beat, so that many leases are renewed in one frame and one commit.
            beat = self._pace / 30
            due = (self._asked.monotonic // beat + 10) * beat - time.monotonic() if self.is_certain else 0
            self._timer = self.channel.loop.call_later(max(due, at_least), self.renew_now)

    def renew_now(self) -> None:
        self._renewing = self._renewing or self.channel.loop.create_task(self._keep())

    async def _keep(self) -> None:
        pause = 0.0
        try:
            await self._renew(AWAITING)
        except Error as error:
            # A replaced holder goes on asking while it is inside an effect. Each refusal tells the successor
            # that the effect may still be under way.
            pause = 0.25
            if error.code == "CLIENT_CLOSED":
                return
            if error.code in ("UNAUTHENTICATED", "FORBIDDEN", "WORKFLOW_NOT_FOUND"):
                self.lose(LeaseLost(f"The lease cannot be renewed. {error.message}", error.code))
        self._renewing = None
        self._schedule(pause)
