"""Collections of records, through the SDK and a server."""

import asyncio
from contextlib import ExitStack

import pytest

import onward
from tests.support.waiting import at_once


@pytest.fixture
def connect(server):
    with ExitStack() as clients:
        yield lambda name, **rights: clients.enter_context(
            onward.connect(server.url, api_key=server.agent(name, **rights).key)
        )


@pytest.fixture
def client(connect):
    return connect("ada")


@pytest.fixture
def ours(client):
    return client.collections()


@pytest.fixture
def theirs(connect):
    return connect("bob").collections()


def code_of(call):
    with pytest.raises(onward.Error) as raised:
        call()
    return raised.value.code


def test_records_are_set_kept_replaced_and_deleted(ours):
    ours.write("chat", {"a": b"1", "b": b"\0\xff", "c": b"3", "empty": b""})
    ours.write("chat", {"a": b"one", "c": None, "never": None}, if_absent={"b": b"no", "d": b"4"})

    assert dict(ours.scan("chat")) == {"a": b"one", "b": b"\0\xff", "d": b"4", "empty": b""}
    assert ours.get("chat", ["d", "c"]) == {"d": b"4"}
    assert ours.get("other", ["d"]) == {}


def test_a_scan_keeps_to_its_prefix_in_either_order_across_pages(ours):
    ours.write("chat", dict.fromkeys(["t", "t/1", "t/2", "t/2x", "t/é", "t/😀", "t0", "t%"], b"x"))
    inside = ["t/1", "t/2", "t/2x", "t/é", "t/😀"]

    assert list(dict(ours.scan("chat", "t/", page_size=2))) == inside
    assert list(dict(ours.scan("chat", "t/", page_size=2, descending=True))) == inside[::-1]
    assert dict(ours.scan("chat", "t/", before="t/2x", values=False)) == {"t/1": b"", "t/2": b""}


def test_large_values_come_in_pages_of_bounded_size(client, ours):
    values = {name: name.encode() * 5_000_000 for name in "abc"}
    ours.write("big", values)

    page = client.call("read_records", collection="big")
    assert ([item["key"] for item in page["items"]], page["has_more"]) == (["a", "b"], True)
    assert ours.get("big", values) == values


def test_only_collections_that_hold_records_are_listed(ours):
    for name in ("chat/1", "chat/2", "notes"):
        ours.write(name, {"a": b"1"})
    ours.write("chat/1", {"a": None})

    assert ours.names("chat/") == ["chat/2"]


@pytest.mark.parametrize("key", ["", "a\0", "\U0010ffff", "k" * 301])
def test_a_bad_key_is_refused_and_nothing_is_saved(ours, key):
    assert code_of(lambda: ours.write("chat", {"good": b"1", key: b"2"})) == "SCHEMA_VALIDATION_FAILED"
    assert ours.names() == []


def test_the_longest_names_and_keys_fit_the_index(ours):
    name = "".join(chr(0x10000 + place * 3001) for place in range(300))
    with ours.run(name, {name[::-1]: b"1"}):
        assert ours.get(name, [name[::-1]]) == {name[::-1]: b"1"}


def test_writes_that_arrive_together_take_effect_in_order(client, ours):
    ours.write("chat", {"old": b"0", "gone": b"0"})

    async def together():
        write = client.aio.collections().write
        await asyncio.gather(
            write("chat", {"old": None, "gone": b"1", "brief": b"1"}),
            write("chat", {"gone": None, "brief": None}, if_absent={"old": b"2"}),
        )

    asyncio.run(together())
    assert dict(ours.scan("chat")) == {"old": b"2"}


def test_while_a_run_is_held_only_its_holder_writes(client, ours, theirs):
    with ours.run("chat") as run, client.work("something else") as other:
        ours.write("chat", {"a": b"held"}, work=run)
        for write in (
            lambda: theirs.write("chat", {"a": None}),
            lambda: ours.write("chat", {"a": b"unfenced"}),
            lambda: ours.write("chat", {"a": b"other work"}, work=other),
            lambda: theirs.run("chat"),
        ):
            with pytest.raises(onward.Busy):
                write()
        assert theirs.get("chat", ["a"]) == {"a": b"held"}
    theirs.write("chat", {"a": b"free"})


