"""Requests and replies that sum up the past: one workflow's timeline, and activity over time."""

from typing import Annotated

from msgspec import Meta, Struct

from onward.wire.base import Id, Time
from onward.wire.views import EventView

SLOT_MINUTES = 5


class StepRun(Struct):
    """Neighbouring steps, taken together. `name` is given when there is only one."""

    count: int
    effects: int
    first_at: Time
    last_at: Time
    name: str | None


class Turn(Struct):
    """One agent's time as the holder. `ending` is `completed`, `cancelled`, `restored` or what freed the work."""

    agent_id: str
    lease_generation: int
    began_at: Time
    ended_at: Time | None = None
    ending: str | None = None
    steps: list[StepRun] = []


class Timeline(Struct):
    """The latest turns, oldest first, and the events since the first of them, without heartbeats and renewals."""

    workflow_id: Id
    began_at: Time
    turns: list[Turn]
    events: list[EventView]
    has_earlier: bool


class GetActivity(Struct, kw_only=True):
    period_minutes: Annotated[int, Meta(ge=SLOT_MINUTES, le=240, multiple_of=SLOT_MINUTES)] = 30


class Period(Struct):
    began_at: Time
    started: int
    completed: int
    lost: int
    recovered: int
    average_recovery_seconds: float | None


class Activity(Struct):
    period_minutes: int
    periods: list[Period]
