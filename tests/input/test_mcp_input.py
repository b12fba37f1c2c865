"""Generated calls of every MCP tool, and messages that are no calls at all."""

import json
import os
import re
import subprocess
from random import Random
from types import SimpleNamespace

import pytest

from onward.mcp.toolsets import DEFAULT, PROTOCOL
from onward.operations.table import OPERATIONS
from tests.input.generating import ANYTHING, Generator, to_json
from tests.support.care import assert_sound
from tests.support.handoffs import new_scope
from tests.support.processes import ONWARD
from tests.support.waiting import PATIENCE_SECONDS

CALLS = int(os.environ.get("ONWARD_TEST_REQUESTS", 1000)) // 4
HEADERS = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
BROKEN = [
    *(b"{", b"\xff\xfe", b"[]", b"null", b"[" * 100_000, b'{"jsonrpc":"2.0","id":' + b"1" * 5000 + b"}"),
    *(
        b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":%s}' % each
        for each in (b"[]", b"{}", b'{"name":"\\ud800"}')
    ),
]


def message(method, params, number=1):
    return to_json({"jsonrpc": "2.0", "id": number, "method": method, "params": params}).encode()


@pytest.mark.only_on("postgresql")  # the stricter of the two
@pytest.mark.timeout(120 + CALLS // 4)
def test_no_call_of_any_tool_crashes(server, ada, database):
    random, faults, succeeded = Random(0), {}, set()
    generator, known = Generator(random, server.url), {"scope_id": new_scope(ada)}
    tools = [("handoff", OPERATIONS[name]) for name in PROTOCOL]
    for tool in DEFAULT * 3:
        name = re.sub(r"(?<=.)(?=[A-Z])", "_", tool.__name__).lower()
        tools.append(("work", SimpleNamespace(name=name, input=tool, example={})))

    def call(toolset, name, arguments):
        body = message("tools/call", {"name": name, "arguments": arguments})
        response = ada.post(f"/mcp?tools={toolset}", content=body, headers=HEADERS)
        if response.status_code >= 500 or re.search(r'Onward failed|HTTP 500|"code":-32603', response.text):
            faults.setdefault(name, f"{body!r:.500} -> {response.text:.300}")
        elif '"isError":false' in response.text:
            succeeded.add(name)
        return response.text

    for number in range(CALLS):
        if number % 5 == 0:
            handle = re.search(r"wk_\w+", call("work", "open_work", {"name": f"work {number}", "objective": "Try"}))[0]
        toolset, tool = random.choice(tools)
        arguments = generator.arguments(tool, known)
        if "reference" in tool.input.__struct_fields__:
            arguments["handle"] = arguments.pop("reference", handle) if random.random() < 0.1 else handle
            arguments.pop("reference", None)
        if tool.name == "open_work":
            arguments["take_over"] = True  # or it would wait for the holder
        if arguments and random.random() < 0.2:  # models send JSON as text
            arguments[random.choice(list(arguments))] = to_json(random.choice(ANYTHING))
        call(toolset, tool.name, arguments)

    print(f"{CALLS} calls; {len(succeeded)} tools succeeded")
    assert not faults, "\n".join(map(str, faults.items()))
    assert len(succeeded) >= 8
    assert_sound(database)


@pytest.mark.only_on("sqlite")
@pytest.mark.settings(cors_origins=("https://friend.example",))
def test_over_http_a_broken_message_a_large_one_and_a_foreign_origin_are_refused(ada):
    def post(body, **headers):
        return ada.post("/mcp", content=body, headers=HEADERS | headers)

    for body in BROKEN:
        response = post(body)
        assert response.status_code < 500 and response.json()["error"]["code"] != -32603, body[:80]
    listing = message("tools/list", {})
    assert post(listing + b" " * 1_048_576).status_code == 413
    assert post(listing, Origin="https://stranger.example").status_code == 403
    assert post(listing, Origin="https://friend.example").status_code == 200


def test_over_stdio_broken_lines_do_not_end_the_session(tmp_path):
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    lines = [message("initialize", hello, 0), b'{"jsonrpc":"2.0","method":"notifications/initialized"}', *BROKEN]
    lines.append(message("tools/call", {"name": "find_work", "arguments": {}}, "last"))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*ONWARD, "mcp"], cwd=tmp_path, **pipes) as process:
        process.stdin.write(b"\n".join([*lines, b""]))
        process.stdin.flush()
        last = next(answer for answer in map(json.loads, process.stdout) if answer.get("id") == "last")
        process.stdin.close()
        assert process.wait(PATIENCE_SECONDS) == 0
    assert "No unfinished work" in last["result"]["content"][0]["text"]
