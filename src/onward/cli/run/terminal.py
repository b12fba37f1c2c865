"""Lends this process's terminal to a command in another process group, as a shell does for a job."""

import os
import signal
import termios
from contextlib import suppress
from typing import Any


class Terminal:
    def __init__(self) -> None:
        self._descriptor = -1  # with no terminal, every call on it fails
        self._modes: list[Any] | None = None
        with suppress(OSError):
            self._descriptor = os.open("/dev/tty", os.O_RDWR)

    @property
    def is_lent(self) -> bool:
        return self._modes is not None

    def lend(self, group: int) -> bool:
        """False if it is not ours to lend, as in a background job."""
        with suppress(OSError, termios.error):
            if os.tcgetpgrp(self._descriptor) == os.getpgrp():
                modes = termios.tcgetattr(self._descriptor)
                os.tcsetpgrp(self._descriptor, group)
                self._modes = modes
        return self.is_lent

    def take_back(self) -> None:
        """As it was lent: a killed editor cannot undo its own settings."""
        modes, self._modes = self._modes, None
        if modes is None:
            return
        before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTOU])  # or we would be stopped for asking
        with suppress(OSError, termios.error):  # its window may have closed
            os.tcsetpgrp(self._descriptor, os.getpgrp())
            termios.tcsetattr(self._descriptor, termios.TCSANOW, modes)
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
