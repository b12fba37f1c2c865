"""The context score, and the recovery package that carries it."""

import msgspec
import pytest

from onward.rules.recovery import score
from onward.settings import Settings
from onward.wire.recovery import CheckpointDraft
from onward.wire.views import ArtifactView
from tests.support.agents import has, invalid, ok, progress

GOOD = {"decision": "d", "reason": "twelve chars"}


def issues(evaluation):
    found = evaluation["blocking_issues"] + evaluation["warnings"]
    assert evaluation["blocking_issues"] == [issue for issue in found if issue["severity"] == "blocking"]
    assert len(evaluation["recommended_repairs"]) == len(found)
    assert all(issue["message"] for issue in found)
    return [(issue["code"], issue["severity"], issue["weight"], issue["field"], issue["details"]) for issue in found]


def evaluate(agent, work, **body):
    return ok(agent.act(work, "evaluate-context", **body), 200)


def test_without_a_checkpoint_no_other_rule_runs(ada):
    work = ada.start()
    ok(ada.act(work, "artifacts", name="n", storage_key="k"))
    evaluation = evaluate(ada, work)

    has(evaluation, score=0, resumable=False, evaluated_checkpoint_version=None, min_score_for_resume=50)
    assert issues(evaluation) == [("NO_CHECKPOINT", "blocking", 100, None, {})]


def test_each_flaw_of_a_draft_costs_its_weight_and_nothing_is_stored(ada, bob):
    work = ada.start(initial_checkpoint=progress())
    has(evaluate(bob, work), score=100, resumable=True, evaluated_checkpoint_version=1, recommended_repairs=[])
    unsupported = {"found": "2", "supported": ["1.0"]}
    nothing_remains = "NO_REMAINING_STEPS_BUT_INCOMPLETE"
    for flaw, issue in [
        ({"schema_version": "2"}, ("UNSUPPORTED_SCHEMA_VERSION", "blocking", 30, "schema_version", unsupported)),
        ({"objective": " \n"}, ("MISSING_OBJECTIVE", "blocking", 25, "objective", {})),
        ({"next_action": None}, ("MISSING_NEXT_ACTION", "blocking", 20, "next_action", {})),
        ({"remaining_steps": [], "completed_steps": []}, (nothing_remains, "blocking", 15, "remaining_steps", {})),
        ({"remaining_steps": []}, (nothing_remains, "warning", 15, "remaining_steps", {})),
        (
            {"completed_steps": ["Z", " Find\t IT"], "remaining_steps": ["z", "find it ", "Z"]},
            ("CONTRADICTORY_STEPS", "blocking", 15, "remaining_steps", {"overlapping": ["find it", "z"]}),
        ),
        ({"context_summary": ""}, ("MISSING_CONTEXT_SUMMARY", "warning", 8, "context_summary", {})),
        ({"decisions": []}, ("NO_DECISIONS_RECORDED", "warning", 4, "decisions", {})),
        (
            {"decisions": [GOOD, GOOD | {"reason": " eleven char "}, {"decision": "d"}]},
            ("DECISION_WITHOUT_REASON", "warning", 6, "decisions[1]", {"min_reason_length": 12}),
        ),
    ]:
        evaluation = evaluate(bob, work, checkpoint=progress(**flaw))
        assert issues(evaluation) == [issue]
        has(evaluation, score=100 - issue[2], resumable=issue[1] == "warning", evaluated_checkpoint_version=2)

    has(evaluate(bob, work, checkpoint=progress(completed_steps=[], decisions=[])), score=100)
    assert invalid(bob.act(work, "evaluate-context", checkpoint={})) == ["body", "checkpoint", "objective"]
    assert bob.story(work) == ["workflow_created", "checkpoint_created"]


def test_weights_add_up_in_table_order_and_stop_at_zero(ada):
    work = ada.start()
    two_flaws = evaluate(ada, work, checkpoint=progress(next_action=None, context_summary=None))
    has(two_flaws, score=72, evaluated_checkpoint_version=1)

    worst = evaluate(ada, work, checkpoint={"objective": " ", "schema_version": "0", "decisions": [{"decision": "d"}]})
    has(worst, score=0)
    assert [weight for _, _, weight, _, _ in issues(worst)] == [30, 25, 20, 15, 8, 6]


def test_a_draft_is_scored_with_the_real_status(ada):
    completed = ada.start(initial_checkpoint=progress(remaining_steps=[]))
    ok(ada.act(completed, "complete", final_checkpoint_version=1))
    cancelled = ok(ada.act(ada.start(initial_checkpoint=progress(remaining_steps=[])), "cancel"))

    assert evaluate(ada, completed)["score"] == evaluate(ada, cancelled)["score"] == 100
    assert issues(evaluate(ada, completed, checkpoint=progress())) == [
        ("COMPLETE_WITH_REMAINING_STEPS", "blocking", 20, "remaining_steps", {"remaining_count": 1})
    ]