def test_a_replaced_holder_writes_nothing(ours):
    replaced = ours.run("chat")
    with ours.run("chat", take_over=True) as successor:
        ours.write("chat", {"a": b"successor"}, work=successor)

    with pytest.raises(onward.LeaseLost):
        ours.write("chat", {"a": b"late"}, work=replaced)
    assert ours.get("chat", ["a"]) == {"a": b"successor"}


def test_an_unfinished_run_is_continued_and_a_finished_one_is_followed(client, ours, theirs):
    client.submit("chat#2")
    first = ours.run("chat", {"input": b"first"})
    first.release()

    with theirs.run("chat", {"input": b"ignored"}) as continued:
        assert (continued.id, ours.get("chat", ["input"])) == (first.id, {"input": b"first"})
    with theirs.run("chat", {"input": b"next"}) as following:
        assert (following.name, following.workflow.metadata) == ("chat#3", {"collection": "chat"})
    assert ours.get("chat", ["input"]) == {"input": b"next"}


def test_of_rivals_on_two_servers_one_starts_the_run(server, start_server):
    def attempt(client):
        try:
            return client.collections().run("chat").name
        except onward.Busy:
            return "busy"

    key = server.agent("ada").key
    with ExitStack() as stack:
        clients = [
            stack.enter_context(onward.connect(url, api_key=key)) for url in [server.url, start_server().url] * 3
        ]
        assert sorted(at_once(lambda client=client: attempt(client) for client in clients)) == ["busy"] * 5 + ["chat#1"]


@pytest.mark.parametrize(("progress", "status"), [(True, "recoverable"), (False, "dead_letter")])
def test_only_writes_that_are_progress_save_the_recovery_budget(client, ours, progress, status):
    for _ in range(2):
        run = ours.run("chat", max_recoveries=1)
        ours.write("chat", {"a": b"1"}, work=run, progress=progress)
        run.fail("It broke")

    assert client.call("get_workflow", workflow_id=run.id)["status"] == status


def test_a_read_only_key_reads_and_cannot_write(connect, ours):
    ours.write("chat", {"a": b"1"})
    reader = connect("reader", read_only=True).collections()

    assert (reader.names(), reader.get("chat", ["a"])) == (["chat"], {"a": b"1"})
    assert code_of(lambda: reader.write("chat", {"a": None})) == "FORBIDDEN"
    assert code_of(lambda: reader.run("chat")) == "FORBIDDEN"


def test_a_limited_key_has_collections_of_its_own_and_sees_no_others(connect, client, ours):
    scope_id = client.call("create_scope", title="Team", summary="A team", idempotency_key="team")["scope_id"]
    default_id = client.call("get_default_scope")["scope_id"]
    ours.write("chat", {"a": b"default"})
    limited = connect("limited", scope_ids=[scope_id])

    limited.collections().write("chat", {"b": b"team"})

    assert dict(limited.collections().scan("chat")) == dict(client.collections(scope_id).scan("chat")) == {"b": b"team"}
    assert dict(ours.scan("chat")) == {"a": b"default"}
    hidden = limited.collections(default_id)
    for reach in (
        hidden.names,
        lambda: hidden.get("chat", "a"),
        lambda: hidden.write("chat", {}),
        lambda: hidden.run("chat"),
    ):
        assert code_of(reach) == "SCOPE_NOT_FOUND"


@pytest.mark.only_on("sqlite")
def test_a_write_and_a_read_of_the_latest_cost_the_same_after_ten_thousand_records(server, ours):
    def instructions(number):
        """SQLite counts them, so a scan shows however busy the machine is."""
        counted = []
        connections = [each.db for each in server.service.store._connections]
        for connection in connections:
            connection.set_progress_handler(lambda: bool(counted.append(1)), 10)
        ours.write("chat", {f"turn/{number:05}": b"x"}, if_absent={f"extra/{number}": b"x"}, work=run)
        next(ours.scan("chat", "turn/", descending=True, page_size=1))
        ours.get("chat", ["turn/00000", f"turn/{number:05}"])
        for connection in connections:
            connection.set_progress_handler(None)
        return len(counted)

    with ours.run("chat") as run:
        at_first = instructions(0)
        ours.write("chat", {f"turn/{number:05}": b"x" for number in range(1, 10_000)}, work=run)
        assert instructions(10_000) < at_first + 500  # room for the server's own housekeeping; a scan takes thousands
