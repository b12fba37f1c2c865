"""The outside world of the scripted agents, and the faults that strike them."""

import os
import signal


def do(action):
    """Really do something. The process is killed or frozen there if KILL_BEFORE, KILL_AFTER or FREEZE_AFTER says so."""
    _strike("KILL_BEFORE", action, signal.SIGKILL)
    with open(os.environ["DONE_FILE"], "a") as file:
        print(action, file=file)
    _strike("KILL_AFTER", action, signal.SIGKILL)
    _strike("FREEZE_AFTER", action, signal.SIGSTOP)


def _strike(variable, action, how):
    if os.environ.get(variable) == action:
        os.kill(os.getpid(), how)
