"""The seal on a model's draft, by which a handoff shows that it was generated and whether it was edited since."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from hmac import compare_digest, digest

from msgspec.json import decode, encode
from msgspec.structs import replace

from onward.errors import Refusal
from onward.rules.handoff import forms
from onward.rules.ledger import Ledger
from onward.rules.scopes import random_fact
from onward.wire.handoff import Content, Draft, Envelope, Generation


def content_of(draft: Draft) -> Content:
    return Content(
        schema="powercontext.handoff.v1",
        objective=draft.objective,
        state=draft.state,
        disposition=draft.disposition,
        next_action=draft.next_action,
        omissions=draft.omissions,
    )


def draft_digest(content: Content) -> str:
    fields = forms.stored_value(replace(content, generation=None))
    del fields["schema"]
    return forms.canonical_digest(fields).removeprefix("sha256:")


def seal(ledger: Ledger, generation: Generation) -> Envelope:
    return Envelope(_signed(ledger, urlsafe_b64encode(encode(generation)).decode()))


def _signed(ledger: Ledger, facts: str) -> str:
    return f"{facts}.{digest(random_fact(ledger, 'draft_seal').encode(), facts.encode(), 'sha256').hex()}"


def unsealed(ledger: Ledger, scope_id: str, envelope: Envelope | None, content: Content) -> Content:
    """The content with the `generation` that its envelope proves, whatever it claimed itself."""
    if envelope is None and content.generation is None:
        return content
    if envelope and ledger.settings.model_url:
        facts = envelope.receipt.partition(".")[0]
        if compare_digest(_signed(ledger, facts).encode(), envelope.receipt.encode()):
            generation = decode(urlsafe_b64decode(facts), type=Generation)
            if generation.scope_id == scope_id:
                if generation.original_draft_digest != draft_digest(content):
                    generation.edit_status = "edited"
                return replace(content, generation=generation)
    raise Refusal(
        "INVALID_HANDOFF_GENERATION",
        "The draft's receipt is missing, altered or another scope's. Send it as it came, or leave `generation` out.",
    )
