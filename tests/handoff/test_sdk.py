"""Handoffs through the SDK and the command, with real checkouts."""

import asyncio
import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

import onward
from tests.support.processes import ONWARD, run_onward

one_database = pytest.mark.only_on("sqlite")


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    subprocess.run(["git", *identity, "-C", folder, *arguments], check=True, capture_output=True)


@pytest.fixture
def checkouts(tmp_path):
    """The sender's, with an uncommitted change, and the receiver's, without it."""
    here, there = tmp_path / "here", tmp_path / "there"
    git(tmp_path, "init", here)
    (here / "billing.py").write_text("old")
    git(here, "add", ".")
    git(here, "commit", "-m", "Start")
    git(tmp_path, "clone", here, there)
    (here / "billing.py").write_text("new")
    return here, there


@pytest.fixture(params=["served", "embedded"])
def clients(request, database, start_server):
    server = start_server(clock=None) if request.param == "served" else None
    with ExitStack() as stack:
        yield [
            stack.enter_context(
                onward.connect(server.url, api_key=server.agent(name).key)
                if server
                else onward.connect(database, agent=name)
            )
            for name in ("ada", "bob")
        ]


@pytest.fixture
def alone(tmp_path):
    with onward.connect(tmp_path / "onward.db", agent="ada") as client:
        yield client


def results(verdicts):
    return [verdict.result for verdict in verdicts]


def test_drift_is_caught_then_mended_and_the_work_ends_with_an_outcome(clients, checkouts):
    (ada, bob), (here, there) = clients, checkouts
    contract_id = ada.create_contract("terms", objective="Port billing", done_when="The tests pass")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(bob.inbox, wait=30)
        with ada.work("billing", contract_id=contract_id) as work:
            work.step("count", lambda: 12)
            work.attach(here / "billing.py")
            needs = {"git": True, "files": "billing.py", "commands": "git", "permissions": "write:.", "folder": here}
            preview = work.preview_handoff(to="bob", omissions="No load test", **needs)
            sent = work.hand_off(to="bob", next_action="Port refunds", omissions="No load test", **needs)
        [offer] = waiting.result()
    assert (offer.view.fingerprint, sent.wait()) == (preview.fingerprint, None)

    assert results(offer.check(there)) == ["drifted", "checked", "checked"]
    with pytest.raises(onward.Unconfirmed, match="git changes uncommitted: expected 1 changed"):
        offer.take(folder=there)
    (there / "billing.py").write_text("new")
    git(there, "add", ".")
    with offer.take(folder=there) as work:
        assert work.step("count", lambda: 0) == 12
        assert "The tests pass" in work.brief()
        work.complete("Ported", checks={"tests": "passed", "load": ("skipped", "No staging")})

    assert results(sent.wait(30).verdicts) == ["checked"] * 3
    outcome = ada.call("get_work_continuity", workflow_id=sent.id)["timeline"][-1]
    assert [(check["status"], check["details"]) for check in outcome["checks"]] == [
        ("passed", None),
        ("skipped", "No staging"),
    ]


@one_database
def test_the_async_client_asks_is_answered_and_fails_with_an_outcome(clients):
    async def converse(ada, bob):
        async with ada.work("billing") as work:
            sent = await work.hand_off()
        await (await bob.inbox())[0].ask("Which branch?")
        assert (await sent.wait(30)).message == (await ada.inbox())[0].question == "Which branch?"
        sent = await sent.clarify("billing-v2")
        [offer] = await bob.inbox(wait=30)
        with pytest.raises(onward.Unconfirmed, match="Not checked: live_state, capability, authorization"):
            await offer.accept()
        await offer.accept(attest=True)
        with pytest.raises(onward.Busy):
            await sent.take(attest=True)
        with pytest.raises(ZeroDivisionError):
            async with await offer.take(attest=True) as work:
                await work.step("divide", lambda: 1 / 0)
        return (await ada.handoff("billing")).view

    view = asyncio.run(converse(*(client.aio for client in clients)))
    assert (view.revision, view.outcome_status, results(view.answer.verdicts)) == (2, "failed", ["attested"] * 3)


def test_each_kind_of_drift_is_named_and_recorded_with_a_decline(alone, checkouts, monkeypatch):
    here, there = checkouts
    git(there, "commit", "--allow-empty", "-m", "Move on")
    monkeypatch.setenv("BILLING_TOKEN", "secret value")
    needs = {"commands": ["git", "no-such-command"], "permissions": ["env:BILLING_TOKEN", "read:absent", "deploy"]}
    offer = alone.work("billing").hand_off(git=True, files=[here / "billing.py"], folder=here, **needs)
    offer.decline("Too much has moved", folder=there)

    findings = [finding for verdict in offer.view.answer.verdicts for finding in verdict.findings]
    drifted = ["HEAD", "uncommitted", "billing.py", "no-such-command", "read:absent"]
    assert [finding.name for finding in findings if finding.has_drifted] == drifted
    assert [finding.name for finding in findings if finding.found is None] == ["deploy"]
    assert "secret value" not in repr(offer.view)
    assert alone.take().name == "billing"


def test_a_fingerprint_cannot_make_the_receiver_read_outside_its_folder(alone, tmp_path):
    inside, secret = tmp_path / "inside", tmp_path / "secret"
    inside.mkdir()
    secret.write_text("1234")
    (inside / "link").symlink_to(secret)
    os.mkfifo(inside / "pipe")
    work = alone.work("billing")
    probes = [
        {"kind": "file", "name": name, "value": "0"} for name in ("../secret", str(secret), "link", "pipe", "x" * 999)
    ]
    alone.call("hand_off_work", workflow_id=work.id, lease_token=work.lease_token, fingerprint=probes)

    findings = alone.handoff("billing").check(inside)[0].findings
    assert [finding.found for finding in findings] == [None, None, None, "missing", "missing"]


@pytest.mark.parametrize("terms", [{"git": True}, {"files": "absent"}, {"files": "../outside"}])
def test_a_fingerprint_that_cannot_be_taken_hands_nothing_off(alone, tmp_path, terms):
    work = alone.work("billing")
    with pytest.raises(onward.Error, match="Not handed off"):
        work.hand_off(folder=tmp_path, **terms)
    assert work.is_held


def test_two_shell_agents_hand_work_over(checkouts, tmp_path):
    here, there = checkouts

    def command(agent, *arguments, status=0):
        done = run_onward(*map(str, arguments), agent=agent)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    send = ["handoff", "send", "--to", "bob", "--git", "--folder", here, "--command", "git", "--state", "\x1b[2JEasy"]
    assert "is handed off" in command("ada", "run", "billing", "--", *ONWARD, *send)
    assert json.loads(command("bob", "inbox", "--json"))[0]["sender"] == "ada"
    shown = command("bob", "handoff", "show", "billing", "--folder", there)
    assert "live_state: drifted" in shown
    assert "\\x1b[2JEasy" in shown
    accept = ["handoff", "accept", "billing", "--attest", "authorization", "--folder"]
    assert "Drift: git changes" in command("bob", *accept, there, status=1)

    command("bob", *accept, here, "--", *ONWARD, "handoff", "outcome", "Ported", "--check", "load=skipped")
    assert command("ada", "handoff", "wait", "billing") == "billing: bob accepted; outcome: succeeded\n"
