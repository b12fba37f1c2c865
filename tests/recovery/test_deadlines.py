import asyncio

import pytest

from tests.support.agents import API, QUEUE, has, ok, path_of, progress, refused, seconds_between
from tests.support.waiting import eventually


def test_silence_is_suspected_then_given_grace_then_lost(server, ada):
    work = ada.start(heartbeat_timeout_seconds=60)
    server.elapse(59.9)
    assert ada.status(work) == "active"

    server.elapse(0.2)
    suspected = ada.read(work)
    has(suspected, status="suspected_failed", current_agent_id="ada")
    assert seconds_between(work["created_at"], suspected["failed_at"]) == 60.1

    server.elapse(29.9)
    assert ada.status(work) == "suspected_failed"
    server.elapse(0.2)
    has(ada.read(work), status="recoverable", current_agent_id=None, failed_at=suspected["failed_at"])


@pytest.mark.settings(clock=None, min_heartbeat_timeout_seconds=1, suspect_grace_seconds=0)
def test_deadlines_fire_in_real_time_with_no_write_from_anyone(ada, bob):
    work = ada.start(heartbeat_timeout_seconds=1)
    (waiting,) = eventually(lambda: bob.items(QUEUE))

    has(waiting["workflow"], id=work["id"])
    has(bob.event(work, "workflow_made_recoverable"), request_id=None, metadata={"trigger": "heartbeat_timeout"})


def test_a_sign_of_life_lifts_suspicion_and_each_suspicion_gets_full_grace(server, ada):
    work = ada.start(heartbeat_timeout_seconds=60)
    for sign_of_life in (lambda: ok(ada.act(work, "heartbeats")), lambda: ada.checkpoint(work)) * 2:
        server.elapse(5000)
        server.elapse(29)
        suspected = ada.read(work)
        has(suspected, status="suspected_failed")
        sign_of_life()
        has(ada.read(work), status="active", failed_at=suspected["failed_at"])
    has(ada.event(work, "heartbeat_received")["metadata"], revived_from_suspected_failure=True)


def test_suspected_work_can_still_be_completed_failed_or_released(server, ada, bob):
    finished, failing, leased = ada.start(initial_checkpoint=progress(remaining_steps=[])), ada.start(), ada.abandon()
    token = bob.take_over(leased)
    server.elapse(121)
    assert {ada.status(work) for work in (finished, failing, leased)} == {"suspected_failed"}

    has(ok(ada.act(finished, "complete", final_checkpoint_version=1)), status="completed")
    has(ada.fail(failing), status="recoverable")
    ok(bob.act(leased, "claims/release", lease_token=token))
    refused(bob.act(leased, "heartbeats"), 409, "INVALID_STATE_TRANSITION")


def test_silence_under_a_lease_ends_the_lease_though_it_was_renewed(server, ada, bob):
    work = ada.abandon()
    token = bob.take_over(work, lease_seconds=3600)
    server.elapse(100)
    ok(bob.act(work, "claims/renew", lease_token=token))
    server.elapse(21)
    has(bob.read(work), status="suspected_failed", current_agent_id="bob")
    has(bob.read(work, "claims/active"), agent_id="bob")
    server.elapse(29)
    assert bob.status(work) == "suspected_failed"
    server.elapse(2)

    assert bob.story(work)[-3:] == ["failure_suspected", "claim_expired", "workflow_made_recoverable"]
    has(refused(bob.act(work, "heartbeats", lease_token=token), 410, "LEASE_EXPIRED"), claim_status="expired")
    ada.claim(work)
    refused(bob.act(work, "heartbeats", lease_token=token), 409, "FENCING_TOKEN_STALE")


def test_claimed_work_times_out_by_its_lease_alone_which_heartbeats_do_not_extend(server, ada, bob):
    work = ada.abandon(heartbeat_timeout_seconds=5)
    token = bob.claim(work)
    server.elapse(299)
    assert bob.status(work) == "claimed"
    ok(bob.act(work, "heartbeats", lease_token=token))
    server.elapse(1)

    has(bob.read(work), status="recoverable", failed_at=bob.event(work, "claim_expired")["created_at"])
    has(bob.event(work, "workflow_made_recoverable"), metadata={"trigger": "lease_expired"})


