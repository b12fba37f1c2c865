from functools import partial

from tests.support.agents import API, WORKFLOWS, has, ok, path_of, progress, refused
from tests.support.waiting import at_once, eventually

NEW = {"title": "t", "objective": "o"}


def post(agent, path, key, body=None, **options):
    return agent.post(path, json=body, headers={"Idempotency-Key": key}, **options)


def assert_replays(first, again):
    assert first.is_success, first.text
    assert (first.headers["Idempotent-Replay"], again.headers.get("Idempotent-Replay")) == ("false", "true"), again.text
    assert (again.status_code, again.json()) == (first.status_code, first.json())


def test_every_post_replays_its_first_answer_whatever_has_happened_since(ada, admin, clock):
    sent = []

    def send(agent, path, body=None, **options):
        request = partial(post, agent, path, f"key-{len(sent)}", body, **options)
        sent.append((request(), request))
        return ok(sent[-1][0])

    work = send(ada, WORKFLOWS, NEW | {"max_recoveries": 0})
    at = partial(path_of, work)
    send(ada, at("heartbeats"))
    send(ada, at("evaluate-context"))
    send(ada, at("checkpoints"), progress(parent_version=0, remaining_steps=[]))
    send(ada, at("artifacts"), {"name": "n", "storage_key": "k"})
    send(ada, at("fail"), {"reason": "r"})
    send(admin, at("reopen"))
    token = {"lease_token": send(ada, at("claims"))["lease_token"]}
    for action in ("claims/renew", "resume", "claims/release"):
        send(ada, at(action), token)
    send(ada, at("complete"), {"final_checkpoint_version": 1, "lease_token": ada.claim(work)})
    send(ada, path_of(ada.start(), "cancel"))
    send(admin, f"{API}/admin/reap")
    send(admin, f"{API}/admin/api-keys", params={"agent_id": "new"})
    events = ada.items(f"{API}/events")
    clock.advance(hours=23, minutes=59)

    for first, request in sent:
        assert_replays(first, request())
    assert ada.items(f"{API}/events") == events


def test_requests_are_compared_after_defaults_whatever_their_spelling(ada):
    first = post(ada, WORKFLOWS, "k", NEW | {"metadata": {"a": 1, "b": 2}})
    same = b'{ "metadata": {"b":2, "a":1}, "objective":"o", "title":"t", "max_recoveries":"3", "extra":1 }'
    assert_replays(first, ada.post(WORKFLOWS, content=same, headers={"Idempotency-Key": "k"}))
    defaults = NEW | {"metadata": {"a": 1, "b": 2}, "heartbeat_timeout_seconds": 120}
    assert_replays(first, post(ada, WORKFLOWS, "k", defaults))

    reused = refused(post(ada, WORKFLOWS, "k", NEW), 409, "IDEMPOTENCY_KEY_REUSED")
    has(reused, endpoint=WORKFLOWS, idempotency_key="k")
    refused(post(ada, WORKFLOWS, "k", {}), 422, "SCHEMA_VALIDATION_FAILED")


def test_a_key_belongs_to_one_agent_and_path_and_is_compared_in_full(ada, bob):
    long = "k" * 9000
    attempts = [(ada, long + "1"), (ada, long + "2"), (bob, long + "1"), (ada, b"\xe9"), (ada, b"\xe8")]
    works = [ok(post(agent, WORKFLOWS, key, NEW)) for agent, key in attempts]
    assert len({work["id"] for work in works}) == 5

    for work, action in [(works[0], "heartbeats"), (works[1], "heartbeats"), (works[0], "cancel")]:
        assert ada.act(work, action, idempotency_key=long + "1").headers["Idempotent-Replay"] == "false"
    for response in (post(ada, WORKFLOWS, "", NEW), ada.post(WORKFLOWS, json=NEW)):
        assert response.status_code == 201
        assert "Idempotent-Replay" not in response.headers


def test_the_lease_token_is_left_out_of_the_comparison_on_progress_only(ada):
    work = ada.abandon()
    token = ada.claim(work)
    for action, body in [
        ("checkpoints", progress(parent_version=1, remaining_steps=[])),
        ("artifacts", {"name": "n", "storage_key": "k"}),
        ("fail", {"reason": "r"}),
    ]:
        first = ada.act(work, action, idempotency_key="k", lease_token=token, **body)
        assert_replays(first, ada.act(work, action, idempotency_key="k", lease_token="newer", **body))

    token = ada.claim(work)
    for action in ("heartbeats", "claims/renew", "resume"):
        ok(ada.act(work, action, idempotency_key="k", lease_token=token))
        refused(ada.act(work, action, idempotency_key="k", lease_token="newer"), 409, "IDEMPOTENCY_KEY_REUSED")
    complete = partial(ada.act, work, "complete", idempotency_key="k", final_checkpoint_version=2)
    assert_replays(complete(lease_token=token), complete())


def test_an_error_leaves_the_key_free(ada):
    work = ada.start()
    write = partial(ada.act, work, "checkpoints", idempotency_key="k", **progress())
    refused(write(parent_version=5), 409, "STALE_CHECKPOINT_VERSION")
    assert_replays(write(parent_version=0), write(parent_version=0))


def test_overlapping_retries_run_once(ada, admin):
    for request in (
        partial(post, ada, WORKFLOWS, "k", NEW),
        partial(ada.act, ada.start(), "checkpoints", idempotency_key="k", parent_version=0, **progress()),
        partial(ada.act, ada.abandon(), "claims", idempotency_key="k"),
        partial(post, admin, f"{API}/admin/api-keys", "k", params={"agent_id": "new"}),
    ):
        first, *replays = sorted(at_once([request] * 6), key=lambda reply: reply.headers.get("Idempotent-Replay", "z"))
        for replay in replays:
            assert_replays(first, replay)


def test_create_and_complete_replay_for_as_long_as_the_workflow_lasts(server, start_server, ada):
    body = NEW | {"initial_checkpoint": progress(remaining_steps=[])}
    created = post(ada, WORKFLOWS, "k", body)
    complete = (path_of(created.json(), "complete"), "k", {"final_checkpoint_version": 1})
    completed = post(ada, *complete)
    beat = (path_of(ada.start(), "heartbeats"), "k")
    ok(post(ada, *beat))
    server.elapse(400 * 86400)
    server.stop()

    ada = start_server().client(ada.key)
    eventually(lambda: post(ada, *beat).headers.get("Idempotent-Replay") != "true")
    assert_replays(created, post(ada, WORKFLOWS, "k", body))
    assert_replays(completed, post(ada, *complete))


def test_a_secret_is_replayed_only_to_the_key_that_asked_for_it(server, ada):
    work = ada.abandon()
    token = ada.claim(work, idempotency_key="k")
    rotated = server.client(server.call("rotate_api_key", agent_id="ada").api_key)

    refused(rotated.act(work, "claims", idempotency_key="k"), 409, "IDEMPOTENCY_KEY_REUSED")
    assert ada.claim(work, idempotency_key="k") == token
