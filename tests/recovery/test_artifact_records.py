"""What is recorded about artifacts, apart from fetching them."""

import random
import uuid

from tests.support.agents import has, invalid, ok, path_of, progress, refused


def register(agent, work, **fields):
    return agent.act(work, "artifacts", **{"name": "report", "storage_key": "a/b"} | fields)


def test_an_artifact_is_recorded_against_the_current_checkpoint(ada, bob):
    work = ada.start()
    bare = ok(register(ada, work), 201)
    has(bare, workflow_id=work["id"], name="report", storage_key="a/b", produced_by_agent_id="ada")
    has(bare, uri=None, sha256=None, content_type=None, size_bytes=None, description=None, checkpoint_version=None)
    has(bare, verification_status="unverified", verification_error=None, verified_at=None)

    ada.checkpoint(work)
    fields = {"content_type": "text/csv", "size_bytes": 2**63 - 1, "description": "All of it"}
    full = ok(register(ada, work, sha256="AB" * 32, **fields))
    has(full, sha256="ab" * 32, checkpoint_version=1, **fields)
    ahead = ok(register(ada, work, checkpoint_version=2**31 - 1))

    assert bob.read(work, "artifacts")["items"] == [bare, full, ahead]
    event = bob.event(work, "artifact_registered")
    has(event, actor_agent_id="ada", checkpoint_version=2**31 - 1, lease_generation=None)
    has(event, metadata={"artifact": "report", "verification_status": "unverified", "sha256": None})


def test_a_name_is_unique_at_each_checkpoint_version(ada):
    for work, version in [(ada.start(), None), (ada.start(initial_checkpoint=progress()), 1)]:
        first = ok(register(ada, work))
        taken = refused(register(ada, work, storage_key="other"), 409, "ARTIFACT_ALREADY_EXISTS")
        has(taken, artifact_id=first["id"], name="report", checkpoint_version=version)


def test_an_artifact_needs_a_location_and_well_formed_fields(ada):
    work = ada.start()
    for field, values in {
        "name": ["", "x" * 256],
        "storage_key": ["x" * 1001],
        "uri": ["x" * 2001],
        "sha256": ["0" * 63, "g" * 64, "0" * 64 + "\n"],
        "content_type": ["x" * 129],
        "size_bytes": [-1, 2**63],
        "description": ["x" * 2001],
        "checkpoint_version": [0, 2**31],
    }.items():
        for value in values:
            assert invalid(register(ada, work, **{field: value})) == ["body", field]
    for fault in ({"storage_key": None}, {"storage_key": "", "uri": ""}, {"verify": True, "sha256": "0" * 64}):
        assert invalid(register(ada, work, **fault))[0] == "body"
    assert ada.read(work, "artifacts")["items"] == []


def test_work_that_nobody_holds_takes_no_artifacts(ada):
    for work in (ada.abandon(), ada.abandon(max_recoveries=0), ok(ada.act(ada.start(), "cancel"))):
        has(refused(register(ada, work), 409, "INVALID_STATE_TRANSITION"), current_status=work["status"])
        refused(register(ada, work, uri="not a URL"), 409, "INVALID_STATE_TRANSITION")
        assert ada.read(work, "artifacts")["items"] == []


def test_artifacts_come_in_one_page_unless_a_limit_is_given(ada):
    work = ada.start()
    names = [ok(register(ada, work, name=str(number)))["name"] for number in range(30, 0, -1)]

    (page,) = ada.pages(path_of(work, "artifacts"))
    assert [artifact["name"] for artifact in page["items"]] == names
    pages = ada.pages(path_of(work, "artifacts"), limit=15)
    assert [[artifact["name"] for artifact in page["items"]] for page in pages] == [names[:15], names[15:]]


def test_verifying_needs_this_workflows_artifact_and_something_to_check(ada, bob):
    work, other = ada.start(), ada.start()
    artifact = ok(register(ada, work, sha256="0" * 64))

    for where, artifact_id in [(other, artifact["id"]), (work, str(uuid.uuid4()))]:
        response = bob.act(where, f"artifacts/{artifact_id}/verify")
        has(refused(response, 404, "ARTIFACT_NOT_FOUND"), artifact_id=artifact_id)
    assert invalid(bob.act(work, "artifacts/nonsense/verify")) == ["path", "artifact_id"]
    nothing = refused(bob.act(work, f"artifacts/{artifact['id']}/verify"), 422, "ARTIFACT_VERIFICATION_FAILED")
    assert nothing == {"artifact_id": artifact["id"]}
    assert bob.read(work, "artifacts")["items"] == [artifact]
    refused(ada.act(work, "artifacts/upload-url", name="n"), 501, "STORAGE_BACKEND_DISABLED")


def test_the_longest_text_fits_wherever_it_is_indexed(server):
    def text(length):  # four bytes a character, and random, so that it cannot be compressed
        return "".join(map(chr, random.Random(length).sample(range(0x10000, 0x10FFFF), length)))

    agent = server.agent(text(128))
    work = agent.start(title=text(200), tags=[text(64)])
    has(ok(register(agent, work, name=text(255), storage_key=text(1000))), storage_key=text(1000))
    has(agent.fail(work), status="recoverable")
