"""Scopes, the tenancy of both protocols. A limited key sees its scopes and their descendants, and nothing else."""

from onward.errors import Refusal
from onward.rules.ledger import Key, Ledger, Row


class Ancestry(Row):
    """`scope_id` is `ancestor_id` or lies below it. Lists filter on these rows."""

    ancestor_id: str
    scope_id: str

    def key(self) -> Key:
        return (self.ancestor_id, self.scope_id)


class Scope(Row):
    id: str
    title: str
    summary: str
    ancestor_ids: tuple[str, ...] = ()  # the parent first

    def key(self) -> Key:
        return (self.id,)

    def derived(self) -> tuple[Row, ...]:
        return tuple(Ancestry(ancestor_id, self.id) for ancestor_id in (self.id, *self.ancestor_ids))


class Fact(Row):
    """A named value that belongs to the whole database, such as which scope is the default."""

    name: str
    value: str

    def key(self) -> Key:
        return (self.name,)


DEFAULT_SCOPE = (Fact, ("default_scope",))


def new_scope_id(ledger: Ledger) -> str:
    return "scp_" + ledger.batch.random_bytes(13).hex()


def ensure_default_scope(ledger: Ledger) -> str:
    if fact := ledger.get(Fact, "default_scope"):
        return fact.value
    scope = ledger.put(Scope(new_scope_id(ledger), "Default", "Work that names no other scope"))
    return ledger.put(Fact("default_scope", scope.id)).value


def can_see(ledger: Ledger, scope_id: str) -> bool:
    allowed = ledger.caller.scope_ids
    if not allowed or scope_id in allowed:
        return True
    scope = ledger.get(Scope, scope_id)
    return scope is not None and any(ancestor_id in allowed for ancestor_id in scope.ancestor_ids)


def chosen_scope(ledger: Ledger, scope_id: str | None) -> str:
    """The scope named, else the default one, else (for a key that cannot see the default) the key's first."""
    if scope_id is None:
        default = ensure_default_scope(ledger)
        return default if can_see(ledger, default) else ledger.caller.scope_ids[0]
    if ledger.get(Scope, scope_id) is None or not can_see(ledger, scope_id):
        raise Refusal("SCOPE_NOT_FOUND", "No scope that this key may see has that id. Check it.", scope_id=scope_id)
    return scope_id
