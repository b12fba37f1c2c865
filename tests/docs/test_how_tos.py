"""The examples of the how-to pages run as printed, with stand-ins for the user's own programs and database."""

import json
import re
import sys

import click
import pytest

from onward.cli import main
from onward.operations.table import OPERATIONS
from tests.support.checkouts import Checkout
from tests.support.mcp_clients import McpClient
from tests.support.pages import PAGES, examples
from tests.support.shell import Shell, ended
from tests.support.work import Held

pytestmark = pytest.mark.only_on("sqlite")


@pytest.fixture
def shell(tmp_path):
    project = Checkout.new(tmp_path / "project", **{".gitignore": "tmp/"})
    with Shell(project.root, database=tmp_path / "work.db") as shell:
        for name in ("my-agent", "make", "post", "port"):
            (shell.folder / name).write_text(f'#!/bin/sh\necho "{name} $*"\n')
            (shell.folder / name).chmod(0o755)
        shell.environment["PATH"] = f"{shell.folder}:{shell.environment['PATH']}"
        yield shell


def sh(shell, script, **variables):
    return ended(shell.spawn("sh", "-ec", script, **variables))[0]


def python(shell, *parts):
    return ended(shell.spawn(sys.executable, "-c", "\n".join(parts)))[0]


def test_the_command_line_page(shell):
    running, steps, workers = examples("docs/cli.md")
    (joining,) = examples("docs/cli.md", "python")

    assert "Move the tests to pytest" in sh(shell, running)
    assert re.fullmatch(r"make dist VERSION=(\S+)\npost \1\n", shell.script("release", steps)[0])
    assert "Fix the crash" in sh(shell, workers.replace("onward worker", "onward worker --drain"))
    shell.onward("run", "joined", "--", sys.executable, "-c", f"import os, onward\nlist_customers = list\n{joining}")
    assert shell.json("show", "joined", "list customers")["result"] == []


def test_the_handoffs_page_in_python(shell):
    handing_off, contract, _ = examples("docs/handoffs.md", "python")

    printed = python(shell, handing_off)
    assert "Port refunds" in printed and printed.endswith("accepted\n")
    python(shell, "import onward\nclient = onward.connect()", contract.replace('"billing"', '"bound"'))
    assert "Tax rules" in shell.onward("brief", "bound")[0]


def test_the_handoffs_page_in_a_shell(shell):
    handing_off, _, scopes = examples("docs/handoffs.md")
    sending, _, receiving = handing_off.partition("\n")

    sh(shell, sending, ONWARD_AGENT="ada")
    assert sh(shell, receiving, ONWARD_AGENT="bob").endswith("port refunds\n")
    assert len(set(sh(shell, scopes).split())) == 2


def test_the_handoffs_page_with_the_protocols_client(shell, server, ada):
    example = examples("docs/handoffs.md", "python")[2].replace("http://127.0.0.1:8000", server.url)
    body = "".join(f"    {line}\n" for line in [*example.splitlines(), "print(scope.title)"])

    assert python(shell, f"import asyncio\nasync def main(key):\n{body}asyncio.run(main({ada.key!r}))") == "Default\n"


def test_the_frameworks_page(shell):
    running, standing_by, agent, collections = examples("docs/frameworks.md", "python")
    given = """
import onward
from langgraph.graph import StateGraph
from pydantic_ai import Agent
from pydantic_ai.models.test import TestModel
client, model, prompt, inputs = onward.connect(), TestModel(), "Refund me", {"asked": 1}
builder = StateGraph(dict).add_node("advise", print).set_entry_point("advise")
"""
    interrupted = "saver.run({'asked': 2}, {'configurable': {'thread_id': 'other'}}, tags=['advice']).work.release()"
    standing_by = standing_by.replace("wait=3600", "wait=0")

    printed = python(shell, given, running, interrupted, standing_by, agent, collections, "print(turns)")

    assert printed.splitlines() == ["{'asked': 1}", "{'asked': 2}", "{'turns/0002': b'Hello'}"]
    assert {work["status"] for work in shell.json("list")} == {"completed"}


def test_the_operations_page(shell, server, ada, database):
    Held(ada, "billing").do("effects/begin", name="charge bob")
    backing_up, rehearsing, restoring, reviewing, moving, pruning = (
        re.sub(r"postgresql://\S+", "$ELSEWHERE", each).replace("2027-01-02", "$(date +%F)")
        for each in examples("docs/operations.md")
    )

    assert "All is sound" in sh(shell, backing_up + rehearsing, ONWARD_DATABASE=database)
    reviewed = sh(shell, restoring + reviewing + pruning, ONWARD_DATABASE="onward.db", ELSEWHERE="onward.db")
    assert "'charge bob' is recorded as done" in reviewed and "Removed 0 workflows" in reviewed
    assert "Restored 1 workflow" in sh(shell, moving.partition("onward serve")[0], ELSEWHERE="moved.db")


def test_the_mcp_page(shell, server, ada):
    on_stdio, over_http = (json.loads(each)["mcpServers"]["onward"] for each in examples("docs/mcp.md", "json"))
    url = over_http["url"].replace("http://127.0.0.1:8000", server.url)

    with McpClient() as here, McpClient() as there:
        for client in (here.over_stdio(*on_stdio["args"][1:], cwd=shell.folder), there.over_http(url, ada.key)):
            assert client("find_work").startswith("No unfinished work")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_and_option_that_a_page_names_exists(page):
    for line in re.findall(r"(?:^|`|\$\()onward ([a-z][^`\n#]*)", page.read_text(), re.MULTILINE):
        command, words = main, re.split(r" -- | && ", line)[0].replace("[", " ").split()
        while isinstance(command, click.Group) and words and words[0].isalpha():
            command = command.get_command(click.Context(command), words.pop(0))
            assert command, line
        options = {name for parameter in command.params for name in parameter.opts}
        assert set(re.findall(r"(?<!\S)--[a-z-]+", " ".join(words))) <= options, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_route_that_a_page_names_exists(page):
    def shape(route):
        return re.sub(r"\{\w+\}", "{}", route.replace(" W/", " /api/v1/workflows/{}/"))

    named = re.findall(r"`((?:GET|POST|PUT) (?:W|/api/v1|/v1)/(?!link/)[^`?]+)", page.read_text())
    assert set(map(shape, named)) <= {shape(operation.route) for operation in OPERATIONS.values()}
