from tests.support.agents import WORKFLOWS, ok, progress


def test_counters_follow_what_happened_and_ignore_replays(server, ada, bob):
    work = ada.start(initial_checkpoint=progress())
    for _ in range(2):
        ok(ada.act(work, "heartbeats", idempotency_key="k"))
    ada.act(work, "checkpoints", **progress(parent_version=0))
    ada.act(work, "heartbeats", lease_token="made up")
    bob.act(work, "claims")
    server.elapse(121)
    server.elapse(31)
    old = bob.claim(work, lease_seconds=10)
    ada.act(work, "claims")
    server.elapse(10)
    bob.act(work, "heartbeats", lease_token=old)
    ok(ada.act(work, "claims/release", lease_token=ada.claim(work)))
    token = ada.take_over(work)
    bob.act(work, "heartbeats", lease_token=old)
    ok(ada.act(work, "claims/renew", lease_token=token))
    ada.checkpoint(work, remaining_steps=[], lease_token=token)
    ok(ada.act(work, "complete", final_checkpoint_version=2, lease_token=token))
    ada.fail(ada.start(max_recoveries=0))

    expected = {"workflows_created": 2, "workflows_completed": 1, "workflows_made_recoverable": 3, "dead_lettered": 1}
    expected |= {"recoveries": 1, "checkpoints_created": 2, "heartbeats": 1, "claims_acquired": 3}
    expected |= {"claims_renewed": 1, "claims_released": 1, "claims_expired": 1}
    assert {name: ada.metric(f"nrb_{name}_total") for name in expected} == expected
    for name, reasons in {
        "claim_conflicts": ["already_held", "not_recoverable"],
        "failures_detected": ["explicit", "heartbeat_timeout"],
        "stale_updates_rejected": ["stale_version", "stale_fencing_token", "expired_lease", "unknown_token"],
    }.items():
        assert [ada.metric(f"nrb_{name}_total", reason=reason) for reason in reasons] == [1] * len(reasons), name
    assert ada.metric("nrb_recovery_duration_seconds_count") == 1
    for name in ("context_completeness_score_count", "reaper_sweep_duration_seconds_count"):
        assert ada.metric(f"nrb_{name}") > 0
    assert ada.metric("nrb_reaper_last_success_timestamp_seconds") > 0


def test_requests_are_labelled_by_route_so_that_callers_cannot_add_series(ada):
    for _ in range(2):
        ada.read(ada.start())
    for word in ("ALPHA", "BRAVO"):
        ada.get(f"/{word}")
        ada.get(f"{WORKFLOWS}/{word}/{word}")
    ada.request("PURGE", "/ALPHA")

    route = {"method": "GET", "route": f"{WORKFLOWS}/{{workflow_id}}"}
    assert ada.metric("nrb_http_requests_total", status="200", **route) == 2
    assert ada.metric("nrb_http_request_duration_seconds_count", **route) == 2
    assert ada.metric("nrb_http_requests_total", status="404") == 5
    page = ada.get("/metrics")
    assert page.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    assert "ALPHA" not in page.text
