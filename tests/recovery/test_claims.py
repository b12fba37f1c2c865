import re
from functools import partial

from tests.support.agents import has, ok, path_of, progress, refused, seconds_between
from tests.support.waiting import at_once

# One body serves every write, since unknown fields are ignored.
ANY_WRITE = progress(parent_version=1, reason="r", final_checkpoint_version=1, name="n", storage_key="k")
WRITES = ("heartbeats", "checkpoints", "fail", "complete", "artifacts")
LEASE_ACTIONS = ("claims/renew", "claims/release", "resume")


def all_refused(agent, work, actions, status, code, **token):
    """Each action gets the same refusal, whose details are returned."""
    details = [refused(agent.act(work, action, **ANY_WRITE, **token), status, code) for action in actions]
    assert all(each == details[0] for each in details)
    return details[0]


def test_one_agent_falls_silent_and_another_finishes_its_work(server, ada, bob):
    work = ada.start(initial_checkpoint=progress())
    server.elapse(121)
    server.elapse(31)

    (waiting,) = bob.items("/api/v1/recoverable-workflows")
    package = bob.read(waiting["workflow"], "recovery-package")
    token = bob.take_over(work)
    parent = package["resume_instructions"]["expected_parent_version"]
    last = bob.checkpoint(work, parent_version=parent, remaining_steps=[], lease_token=token)
    refused(ada.act(work, "checkpoints", **ANY_WRITE), 403, "NOT_LEASE_HOLDER")
    done = ok(bob.act(work, "complete", final_checkpoint_version=2, lease_token=token))

    has(last, producing_agent_id="bob", lease_generation=1)
    has(done, status="completed", creator_agent_id="ada", current_agent_id="bob", recovery_count=1)
    has(refused(bob.act(work, "heartbeats", lease_token=token), 410, "LEASE_EXPIRED"), claim_status="completed")
    assert bob.story(work) == [
        "workflow_created",
        "checkpoint_created",
        "failure_suspected",
        "workflow_made_recoverable",
        "claim_acquired",
        "workflow_resumed",
        "checkpoint_created",
        "workflow_completed",
    ]


def test_a_claim_gives_a_token_that_is_shown_nowhere_else(ada, bob):
    work = ada.abandon()
    has(refused(bob.get(path_of(work, "claims/active")), 404, "CLAIM_NOT_FOUND"), workflow_id=work["id"])
    grant = ok(bob.act(work, "claims"), 201)
    claim, token = grant["claim"], grant["lease_token"]

    assert re.fullmatch(r"lease_[\w-]{43}", token)
    has(grant, lease_seconds=300, fencing_token=1, lease_expires_at=claim["expires_at"])
    has(grant["workflow"], id=work["id"], status="claimed", current_agent_id="bob", lease_generation=1)
    has(claim, workflow_id=work["id"], agent_id="bob", status="active", lease_generation=1, renewal_count=0)
    has(claim, last_renewed_at=None, released_at=None, release_reason=None, lease_token_prefix=token[:12])
    assert seconds_between(claim["created_at"], claim["expires_at"]) == 300
    assert ada.read(work, "claims/active") == claim
    for part in ("", "claims/active", "recovery-package", "events"):
        assert token not in bob.get(path_of(work, part)).text


def test_of_racing_claimers_exactly_one_wins(server, ada):
    work = ada.abandon()
    responses = at_once([partial(server.agent(f"rival-{n}").act, work, "claims") for n in range(10)])

    (winner,) = [response.json() for response in responses if response.is_success]
    for loser in (response for response in responses if not response.is_success):
        details = refused(loser, 409, "CLAIM_ALREADY_HELD")
        has(details, held_by_agent_id=winner["claim"]["agent_id"], lease_generation=1)
        assert seconds_between(details["expires_at"], winner["lease_expires_at"]) == 0


def test_a_held_claim_says_how_long_to_wait_even_to_its_holder(ada, clock):
    work = ada.abandon()
    ada.claim(work, lease_seconds=60)
    for passed, left in [(19.5, 40), (40.2, 1)]:
        clock.advance(passed)
        response = ada.act(work, "claims")
        refused(response, 409, "CLAIM_ALREADY_HELD")
        has(response.json()["error"], retryable=True, retry_after_seconds=left)
        assert response.headers["Retry-After"] == str(left)


def test_only_recoverable_work_is_claimed_and_only_claimed_work_resumed(ada, bob):
    work = ada.start(initial_checkpoint=progress())
    has(refused(bob.act(work, "claims"), 409, "WORKFLOW_NOT_RECOVERABLE"), current_status="active")
    ada.fail(work)
    token = bob.claim(work)

    has(ok(bob.act(work, "heartbeats", lease_token=token)), status="claimed")
    bob.checkpoint(work, lease_token=token)
    has(bob.read(work), status="claimed", recovery_count=0, recovered_at=None)

    resumed = ok(bob.act(work, "resume", lease_token=token), 200)
    has(resumed, status="active", recovery_count=1, recovered_at=resumed["last_heartbeat_at"])
    has(refused(bob.act(work, "resume", lease_token=token), 409, "WORKFLOW_NOT_RECOVERABLE"), current_status="active")


def test_blocking_issues_stop_a_claim_until_they_are_acknowledged(ada, bob):
    work = ada.abandon(initial_checkpoint=progress(next_action=" "))
    details = refused(bob.act(work, "claims"), 422, "DOMAIN_VALIDATION_FAILED")

    evaluation = ok(bob.act(work, "evaluate-context"))
    has(details, code="BLOCKING_CONTEXT_ISSUES", score=80, blocking_issues=evaluation["blocking_issues"])
    has(details, recommended_repairs=evaluation["recommended_repairs"])
    has(bob.read(work), status="recoverable", lease_generation=0)

    bob.claim(work, acknowledge_blocking_issues=True)
    has(bob.event(work, "claim_acquired")["metadata"], context_score=80, acknowledged_blocking_issues=True)
    refused(ada.act(work, "claims"), 409, "CLAIM_ALREADY_HELD")


