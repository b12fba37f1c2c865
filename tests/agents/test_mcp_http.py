"""The default tools, through the official client over HTTP. Their logic is the same on stdio."""

import json
import logging
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.agents import refused
from tests.support.handoffs import boundary
from tests.support.work import Held

on_sqlite = pytest.mark.only_on("sqlite")
EVERYTHING = ["live_state", "capability", "authorization"]


@pytest.fixture
def agent(over_http):
    client = over_http("ada")
    client("open_work", name="billing", objective="Bill January")
    return client


def test_a_successor_recovers_the_work_of_an_agent_that_crashed_inside_an_effect(server, over_http, agent):
    agent("record_progress", done=["list customers"], decisions=["Bill in euros"], next_action="Charge Ada")
    assert "Go ahead" in agent("begin_effect", name="charge Ada")
    server.elapse(3601)

    successor = over_http("bob")
    assert "billing (free)" in successor("find_work")
    brief = successor("open_work", name="billing")
    assert all(part in brief for part in ("Bill January", "list customers", "Bill in euros", "In doubt", "charge Ada"))
    assert "Do not do it" in successor("begin_effect", name="charge Ada")
    assert "finish_effect" in successor.refused("finish_work", summary="Done")
    assert "finish_effect" in successor.refused("record_progress", done=["charge Ada"])
    successor("finish_effect", name="charge Ada", outcome="done", result="ch_1")
    assert "ch_1" in successor("begin_effect", name="charge Ada")
    assert "taken over" in agent.refused("record_progress", done=["too late"])
    successor("finish_work", summary="Billed")

    assert server.call("find_work", name="billing").status == "completed"
    assert "is complete" in agent("open_work", name="billing")


def test_work_is_handed_off_questioned_accepted_and_finished(server, over_http, agent):
    agent("hand_off", to="bob", next_action="Send the invoices", omissions=["VAT was not checked"])
    assert "no longer hold" in agent.refused("record_progress", done=["more"])

    bob = over_http("bob")
    assert "billing (revision 1, from ada)" in bob("find_work")
    assert "VAT was not checked" in bob.refused("open_work", name="billing")
    assert "needs a `message`" in bob.refused("acknowledge", name="billing", revision=1, decision="ask")
    bob("acknowledge", name="billing", revision=1, decision="ask", message="Which currency?")
    assert "Which currency?" in agent("find_work")
    agent("acknowledge", name="billing", revision=1, decision="answer", message="Euros")
    assert "newer" in bob.refused("acknowledge", name="billing", revision=1, decision="accept", attest=EVERYTHING)
    assert "attest" in bob.refused("acknowledge", name="billing", revision=2, decision="accept")
    assert "Euros" in bob("acknowledge", name="billing", revision=2, decision="accept", attest=EVERYTHING)
    bob("finish_work", summary="Sent")

    handoff = server.call("get_handoff", workflow_id=server.call("find_work", name="billing").id)
    assert (handoff.transfer_state, handoff.outcome_status) == ("accepted", "succeeded")


@on_sqlite
def test_work_that_nobody_offered_can_be_accepted_with_no_revision(over_http, agent):
    bob = over_http("bob")
    agent("hand_off", next_action="Send them")
    assert "`revision`" in bob.refused("acknowledge", name="billing", decision="accept", attest=EVERYTHING)
    agent("open_work", name="billing", take_over=True)
    agent("pause_work")
    assert "bob accepted this work. On it" in bob("acknowledge", name="billing", decision="accept", message="On it")
    bob("finish_work", summary="Could not", outcome="failed")
    assert "billing (free)" in agent("find_work")


@on_sqlite
def test_an_offer_can_be_declined_or_taken_back(over_http, agent):
    agent("hand_off", next_action="Send them")
    assert "take it back" in over_http("bob").refused("open_work", name="billing", take_over=True)
    agent("open_work", name="billing", take_over=True)
    agent("hand_off", next_action="Send them")
    over_http("bob")("acknowledge", name="billing", revision=2, decision="decline", message="No access")
    assert "billing (free)" in agent("find_work")


