import re
import uuid

from tests.support.agents import WORKFLOWS, has, invalid, ok, progress, refused, seconds_between

TIME = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z"


def test_a_new_workflow_is_active_and_held_by_its_creator(ada, bob, clock):
    clock.microseconds += 10**6 - clock.microseconds % 10**6
    work = ada.start(unknown_field="ignored")

    assert str(uuid.UUID(work["id"])) == work["id"]
    assert all(re.fullmatch(TIME, work[name]) for name in ("created_at", "updated_at", "last_heartbeat_at"))
    has(work, title="Grants", objective="Compare five grants", status="active", priority="normal", tags=[], metadata={})
    has(work, failure_policy="recover", creator_agent_id="ada", current_agent_id="ada", heartbeat_timeout_seconds=120)
    has(work, checkpoint_count=0, current_checkpoint_version=0, latest_checkpoint_id=None, lease_generation=0)
    has(work, recovery_count=0, max_recoveries=3, failed_at=None, recovered_at=None, completed_at=None)

    clock.advance(7)
    read = bob.read(work)
    assert round(read.pop("heartbeat_age_seconds")) == 7
    assert 0 <= work.pop("heartbeat_age_seconds") < 1
    assert read == work


def test_what_is_sent_at_creation_is_kept_untrimmed(ada):
    fields = {
        "title": " 🙂" * 100,
        "objective": " x\n",
        "priority": "critical",
        "failure_policy": "dead_letter",
        "heartbeat_timeout_seconds": 86400,
        "max_recoveries": 50,
        "tags": ["z", "", "a", "z", "é" * 64],
        "metadata": {"a": [1, None, {"password": "kept here"}]},
    }
    has(ada.read(ada.start(**fields)), **fields)
    has(ada.start(max_recoveries="12", heartbeat_timeout_seconds=12.0), max_recoveries=12, heartbeat_timeout_seconds=12)


def test_input_past_a_limit_is_refused_and_never_cut_short(ada):
    faults = {
        "title": ["", "x" * 201, None, 7],
        "objective": ["", "x" * 10001],
        "priority": ["urgent", None],
        "failure_policy": ["retry"],
        "heartbeat_timeout_seconds": [4, 86401, 12.5, None],
        "max_recoveries": [-1, 51, "many", 2**70, None, True],
        "tags": [["x" * 65], ["x"] * 21, [None], "x", None],
        "metadata": [[], None],
    }
    for field, values in faults.items():
        for value in values:
            response = ada.post(WORKFLOWS, json={"title": "t", "objective": "o", field: value})
            assert invalid(response)[:2] == ["body", field]

    missing = refused(ada.post(WORKFLOWS, json={"objective": "o"}), 422, "SCHEMA_VALIDATION_FAILED")
    has(missing["violations"][0], location=["body", "title"], type="missing")
    assert ada.items(WORKFLOWS) == []


def test_every_action_has_limits_on_its_input(ada, admin):
    work = ada.start()
    for action, field, body in [
        ("heartbeats", "note", {"note": "x" * 501}),
        ("fail", "reason", {}),
        ("fail", "reason", {"reason": ""}),
        ("fail", "reason", {"reason": "x" * 2001}),
        ("fail", "details", {"reason": "x", "details": None}),
        ("complete", "final_checkpoint_version", {}),
        ("complete", "final_checkpoint_version", {"final_checkpoint_version": 0}),
        ("complete", "summary", {"final_checkpoint_version": 1, "summary": "x" * 10001}),
        ("cancel", "reason", {"reason": "x" * 501}),
        ("cancel", "reason", {"reason": None}),
        ("reopen", "reason", {"reason": "x" * 501}),
        ("claims", "lease_seconds", {"lease_seconds": 9}),
        ("claims", "lease_seconds", {"lease_seconds": 3601}),
        ("claims", "lease_seconds", {"lease_seconds": None}),
        ("claims", "note", {"note": "x" * 501}),
        ("claims/renew", "lease_token", {}),
        ("claims/renew", "lease_seconds", {"lease_token": "x", "lease_seconds": 9}),
        ("claims/release", "lease_token", {"lease_token": None}),
        ("claims/release", "reason", {"lease_token": "x", "reason": "x" * 256}),
        ("resume", "lease_token", {}),
        ("resume", "note", {"lease_token": "x", "note": "x" * 501}),
    ]:
        assert invalid(admin.act(work, action, **body)) == ["body", field], action
    assert ada.story(work) == ["workflow_created"]


def test_an_initial_checkpoint_is_version_one_or_nothing_is_created(ada):
    def start(checkpoint):
        return ada.post(WORKFLOWS, json={"title": "t", "objective": "o", "initial_checkpoint": checkpoint})

    unsupported = refused(start(progress(schema_version="2.0")), 422, "UNSUPPORTED_SCHEMA_VERSION")
    has(unsupported, found="2.0", supported=["1.0"])
    omitted = start({"objective": "o", "completed_steps": []})
    assert invalid(omitted) == ["body", "initial_checkpoint", "remaining_steps"]
    assert ada.items(WORKFLOWS) == ada.items("/api/v1/events") == []

    work = ok(start(progress()), 201)
    has(work, checkpoint_count=1, current_checkpoint_version=1)
    has(ada.read(work, "checkpoints/1"), id=work["latest_checkpoint_id"], parent_version=None)
    assert ada.story(work) == ["workflow_created", "checkpoint_created"]


