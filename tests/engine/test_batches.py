"""Group commit is invisible: it changes how fast writes go, never what they mean."""

import asyncio
import json
import os
import random
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import replace

import msgspec
import pytest

from onward.errors import Error
from onward.operations.call import Call
from onward.operations.parsing import parse
from onward.operations.table import OPERATIONS
from onward.rules.ledger import Caller, Origin
from onward.rules.recovery.model import Tagged, Workflow
from tests.support.agents import API, WORKFLOWS, has, ok, progress, refused
from tests.support.sql import run_sql, sql_session
from tests.support.waiting import eventually
from tests.support.work import Held

LIKELY = {
    "active": ["create_checkpoint", "create_checkpoint", "send_heartbeat", "fail_workflow", "release_claim"],
    "suspected_failed": ["create_checkpoint", "send_heartbeat", "renew_claim"],
    "recoverable": ["create_claim"],
    "claimed": ["resume_workflow", "renew_claim", "fail_workflow", "create_checkpoint"],
    "dead_letter": ["reopen_workflow"],
}
ANY = sorted({name for names in LIKELY.values() for name in names})


class Run:
    """A server with no chance in it, so that equal commands get equal answers down to the byte."""

    def __init__(self, start_server, database):
        self.now = 1_800_000_000_000_000
        self.server = start_server(database=database, clock=lambda _: self.now, sweep_interval_seconds=3600)
        self.reader, self.ids = self.server.agent("reader"), []
        self.reader.headers["X-Request-Id"] = "same"
        for number in range(4):
            self.server.service.committer.random_bytes = lambda size, byte=bytes([number]): byte * size
            self.ids.append(self.reader.abandon(max_recoveries=number + 1, heartbeat_timeout_seconds=20)["id"])

    def commit(self, commands):
        """Queue the commands together, so that they share a batch."""
        service = self.server.service

        def start(name, agent_id, idempotency_key, body):
            operation = replace(OPERATIONS[name], urgent=False)  # an urgent command jumps the queue
            request = parse(operation, service.settings, json.dumps(body).encode())
            origin = Origin(Caller(agent_id, is_admin=True), idempotency_key)
            return Call(service, operation, request, origin, idempotency_key=idempotency_key).start()

        async def together():
            return await asyncio.gather(*(start(*command) for command in commands), return_exceptions=True)

        answers = self.server.run(together())
        return [(answer.code, answer.details) if isinstance(answer, Error) else answer for answer in answers]

    def stored(self):
        packages = [self.reader.read({"id": each}, "recovery-package") for each in self.ids]
        histories = [self.reader.events({"id": each}) for each in self.ids]
        # Commands on different workflows may pass each other, so the order of all events is not compared.
        return packages, histories, ok(self.reader.get(f"{API}/stats")) | {"recent_events": None}


def next_command(chance, workflow, tokens, number, ending):
    """Mostly what the holder would do, sometimes what nobody should."""
    sensible = chance.random() < 0.8
    name = chance.choice(LIKELY.get(workflow["status"], ANY) if sensible else ANY)
    if ending and chance.random() < 0.3:
        name = chance.choice(["complete_workflow", "cancel_workflow"])
    agent_id = (sensible and workflow["current_agent_id"]) or chance.choice(["ada", "bob"])
    version = workflow["current_checkpoint_version"] - (chance.random() < 0.2)
    body = progress(workflow_id=workflow["id"], parent_version=version, final_checkpoint_version=version or 1)
    body |= {"lease_token": tokens[-1] if sensible else chance.choice(tokens), "lease_seconds": chance.choice([10, 90])}
    return name, agent_id, str(number), body | {"reason": "r", "remaining_steps": []}


