"""Runs the rules of a batch in order, loading in rounds the rows that they ask for."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from onward.errors import Refusal
from onward.rules.ledger import Batch, Ledger, Missing, Origin, Slot

MAX_ROUNDS = 500  # far more than any rule needs; past it, a faulty rule would hold the database for ever


class Command:
    """A rule with its input bound. `needs` are the rows that it will surely ask for, loaded before it first runs."""

    __slots__ = ("answer", "error", "future", "give_up_at", "needs", "origin", "rule", "size")
    future: "asyncio.Future[Any]"  # once it is queued

    def __init__(self, rule: Callable[[Ledger], Any], origin: Origin, needs: Sequence[Slot], size: int = 0) -> None:
        self.rule, self.origin, self.needs, self.size = rule, origin, needs, size
        self.answer: Any = None
        self.error: Exception | None = None
        self.give_up_at = 0.0


async def decide(
    batch: Batch, commands: list[Command], load: Callable[[set[Slot], set[Slot]], Awaitable[None]]
) -> set[Command]:
    """Give each command its answer or its error. Returns those whose rows another transaction has locked."""
    slots = {slot for command in commands for slot in command.needs}
    prefixes: set[Slot] = set()
    set_aside: set[Command] = set()
    rounds_left = MAX_ROUNDS * len(commands)
    while commands:
        rounds_left -= 1
        assert rounds_left, "a rule keeps asking for other rows"
        await load(slots, prefixes)
        slots, prefixes, later = set(), set(), []
        behind: set[Slot] = set()  # commands on one row keep their order
        for command in commands:
            if behind and not behind.isdisjoint(command.needs):
                later.append(command)
            elif missing := _run_rule(command, batch):
                if missing.slots and batch.contended.issuperset(missing.slots):
                    set_aside.add(command)
                    continue
                later.append(command)
                slots.update(missing.slots)
                prefixes.update(missing.prefixes)
                behind.update(slot for slot in command.needs if slot[0].locked)
        commands = later
    return set_aside


def _run_rule(command: Command, batch: Batch) -> Missing | None:
    ledger = Ledger(batch, command.origin)
    try:
        command.answer, command.error = command.rule(ledger), None
        ledger.keep()
    except Missing as missing:
        return missing
    except Refusal as refusal:
        command.error = refusal.with_traceback(None)
        batch.notices.append(refusal)
    except Exception as error:
        command.error = error
    return None
