"""`onward mcp` as a real process, alone and beside the hooks of a conversation."""

import json
import signal

import pytest

import onward
from tests.support.agents import seconds_between
from tests.support.conversations import Conversation
from tests.support.processes import free_port
from tests.support.waiting import eventually

on_sqlite = pytest.mark.only_on("sqlite")
in_real_time = pytest.mark.settings(clock=None)


def test_with_no_server_a_killed_agent_is_succeeded_at_once_and_the_work_is_handed_on(database, new_client, tmp_path):
    def start(agent):
        return new_client().over_stdio(cwd=tmp_path, database=database, agent=agent)

    ada, bob = start("ada"), start("bob")
    ada("open_work", name="billing", objective="Bill January")
    ada("record_progress", done=["list customers"], next_action="Charge Ada")
    assert "Charge Ada" in ada("open_work")  # it forgot everything, and its process did not
    ada("begin_effect", name="charge Ada")
    assert "'ada' holds this work" in bob.refused("open_work", name="billing")
    ada.signal()

    brief = bob("open_work", name="billing")
    assert "list customers" in brief and "In doubt" in brief
    bob("finish_effect", name="charge Ada", outcome="done")
    bob("open_work", name="other", objective="Something else")
    assert "several" in bob.refused("record_progress", note="Which?")
    bob("hand_off", work="billing", next_action="Send the invoices")
    vouched = ["live_state", "capability", "authorization"]
    bob("acknowledge", name="billing", revision=1, decision="accept", attest=vouched)
    bob("finish_work", work="billing", summary="Sent")
    bob.close()

    with onward.connect(database) as client:
        assert client.call("find_work", name="billing")["status"] == "completed"
        assert client.take().name == "other"  # a server that ends in good order frees its work


def test_the_second_toolset_is_served_on_stdio_too(new_client, tmp_path):
    client = new_client().over_stdio("--tools", "handoff", cwd=tmp_path)
    scope_id = client.result("resolve_scope_binding").structured_content["scope_id"]
    client("capture_content_source", scope_id=scope_id, source_id="log", content="one")
    conflict = client.refused("capture_content_source", scope_id=scope_id, source_id="log", content="two")
    assert conflict.startswith("HTTP 409") and "source_conflict" in conflict


@on_sqlite
def test_the_listing_is_small_and_flat_on_both_transports(new_client, over_http, first):
    down = new_client().over_stdio(cwd=first.root, url=f"http://127.0.0.1:{free_port()}")
    assert "cannot be reached" in down.refused("find_work")

    for tools in (down.tools, over_http("ada").tools):
        listing = json.dumps([tool.model_dump(by_alias=True, exclude_none=True) for tool in tools.values()])
        assert len(tools) <= 10 and len(listing) <= 10_000
        assert not any(word in listing for word in ("$ref", "$defs", "anyOf", "oneOf", "allOf", '"reference"'))
        kinds = {field["type"] for tool in tools.values() for field in tool.input_schema["properties"].values()}
        assert "object" not in kinds


@on_sqlite
@in_real_time
def test_hooks_and_tools_share_one_lease_and_a_handoff_checks_the_checkout(
    server, talk, works, new_client, first, second
):
    claude, codex = talk("claude", first), talk("codex", second)
    claude_tools, codex_tools = claude.with_mcp(new_client()), codex.with_mcp(new_client())
    claude.edits({"app.py": "edited"}, prompt="Add refunds")
    claude_tools("record_progress", decisions=["Refund to the same card"])
    claude_tools("open_work", name="refunds", objective="Add refunds")
    first.commit()
    claude.edits({"refunds.py": "new"})
    claude_tools("record_progress", done=["refunds.py"])
    assert "refunds.py" in claude("SessionStart", source="compact")
    assert [(work.name == "refunds", work.lease_generation) for work in works()] == [(False, 1), (True, 1)]

    first.write({"refunds.py": "changed since the last hook", ".env": "stays behind"})
    (first.root / "README.md").unlink()
    claude_tools("hand_off", to="codex", next_action="Test it")
    assert claude("Stop") == "" and len(works()) == 2

    assert "`acknowledge`" in codex("SessionStart")
    acceptance = {"name": "refunds", "revision": 1, "decision": "accept", "attest": ["capability", "authorization"]}
    assert "file refunds.py" in codex_tools.refused("acknowledge", **acceptance)
    codex_tools("restore_changes", work="refunds")
    codex("PostToolUse")
    codex_tools("acknowledge", **acceptance)
    (first.root / ".env").unlink()
    assert (second.files(), second.head) == (first.files(), first.head)
    codex.edits({"test_refunds.py": "new"})
    codex_tools("finish_work", summary="Tested")
    assert codex("Stop") == ""

    handoff = server.call("get_handoff", workflow_id=works()[1].id)
    assert [verdict.result for verdict in handoff.answer.verdicts] == ["checked", "attested", "attested"]
    assert (handoff.outcome_status, len(works())) == ("succeeded", 2)


@on_sqlite
@in_real_time
def test_work_that_a_hook_opened_is_free_as_soon_as_its_host_is_killed(server, talk, works, new_client, first, second):
    claude = talk("claude", first)
    tools = claude.with_mcp(new_client())
    claude.edits({"app.py": "edited"}, prompt="Add refunds")
    [work] = works()

    def is_renewed_by_the_mcp_server():
        claim = server.call("get_active_claim", workflow_id=work.id)
        return seconds_between(claim.last_renewed_at or claim.created_at, claim.expires_at) < 60

    eventually(is_renewed_by_the_mcp_server)
    claude("Stop", last_assistant_message="Half done")  # this must leave the lease tied to the MCP server
    tools.signal()

    successor = talk("codex", second).with_mcp(new_client())
    assert "restore_changes" in successor("open_work", name=work.name)
    successor("record_progress", note="Not restored yet, which must not hide the earlier save")
    successor("restore_changes")
    assert second.read("app.py") == "edited"


def test_a_limit_with_no_hook_pauses_the_work_and_an_ending_host_saves_its_last_edits(new_client, first, second):
    codex = Conversation("codex", first)
    tools = codex.with_mcp(new_client())
    codex.edits({"app.py": "edited"}, prompt="Add refunds")

    with onward.connect() as client:

        def hold():
            return client.call("list_workflows")["items"][0]["hold"]

        codex.transcript.write_text('{"payload":{"error":{"codex_error_info":"usage_limit_exceeded"}}}\n')
        assert "usage limit" in eventually(hold)["note"]

        codex("UserPromptSubmit", prompt="Go on")
        assert hold() is None
        tools("record_progress", note="Back again")
        first.write({"app.py": "edited after the last hook"})
        tools.signal(signal.SIGTERM)
        assert "middle of a turn" in eventually(hold)["note"]
        codex("SessionEnd")
        name = client.call("list_workflows")["items"][0]["name"]

    new_client().over_stdio(cwd=second.root)("restore_changes", work=name)
    assert second.files() == first.files()