def test_a_heartbeat_says_when_the_next_is_due(ada, clock):
    work = ada.start(heartbeat_timeout_seconds=60)
    clock.advance(20)
    beat = ok(ada.act(work, "heartbeats"), 200)

    has(beat, workflow_id=work["id"], status="active", heartbeat_timeout_seconds=60)
    assert seconds_between(work["last_heartbeat_at"], beat["last_heartbeat_at"]) == 20
    assert seconds_between(beat["last_heartbeat_at"], beat["next_heartbeat_due_at"]) == 60
    has(ada.read(work), last_heartbeat_at=beat["last_heartbeat_at"])


def test_completion_needs_the_current_version_and_no_remaining_steps(ada):
    work = ada.start()
    stale = refused(ada.act(work, "complete", final_checkpoint_version=1), 409, "STALE_CHECKPOINT_VERSION")
    has(stale, current_checkpoint_version=0, your_final_checkpoint_version=1)

    ada.checkpoint(work, remaining_steps=["rank"])
    refused(ada.act(work, "complete", final_checkpoint_version=2**80), 409, "STALE_CHECKPOINT_VERSION")
    early = refused(ada.act(work, "complete", final_checkpoint_version=1), 422, "COMPLETION_REQUIREMENTS_NOT_MET")
    (unmet,) = early["unmet_requirements"]
    has(unmet, requirement="NO_REMAINING_STEPS", satisfied=False, remaining_steps=["rank"])
    assert unmet["description"]

    ada.checkpoint(work, remaining_steps=[])
    done = ok(ada.act(work, "complete", final_checkpoint_version=2), 200)
    has(done, status="completed", current_agent_id="ada")
    assert re.fullmatch(TIME, done["completed_at"])


def test_completed_work_never_changes_again(server, ada, bob, admin):
    work = ada.start(initial_checkpoint=progress(remaining_steps=[]))
    done = ok(ada.act(work, "complete", final_checkpoint_version=1))
    story = ada.story(work)

    for caller in (ada, bob):
        again = caller.act(work, "complete", final_checkpoint_version=9, lease_token="wrong")
        has(refused(again, 409, "WORKFLOW_ALREADY_COMPLETED"), completed_at=done["completed_at"])
    for action in ("heartbeats", "fail", "checkpoints", "artifacts"):
        response = ada.act(work, action, reason="r", parent_version=1, name="n", storage_key="k", **progress())
        has(refused(response, 409, "INVALID_STATE_TRANSITION"), current_status="completed")
    cancel = refused(admin.act(work, "cancel", reason="why"), 409, "INVALID_STATE_TRANSITION")
    has(cancel, current_status="completed", requested_status="cancelled", allowed_next=[], reason="why")
    refused(bob.act(work, "claims"), 409, "WORKFLOW_NOT_RECOVERABLE")
    server.elapse(10**6)

    has(ada.read(work), status="completed", updated_at=done["updated_at"])
    assert ada.story(work) == story


def test_only_the_creator_or_an_admin_cancels_and_it_is_logged_once(ada, bob, admin):
    work = ada.abandon()
    token = bob.take_over(work)
    assert refused(bob.act(work, "cancel"), 403, "FORBIDDEN") == {}

    cancelled = ok(ada.act(work, "cancel"), 200)
    has(cancelled, status="cancelled", current_agent_id=None)
    has(ok(admin.act(work, "cancel", reason="again"), 200), status="cancelled", updated_at=cancelled["updated_at"])

    assert ada.story(work)[-3:] == ["workflow_resumed", "claim_released", "workflow_cancelled"]
    has(ada.event(work, "claim_released"), actor_agent_id="bob", metadata={"reason": "workflow_cancelled"})
    has(ada.event(work, "workflow_cancelled"), actor_agent_id="ada", metadata={"reason": "cancelled_by_agent"})
    has(refused(bob.act(work, "heartbeats", lease_token=token), 410, "LEASE_EXPIRED"), claim_status="released")
    for unfinished in (ada.start(), ada.abandon(), ada.abandon(max_recoveries=0)):
        has(ok(admin.act(unfinished, "cancel")), status="cancelled")


def test_an_admin_reopens_dead_letters_for_one_more_attempt(ada, bob, admin):
    for spent in ({"max_recoveries": 0}, {"failure_policy": "dead_letter"}):
        work = ada.abandon(**spent)
        has(work, status="dead_letter", current_agent_id=None)
        refused(ada.act(work, "reopen"), 403, "ADMIN_REQUIRED")
        refused(bob.act(work, "claims"), 409, "WORKFLOW_NOT_RECOVERABLE")

        has(ok(admin.act(work, "reopen", reason="Fixed"), 200), status="recoverable")
        reopened = ada.event(work, "workflow_made_recoverable")
        has(reopened, actor_agent_id="operator", metadata={"trigger": "admin_reopen", "reason": "Fixed"})
        has(bob.fail(work, lease_token=bob.take_over(work)), status="dead_letter", recovery_count=1)

    for other in (ada.start(), ada.abandon()):
        details = refused(admin.act(other, "reopen", reason="why"), 409, "INVALID_STATE_TRANSITION")
        has(details, current_status=other["status"], requested_status="recoverable", reason="why")
        assert "cancelled" in details["allowed_next"]
        assert details["allowed_next"] == sorted(details["allowed_next"])
