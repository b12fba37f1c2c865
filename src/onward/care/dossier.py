"""Whether a workflow or a journal agrees with its parts. They are shown one by one, and none is kept."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from hashlib import sha256
from typing import Any, ClassVar

from msgspec import DecodeError, Raw
from msgspec.json import Decoder

from onward.rules.handoff import forms
from onward.rules.handoff.model import Entry, Journal, Revision, Source, Transfer
from onward.rules.ledger import Row
from onward.rules.recovery.checkpoints import checksum
from onward.rules.recovery.model import WRITABLE, Artifact, Checkpoint, Description, Event, Fence, Note, Step, Workflow
from onward.wire.views import EventView

_event, _json = Decoder(EventView).decode, Decoder(Raw).decode


class Dossier(ABC):
    kind: ClassVar[type[Row]]
    parts: ClassVar[tuple[type[Row], ...]]

    def __init__(self, owner: Any) -> None:
        self.owner = owner
        self._found: Counter[str] = Counter()

    @abstractmethod
    def add(self, row: Row) -> str | None:
        """Returns what is wrong with the part. Those of one kind must come in order."""

    @abstractmethod
    def problems(self) -> Iterator[str]:
        """What is wrong once every part has been added."""

    def _miscounts(self, expected: dict[str, int]) -> Iterator[str]:
        for what, count in expected.items():
            if self._found[what] != count:
                yield f"{what}: {self._found[what]} stored, {count} expected"


class JournalDossier(Dossier):
    kind, parts = Journal, (Entry, Source, Revision, Transfer)
    owner: Journal

    def add(self, row: Row) -> str | None:
        self._found[type(row).__name__.lower() + " rows"] += 1
        match row:
            # Plain content was digested together with metadata that is not kept.
            case Entry(source=source) if source.kind != "content":
                if forms.digest(forms.stored(bytes(row.content))) != source.digest:
                    return f"the {source.kind} {source.source_id!r} does not match its digest"
            case Revision() if row.revision == self.owner.head:
                if forms.compact_digest(row.content) != self.owner.head_digest:
                    return f"revision {row.revision} does not match its digest"
        return None

    def problems(self) -> Iterator[str]:
        entries, revisions = self.owner.position, self.owner.head
        return self._miscounts(
            {"entry rows": entries, "source rows": entries, "revision rows": revisions, "transfer rows": revisions}
        )


class WorkflowDossier(Dossier):
    kind, parts = Workflow, (Description, Event, Checkpoint, Step, Note, Artifact, Fence)
    owner: Workflow

    def __init__(self, workflow: Workflow) -> None:
        super().__init__(workflow)
        self._chain, self._generation = b"", 0
        self._doubts = {doubt.name for doubt in workflow.doubts}
        self._announced, self._stored = sha256(), sha256()  # checksums, as events and as checkpoints give them

    def add(self, row: Row) -> str | None:
        match row:
            case Event():
                return self._add_event(row)
            case Checkpoint(view=view):
                self._found["checkpoints"] += 1
                self._stored.update(f"{view.version} {view.content_checksum}".encode())
                if checksum(view, view.version) != view.content_checksum:
                    return f"checkpoint {view.version} does not match its checksum"
                if view.version == self.owner.version and view.id != self.owner.checkpoint_id:
                    return f"checkpoint {view.version} is not the one that it calls its latest"
            case Step():
                return self._add_step(row)
            case Fence():
                claim, self._generation = self.owner.claim, max(self._generation, row.generation)
                self._found["fences of its claim"] += claim is not None and claim.token_hash == row.token_hash
            case Artifact():
                self._found["failed artifacts"] += row.view.verification_status == "failed"
            case Note():
                self._found["notes"] += 1
            case Description():
                self._found["descriptions"] += 1
        return None

    def _add_event(self, event: Event) -> str | None:
        self._found["events"] += 1
        follows, self._chain = sha256(self._chain + event.body.encode()).digest() == event.chain, event.chain
        which = f"event {self._found['events']}"
        try:
            view = _event(event.body)
        except (DecodeError, RecursionError):
            return f"{which} cannot be read, and breaks the hash chain"
        if view.event_type == "checkpoint_created":
            self._announced.update(f"{view.checkpoint_version} {view.metadata.get('content_checksum')}".encode())
        if not follows:
            return f"{which} ({view.event_type}) breaks the hash chain: it was changed, or one before it was removed"
        return f"{which} is filed under another scope" if event.scope_id != self.owner.scope_id else None

    def _add_step(self, step: Step) -> str | None:
        workflow, is_done = self.owner, step.state == "done"
        self._found["recorded steps" if is_done else "effects in doubt"] += 1
        if is_done == (step.name in self._doubts):
            return f"step {step.name!r} is {step.state}, and its list of doubts says otherwise"
        if not (0 < step.number <= workflow.last_step and step.generation <= workflow.generation):
            return f"step {step.name!r} has a number or a lease generation that was never given out"
        if is_done:
            try:
                _json(step.result or b"")
            except (DecodeError, RecursionError):
                return f"the result of step {step.name!r} is missing or is not JSON"
        return None

    def problems(self) -> Iterator[str]:
        workflow = self.owner
        expected = {
            "descriptions": 1,
            "events": workflow.event_count,
            "checkpoints": workflow.version,
            "recorded steps": workflow.step_count,
            "effects in doubt": len(workflow.doubts),
            "notes": workflow.note_count,
            "failed artifacts": workflow.failed_artifacts,
            "fences of its claim": int(workflow.claim is not None),
        }
        yield from self._miscounts(expected)
        status = workflow.status
        broken = {
            "its hash chain does not end at its last event": self._chain != workflow.chain,
            "its checkpoints are not those that its events record": self._announced.digest() != self._stored.digest(),
            "its lease generation is not that of its latest fence": self._generation != workflow.generation,
            f"it is {status}, yet has a live lease": workflow.lease and status not in WRITABLE,
            "it is claimed, yet has no lease": status == "claimed" and not workflow.lease,
            f"it is {status}, yet has no holder": status in WRITABLE and not workflow.agent,
            "its lease is not its holder's": workflow.lease and workflow.lease.agent_id != workflow.agent,
            f"it is {status}, yet is on hold": workflow.hold and status != "recoverable",
            "it is completed with an effect in doubt": status == "completed" and workflow.doubts,
        }
        yield from (problem for problem, is_broken in broken.items() if is_broken)
