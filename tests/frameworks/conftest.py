import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

import onward

# Set on import, because the frameworks read these once. Processes that tests start inherit them.
os.environ.update(
    dict.fromkeys(["LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING", "LANGCHAIN_TRACING_V2"], "false"),
    OTEL_SDK_DISABLED="true",
    LOGFIRE_SEND_TO_LOGFIRE="false",
    PYDANTIC_AI_NO_BANNER="1",
)


@pytest.fixture(params=["embedded", "remote"])
def reach(request):
    return request.param


@pytest.fixture
def target(reach, database, start_server):
    """The variables with which `onward.connect()` finds this test's Onward."""
    if reach == "embedded":
        return {"ONWARD_DATABASE": database}
    server = start_server(link_grace_seconds=0)  # the tests' clock stands still
    return {"ONWARD_URL": server.url, "ONWARD_API_KEY": server.agent("ada").key}


@pytest.fixture
def client(target, monkeypatch):
    for name, value in target.items():
        monkeypatch.setenv(name, value)
    with onward.connect() as client:
        yield client


@pytest.fixture
def local():
    """An embedded client, for what depends neither on the database nor on the way to it."""
    with onward.connect() as client:
        yield client


@pytest.fixture
def done(tmp_path, monkeypatch):
    """What the scripted agents have really done so far, in whichever process."""
    path = tmp_path / "done.txt"
    path.touch()
    monkeypatch.setenv("DONE_FILE", str(path))
    return lambda: path.read_text().splitlines()


@pytest.fixture
def spawn(client, done):
    """Starts `tests.frameworks.MODULE` in a process, on the same Onward as `client`. See `scripted.do`."""
    with ExitStack() as processes:

        def start(module, **faults):
            process = processes.enter_context(
                subprocess.Popen(
                    [sys.executable, "-m", f"tests.frameworks.{module}"],
                    cwd=Path(__file__).parents[2],
                    env=os.environ | {name.upper(): place for name, place in faults.items()},
                    stdout=subprocess.PIPE,
                    text=True,
                )
            )
            processes.callback(process.kill)
            return process

        yield start