def test_artifact_issues_follow_the_artifacts_and_name_the_first_offender(ada):
    work = ada.start(initial_checkpoint=progress())
    for name, digest in [("b", "0" * 64), ("a", None), ("c", "0" * 64), ("d", None)]:
        ok(ada.act(work, "artifacts", name=name, storage_key="k", sha256=digest))

    for draft in ({}, {"checkpoint": progress()}):
        assert issues(evaluate(ada, work, **draft)) == [
            ("ARTIFACT_UNVERIFIED", "warning", 5, "artifacts.b", {}),
            ("ARTIFACT_MISSING_CHECKSUM", "warning", 8, "artifacts.a", {}),
        ]


def test_flaws_that_only_imported_data_can_have_are_scored_too():
    def found(version, parent, *artifacts):
        context = score.Context(msgspec.convert(progress(), CheckpointDraft), version, parent)
        return issues(msgspec.to_builtins(score.evaluate(context, "active", list(artifacts), [], Settings())))

    lost = {"name": "a", "sha256": "0" * 64, "verification_status": "failed", "verification_error": "Gone"}
    assert found(2, None) == [("MISSING_PARENT_VERSION", "warning", 5, "parent_version", {})]
    assert found(4, 1) == [
        ("CHECKPOINT_VERSION_GAP", "warning", 10, "parent_version", {"version": 4, "parent_version": 1})
    ]
    assert found(1, None, ArtifactView(**dict.fromkeys(ArtifactView.__struct_fields__) | lost)) == [
        ("ARTIFACT_MISSING_LOCATION", "blocking", 15, "artifacts.a", {}),
        ("ARTIFACT_VERIFICATION_FAILED", "blocking", 20, "artifacts.a", {"error": "Gone"}),
    ]


@pytest.mark.settings(min_score_for_resume=95)
def test_a_low_score_alone_does_not_stop_a_claim(ada, bob):
    work = ada.abandon(initial_checkpoint=progress(context_summary=None))
    has(evaluate(bob, work), score=92, resumable=False, blocking_issues=[], min_score_for_resume=95)
    ok(bob.act(work, "claims"), 201)


def test_work_with_only_completion_left_is_offered_and_can_be_completed_at_once(ada, bob):
    work = ada.abandon(initial_checkpoint=progress(remaining_steps=[]))
    (waiting,) = bob.items("/api/v1/recoverable-workflows", resumable_only=True)
    has(waiting, context_score=85, resumable=True)

    done = ok(bob.act(work, "complete", final_checkpoint_version=1, lease_token=bob.claim(work)))
    has(done, status="completed", recovery_count=0)


def test_the_recovery_package_holds_all_that_a_successor_needs(ada, bob):
    work = ada.start()
    empty = bob.read(work, "recovery-package")
    has(empty, latest_checkpoint=None, artifacts=[], active_claim=None, checkpoint_history=[])
    has(empty["resume_instructions"], next_action=None, must_preserve=[], must_not_repeat=[])
    has(empty["resume_instructions"], claim_first=False, expected_parent_version=0)

    for _ in range(20):
        ada.checkpoint(work)
    latest = ada.checkpoint(work, decisions=[GOOD, {"decision": "bare"}, {"decision": "empty", "reason": ""}])
    artifact = ok(ada.act(work, "artifacts", name="list", storage_key="a/b"))
    ada.fail(work)
    package = bob.read(work, "recovery-package")

    has(package["workflow"], id=work["id"], status="recoverable")
    has(package, latest_checkpoint=latest, artifacts=[artifact], checkpoint_history=list(range(1, 22)))
    has(package, context_evaluation=evaluate(bob, work), recent_events=bob.events(work)[::-1][:20])
    instructions = package["resume_instructions"]
    has(instructions, next_action="Rank by deadline", must_not_repeat=["find"])
    has(instructions, claim_first=True, expected_parent_version=21)
    assert instructions["must_preserve"] == [
        "Decision: d (reason: twelve chars)",
        "Decision: bare",
        "Decision: empty",
        "Artifact 'list' at storage_key:a/b",
    ]
    assert [text.partition(": ")[0] for text in instructions["completion_requirements"]] == [
        "AT_LEAST_ONE_CHECKPOINT",
        "NO_REMAINING_STEPS",
        "NO_FAILED_ARTIFACTS",
        "FINAL_VERSION_MATCHES",
    ]

    claim = ok(bob.act(work, "claims"))["claim"]
    has(bob.read(work, "recovery-package"), active_claim=claim)
