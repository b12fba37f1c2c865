import os
from contextlib import ExitStack
from functools import cache

import pytest

from tests.support.checkouts import Checkout
from tests.support.conversations import Conversation
from tests.support.mcp_clients import McpClient


@pytest.fixture(autouse=True)
def user_home(tmp_path, monkeypatch):
    """Nothing here may read or write the real user's settings, for git or for an agent."""
    folder = tmp_path / "user"
    folder.mkdir()
    for name in list(os.environ):
        if name.startswith(("GIT_", "CLAUDE", "CODEX_", "XDG_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(folder))
    return folder


@pytest.fixture
def origin(tmp_path):
    files = {"app.py": "def total():\n    return 0\n", "README.md": "Billing\n", ".gitignore": "*.log\n"}
    return Checkout.new(tmp_path / "origin", **files)


@pytest.fixture
def first(origin):
    return origin.clone("first")


@pytest.fixture
def second(origin):
    return origin.clone("second")


@pytest.fixture
def new_client():
    with ExitStack() as clients:
        yield lambda: clients.enter_context(McpClient())


@pytest.fixture
def key_of(server):
    return cache(lambda agent, **rights: server.call("create_api_key", agent_id=agent, **rights).api_key)


@pytest.fixture
def over_http(server, key_of, new_client):
    return lambda agent, path="/mcp", **options: new_client().over_http(server.url + path, key_of(agent), **options)


@pytest.fixture
def talk(server, key_of):
    """Starts conversations that reach the server, each host with a key of its own."""
    return lambda host, checkout, *options: Conversation(host, checkout, *options, url=server.url, api_key=key_of(host))


@pytest.fixture
def works(server):
    """All the work on the server, oldest first."""
    return lambda: server.call("list_workflows").items[::-1]
