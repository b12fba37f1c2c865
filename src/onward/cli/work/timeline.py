"""Events, steps and notes as the lines of one timeline."""

from typing import NamedTuple

from onward.cli.output import local_time, printable
from onward.wire.views import EventView, NoteView
from onward.wire.wording import spoken, tell
from onward.wire.work import StepView

# Frequent, or said better by the event beside it.
UNTOLD = ("heartbeat_received", "claim_renewed", "workflow_resumed")
AGENT_WIDTH = 12


class Entry(NamedTuple):
    at: str
    workflow_id: str
    agent_id: str | None
    type: str
    text: str

    @property
    def line(self) -> str:
        return printable(f"{local_time(self.at)}  {self.agent_id or '-':{AGENT_WIDTH}}  {self.text}")


def of_events(events: list[EventView]) -> list[Entry]:
    return [
        Entry(event.created_at, event.workflow_id, event.actor_agent_id, event.event_type, _told(event))
        for event in events
        if event.event_type not in UNTOLD
    ]


def _told(event: EventView) -> str:
    what, said = tell(event)
    return f"{what} ({said})" if said else what


def of_step(workflow_id: str, step: StepView) -> Entry:
    text = f"{step.kind} {step.name!r}" + ("" if step.state == "done" else " began, and has no result")
    return Entry(step.recorded_at, workflow_id, step.agent_id, step.kind, text)


def of_note(workflow_id: str, note: NoteView) -> Entry:
    text = f"{spoken(note.kind)}: {note.text or '; '.join(note.steps)}" + (f" ({note.reason})" if note.reason else "")
    return Entry(note.created_at, workflow_id, note.agent_id, "note", text)


def in_order(entries: list[Entry]) -> list[Entry]:
    return sorted(entries, key=lambda entry: entry.at)
