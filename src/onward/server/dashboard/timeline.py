"""Lays a workflow's timeline out, in percent of its width.

A takeover of one second must show beside a turn of three days, so the axis is not to scale: every turn and gap has a
least width, and shares the rest by the square root of its length. Within one, time is even.
"""

from dataclasses import dataclass, field
from math import sqrt
from typing import NamedTuple

from onward.server.dashboard import words
from onward.wire import wording
from onward.wire.base import SECOND
from onward.wire.history import Timeline, Turn
from onward.wire.views import DoubtView, WorkflowView

LEAST_GAP, LEAST_TURN, SHARED = 1, 1.6, 4


class Kind(NamedTuple):
    shape: str
    tone: str  # none means its lane's
    meaning: str


STEP, EFFECT, DOUBT = Kind("step", "", "step"), Kind("effect", "", "effect"), Kind("doubt", "warn", "in doubt")
# By an event's type and, for an answer, its status. An acceptance shows as the turn that follows it.
MARKED = {
    ("checkpoint_created", None): Kind("checkpoint", "", "checkpoint"),
    ("effect_in_doubt", None): DOUBT,
    ("effect_resolved", None): Kind("tick", "good", "doubt resolved"),
    ("workflow_stalled", None): Kind("pause", "warn", "stalled"),
    ("handoff_answered", "needs_clarification"): Kind("doubt", "handoff", "receiver asked"),
    ("handoff_answered", "declined"): Kind("cross", "handoff", "receiver declined"),
}


class Mark(NamedTuple):
    kind: Kind
    title: str
    x: float
    nudge: int  # in pixels, to keep clear of the ends


@dataclass
class Stretch:
    """A turn, or without one the gap in which nobody held the work."""

    began: int
    ended: int
    lane: int  # for a gap, the lane that it leaves
    turn: Turn | None = None
    label: str = ""
    tone: str = "quiet"
    next_lane: int | None = None
    x: float = 0
    width: float = 0
    marks: list[Mark] = field(default_factory=list)

    @property
    def length(self) -> str:
        return wording.duration((self.ended - self.began) / SECOND)

    def mark(self, stamp: str, kind: Kind, title: str) -> None:
        share = min(1, max(0, (words.micros(stamp) - self.began) / max(1, self.ended - self.began)))
        first, last = (12, -25) if self.turn else (22, -12)
        self.marks.append(
            Mark(kind, title, round(self.x + self.width * share, 2), round(first + share * (last - first)))
        )


class Drawing(NamedTuple):
    lanes: list[str]
    stretches: list[Stretch]
    kinds: list[Kind]
    began_at: str
    has_earlier: bool


def draw(timeline: Timeline, work: WorkflowView, doubts: list[DoubtView], now: int) -> Drawing:
    lanes = list(dict.fromkeys(turn.agent_id for turn in timeline.turns))
    stretches = _stretches(timeline, work, lanes, now)
    roots = [sqrt(max(1, each.ended - each.began)) for each in stretches]
    weights = [
        (LEAST_TURN if each.turn else LEAST_GAP) + SHARED * root / sum(roots)
        for each, root in zip(stretches, roots, strict=True)
    ]
    for index, stretch in enumerate(stretches):
        stretch.x = round(100 * sum(weights[:index]) / sum(weights), 2)
        stretch.width = round(100 * weights[index] / sum(weights), 2)
        for run in stretch.turn.steps if stretch.turn else ():
            stretch.mark(run.last_at, EFFECT if run.effects else STEP, run.name or wording.count(run.count, "step"))

    def mark(stamp: str, kind: Kind, title: str) -> None:
        at = words.micros(stamp)
        if stretch := next((each for each in stretches if each.began <= at <= each.ended), None):
            stretch.mark(stamp, kind, title)

    for event in timeline.events:
        if kind := MARKED.get((event.event_type, event.metadata.get("status"))):
            label, _, said = words.event(event)
            mark(event.created_at, kind, f"{label}: {said}" if said else label)
    for doubt in doubts:
        mark(doubt.started_at, DOUBT, f"In doubt: {doubt.name}")
    kinds = list(dict.fromkeys(mark.kind for stretch in stretches for mark in stretch.marks))
    return Drawing(lanes, stretches, kinds, timeline.began_at, timeline.has_earlier)


def _stretches(timeline: Timeline, work: WorkflowView, lanes: list[str], now: int) -> list[Stretch]:
    stretches: list[Stretch] = []
    at, last = words.micros(timeline.began_at), None
    # A receipt is written with the claim or before it, and a handoff that nobody accepted is an ordinary takeover.
    accepted = [each for each in timeline.events if each.metadata.get("status") == "accepted"]
    for turn in timeline.turns:
        began, lane = words.micros(turn.began_at), lanes.index(turn.agent_id)
        if last or began > at:
            stretches.append(_gap(at, began, last, lane))
        verb = "took over" if last and last.lane != lane else "resumed" if last or timeline.has_earlier else "started"
        if any(
            each.actor_agent_id == turn.agent_id and at < words.micros(each.created_at) <= began for each in accepted
        ):
            verb = "accepted"
        at = words.micros(turn.ended_at) if turn.ended_at else now
        last = Stretch(began, at, lane, turn, verb, words.tone(turn.ending) if turn.ending else "busy")
        stretches.append(last)
    if not (last and last.turn and last.turn.ending in (None, "completed", "cancelled")):
        ended = words.micros(work.updated_at) if work.status == "cancelled" else now
        stretches.append(_gap(at, max(at, ended), last, None))
    return stretches


def _gap(began: int, ended: int, after: Stretch | None, next_lane: int | None) -> Stretch:
    if after is None:
        return Stretch(began, ended, next_lane or 0, label="queued", next_lane=next_lane)
    label = {"bad": "gap", "handoff": "handoff"}.get(after.tone, "wait")
    return Stretch(began, ended, after.lane, label=label, tone=after.tone, next_lane=next_lane)
