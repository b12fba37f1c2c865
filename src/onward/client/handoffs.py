"""Handoffs in the SDK: offering work, and checking and answering an offer."""

import os
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from msgspec.json import decode

from onward import fingerprint
from onward.client.values import require_known
from onward.client.waiting import Awaiting, polls
from onward.errors import Error, LeaseLost
from onward.wire.handoff import CheckStatus, Disposition, ReceiptStatus
from onward.wire.live_state import ASPECTS, MISSING, Aspect, Probe, Verdict, compare
from onward.wire.offers import AnswerView, HandoffView, Inbox
from onward.wire.work import HeldWork

if TYPE_CHECKING:
    from onward.client.asynchronous import AsyncClient
    from onward.client.work import AsyncWork

Folder = str | os.PathLike[str]
Texts = str | Sequence[str]
Checks = Mapping[str, CheckStatus | tuple[CheckStatus, str]]  # by name: a status, or a status and details


class Terms(TypedDict, total=False):
    """What a handoff says. `git`, `files`, `commands` and `permissions` make the fingerprint."""

    to: str | None  # an agent's id; by default, whoever accepts first
    next_action: str | None
    state: Texts  # what the record does not show
    omissions: Texts  # what was not done or not checked
    disposition: Disposition
    expires_seconds: float  # until the work returns to the open queue; an hour by default
    git: bool  # the commit and the uncommitted changes
    files: Folder | Sequence[Folder]
    commands: Texts
    permissions: Texts  # `env:NAME`, `read:PATH` and `write:PATH` are checked; any other needs attesting
    folder: Folder  # where all that is; by default the current one


class Acceptance(TypedDict, total=False):
    attest: bool | Aspect | Sequence[Aspect]  # to be confirmed on the receiver's word; True is all three
    folder: Folder
    message: str | None


def listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


async def offer_of(waiting: Awaiting, terms: Terms) -> dict[str, Any]:
    require_known(terms, Terms)
    offer: dict[str, Any] = dict(terms)
    folder, git = Path(offer.pop("folder", ".")), offer.pop("git", False)
    needs = {name: listed(offer.pop(name, ())) for name in ("files", "commands", "permissions")}
    probes = await waiting.off_loop(lambda: fingerprint.take(folder, git=git, **needs))
    return offer | {name: listed(offer.get(name, ())) for name in ("state", "omissions")} | {"fingerprint": probes}


def reports_of(checks: Checks | None) -> list[dict[str, str]]:
    return [
        {"name": name} | dict(zip(("status", "details"), listed(result), strict=False))
        for name, result in (checks or {}).items()
    ]


async def inbox(client: "AsyncClient", wait: float) -> list["AsyncHandoff"]:
    for poll in polls(wait):
        found = decode(await client._waiting.ask(client._channel, "get_inbox", poll, keyed=False), type=Inbox)
        if found.offers or found.questions:
            break
    return [AsyncHandoff(client, view) for view in found.offers + found.questions]


