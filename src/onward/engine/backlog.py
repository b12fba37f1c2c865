"""The commands that wait for the committer, and which of them make up the next batch."""

from collections import deque
from collections.abc import Iterable
from itertools import chain, islice

from onward.engine.deciding import Command

MAX_BATCH_COMMANDS, MAX_BATCH_BYTES = 256, 8 * 1_048_576
LEAST_BESIDE = 16  # a smaller batch is better left to grow than begun beside another


class Backlog:
    def __init__(self) -> None:
        self._urgent: deque[Command] = deque()
        self._waiting: deque[Command] = deque()

    def __len__(self) -> int:
        return len(self._urgent) + len(self._waiting)

    def add(self, command: Command, *, urgent: bool) -> None:
        (self._urgent if urgent else self._waiting).append(command)

    def take_all(self) -> list[Command]:
        commands, self._urgent, self._waiting = [*self._urgent, *self._waiting], deque(), deque()
        return commands

    def take_batch(self) -> list[Command]:
        """Urgent commands go first, but a flood of them leaves part of each batch to the rest."""
        commands: list[Command] = []
        for queue, most in ((self._urgent, MAX_BATCH_COMMANDS * 3 // 4 or 1), (self._waiting, MAX_BATCH_COMMANDS)):
            size = 0
            while queue and len(commands) < most and size < MAX_BATCH_BYTES:
                commands.append(queue.popleft())
                size += commands[-1].size
        return commands

    def may_run_beside(self, running: Iterable[Command]) -> bool:
        """Commands on one row keep their order, and one that names no row to lock follows all that came before."""
        if len(self) < LEAST_BESIDE:
            return False
        busy = {slot for command in running for slot in command.needs}
        coming = chain(islice(self._urgent, MAX_BATCH_COMMANDS), islice(self._waiting, MAX_BATCH_COMMANDS))
        return all(busy.isdisjoint(each.needs) and any(kind.locked for kind, _ in each.needs) for each in coming)