@pytest.mark.settings(sweep_interval_seconds=3600)
def test_a_lease_is_over_at_its_expiry_with_no_sweep(ada, bob, clock):
    read, written, claimed, spent = (ada.abandon(max_recoveries=budget) for budget in (3, 3, 3, 1))
    tokens = [bob.claim(work, lease_seconds=10) for work in (read, written, claimed, spent)]
    clock.advance(10)

    refused(bob.get(path_of(read, "claims/active")), 404, "CLAIM_NOT_FOUND")
    has(bob.read(read, "recovery-package"), active_claim=None)
    refused(bob.act(written, "heartbeats", lease_token=tokens[1]), 410, "LEASE_EXPIRED")
    assert bob.status(written) == "recoverable"
    has(bob.event(written, "claim_expired"), request_id=None)
    has(ok(ada.act(claimed, "claims")), fencing_token=2)
    has(refused(ada.act(spent, "claims"), 409, "WORKFLOW_NOT_RECOVERABLE"), current_status="dead_letter")


def test_a_lease_also_expires_under_suspicion(server, ada, bob):
    work = ada.abandon()
    bob.take_over(work, lease_seconds=130)
    server.elapse(121)
    server.elapse(10)

    has(bob.event(work, "workflow_made_recoverable"), metadata={"trigger": "lease_expired"})
    refused(bob.act(work, "heartbeats"), 409, "INVALID_STATE_TRANSITION")


def test_work_that_kills_every_claimer_is_dead_lettered_however_they_die(server, ada, bob):
    def fall_silent(work):
        bob.take_over(work)
        server.elapse(121)
        server.elapse(31)

    deaths = [
        ("explicit_failure", 0, lambda work: bob.fail(work, lease_token=bob.claim(work))),
        ("explicit_failure", 2, lambda work: bob.fail(work, lease_token=bob.take_over(work))),
        ("lease_expired", 0, lambda work: (bob.claim(work, lease_seconds=10), server.elapse(10))),
        ("lease_expired", 2, lambda work: (bob.take_over(work, lease_seconds=10), server.elapse(10))),
        ("heartbeat_timeout", 2, fall_silent),
    ]
    for trigger, recovery_count, die in deaths:
        work = ada.abandon(max_recoveries=2)
        die(work)
        assert ada.status(work) == "recoverable"
        die(work)
        has(ada.read(work), status="dead_letter", current_agent_id=None)
        why = ada.event(work, "workflow_dead_lettered")["metadata"]
        has(why, trigger=trigger, reason="max_recoveries_exhausted", failure_policy="recover")
        has(why, recovery_count=recovery_count, max_recoveries=2)


def test_a_spent_budget_is_named_before_the_failure_policy(ada):
    for budget, reason in [(0, "max_recoveries_exhausted"), (1, "failure_policy")]:
        work = ada.abandon(failure_policy="dead_letter", max_recoveries=budget)
        event = ada.event(work, "workflow_dead_lettered")
        has(event, actor_agent_id=None, checkpoint_version=None, lease_generation=None)
        has(event["metadata"], reason=reason)


def test_deadlines_survive_a_restart(server, start_server, ada):
    work = ada.start()
    server.stop()

    restarted = start_server()
    restarted.elapse(121)
    assert restarted.client(ada.key).status(work) == "suspected_failed"


@pytest.mark.settings(sweep_interval_seconds=3600)
def test_reap_reports_what_it_did(ada, bob, admin, clock):
    def reap():
        return ok(admin.post(f"{API}/admin/reap"), 200)

    refused(ada.post(f"{API}/admin/reap"), 403, "ADMIN_REQUIRED")
    ada.start()
    for budget in (1, 2, 2):
        bob.claim(ada.abandon(max_recoveries=budget), lease_seconds=10)
    clock.advance(121)

    has(reap(), claims_expired=3, suspected=1, made_recoverable=2, dead_lettered=1, skipped_locked=False)
    has(reap(), claims_expired=0, suspected=0, made_recoverable=0, dead_lettered=0)


@pytest.mark.settings(sweep_interval_seconds=3600)
def test_one_reap_finds_every_overdue_workflow_among_many_healthy_ones(server, admin, clock):
    async def start_many(timeout):
        body = {"title": "t", "objective": "o", "heartbeat_timeout_seconds": timeout}
        await asyncio.gather(*(server.service.call("create_workflow", body) for _ in range(1100)))

    server.run(start_many(86400))
    server.run(start_many(5))
    clock.advance(6)

    has(ok(admin.post(f"{API}/admin/reap")), suspected=1100)
    has(ok(admin.get(f"{API}/stats"))["status_counts"], active=1100, suspected_failed=1100)
