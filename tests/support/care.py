"""The commands that care for the data, and a small history to care for."""

import json
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

from click.testing import CliRunner

from onward.cli import main
from tests.support.agents import API, WORKFLOWS, ok, progress
from tests.support.sql import sql_session
from tests.support.work import Held


def care(command, database, *arguments):
    """Run a command in this process, which is much quicker than starting one."""
    line = [command, "--database", str(database), *map(str, arguments)]
    with ThreadPoolExecutor(1) as thread:  # this one may have a running loop, as under Playwright
        return thread.submit(CliRunner().invoke, main, line, catch_exceptions=False).result()


def done(command, database, *arguments):
    """The JSON of a command that succeeds."""
    result = care(command, database, *arguments, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def assert_sound(database):
    assert done("verify", database)["problems"] == []


def attach(work, name, content):
    return work.do("files", name=name, content=b64encode(content).decode())


def write_history(ada, bob):
    """Work in every state, with every kind of record."""
    awkward = {"ratio": 1e22, "whole": 1.0, "huge": 2**70, "words": "naïve 🚀 \u2028 \\ '"}
    billing = Held(ada, "billing", tags=["money", "monthly"]).steps("list customers", "add up")
    billing.do("notes", notes=[{"kind": "decision", "text": "Round down", "reason": "It favours the customer"}])
    billing.do("checkpoints", **progress(parent_version=0, variables=awkward))
    billing.do("effects/begin", name="charge ada")
    billing.do("effects/finish", name="charge ada", result={"receipt": 1})
    attach(billing, "invoice.bin", bytes(range(256)))
    billing.do("effects/begin", name="charge bob")

    report = Held(ada, "report", tags=["monthly"]).steps("draft")
    attach(report, "report.txt", b"All is well")
    report.do("checkpoints", **progress(parent_version=0, remaining_steps=[]))
    report.do("finish")

    paused = Held(ada, "reminder").steps("send the first")
    paused.do("pause", seconds=7 * 86_400)

    claimed = ada.abandon(title="Claimed")
    claimed["token"] = bob.claim(claimed)
    active = ok(ada.post(WORKFLOWS, json={"title": "Active", "objective": "Go on"}, headers={"Idempotency-Key": "k"}))
    return SimpleNamespace(
        billing=billing,
        report=report,
        paused=paused,
        claimed=claimed,
        active=active,
        waiting=ada.abandon(title="Waiting", tags=["grants"], priority="high"),
        submitted=ok(ada.post(f"{API}/work/submit", json={"name": "fresh"})),
        dead=ada.abandon(title="Dead", max_recoveries=0),
        cancelled=ok(ada.act(ada.start(title="Cancelled"), "cancel")),
    )


def contents(database):
    """Every row of every table, as the database's own catalogue lists them."""
    tables = "SELECT name FROM sqlite_schema WHERE type = 'table'"
    if "://" in database:
        tables = "SELECT tablename FROM pg_tables WHERE schemaname = 'onward'"
    with sql_session(database) as execute:
        return {table: sorted(execute(f"SELECT * FROM {table}"), key=repr) for (table,) in execute(tables)}