@pytest.mark.parametrize("seed", [1, 2])
def test_any_split_into_batches_equals_serial_execution(start_server, new_database, monkeypatch, seed):
    monkeypatch.setattr("onward.rules.scopes.new_scope_id", lambda _ledger: "scp_same")
    chance = random.Random(seed)
    serial, batched = Run(start_server, new_database()), Run(start_server, new_database())
    tokens, sent, outcomes = {each: [""] for each in serial.ids}, [], set()

    while len(sent) < 250:
        batch, answers = [], []
        for _ in range(chance.choice([1, 3, 10, 30])):
            workflow = msgspec.to_builtins(chance.choice(serial.server.call("list_workflows").items))
            command = next_command(chance, workflow, tokens[workflow["id"]], len(sent), ending=len(sent) > 220)
            if sent and chance.random() < 0.1:
                command = chance.choice(sent[-5:])  # a retry, perhaps in the batch of its twin
            (answer,) = serial.commit([command])
            if command[0] == "create_claim" and hasattr(answer, "body") and not answer.replayed:
                tokens[command[3]["workflow_id"]].append(json.loads(answer.body)["lease_token"])
            outcomes.add(answer.replayed if hasattr(answer, "body") else answer[0])
            sent.append(command)
            batch.append(command)
            answers.append(answer)

        assert batched.commit(batch) == answers
        serial.now = batched.now = serial.now + chance.choice([1, 11, 31]) * 10**6

    assert batched.stored() == serial.stored()
    assert outcomes >= {True, False, "FENCING_TOKEN_STALE", "STALE_CHECKPOINT_VERSION", "LEASE_EXPIRED"}
    assert "INTERNAL_ERROR" not in outcomes
    assert batched.reader.metric("onward_commit_batch_commands_count") < len(sent) / 2


@pytest.mark.only_on("postgresql")
def test_a_batch_costs_the_same_round_trips_whatever_its_size(start_server, proxy_to, database):
    link = proxy_to(database)
    run = Run(start_server, link.url)
    run.server.service.committer.random_bytes = os.urandom
    ids = [run.reader.start()["id"] for _ in range(63)]

    def round_trips(workflow_ids):
        before = link.round_trips
        bodies = [progress(workflow_id=each, parent_version=0) for each in workflow_ids]
        assert all(
            reply.replayed is False for reply in run.commit(("create_checkpoint", "reader", "k", b) for b in bodies)
        )
        return link.round_trips - before

    # The least of several, because a new connection or a purge in the background adds trips of its own.
    alone = min(round_trips([each]) for each in ids[:3])
    assert min(round_trips(ids[start : start + 20]) for start in (3, 23, 43)) == alone


def test_one_bad_command_does_not_poison_its_batch(server, ada):
    def has_a_bug(ledger):
        ledger.append(Tagged("half done", 1, "x"))
        raise ZeroDivisionError

    def writes_bad_data(ledger):
        ledger.append(Tagged("bad", 2**70, "x"))

    def breaks_a_constraint(ledger):
        for _ in range(2):
            ledger.append(Tagged("twice", 1, "x"))

    async def between_good_commands(rule):
        async def bad():
            return await server.service.committer.submit(rule)

        good = [server.service.call("create_workflow", {"title": "t", "objective": "o"}) for _ in range(2)]
        return await asyncio.gather(good[0], bad(), good[1], return_exceptions=True)

    for rule in (has_a_bug, writes_bad_data, breaks_a_constraint):
        before, failure, after = server.run(between_good_commands(rule))
        assert isinstance(failure, Error)
        assert ada.story({"id": before.id}) == ada.story({"id": after.id}) == ["workflow_created"]
    assert len(ada.items(WORKFLOWS)) == ada.metric("nrb_workflows_created_total") == 6
    assert run_sql(server.settings.database, "SELECT * FROM workflow_tags") == []


def test_a_caller_that_gives_up_does_not_cancel_its_batch(server, ada):
    async def abandon_the_first():
        body = {"title": "t", "objective": "o"}
        first, second = (asyncio.create_task(server.service.call("create_workflow", body)) for _ in range(2))
        await asyncio.sleep(0)
        first.cancel()
        return await second

    assert server.run(abandon_the_first()).status == "active"
    assert len(ada.items(WORKFLOWS)) == 2


@contextmanager
def writes_blocked(database_kind, database):
    with sql_session(database) as execute:
        execute("BEGIN IMMEDIATE" if database_kind == "sqlite" else "BEGIN")
        if database_kind == "postgresql":
            execute("SELECT FROM workflows FOR UPDATE")
        yield


