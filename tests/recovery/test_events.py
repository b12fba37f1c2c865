from tests.support.agents import API, has, ok, progress, seconds_between


def shape(event):
    fields = ("event_type", "actor_agent_id", "checkpoint_version", "lease_generation", "metadata")
    return tuple(event[field] for field in fields)


def test_events_tell_who_did_what_with_cause_before_effect(server, ada, bob):
    work = ada.start(priority="high", tags=["t"])
    ok(ada.act(work, "heartbeats", note="Alive"))
    checksum = ada.checkpoint(work, completed_steps=["a", "b"])["content_checksum"]
    ada.fail(work, details={"exit": 137})
    first = ok(bob.act(work, "claims", lease_seconds=60, note="Mine"))
    token = first["lease_token"]
    renewed = ok(bob.act(work, "claims/renew", lease_token=token, lease_seconds=70))
    ok(bob.act(work, "resume", lease_token=token, note="Go"))
    bob.fail(work, lease_token=token, reason="Again")

    acquired = {"lease_seconds": 60, "expires_at": first["lease_expires_at"], "context_score": 100}
    counts = {"completed_steps": 2, "remaining_steps": 1}
    assert [shape(event) for event in ada.events(work)] == [
        ("workflow_created", "ada", None, None, {"priority": "high", "tags": ["t"]}),
        ("heartbeat_received", "ada", 0, None, {"revived_from_suspected_failure": False, "note": "Alive"}),
        ("checkpoint_created", "ada", 1, 0, counts | {"content_checksum": checksum}),
        ("explicit_failure_reported", "ada", 1, None, {"reason": "Out of memory", "details": {"exit": 137}}),
        ("workflow_made_recoverable", None, 1, None, {"trigger": "explicit_failure"}),
        ("claim_acquired", "bob", 1, 1, acquired | {"acknowledged_blocking_issues": False, "note": "Mine"}),
        ("claim_renewed", "bob", None, 1, {"lease_seconds": 70, "expires_at": renewed["expires_at"]}),
        ("workflow_resumed", "bob", 1, 1, {"recovery_count": 1, "note": "Go"}),
        ("explicit_failure_reported", "bob", 1, None, {"reason": "Again", "details": {}}),
        ("claim_released", "bob", None, 1, {"reason": "agent_reported_failure"}),
        ("workflow_made_recoverable", None, 1, None, {"trigger": "explicit_failure"}),
    ]
    assert all(event["request_id"] and event["workflow_id"] == work["id"] for event in ada.events(work))


def test_events_caused_by_a_clock_belong_to_no_request(server, ada, bob):
    work = ada.abandon(initial_checkpoint=progress(remaining_steps=[]))
    claim = ok(bob.act(work, "claims", lease_seconds=130))
    beat = ok(bob.act(work, "resume", lease_token=claim["lease_token"]))["last_heartbeat_at"]
    server.elapse(121)
    server.elapse(10)
    ok(ada.act(work, "complete", final_checkpoint_version=1, summary="Done", lease_token=ada.claim(work)))

    *timed, _acquired, completed = ada.events(work)[-5:]
    silence = {"trigger": "heartbeat_timeout", "last_heartbeat_at": beat, "heartbeat_timeout_seconds": 120}
    assert [shape(event) for event in timed] == [
        ("failure_suspected", None, 1, None, silence),
        ("claim_expired", "bob", None, 1, {"claim_id": claim["claim"]["id"], "expired_at": claim["lease_expires_at"]}),
        ("workflow_made_recoverable", None, 1, None, {"trigger": "lease_expired"}),
    ]
    assert [event["request_id"] for event in timed] == [None] * 3
    assert shape(completed) == ("workflow_completed", "ada", 1, 2, {"summary": "Done", "recovery_count": 1})


def test_every_view_shows_events_in_one_order(ada):
    works = [ada.start(initial_checkpoint=progress()) for _ in range(5)]
    for work in works:
        ada.fail(work)
    for work in works:
        ada.take_over(work)

    everything = ada.items(f"{API}/events", limit=7)
    assert len({event["id"] for event in everything}) == len(everything) == 30
    assert [event["created_at"] for event in everything] == sorted((e["created_at"] for e in everything), reverse=True)
    assert ok(ada.get(f"{API}/stats"))["recent_events"] == everything[:25]
    for work in works:
        assert [event for event in everything if event["workflow_id"] == work["id"]] == ada.events(work)[::-1]


def test_secrets_are_masked_at_every_depth_and_ordinary_text_is_not(ada):
    names = ["Authorization", "API_KEY", "apikey", "X-Api-Key", "lease_token", "x-lease-token", "key_hash"]
    secret = {name: {"any": "value"} for name in [*names, "password", "Secret", "token"]}
    ordinary = {"tokens": 3, "trigger": "lease_expired", "short": "nrb_" + "a" * 31, "secret_name": "x"}
    details = {"deep": [[secret]], "text": [f"sent lease_{'a-_9' * 8}, twice"], ada.key: 1, **ordinary}
    work = ada.fail(ada.start(), reason=f"{ada.key} failed", details=details)

    stored = ada.event(work, "explicit_failure_reported")["metadata"]
    has(stored, reason="nrb_[REDACTED] failed")
    has(stored["details"], deep=[[dict.fromkeys(secret, "[REDACTED]")]], text=["sent lease_[REDACTED], twice"])
    has(stored["details"], **ordinary)
    assert ada.key not in str(stored)


def test_statistics_count_what_is_stored(server, ada, bob):
    def stats():
        return ok(ada.get(f"{API}/stats"))

    statuses = ["active", "suspected_failed", "recoverable", "claimed", "completed", "cancelled", "dead_letter"]
    has(stats(), status_counts=dict.fromkeys(statuses, 0), total_workflows=0, active_claims=0, expired_claims=0)
    has(stats(), checkpoints_total=0, events_total=0, average_recovery_seconds=None, recent_events=[])

    quick, slow, dropped = ada.abandon(), ada.abandon(), ada.abandon(initial_checkpoint=progress(next_action=None))
    ada.start(initial_checkpoint=progress(next_action=None, context_summary=None))
    ada.abandon(max_recoveries=0, initial_checkpoint=None)
    ok(ada.act(ada.start(), "cancel"))
    bob.claim(dropped, lease_seconds=10, acknowledge_blocking_issues=True)
    server.elapse(10)
    token = bob.take_over(quick)
    server.elapse(20)
    bob.take_over(slow)
    server.elapse(5)
    bob.fail(quick, lease_token=token)

    now = stats()
    counts = {"active": 2, "recoverable": 2, "dead_letter": 1, "cancelled": 1}
    has(now, status_counts=dict.fromkeys(statuses, 0) | counts, total_workflows=6, active_claims=1, expired_claims=1)
    has(now, checkpoints_total=4, events_total=len(ada.items(f"{API}/events")))
    has(now, context_score_distribution={"0-19": 1, "20-39": 0, "40-59": 0, "60-79": 1, "80-100": 3})
    assert round(now["average_recovery_seconds"]) == 20
    assert seconds_between(now["generated_at"], server.clock.now.isoformat()) == 0

    server.elapse(2)
    bob.take_over(quick)
    assert round(stats()["average_recovery_seconds"]) == 16
