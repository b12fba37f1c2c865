"""What the tools need from a transport: a way to call operations, and somewhere to keep a lease between calls."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, NamedTuple

from onward import fingerprint
from onward.wire.live_state import Probe
from onward.wire.work import HeldWork


class Held(NamedTuple):
    workflow_id: str
    lease_token: str


class Holder(ABC):
    root: Path | None = None  # the checkout in which the agent works, where that is known
    save_name = ""  # under which this holder saves that checkout

    @abstractmethod
    async def call(self, operation: str, returns: Any = Any, /, **arguments: Any) -> Any: ...

    @abstractmethod
    def terms(self) -> dict[str, Any]:
        """The arguments with which to ask for a lease."""

    @abstractmethod
    async def keep(self, work: HeldWork) -> str:
        """Keep a lease that was just granted. Returns what the agent must know about it."""

    @abstractmethod
    async def held(self, reference: str) -> Held:
        """The work that a call is about."""

    async def holds(self, workflow_id: str | None) -> str | None:
        """The id of that work, or of the latest, if it is held here with no handle needed."""
        return None

    def description(self) -> dict[str, Any]:
        """What new work is created with."""
        return {}

    async def save(self) -> None:
        """Save the checkout, where that is this holder's job."""
        return

    async def live_state(self) -> list[Probe]:
        """What the receiver of a handoff should find."""
        return fingerprint.take(self.root, git=True) if self.root else []

    def restored(self) -> None:
        """The checkout has changed, but not by the agent's edits."""
        return

    def drop(self, held: Held) -> None:
        """The lease has ended."""
        return

    @asynccontextmanager
    async def turn(self, session_id: str | None) -> AsyncIterator[None]:
        """Surrounds each tool call."""
        yield