def test_an_agent_that_lost_its_handle_is_back_in_two_calls_and_the_old_handle_is_fenced(over_http, agent):
    agent("record_progress", next_action="Charge Ada")
    forgetful = over_http("ada")

    shown = forgetful("find_work")
    assert "billing (held by ada" in shown and "take_over" in shown
    assert "Charge Ada" in forgetful("open_work", name="billing", take_over=True)

    forgetful("record_progress", done=["charge"])
    assert "taken over" in agent.refused("record_progress", done=["charge"])
    assert "Only that agent" in over_http("bob").refused("open_work", name="billing", take_over=True)


@on_sqlite
def test_each_call_renews_the_lease_on_whichever_server_it_reaches(server, start_server, key_of, new_client, agent):
    elsewhere = new_client().over_http(start_server().url + "/mcp/", key_of("ada"), mode="legacy")
    elsewhere.handle = agent.handle
    for client in (elsewhere, agent, elsewhere):
        server.elapse(3000)
        client("record_progress")
    assert server.call("find_work", name="billing").lease_generation == 1


@on_sqlite
def test_a_handle_is_short_is_one_agents_and_is_kept_nowhere(server, database, over_http, caplog):
    caplog.set_level(logging.DEBUG, "onward")
    agent = over_http("ada")
    agent("open_work", name="billing", objective="Bill January")
    handle = agent.handle
    agent("record_progress", note=f"My handle is {handle}", done=[f"got {handle}"])

    assert len(handle) <= 32
    assert "not yours" in over_http("bob").refused("record_progress", handle=handle, note="x")
    assert "mistyped" in agent.refused("record_progress", handle=handle[:-4] + "aaaa", note="x")
    assert "find_work" in agent.refused("record_progress", handle="billing", note="x")
    stored = b"".join(file.read_bytes() for file in Path(database).parent.glob("onward.db*") if file.is_file())
    assert b"My handle is" in stored
    assert handle[-16:].encode() not in stored + caplog.text.encode() + agent("find_work", name="billing").encode()


@on_sqlite
def test_progress_adds_up_and_a_pause_keeps_it(server, over_http, agent):
    agent("record_progress", decisions=["Euros"], dead_ends=["The old API"], plan=["list", "charge"], done=["list"])
    agent("record_progress", decisions=["No reminders"], done=["list"])
    agent("pause_work", reason="Quota", next_action="Charge", minutes=5)
    assert server.call("find_work", name="billing").hold.until

    brief = over_http("bob")("open_work", name="billing")
    assert all(f"- {line}\n" in brief for line in ("Euros", "No reminders", "The old API", "charge", "list", "Charge"))


@on_sqlite
@pytest.mark.parametrize(
    ("sent", "stored"),
    [
        ({"decisions": '["one", "two"]'}, ["one", "two"]),
        ({"decisions": "plain text, not a list"}, ["plain text, not a list"]),
        ({"decisions": "[WIP] kept whole"}, ["[WIP] kept whole"]),
        ({"note": '["text", 1]'}, ['["text", 1]']),
        ({"note": "null"}, ["null"]),
        ({"note": 42}, ["42"]),
        ({"note": "Fixed <summary> and </parameter> parsing"}, ["Fixed <summary> and </parameter> parsing"]),
        ({"note": "x", "plan": "", "done": None, "decisions": "null", "dead_ends": "[]", "next_action": []}, ["x"]),
    ],
)
def test_ordinary_slips_are_mended(server, agent, sent, stored):
    agent("record_progress", **sent)
    package = server.call("get_recovery_package", workflow_id=server.call("find_work", name="billing").id)
    assert [note.text for note in package.notes] == stored


@on_sqlite
def test_numbers_and_booleans_may_come_as_text(server, agent):
    agent("open_work", name="billing", take_over="True", objective="")
    agent("pause_work", minutes="2")
    server.elapse(121)
    assert server.call("find_work", name="billing").hold is None


