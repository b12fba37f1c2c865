"""What a rule reads and writes: rows in memory, which the committer loads before and stores after.

A rule that asks for a row that is not loaded is stopped by `Missing`, its changes are dropped, and it runs again
once the row is there. So a rule may run several times, and must change nothing except through its ledger.
"""

from base64 import urlsafe_b64encode
from collections.abc import Callable, Iterable
from hmac import digest
from typing import Any, ClassVar, NamedTuple, TypeVar

from msgspec import Struct

from onward.settings import Settings

Key = tuple[Any, ...]


class Row(Struct, omit_defaults=True):
    """One stored record. Lists and structs inside a row are shared between its copies: replace them, never alter."""

    # A locked row is read under a lock, which also guards the rows that belong to it.
    locked: ClassVar[bool] = False

    def key(self) -> Key:
        raise NotImplementedError

    def columns(self) -> tuple[Any, ...]:
        """For a row stored as one document: its key, then the values that queries filter and sort on."""
        return self.key()

    def derived(self) -> tuple["Row", ...]:
        """Rows that follow from this one. They are written and removed with it, so no rule can forget them."""
        return ()

    def counts(self) -> tuple[tuple[str, str, int], ...]:
        """What this row adds to the counters, as (scope, name, amount)."""
        return ()


R = TypeVar("R", bound=Row)
Slot = tuple[type[Row], Key]


class Caller(Struct, frozen=True):
    agent_id: str
    is_admin: bool = False
    read_only: bool = False
    scope_ids: tuple[str, ...] = ()  # none means every scope
    authenticated: bool = True
    key_hash: str = ""  # of the key that it came with, if any


class Origin(Struct, frozen=True):
    """Where a command came from. `link` names the connection or process whose end ends the caller's leases."""

    caller: Caller
    request_id: str | None = None
    link: str | None = None
    lease_token: str | None = None  # for a lease granted now, if the surface has chosen the token


class Outage(NamedTuple):
    began: int
    ended: int


class Measure(NamedTuple):
    """A figure for the metrics that no event carries."""

    name: str
    value: float


class Missing(Exception):
    def __init__(self, slots: Iterable[Slot] = (), prefixes: Iterable[Slot] = ()) -> None:
        self.slots, self.prefixes = slots, prefixes


class Gone(LookupError):
    """Under a lock, this is damage. A read holds no lock, so a prune may have come between two of its queries."""


class Batch:
    """The rows that a batch of commands shares, and what those commands have done to them so far."""

    def __init__(self, settings: Settings, random_bytes: Callable[[int], bytes], *, embedded: bool) -> None:
        self.settings, self.random_bytes, self.embedded = settings, random_bytes, embedded
        self.now = 0
        self.outages: tuple[Outage, ...] = ()
        self.stalled_at = 0  # when this process was last kept from the database
        self.stored: dict[Slot, Row | None] = {}  # as the database has them; None is known to be absent
        self.prefixes: dict[Slot, list[Slot]] = {}
        self.contended: set[Slot] = set()  # locked by another server
        self.changed: dict[Slot, Row | None] = {}
        self.appended: list[Row] = []
        self.notices: list[object] = []
        self.wakes = False


class Ledger:
    """One command's view of its batch. Its changes stay private until `keep`."""

    __slots__ = ("_appended", "_changed", "_notices", "batch", "caller", "now", "origin", "seal", "sealed", "settings")

    def __init__(self, batch: Batch, origin: Origin) -> None:
        self.batch, self.origin, self.caller = batch, origin, origin.caller
        self.now, self.settings = batch.now, batch.settings
        self.seal: bytes | None = None
        self.sealed: tuple[bytes, str] | None = None
        self._changed: dict[Slot, Row | None] = {}
        self._appended: list[Row] = []
        self._notices: list[object] = []

    def get(self, kind: type[R], *key: Any) -> R | None:
        """The row, to be read only."""
        slot = (kind, key)
        for rows in (self._changed, self.batch.changed, self.batch.stored):
            if slot in rows:
                return rows[slot]  # type: ignore[return-value]
        raise Missing([slot])

    def require(self, kind: type[R], *key: Any) -> R:
        row = self.get(kind, *key)
        if row is None:
            raise Gone(f"{kind.__name__} {key} is referred to but not stored")
        return row

    def want(self, slots: Iterable[Slot] = (), prefixes: Iterable[Slot] = ()) -> None:
        """Have many rows loaded in one round, where `get` would take a round for each."""
        stored, changed = self.batch.stored, self.batch.changed
        slots = [slot for slot in slots if slot not in stored and slot not in changed and slot not in self._changed]
        prefixes = [prefix for prefix in prefixes if prefix not in self.batch.prefixes]
        if slots or prefixes:
            raise Missing(slots, prefixes)

    def assume_absent(self, kind: type[Row], *key: Any) -> None:
        """For a key that was just drawn at random."""
        self.batch.stored.setdefault((kind, key), None)

    def under(self, kind: type[R], *prefix: Any) -> list[R]:
        """Every row whose key starts with `prefix`, in no order."""
        self.want(prefixes=[(kind, prefix)])
        slots = dict.fromkeys(self.batch.prefixes[kind, prefix])
        for slot in (*self.batch.changed, *self._changed):
            if slot[0] is kind and slot[1][: len(prefix)] == prefix:
                slots[slot] = None
        return [row for _, key in slots if (row := self.get(kind, *key)) is not None]

    def edit(self, row: R) -> R:
        """This command's own copy of a row that it has just read, to be changed in place."""
        slot = (type(row), row.key())
        if self._changed.get(slot) is not row:
            row = self._changed[slot] = row.__copy__()  # type: ignore[attr-defined]
        return row

    def put(self, row: R) -> R:
        """Store a row in place of the one read under its key. If none was read, the key must be free."""
        self._changed[type(row), row.key()] = row
        return row

    def remove(self, row: Row) -> None:
        self._changed[type(row), row.key()] = None

    def append(self, row: Row) -> None:
        """Store a row that no rule reads back within the batch."""
        self._appended.append(row)

    def announce(self, notice: object) -> None:
        """Tell the metrics something, if and when this command commits."""
        self._notices.append(notice)

    def wake(self) -> None:
        """After the commit, have waiting requests look again."""
        self.batch.wakes = True

    def keep(self) -> None:
        """Commit what was done so far, even if the rule goes on to refuse. Rows must be `edit`ed anew after this."""
        batch = self.batch
        batch.changed.update(self._changed)
        batch.appended += self._appended
        batch.notices += self._notices
        self.discard()

    def discard(self) -> None:
        self._changed, self._appended, self._notices = {}, [], []

    def new_id(self) -> str:
        digits = self.batch.random_bytes(16).hex()
        return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-a{digits[17:20]}-{digits[20:]}"

    def new_secret(self, prefix: str) -> str:
        """A key or a token. Under a seal it is derived, so that a replay can make it again without storing it."""
        nonce = self.batch.random_bytes(32)
        secret = derive_secret(self.seal or b"", nonce)
        self.sealed = (nonce, secret)
        return prefix + secret


def derive_secret(seal: bytes, nonce: bytes) -> str:
    return urlsafe_b64encode(digest(seal, nonce, "sha256")).rstrip(b"=").decode()
