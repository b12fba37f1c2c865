"""A user's shell: a folder, and an environment that points at a server or at a database."""

import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

import onward
from tests.support.processes import ONWARD, environment
from tests.support.waiting import PATIENCE_SECONDS, eventually


class Shell(ExitStack):
    def __init__(self, folder, **settings):
        super().__init__()
        self.folder, self.target = folder, settings.get("url") or settings["database"]
        self._key = settings.get("api_key")
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        (folder / "tmp").mkdir()
        self.environment = environment(**settings) | {"PATH": path, "TMPDIR": str(folder / "tmp")}
        self.environment.pop("PYTHONDONTWRITEBYTECODE", None)  # or each of many processes would compile the package

    def spawn(self, *command, stdin=subprocess.DEVNULL, **variables):
        """Start any program. It is killed at the end."""
        process = subprocess.Popen(
            command,
            cwd=self.folder,
            env=self.environment | variables,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
            preexec_fn=_heed_interrupts if signal.getsignal(signal.SIGINT) is signal.SIG_IGN else None,
        )
        self.callback(self.enter_context(process).kill)
        return process

    def start(self, *arguments, **options):
        return self.spawn(*ONWARD, *arguments, **options)

    def onward(self, *arguments, status=0, **options):
        """Run a command to its end, and return its output and its errors."""
        return ended(self.start(*arguments, **options), status)

    def script(self, name, text, *options, status=0, **variables):
        """Run a shell script under `onward run`."""
        return self.onward("run", name, *options, "--", "sh", "-ec", text, status=status, **variables)

    def client(self):
        return self.enter_context(onward.connect(self.target, api_key=self._key, agent="ada"))

    def json(self, *arguments):
        return json.loads(self.onward(*arguments, "--json")[0])

    def lines(self, name):
        path = self.folder / name
        return path.read_text().splitlines() if path.exists() else []

    def awaits(self, name, count=1):
        """The lines of a file, once it has that many."""
        eventually(lambda: len(self.lines(name)) >= count)
        return self.lines(name)


def _heed_interrupts():
    """Tests that were started in the background inherit an ignored SIGINT."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def ended(process, status=0):
    output, errors = (text.decode(errors="surrogateescape") for text in process.communicate(timeout=PATIENCE_SECONDS))
    assert process.returncode == status, (process.returncode, output, errors)
    assert "Traceback" not in errors or status, errors
    return output, errors


def is_running(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    return False
