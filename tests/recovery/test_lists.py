import base64

from tests.support.agents import API, QUEUE, WORKFLOWS, has, invalid, ok, path_of, progress, refused


def titles(agent, **query):
    return [work["title"] for work in agent.items(WORKFLOWS, **query)]


def queued(agent, **query):
    return [item["workflow"]["title"] for item in agent.items(QUEUE, **query)]


def test_pages_are_positions_so_new_work_does_not_shift_them(ada):
    for number in range(27):
        ada.start(title=str(number))
    first = ok(ada.get(WORKFLOWS))
    ada.start(title="newer")
    second = ok(ada.get(WORKFLOWS, params={"cursor": first["next_cursor"], "limit": 2}))

    assert [work["title"] for work in first["items"] + second["items"]] == [str(n) for n in reversed(range(27))]
    has(first, has_more=True)
    has(second, has_more=False, next_cursor=None)


def test_work_created_in_the_same_microsecond_is_ordered_by_id(start_server):
    ada = start_server(clock=lambda _reading: 1_800_000_000_000_000).agent("ada")
    ids = sorted(ada.abandon()["id"] for _ in range(7))

    assert [work["id"] for work in ada.items(WORKFLOWS, limit=2)] == ids[::-1]
    assert [item["workflow"]["id"] for item in ada.items(QUEUE, limit=2)] == ids


def test_filters_combine_and_empty_ones_are_ignored(ada, bob):
    ada.start(title="one", priority="high", tags=["billing", 'a"b'])
    bob.claim(ada.abandon(title="two", tags=["billing-eu", "Billing"]))
    bob.start(title="three", priority="high")

    assert titles(ada, status="claimed") == ["two"]
    assert titles(ada, priority="high", limit=1) == ["three", "one"]
    assert titles(ada, tag="billing") == titles(ada, tag='a"b') == ["one"]
    assert titles(ada, tag="bill%") == titles(ada, tag="a") == []
    assert titles(ada, agent_id="bob") == ["three", "two"]
    assert titles(ada, agent_id="ada") == ["two", "one"]
    assert titles(ada, agent_id="ada", priority="high", status="active") == ["one"]
    assert titles(ada, tag="", agent_id="", search="") == ["three", "two", "one"]


def test_search_ignores_case_and_has_no_wildcards(ada):
    for title in ("100% done", "snake_case", "C:\\temp", "RÉSUMÉ", "it's"):
        ada.start(title=title, objective=f"About {len(title)} Things")

    for text, found in [("%", "100% done"), ("_", "snake_case"), ("\\", "C:\\temp"), ("sumé", "RÉSUMÉ"), ("'", "it's")]:
        assert titles(ada, search=text) == [found]
    assert titles(ada, search="10 THING") == ["snake_case"]
    assert titles(ada, search="done about") == titles(ada, search="done\nabout") == titles(ada, search="*") == []


def test_bad_query_values_are_named(ada):
    for path, faults in [
        (WORKFLOWS, [("limit", 0), ("limit", 101), ("limit", "ten"), ("status", "done"), ("priority", "x")]),
        (WORKFLOWS, [("tag", "x" * 65), ("agent_id", "x" * 129), ("search", "x" * 201), ("search", "a\0")]),
        (QUEUE, [("min_age_seconds", -1), ("min_age_seconds", 31536001), ("resumable_only", "perhaps")]),
    ]:
        for name, value in faults:
            assert invalid(ada.get(path, params={name: value})) == ["query", name]
    for encoded in ("%ff", "%ed%a0%80"):
        assert invalid(ada.get(f"{WORKFLOWS}?search={encoded}"))[0] == "query"


def test_a_cursor_that_a_list_could_not_have_issued_is_refused(ada):
    ada.abandon()
    ada.abandon()
    work = ada.start(initial_checkpoint=progress())
    ada.checkpoint(work)
    for name in "ab":
        ok(ada.act(work, "artifacts", name=name, storage_key="k"))
    lists = [WORKFLOWS, QUEUE, f"{API}/events", path_of(work, "checkpoints"), path_of(work, "artifacts")]
    issued = {path: ok(ada.get(path, params={"limit": 1}))["next_cursor"] for path in lists}
    made_up = [base64.urlsafe_b64encode(text).decode() for text in (b"[]", b"{}", b"null", b"9" * 30, b"\xff")]

    for path in lists:
        foreign = [cursor for issuer, cursor in issued.items() if issuer != path]
        for cursor in ["x", "é", "!!!!", issued[path][:-3], f"!{issued[path]}", *made_up, *foreign]:
            has(refused(ada.get(path, params={"cursor": cursor}), 400, "BAD_REQUEST"), cursor=cursor)


def test_the_queue_is_ordered_by_priority_then_by_the_latest_wait(server, ada, bob):
    again = ada.abandon(title="again", tags=["x"])
    for priority in ("low", "normal", "critical", "high"):
        ada.abandon(title=priority, priority=priority)
    ada.start(title="healthy", heartbeat_timeout_seconds=86400)
    server.elapse(100)
    ok(bob.act(again, "claims/release", lease_token=bob.claim(again)))
    server.elapse(5)

    assert queued(bob, limit=2) == ["critical", "high", "normal", "again", "low"]
    assert queued(bob, min_age_seconds=6) == ["critical", "high", "normal", "low"]
    assert queued(bob, priority="normal", tag="") == ["normal", "again"]
    (item,) = bob.items(QUEUE, tag="x")
    has(item, context_score=100, resumable=True, blocking_issue_codes=[], latest_checkpoint_version=1)
    assert round(item["seconds_since_recoverable"]) == 5


def test_the_wait_counts_from_the_end_of_grace(server, ada):
    ada.start()
    server.elapse(121)
    server.elapse(31)

    (item,) = ada.items(QUEUE)
    has(item, context_score=0, resumable=False, blocking_issue_codes=["NO_CHECKPOINT"], latest_checkpoint_version=0)
    assert item["seconds_since_recoverable"] < 1


def test_resumable_only_filters_before_paging(ada):
    for number in range(16):
        ada.abandon(title=str(number), initial_checkpoint=progress() if number in (4, 5, 11, 12) else None)

    pages = ada.pages(QUEUE, resumable_only="1", limit=2)
    assert [[item["workflow"]["title"] for item in page["items"]] for page in pages] == [["4", "5"], ["11", "12"]]
    assert len(queued(ada, resumable_only="0")) == 16
