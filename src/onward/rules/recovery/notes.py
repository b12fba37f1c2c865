"""Notes: decisions, dead ends, plans and next actions. They add up; none erases another."""

from hashlib import sha256

from msgspec.json import encode

from onward.errors import Refusal
from onward.rules.ledger import Ledger
from onward.rules.recovery.authority import held
from onward.rules.recovery.model import Note, Workflow
from onward.rules.recovery.transitions import note_progress, restart_heartbeat
from onward.wire.base import stamp
from onward.wire.views import NoteView
from onward.wire.work import AddNotes, NoteBody, Noted

MAX_NOTES, MAX_NOTE_MIB = 10_000, 32  # all of them are read whenever the work changes hands


def add_notes(ledger: Ledger, request: AddNotes) -> Noted:
    workflow = held(ledger, request.workflow_id, request.lease_token)
    restart_heartbeat(workflow, ledger.now)
    append_notes(ledger, workflow, request.notes)
    return Noted(workflow.note_count)


def append_notes(ledger: Ledger, workflow: Workflow, notes: list[NoteBody]) -> None:
    """A program that runs again says the same things again. Those are kept once, and are no progress."""
    digests = [sha256(encode(note)).hexdigest()[:32] for note in notes]
    ledger.want((Note, (workflow.id, digest)) for digest in digests)
    for note, digest in zip(notes, digests, strict=True):
        if ledger.get(Note, workflow.id, digest) is None:
            workflow.note_count += 1
            workflow.note_bytes += len(encode(note))
            if workflow.note_count > MAX_NOTES or workflow.note_bytes > MAX_NOTE_MIB * 2**20:
                most = f"{MAX_NOTES} notes, or {MAX_NOTE_MIB} MiB of them"
                message = f"Nothing was saved: work may have {most}. Record steps or attach a file instead."
                raise Refusal("LIMIT_REACHED", message, limit=MAX_NOTES)
            note_progress(workflow, ledger.now)
        elif note.kind in ("decision", "dead_end"):
            continue
        workflow.last_note += 1  # said again, a plan or a next action is the latest again
        view = NoteView(note.kind, note.text, note.reason, note.steps, ledger.caller.agent_id, stamp(ledger.now))
        ledger.put(Note(workflow.id, digest, workflow.last_note, workflow.version, view))
