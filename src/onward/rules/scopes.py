"""Scopes, the tenancy of both protocols. A limited key sees its scopes and their descendants, and nothing else."""

from typing import Any

from onward.errors import Refusal
from onward.rules.ledger import Key, Ledger, Row


class Ancestry(Row):
    """`scope_id` is `ancestor_id` or lies below it. Lists filter on these rows."""

    ancestor_id: str
    scope_id: str

    def key(self) -> Key:
        return (self.ancestor_id, self.scope_id)


class ScopeReference(Row):
    scope_id: str
    place: int
    kind: str
    value: str

    def key(self) -> Key:
        return (self.scope_id, self.place)


class Scope(Row):
    id: str
    title: str
    summary: str
    ancestor_ids: tuple[str, ...] = ()  # the parent first
    context_references: tuple[str, ...] = ()
    external_references: tuple[tuple[str, str], ...] = ()  # each a kind and a value

    @property
    def parent_id(self) -> str | None:
        return self.ancestor_ids[0] if self.ancestor_ids else None

    def key(self) -> Key:
        return (self.id,)

    def columns(self) -> tuple[Any, ...]:
        return (self.id, self.parent_id, self.title, self.summary)

    def derived(self) -> tuple[Row, ...]:
        return (
            *(Ancestry(ancestor_id, self.id) for ancestor_id in (self.id, *self.ancestor_ids)),
            *(ScopeReference(self.id, place, *each) for place, each in enumerate(self.external_references)),
        )


class Fact(Row):
    """A named value that belongs to the whole database, such as which scope is the default."""

    name: str
    value: str

    def key(self) -> Key:
        return (self.name,)


DEFAULT_SCOPE = (Fact, ("default_scope",))


def new_scope_id(ledger: Ledger) -> str:
    return "scp_" + ledger.batch.random_bytes(13).hex()


def default_scopes(ledger: Ledger) -> list[str]:
    """The default scope, then those that were the default before it."""
    fact = ledger.get(Fact, "default_scope")
    if fact is None:
        scope = ledger.put(Scope(new_scope_id(ledger), "Default", "Work that names no other scope"))
        fact = ledger.put(Fact("default_scope", scope.id))
    return fact.value.split()


def ensure_default_scope(ledger: Ledger) -> str:
    return default_scopes(ledger)[0]


def make_default(ledger: Ledger, scope_id: str) -> None:
    ledger.put(Fact("default_scope", " ".join(dict.fromkeys((scope_id, *default_scopes(ledger))))))


def random_fact(ledger: Ledger, name: str) -> str:
    """A value that is drawn once for this database."""
    return (ledger.get(Fact, name) or ledger.put(Fact(name, ledger.batch.random_bytes(32).hex()))).value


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
        raise no_scope(scope_id)
    return scope_id


def scopes_meant(ledger: Ledger, scope_id: str | None) -> list[str]:
    """Where to look for a name. Work begun under an earlier default must not start again under a new one."""
    if scope_id is not None:
        return [chosen_scope(ledger, scope_id)]
    return [each for each in default_scopes(ledger) if can_see(ledger, each)] + list(ledger.caller.scope_ids[:1])


def no_scope(scope_id: str) -> Refusal:
    return Refusal("SCOPE_NOT_FOUND", "No scope that this key may see has that id. Check it.", scope_id=scope_id)
