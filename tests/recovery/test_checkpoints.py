import hashlib
import json
from functools import partial

from tests.support.agents import has, invalid, ok, path_of, progress, refused
from tests.support.waiting import at_once

HASHED = ("completed_steps", "context_summary", "decisions", "next_action", "objective", "remaining_steps")


def checksum_of(checkpoint):
    content = {name: checkpoint[name] for name in (*HASHED, "schema_version", "variables", "version")}
    text = json.dumps(content, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return hashlib.sha256(text.encode()).hexdigest()


def test_checkpoints_form_a_chain_that_any_agent_can_read(ada, bob):
    work = ada.start()
    first = ok(ada.act(work, "checkpoints", parent_version=0, objective="o", completed_steps=[], remaining_steps=[]))
    second = ada.checkpoint(work)

    has(first, workflow_id=work["id"], version=1, parent_version=None, producing_agent_id="ada", lease_generation=0)
    has(first, decisions=[], next_action=None, context_summary=None, variables={}, schema_version="1.0")
    has(second, version=2, parent_version=1)
    has(bob.read(work), checkpoint_count=2, current_checkpoint_version=2, latest_checkpoint_id=second["id"])
    has(bob.read(work), last_heartbeat_at=second["created_at"])
    assert bob.read(work, "checkpoints/1") == first
    assert bob.items(path_of(work, "checkpoints"), limit=1) == [second, first]

    for version in (0, -1, 3, 2**31, 10**30):
        for view in ("", "/diff"):
            response = bob.get(path_of(work, f"checkpoints/{version}{view}"))
            has(refused(response, 404, "CHECKPOINT_NOT_FOUND"), workflow_id=work["id"], version=version)
    assert invalid(bob.get(path_of(work, "checkpoints/last"))) == ["path", "version"]


def test_a_stale_parent_is_refused_and_the_refusal_is_recorded(ada):
    work = ada.start(initial_checkpoint=progress())
    for parent in (0, 2, 2**80):
        response = ada.act(work, "checkpoints", parent_version=parent, **progress())
        details = refused(response, 409, "STALE_CHECKPOINT_VERSION")
        has(details, current_checkpoint_version=1, your_parent_version=parent)
        assert details["hint"]
        event = ada.events(work)[-1]
        has(event, event_type="stale_update_rejected", actor_agent_id="ada", checkpoint_version=1)
        has(event, lease_generation=None, metadata={"submitted_parent_version": parent, "reason": "stale_version"})
    has(ada.read(work), checkpoint_count=1, last_heartbeat_at=work["last_heartbeat_at"])


def test_of_racing_checkpoints_on_one_parent_one_is_stored(ada):
    work = ada.start()
    responses = at_once([partial(ada.act, work, "checkpoints", parent_version=0, **progress())] * 8)

    assert sorted(response.status_code for response in responses) == [201] + [409] * 7
    has(ada.read(work), checkpoint_count=1)


def test_a_checkpoint_states_both_step_lists_and_keeps_to_its_limits(ada):
    work = ada.start()
    body = progress(parent_version=0)
    for field in ("objective", "completed_steps", "remaining_steps", "parent_version"):
        without = {name: value for name, value in body.items() if name != field}
        assert invalid(ada.act(work, "checkpoints", **without)) == ["body", field]
    for fault, location in [
        ({"parent_version": -1}, ["parent_version"]),
        ({"objective": ""}, ["objective"]),
        ({"completed_steps": ["x"] * 501}, ["completed_steps"]),
        ({"remaining_steps": ["x", 2]}, ["remaining_steps", 1]),
        ({"decisions": [{"decision": "x"}] * 201}, ["decisions"]),
        ({"decisions": [{"decision": "x" * 2001}]}, ["decisions", 0, "decision"]),
        ({"decisions": [{"decision": "x", "reason": "x" * 4001}]}, ["decisions", 0, "reason"]),
        ({"next_action": "x" * 4001}, ["next_action"]),
        ({"context_summary": "x" * 20001}, ["context_summary"]),
        ({"variables": None}, ["variables"]),
    ]:
        assert invalid(ada.act(work, "checkpoints", **body | fault)) == ["body", *location]
    has(ada.checkpoint(work, completed_steps=["x"] * 500, context_summary="🙂" * 20000), version=1)


def test_the_checksum_matches_the_published_example(ada):
    body = {
        "objective": "Résumé triage",
        "completed_steps": ["fetch"],
        "remaining_steps": ["rank"],
        "decisions": [{"decision": "skip drafts"}],
        "next_action": "rank",
        "variables": {"n": 2, "f": 0.5},
    }
    stored = ok(ada.act(ada.start(), "checkpoints", parent_version=0, **body))
    assert stored["content_checksum"] == "f5450c6eb4efedaf2c832db38190328ed55ce4fea4344d744c7c82bd2a43e0de"


def test_awkward_values_read_back_exactly_so_the_checksum_can_be_recomputed(ada):
    work = ada.start()
    for variables in [
        {"floats": [1e22, -0.0, 1.0, 1e-7, 1e16, 1e15, 1e-5, 0.0001, 5e-324, 1.7976931348623157e308, 0.1 + 0.2]},
        {"integers": [2**53 + 1, 2**64, -(2**63) - 1, 10**999, -(10**999)]},
        {"text": '"\\\b\f\n\r\t\x01\x1f\x7f\u2028é🙂/', "looks escaped": "\\u0000 \\ud800", "number": "1e22"},
        {"\uffff": 1, "🙂": 2, "Z": {"b": 1, "a": [{"d": 1, "c": None}]}, "a": True, "": 0},
    ]:
        written = ada.checkpoint(work, variables=variables)
        read = ada.read(work, f"checkpoints/{written['version']}")

        assert json.dumps(read["variables"], sort_keys=True) == json.dumps(variables, sort_keys=True)
        assert read == written
        assert read["content_checksum"] == checksum_of(read)


def test_decision_times_are_stored_in_one_form(ada):
    work = ada.start()
    forms = {
        "2026-03-01T09:30:00Z": "2026-03-01T09:30:00Z",
        "2026-03-01T09:30:00.000+00:00": "2026-03-01T09:30:00Z",
        "2026-03-01T09:30:00.25+05:30": "2026-03-01T09:30:00.250000+05:30",
        "2026-03-01 09:30:00": "2026-03-01T09:30:00",
        "2026-03-01": "2026-03-01T00:00:00",
        1772357400: "2026-03-01T09:30:00Z",
        1772357400.5: "2026-03-01T09:30:00.500000Z",
        None: None,
    }
    stored = ada.checkpoint(work, decisions=[{"decision": "d", "made_at": sent} for sent in forms])
    assert [decision["made_at"] for decision in stored["decisions"]] == list(forms.values())
    assert stored["content_checksum"] == checksum_of(stored)

    for sent in ("yesterday", "2026-13-01", "", 1e300, 10**30, -(10**15), True, []):
        body = progress(parent_version=1, decisions=[{"decision": "d", "made_at": sent}])
        assert invalid(ada.act(work, "checkpoints", **body))[:3] == ["body", "decisions", 0]


def test_a_diff_shows_what_changed_since_the_parent(ada):
    kept = {"decision": "d", "reason": None, "made_at": None}
    explained = kept | {"reason": "now with a reason"}
    work = ada.start()
    ada.checkpoint(work, completed_steps=["a"], remaining_steps=["z", "c", "b", "z"], decisions=[kept])
    later = {"completed_steps": ["z", "a", "A"], "remaining_steps": ["c"], "decisions": [explained, kept]}
    ada.checkpoint(work, **later, next_action=None)

    first, second = ada.read(work, "checkpoints/1/diff"), ada.read(work, "checkpoints/2/diff")
    has(first, workflow_id=work["id"], version=1, parent_version=None)
    has(first["diff"], steps_completed_since_parent=["a"], steps_removed_from_remaining=[], decisions_added=[kept])
    has(first["diff"], next_action_changed=True, objective_changed=True)
    has(second, version=2, parent_version=1)
    has(second["diff"], steps_completed_since_parent=["z", "A"], steps_removed_from_remaining=["b", "z"])
    has(second["diff"], decisions_added=[explained], next_action_changed=True, objective_changed=False)