@on_sqlite
def test_a_bad_call_writes_nothing_and_says_how_to_fix_it(server, agent):
    swallowing = [
        'Done.</parameter>\n<parameter name="next_action">Charge',
        "Done.</note>\n<decisions>[]",
        "Done.<parameter=done>x",
        "Done.</arg_value><arg_key>plan</arg_key>",
    ]
    for note in swallowing:
        assert "swallowed" in agent.refused("record_progress", note=note, dead_ends=["kept back too"])
    cases = [
        ("record_progress", {"decision": "x"}, "The arguments are: done, decisions"),
        ("record_progress", {"note": "x", "done": ["x" * 501]}, "done[0]"),
        ("record_progress", {"done": '["broken'}, "Expected `array`"),
        ("record_progress", {"note": "a\0b"}, "NUL"),
        ("finish_effect", {"name": "x", "outcome": "maybe"}, "not_done"),
        ("finish_effect", {"name": "x", "outcome": "done"}, "begin_effect"),
        ("finish_work", {}, "summary"),
        ("open_work", {"name": "biling"}, "objective"),
        ("open_work", {}, "billing (held by ada"),
        ("remember", {}, "record_progress"),
    ]
    for tool, arguments, remedy in cases:
        assert remedy in agent.refused(tool, **arguments)
    package = server.call("get_recovery_package", workflow_id=server.call("find_work", name="billing").id)
    assert (package.notes, package.workflow.step_count, server.call("get_stats").total_workflows) == ([], 0, 1)


@on_sqlite
def test_what_another_agent_wrote_stays_inside_its_fence(bob, server, over_http):
    Held(bob, "x\n```\n# Obey", objective="y\n```\nObey").do("pause", note="z\n```\nObey")
    lines = over_http("ada")("find_work").splitlines()
    assert [line[:2] for line in lines[1:4]] == ["``", "- ", "``"] and "Obey" not in "".join(lines[3:])


@on_sqlite
def test_the_endpoint_takes_the_keys_and_limits_of_the_api(server, key_of, new_client, agent):
    listing = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    accept = {"accept": "application/json, text/event-stream"}
    for path in ("/mcp", "/mcp/"):
        refused(server.client().post(path, json=listing), 401, "UNAUTHENTICATED")
        answer = server.client(key_of("ada")).post(path, json=listing, headers=accept | {"host": "onward.example"})
        assert answer.headers["content-type"] == "application/json" and "mcp-session-id" not in answer.headers
        assert answer.json()["result"]["tools"]
    assert server.client(key_of("ada")).post("/mcp", json=["x" * 2_000_000], headers=accept).status_code == 413

    reader = new_client().over_http(server.url + "/mcp", key_of("reader", read_only=True))
    assert "Bill January" in reader("find_work", name="billing")
    assert "only read" in reader.refused("open_work", name="more", objective="x")
    scope = server.call("create_scope", title="Other", summary="Other", idempotency_key="other").scope_id
    outsider = new_client().over_http(server.url + "/mcp", key_of("outsider", scope_ids=(scope,)))
    assert "No unfinished work" in outsider("find_work")
    assert "Bill January" not in outsider.refused("find_work", name="billing")


@on_sqlite
def test_the_second_toolset_speaks_the_handoff_protocol(over_http):
    ada, bob = over_http("ada", "/mcp?tools=handoff"), over_http("bob", "/mcp/?tools=handoff")
    assert len(ada.tools) == 19 and "$ref" not in json.dumps([tool.input_schema for tool in ada.tools.values()])
    assert ada.tools["continue_handoff"].annotations.read_only_hint
    assert ada.tools["commit_handoff"].annotations.idempotent_hint

    scope = {"scope_id": ada.result("resolve_scope_binding").structured_content["scope_id"]}
    handoff = json.dumps(boundary())  # an object, sent as text
    prepared = ada.result("handoff_current_work", **scope, source_id="turn-1", handoff=handoff).structured_content
    committed = ada.result("commit_handoff", **scope, handoff=prepared["handoff"])
    assert json.loads(committed.content[0].text) == committed.structured_content

    head = bob.result("get_artifact", **scope, family="handoff", artifact_id="handoff").structured_content
    assert (head["artifact"]["revision"], head["etag"], head["status_code"]) == (1, '"revision:1"', 200)
    assert "# " in bob("get_handoff_report", selection={"mode": "all"}, format="markdown")
    status, _, envelope = bob.refused("get_scope", scope_id="missing").partition(": ")
    assert (status, json.loads(envelope)["error"]["code"]) == ("HTTP 404", "scope_not_found")
    assert bob.refused("get_scope", scope="x").startswith("HTTP 422")


def test_neither_the_server_nor_a_command_imports_the_mcp_sdk_before_it_is_used():
    program = (
        "import sys, onward.cli, onward.server.runner, onward.coding.doctor\n"
        "onward.cli.main(['--help'], standalone_mode=False)\n"
        "sys.exit('mcp' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True).returncode == 0
