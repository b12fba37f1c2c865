"""Two tiny programs that keep a command from outliving the process that holds its work. See program.py.

They run as a script, without the package, so that they start in milliseconds.
"""

import os
import signal
import sys

GO = b"."
KEYBOARD = {signal.SIGINT, signal.SIGQUIT, signal.SIGHUP}


def gate(descriptor: str, *command: str) -> None:
    """Become the command, but only when told that its guard is in place."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the command would inherit that.
        signal.signal(number, signal.SIG_DFL)
    if os.read(int(descriptor), 1) != GO:
        sys.exit(1)
    os.close(int(descriptor))
    try:
        os.execvp(command[0], command)
    except OSError as error:
        print(f"onward: cannot run {command[0]!r}: {error.strerror}", file=sys.stderr)
        sys.exit(126)


def guard(folder: str) -> None:
    """Stay in the command's process group, and kill it when standard input closes, as it does if the holder dies.

    Only that group gets the signals of a terminal that it has, so they are noted here and reported on request.
    """
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    heeded = {number for number in KEYBOARD if signal.getsignal(number) is not signal.SIG_IGN}
    group = os.getpgrp()
    try:
        os.write(1, GO)
        if os.read(0, 1):
            os.setpgid(0, 0)  # so that the holder can see when the group is empty
            os.write(1, bytes([min(signal.sigpending() & heeded, default=0)]))
            os.read(0, 1)
    finally:
        os.setpgid(0, 0)
        try:
            os.killpg(group, signal.SIGKILL)
        finally:
            import shutil

            shutil.rmtree(folder)


if __name__ == "__main__":
    (gate if sys.argv[1] == "gate" else guard)(*sys.argv[2:])