class AsyncHandoff:
    """One exact revision of a workflow's handoff."""

    def __init__(self, client: "AsyncClient", view: HandoffView) -> None:
        assert view.offer is not None
        self._client = client
        self.view = view  #: as last read: its content, fingerprint, offer and answer
        self.id, self.name, self.sender, self.revision = (
            view.offer.workflow_id,
            view.offer.name,
            view.sender,
            view.revision,
        )

    @property
    def question(self) -> str | None:
        """What a receiver has asked, if that is how the offer stands."""
        answer = self.view.answer
        return answer.message if answer and answer.status == "needs_clarification" else None

    async def check(self, folder: Folder = ".") -> list[Verdict]:
        """Compare the fingerprint with what is here, and write nothing."""
        return compare(self.view.fingerprint, await self._observed(folder))

    async def take(self, *, lease_seconds: int | None = None, **how: Unpack[Acceptance]) -> "AsyncWork":
        """Check, accept and take the lease at once. Raises `Unconfirmed` unless all is checked or attested."""
        terms = await self._answering(how) | ({"lease_seconds": lease_seconds} if lease_seconds else {})
        if work := await self._client._hold("take_handoff", terms, lambda reply: decode(reply, type=HeldWork)):
            return work
        raise LeaseLost(f"{self.name!r} was lost as soon as it was taken. Open it again.", "LEASE_EXPIRED")

    async def accept(self, **how: Unpack[Acceptance]) -> None:
        """As `take`, but start nothing: the work stays reserved for you until the offer expires."""
        await self._answer("accepted", how)

    async def decline(self, reason: str, *, folder: Folder = ".") -> None:
        """Return the work to the queue. The receipt shows any drift."""
        await self._answer("declined", {"message": reason, "folder": folder})

    async def ask(self, question: str, *, folder: Folder = ".") -> None:
        """The question goes to the sender's inbox. Its answer comes to yours, as a new revision."""
        await self._answer("needs_clarification", {"message": question, "folder": folder})

    async def clarify(self, answer: str) -> "AsyncHandoff":
        """As the sender, answer a question. Returns the new revision, which is now the one on offer."""
        return AsyncHandoff(self._client, await self._call("clarify_handoff", answer=answer))

    async def wait(self, seconds: float = 0) -> AnswerView | None:
        """The receiver's answer. None if `seconds` pass, or the offer ends, without one."""
        for poll in polls(seconds):
            self.view = await self._call("get_handoff", **poll)
            if not self.view.awaits_answer:
                break
        return self.view.answer

    async def _call(self, operation: str, **arguments: Any) -> HandoffView:
        about = {"workflow_id": self.id, "revision": self.revision}
        view: HandoffView = await self._client.call(operation, HandoffView, **about | arguments)
        return view

    async def _answer(self, status: ReceiptStatus, how: Acceptance) -> None:
        self.view = await self._call("answer_handoff", status=status, **await self._answering(how))

    async def _answering(self, how: Acceptance) -> dict[str, Any]:
        require_known(how, Acceptance)
        attest = how.get("attest") or ()
        return {
            "workflow_id": self.id,
            "revision": self.revision,
            "message": how.get("message"),
            "observed": await self._observed(how.get("folder", ".")),
            "attested": ASPECTS if attest is True else listed(attest),
        }

    async def _observed(self, folder: Folder) -> list[Probe]:
        expected = self.view.fingerprint
        observed = await self._client._waiting.off_loop(lambda: fingerprint.observe(Path(folder), expected))
        return observed + await observe_artifacts(self._client.call, self.id, expected)


async def observe_artifacts(
    call: Callable[..., Awaitable[Any]], workflow_id: str, expected: list[Probe]
) -> list[Probe]:
    """Fetch each attached file that a handoff names, and take its digest."""

    async def fetched(probe: Probe) -> str:
        try:
            return sha256(await call("get_file", bytes, workflow_id=workflow_id, sha256=probe.value)).hexdigest()
        except Error as error:
            if error.code not in ("ARTIFACT_NOT_FOUND", "SCHEMA_VALIDATION_FAILED"):
                raise
            return MISSING

    return [Probe(probe.kind, probe.name, await fetched(probe)) for probe in expected if probe.kind == "artifact"]


async def create_contract(
    client: "AsyncClient", contract_id: str, objective: str, scope_id: str | None, **lists: Texts
) -> str:
    contract = {
        "schema": "powercontext.work-contract.v1",
        "trust": "untrusted_input",
        "objective": objective,
        **{name: [] for name in ("facts", "authorization_notes", "open_questions")},
        **{name: listed(texts) for name, texts in lists.items()},
    }
    scope_id = scope_id or (await client.call("get_default_scope"))["scope_id"]
    await client.call("create_work_contract", scope_id=scope_id, source_id=contract_id, contract=contract)
    return contract_id
