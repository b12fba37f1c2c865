"""Creating and showing scopes, and the bindings by which an integration finds its own."""

from msgspec.structs import astuple, replace

from onward.errors import Refusal
from onward.rules.handoff.journal import broken, scope_at
from onward.rules.handoff.model import Binding, ScopeCreation
from onward.rules.ledger import Ledger
from onward.rules.scopes import Scope, can_see, chosen_scope, make_default, new_scope_id
from onward.wire.handoff import InScope
from onward.wire.handoff_scopes import (
    Cleared,
    CreateScope,
    ExternalReference,
    NoInput,
    OnBinding,
    ResolveBinding,
    ScopeBinding,
    ScopeView,
)

MAX_DEPTH = 100


def scope_view(ledger: Ledger, scope: Scope) -> ScopeView:
    """A limited key is not told the ids of scopes that it cannot see."""
    return ScopeView(
        scope.id,
        scope.title,
        scope.summary,
        scope.parent_id if scope.parent_id and can_see(ledger, scope.parent_id) else None,
        [each for each in scope.context_references if can_see(ledger, each)],
        tuple(ExternalReference(*each) for each in scope.external_references),
    )


def create_scope(ledger: Ledger, request: CreateScope) -> ScopeView:
    parent = scope_at(ledger, request.parent_scope_id) if request.parent_scope_id else None
    if parent is None:
        _require_unlimited(ledger, "Give one of them as `parent_scope_id`")
    elif len(parent.ancestor_ids) >= MAX_DEPTH:
        raise broken("parent_scope_id", f"Scopes nest {MAX_DEPTH} deep at most")
    references = sorted(request.context_references or ())
    ledger.want((Scope, (each,)) for each in references)
    scope = Scope(
        new_scope_id(ledger),
        request.title,
        request.summary,
        (parent.id, *parent.ancestor_ids) if parent else (),
        tuple(scope_at(ledger, each).id for each in references),
        tuple((each.kind, each.value) for each in request.external_references or ()),
    )
    # A limited key's idempotency keys are apart, or a conflict would tell it of a scope elsewhere.
    namespace = parent.id if parent and ledger.caller.scope_ids else ""
    if creation := ledger.get(ScopeCreation, namespace, request.idempotency_key):
        scope = replace(scope, id=creation.scope_id)
        if scope != ledger.get(Scope, scope.id):
            message = "Nothing was created: this `idempotency_key` made a scope with other values. Use a new key."
            raise Refusal("SCOPE_IDEMPOTENCY_CONFLICT", message)
    else:
        ledger.put(ScopeCreation(namespace, request.idempotency_key, ledger.put(scope).id))
    return scope_view(ledger, scope)


def get_scope(ledger: Ledger, request: InScope) -> ScopeView:
    return scope_view(ledger, scope_at(ledger, request.scope_id))


def get_default_scope(ledger: Ledger, request: NoInput | ResolveBinding) -> ScopeView:
    return scope_view(ledger, scope_at(ledger, chosen_scope(ledger, None)))


def set_default_scope(ledger: Ledger, request: InScope) -> ScopeView:
    view = get_scope(ledger, request)
    make_default(ledger, request.scope_id)
    return view


def set_binding(ledger: Ledger, request: ScopeBinding) -> ScopeBinding:
    _binding_to_change(ledger, request)
    key = request.key
    ledger.put(Binding(key.integration, key.kind, key.external_id, scope_at(ledger, request.scope_id).id))
    return request


def clear_binding(ledger: Ledger, request: OnBinding) -> Cleared:
    if binding := _binding_to_change(ledger, request):
        ledger.remove(binding)
    return Cleared(binding is not None)


def _binding_to_change(ledger: Ledger, request: OnBinding) -> Binding | None:
    _require_unlimited(ledger, "Bindings belong to the whole server, so use another key")
    return ledger.get(Binding, *astuple(request.key))


def _require_unlimited(ledger: Ledger, remedy: str) -> None:
    if ledger.caller.scope_ids:
        raise Refusal("FORBIDDEN", f"This key is limited to scopes. {remedy}.")


def resolve_binding(ledger: Ledger, request: ResolveBinding) -> ScopeView:
    if request.explicit_scope_id:
        return scope_view(ledger, scope_at(ledger, request.explicit_scope_id))
    keys = [astuple(key) for key in request.binding_keys or ()]
    ledger.want((Binding, key) for key in keys)
    for key in keys:
        if (binding := ledger.get(Binding, *key)) and can_see(ledger, binding.scope_id):
            return scope_view(ledger, scope_at(ledger, binding.scope_id))
    if request.allow_default is False:
        raise Refusal("SCOPE_NOT_FOUND", "None of these keys is bound to a scope. Bind one, or allow the default.")
    return get_default_scope(ledger, request)