@pytest.mark.parametrize("bound", [{"max_waiting_writes": 2}, {"max_waiting_bytes": 3000}], ids=["count", "bytes"])
def test_overload_is_shed_with_room_left_for_renewals(start_server, database_kind, database, bound):
    server = start_server(**bound)
    ada, committer = server.agent("ada"), server.service.committer
    leased, busy = ada.abandon(), [ada.start() for _ in range(3)]
    token = ada.claim(leased)

    def write(work):
        return ada.act(work, "checkpoints", **progress(parent_version=0, context_summary="x" * 2000))

    with ThreadPoolExecutor(4) as threads, writes_blocked(database_kind, database):
        accepted = [threads.submit(write, work) for work in busy[:2]]
        eventually(lambda: committer.queue_length == 2)
        shed = write(busy[2])
        accepted += [
            threads.submit(ada.act, leased, each, lease_token=token) for each in ("claims/renew", "heartbeats")
        ]
        eventually(lambda: committer.queue_length == 4)
        has(ada.read(leased), status="claimed")

    refused(shed, 503, "SERVICE_UNAVAILABLE")
    has(shed.json()["error"], retryable=True, retry_after_seconds=int(shed.headers["Retry-After"]))
    assert all(future.result().is_success for future in accepted)
    ok(write(busy[2]), 201)


def test_a_rule_that_wants_a_row_it_has_just_made_does_not_wait_for_it(server):
    assert server.call("submit_work", name="fresh").status == "recoverable"


@pytest.mark.only_on("postgresql")
def test_a_batch_runs_beside_another_only_if_it_has_rows_of_its_own(server, ada, database):
    stuck, free = Held(ada, "stuck"), Held(ada, "free")
    origin, committer = Origin(Caller("ada")), server.service.committer

    async def record(work, numbers):
        step = {"workflow_id": work["id"], "lease_token": work.token}
        calls = (server.service.call("record_step", step | {"name": str(number)}, origin) for number in numbers)
        return [recorded.number for recorded in await asyncio.gather(*calls)]

    with sql_session(database) as execute:
        execute("BEGIN")
        execute(f"INSERT INTO steps VALUES ('{stuck['id']}', '1', 1, 'step', 'done', 'ada', 1, 1, NULL)")
        first = server.loop.submit(record(stuck, [1]))
        eventually(lambda: run_sql(database, "SELECT 1 FROM pg_locks WHERE NOT granted"))
        assert server.run(record(free, range(20))) == list(range(1, 21))
        later = server.loop.submit(record(stuck, range(2, 22)))
        eventually(lambda: committer.queue_length == 21)
        execute("ROLLBACK")

    assert first.result() + later.result() == list(range(1, 22))


def test_what_a_failed_transaction_changed_is_forgotten(server, ada):
    work = Held(ada).steps("first")

    def counts_a_step_and_fails(ledger):
        ledger.edit(ledger.get(Workflow, work["id"])).last_step += 10
        ledger.append(Tagged("bad", 2**70, "x"))

    async def fail():
        return await server.service.committer.submit(counts_a_step_and_fails)

    with pytest.raises(Error):
        server.run(fail())
    assert work.do("steps", name="second")["number"] == 2


@pytest.mark.only_on("postgresql")
def test_one_server_commits_events_in_the_order_in_which_it_lists_them(server, ada, database):
    stuck, free = Held(ada, "stuck"), Held(ada, "free")
    origin, listed = Origin(Caller("ada")), ada.items(f"{API}/events")

    async def beat(work, times):
        beats = {"workflow_id": work["id"], "lease_token": work.token}
        await asyncio.gather(*(server.service.call("send_heartbeat", beats, origin) for _ in range(times)))

    with sql_session(database) as execute:
        execute("BEGIN")
        execute(f"SELECT FROM counters WHERE shard = {server.service.committer._shard} FOR UPDATE")
        first = server.loop.submit(beat(stuck, 1))
        eventually(lambda: run_sql(database, "SELECT 1 FROM pg_locks WHERE NOT granted"))
        later = server.loop.submit(beat(free, 20))
        assert not wait([later], timeout=0.3).done
        assert ada.items(f"{API}/events") == listed
        execute("ROLLBACK")

    assert (first.result(), later.result()) == (None, None)