def test_a_renewal_counts_from_now_even_if_that_is_sooner(ada, bob, clock):
    work = ada.abandon()
    token = bob.claim(work, lease_seconds=100)
    clock.advance(50)
    for count, (body, seconds) in enumerate([({}, 300), ({"lease_seconds": 10}, 10)], start=1):
        claim = ok(bob.act(work, "claims/renew", lease_token=token, **body), 200)
        has(claim, status="active", renewal_count=count)
        assert seconds_between(claim["last_renewed_at"], claim["expires_at"]) == seconds
    clock.advance(10)
    refused(bob.act(work, "claims/renew", lease_token=token), 410, "LEASE_EXPIRED")


def test_a_release_returns_work_to_the_queue_and_spends_nothing(ada, bob):
    work = ada.abandon(max_recoveries=1)
    for body, reason in [({}, "voluntary_release"), ({"reason": "Lunch"}, "Lunch"), ({"reason": ""}, "")]:
        claim = ok(bob.act(work, "claims/release", lease_token=bob.claim(work), **body), 200)
        has(claim, status="released", release_reason=reason)
        has(bob.read(work), status="recoverable", current_agent_id=None, failed_at=claim["released_at"])

    ok(bob.act(work, "claims/release", lease_token=bob.take_over(work)))
    has(bob.read(work), status="recoverable", recovery_count=1)
    has(bob.event(work, "workflow_made_recoverable"), actor_agent_id="bob", metadata={"trigger": "claim_released"})


def test_without_a_lease_only_the_current_agent_writes(ada, bob, admin):
    work = ada.start(initial_checkpoint=progress())
    for other in (bob, admin):
        has(all_refused(other, work, WRITES, 403, "FORBIDDEN"), current_agent_id="ada")
    assert all_refused(ada, work, WRITES + LEASE_ACTIONS, 403, "NOT_LEASE_HOLDER", lease_token="é made up") == {}
    assert all_refused(ada, work, LEASE_ACTIONS, 403, "NOT_LEASE_HOLDER", lease_token="") == {}
    ok(ada.act(work, "heartbeats", lease_token=""))

    ada.fail(work)
    for anyone in (ada, bob):
        for action in WRITES:
            details = refused(anyone.act(work, action, **ANY_WRITE), 409, "INVALID_STATE_TRANSITION")
            has(details, current_status="recoverable")
            if action in ("checkpoints", "artifacts"):
                has(details, writable_statuses=["active", "claimed", "suspected_failed"])


def test_under_a_lease_only_its_holder_writes_and_only_with_its_token(ada, bob, admin):
    work, other_work = ada.abandon(), ada.abandon()
    token = bob.claim(work)

    for anyone in (ada, bob, admin):
        details = all_refused(anyone, work, WRITES, 403, "NOT_LEASE_HOLDER")
        has(details, held_by_agent_id="bob", lease_generation=1)
    borrowed = all_refused(ada, work, WRITES + LEASE_ACTIONS, 403, "NOT_LEASE_HOLDER", lease_token=token)
    has(borrowed, lease_holder="bob", you="ada")
    assert all_refused(bob, work, WRITES, 403, "NOT_LEASE_HOLDER", lease_token=bob.claim(other_work)) == {}
    assert bob.story(work)[-1] == "claim_acquired"


def test_an_old_token_is_told_that_it_ended_and_later_that_it_was_replaced(ada, bob):
    work = ada.abandon(max_recoveries=9)
    first = ok(bob.act(work, "claims"))
    old = {"lease_token": first["lease_token"]}
    bob.fail(work, **old)

    for caller in (bob, ada):
        ended = all_refused(caller, work, WRITES + LEASE_ACTIONS, 410, "LEASE_EXPIRED", **old)
        has(ended, claim_status="released", lease_generation=1)
        assert seconds_between(ended["expired_at"], first["lease_expires_at"]) == 0
    has(bob.act(work, "heartbeats", **old).json()["error"], retryable=True, retry_after_seconds=None)

    for generation in (2, 3, 4):
        token = ada.claim(work)
        stale = all_refused(bob, work, WRITES + LEASE_ACTIONS, 409, "FENCING_TOKEN_STALE", **old)
        has(stale, your_lease_generation=1, current_lease_generation=generation, current_agent_id="ada")
        ada.fail(work, lease_token=token)
    has(all_refused(bob, work, WRITES, 409, "FENCING_TOKEN_STALE", **old), current_agent_id=None)


def test_a_checkpoint_is_checked_for_authority_then_schema_then_status_then_version(ada, bob):
    work = ada.start()
    wrong = progress(parent_version=7, schema_version="9")
    refused(bob.act(work, "checkpoints", **wrong), 403, "FORBIDDEN")
    refused(ada.act(work, "checkpoints", **wrong), 422, "UNSUPPORTED_SCHEMA_VERSION")
    ada.fail(work)
    refused(ada.act(work, "checkpoints", **wrong), 422, "UNSUPPORTED_SCHEMA_VERSION")
    refused(ada.act(work, "checkpoints", **progress(parent_version=7)), 409, "INVALID_STATE_TRANSITION")
    refused(ada.act(work, "complete", final_checkpoint_version=7), 409, "INVALID_STATE_TRANSITION")
