"""Steps, effects and held work as a program meets them."""

import asyncio
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta

import pytest

import onward
from tests.support.waiting import at_once, eventually


class Declined(Exception):
    pass


def never(*_):
    pytest.fail("this should not have run")


def raising(error):
    def fn(*_):
        raise error

    return fn


def status(client, name="job"):
    return client.call("find_work", name=name)["status"]


def test_changed_code_finishes_the_work_and_repeats_nothing(connect):
    with pytest.raises(Declined), connect("ada").work("job") as work:
        work.step("a", lambda: 1)
        key = work.effect("b", lambda key: key)
        raise Declined

    with connect("bob").work("job") as work:
        assert work.step("new", lambda: 3) == 3
        assert work.effect("b", never) == key
        assert work.step("a", never) == 1


def test_finished_work_replays_and_runs_nothing(client, tmp_path):
    (tmp_path / "report.txt").write_text("done")
    for fn in (lambda: [1], never):
        with client.work("job") as work:
            assert work.step("a", fn) == [1]
            work.note(decision="Keep it")
            assert work.attach(tmp_path / "report.txt").verification_status == "verified"
    assert work.finished
    for attempt in (work.step, work.effect):
        with pytest.raises(onward.Finished):
            attempt("new", never)
    final = client.call("get_checkpoint", workflow_id=work.id, version=1)
    assert (final["completed_steps"], final["remaining_steps"]) == (["a"], [])


@pytest.mark.only_on("sqlite")
def test_a_program_that_completes_its_work_by_hand_can_run_again(client):
    for fn in (lambda: 1, never):
        with client.work("job") as work:
            work.step("a", fn)
            work.complete("All done")
    work.release()
    with pytest.raises(onward.Finished):
        work.pause()


@pytest.mark.only_on("sqlite")
def test_what_a_task_group_wraps_is_still_the_reason_or_the_doubt(client):
    async def attempt():
        async with client.aio.work("job") as work, asyncio.TaskGroup() as tasks:
            tasks.create_task(work.effect("charge", raising(Declined("no funds"))))

    for _ in range(2):
        with pytest.raises(ExceptionGroup):
            asyncio.run(attempt())
    events = client.call("list_events")["items"]
    [failure] = [event for event in events if event["event_type"] == "explicit_failure_reported"]
    assert "no funds" in failure["metadata"]["reason"]
    assert client.call("find_work", name="job")["hold"]["reason"] == "in_doubt"


@pytest.mark.only_on("sqlite")
def test_an_effect_that_is_called_wrongly_leaves_a_doubt_only_if_it_could_have_run(client):
    work = client.work("job")
    with pytest.raises(TypeError, match="the key"):
        work.effect("no key", lambda: 1)
    with pytest.raises(TypeError, match="not_done"):
        work.effect("a list", never, not_done=[Declined])
    for name, fn in [("inside", lambda key: key + 1), ("called already", "its result")]:
        with pytest.raises(TypeError):
            work.effect(name, fn)
    doubts = client.call("get_recovery_package", workflow_id=work.id)["doubts"]
    assert [doubt["name"] for doubt in doubts] == ["inside", "called already"]


def test_whoever_is_told_to_resolve_a_doubt_may_resolve_it(connect):
    for agent, error in [("ada", Declined), ("bob", onward.InDoubt)]:
        with pytest.raises(error), connect(agent).work("job") as work:
            work.effect("charge", raising(Declined()))
    assert connect("bob").call("resolve_effect", workflow_id=work.id, name="charge", outcome="done")["hold"] is None


@pytest.mark.parametrize("target", ["localhost:8000", "10.0.0.7:8000/", "db.example.com:5432/onward"])
def test_an_address_with_no_scheme_is_not_taken_for_a_new_database(target, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(onward.Error, match="http://"):
        onward.connect(target)


def test_a_name_used_twice_is_an_error_but_a_step_that_raised_may_be_tried_again(client):
    with client.work("job") as work:
        with pytest.raises(Declined):
            work.step("a", raising(Declined()))
        assert work.step("a", lambda: 1) == 1
        for attempt in (work.step, work.effect):
            with pytest.raises(onward.Error, match="already used"):
                attempt("a", never)
        for name in ("", "x" * 501, "a\0", "\ud800", 7):
            with pytest.raises(onward.Error, match="name must be"):
                work.step(name, never)


def test_an_exception_leaves_an_effect_in_doubt_and_the_work_cannot_complete(client):
    with pytest.raises(onward.InDoubt), client.work("job") as work:
        with pytest.raises(TimeoutError):
            work.effect("charge", raising(TimeoutError()), not_done=Declined)
        with pytest.raises(onward.InDoubt):
            work.step("charge", never)
        with pytest.raises(onward.InDoubt, match="False"):
            work.effect("charge", never, check=lambda key: False)
    workflow = client.call("find_work", name="job")
    assert (workflow["hold"]["reason"], workflow["recoveries_spent"]) == ("in_doubt", 0)

    with client.work("job") as work:  # opening by name may retry a doubt at once
        assert work.effect("charge", never, check=lambda key: "found") == "found"


@pytest.mark.parametrize(("verdict", "expected"), [("done", "by hand"), ("not_done", "by check")])
def test_a_person_who_resolves_a_doubt_while_its_check_runs_repeats_nothing(client, verdict, expected):
    def check(key):
        client.call("resolve_effect", workflow_id=work.id, name="charge", outcome=verdict, result="by hand")
        return "by check"

    with client.work("job") as work:
        with pytest.raises(TimeoutError):
            work.effect("charge", raising(TimeoutError()))
        assert work.effect("charge", never, check=check) == expected
    assert client.call("get_step", workflow_id=work.id, name="charge")["result"] == expected


def test_an_exception_named_as_not_done_leaves_no_doubt(client):
    with client.work("job") as work:
        with pytest.raises(Declined):
            work.effect("charge", raising(Declined()), not_done=Declined)
        assert work.effect("charge", lambda key: "second card") == "second card"


def test_an_idempotent_effect_runs_again_with_the_same_key(client):
    keys = []
    with client.work("job") as work:
        with pytest.raises(TimeoutError):
            work.effect("put", lambda key: keys.append(key) or raising(TimeoutError())())
        # That the second attempt did nothing does not clear the first.
        with pytest.raises(Declined):
            work.effect("put", raising(Declined()), idempotent=True, not_done=Declined)
        with pytest.raises(onward.InDoubt):
            work.effect("put", never)
        assert work.effect("put", lambda key: key, idempotent=True) == keys[0]
        assert work.effect("other", lambda key: key) != keys[0]


def test_a_blocking_client_refuses_an_async_function_and_leaves_no_doubt(client):
    async def fn(*_):
        never()

    with client.work("job") as work:
        for attempt in (work.step, work.effect):
            with pytest.raises(onward.Error, match="connect_async"):
                attempt("a", fn)


def test_any_exception_can_be_recorded_as_the_reason(client):
    class Unprintable(Exception):
        def __str__(self):
            raise ValueError

    for number, error in enumerate((Declined("\0\ud800" * 5000), Unprintable(), SystemExit(3))):
        with pytest.raises(type(error)), client.work(f"job {number}") as work:
            raise error
        events = client.call("list_workflow_events", workflow_id=work.id)["items"]
        assert type(error).__name__ in events[2]["metadata"]["reason"]


def test_a_live_holder_is_busy_unless_waited_for_or_taken_over(connect):
    first = connect().work("job")
    with pytest.raises(onward.Busy, match="ada"):
        connect("bob").work("job", wait=0.1)

    second = connect().work("job", take_over=True)
    with pytest.raises(onward.LeaseLost), first:
        first.effect("charge", never)

    bob = connect("bob")
    _, waited = at_once([second.release, lambda: bob.work("job", wait=60)])
    assert waited.id == first.id


def test_a_lost_lease_is_not_mistaken_for_success_on_leaving_the_block(connect):
    with pytest.raises(onward.LeaseLost), connect().work("job", lease_seconds=1) as work:
        connect().work("job", take_over=True)
        eventually(lambda: not work.is_held)


def test_a_replaced_holder_is_told_so_even_if_its_successor_has_completed(connect):
    with pytest.raises(onward.LeaseLost), connect().work("job"):
        connect().work("job", take_over=True).complete()


def test_cancelled_and_dead_work_say_what_to_do(client):
    client.call("cancel_workflow", workflow_id=client.submit("cancelled").id)
    client.work("dead", max_recoveries=0).fail("broken")
    for name, remedy in (("cancelled", "new name"), ("dead", "onward reopen")):
        with pytest.raises(onward.Error, match=remedy):
            client.work(name)


def test_standbys_take_different_work_by_priority_and_then_age(connect, client):
    for name, priority in (("old", "normal"), ("new", "normal"), ("urgent", "high")):
        client.submit(name, priority=priority, tags=["a", "b"])
    client.submit("other", priority="critical", tags=["a"])
    assert client.submit("old").id == client.call("find_work", name="old")["id"]
    taken = [client.take(tags=["a", "b"]) for _ in range(4)]
    assert [work and work.name for work in taken] == ["urgent", "old", "new", None]
    assert taken[0].workflow.recovery_count == 0

    standbys = [connect("bob"), client] * 4
    calls = [lambda standby=standby: standby.take(tags=["c"], wait=60).name for standby in standbys]
    *names, _ = at_once([*calls, lambda: [client.submit(f"job {n}", tags=["c"]) for n in range(8)]])
    assert len(set(names)) == 8


def test_paused_work_is_hidden_until_its_time_or_until_it_is_woken(client):
    with client.work("job", max_recoveries=0) as work:
        with pytest.raises(onward.Error, match="datetime"):
            work.pause(60)
        work.pause(datetime.now(UTC) + timedelta(hours=1))
        with pytest.raises(onward.LeaseLost, match="paused"):
            work.step("a", never)
    assert client.take() is None
    with pytest.raises(onward.Busy, match="onward wake"):
        client.work("job")

    client.call("wake_work", workflow_id=work.id)
    client.take().pause(timedelta(seconds=0.05))
    assert client.take(wait=60).workflow.recoveries_spent == 0


def test_a_step_that_blocks_past_the_lease_and_the_heartbeat_timeout_runs_once(client):
    async def main():
        async with client.aio.work("job", lease_seconds=3, heartbeat_timeout_seconds=1) as work:
            await work.step("slow", lambda: time.sleep(3.3))

    asyncio.run(main())
    events = client.call("list_events")["items"]
    story = ["workflow_created", "claim_acquired", "checkpoint_created", "workflow_completed"]
    assert [event["event_type"] for event in reversed(events)] == story


def test_async_work_runs_steps_side_by_side_and_a_cancelled_task_releases_it(place):
    async def double(number):
        await asyncio.sleep(0)
        return 2 * number

    async def main():
        async with onward.connect_async(place.target, **place.options("ada")) as client:
            inside = asyncio.Event()

            async def hang(key):
                inside.set()
                await asyncio.Future()

            async def interrupted():
                async with client.work("job") as work:
                    await asyncio.gather(*(work.step(f"s{n}", lambda n=n: double(n)) for n in range(50)))
                    await work.effect("charge", hang)

            task = asyncio.create_task(interrupted())
            await inside.wait()
            task.cancel()
            await asyncio.wait([task])
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(client.take(tags=["none"], wait=60), 0.05)

            async with await client.take() as work:
                assert [await work.step(f"s{n}", never) for n in range(50)] == list(range(0, 100, 2))
                assert await work.effect("charge", never, check=lambda key: double(4)) == 8
                assert "s49" in await work.brief()

    asyncio.run(main())


@pytest.mark.only_on("sqlite")
def test_a_file_from_another_folder_does_not_replace_its_namesake_unasked(client, tmp_path):
    first, second = tmp_path / "report.txt", tmp_path / "old" / "report.txt"
    second.parent.mkdir()
    first.write_text("new"), second.write_text("old")
    with client.work("job") as work:
        work.attach(first)
        with pytest.raises(onward.Error, match="would replace"):
            work.attach(second)
        work.attach(second, name="old report")
        assert (work.fetch("report.txt"), work.fetch("old report")) == (b"new", b"old")


def test_a_successor_fetches_the_latest_attached_file(connect, tmp_path):
    path, work = tmp_path / "data.bin", connect().work("job")
    for content in (b"draft", bytes(range(256)) * 5000):
        path.write_bytes(content)
        assert work.attach(path).id == work.attach(path).id
    work.release()
    with connect("bob").work("job") as work:
        assert work.fetch("data.bin") == content
        assert len(work.artifacts()) == 1


def test_a_helper_records_steps_in_lent_work_and_its_leaving_ends_nothing(connect, client):
    with client.work("job") as work:
        for fn in (lambda: 1, never):
            with connect() as helper, helper.join(work.id, work.lease_token) as lent:
                assert lent.step("a", fn) == 1
        work.step("b", lambda: 2)
    assert status(client) == "completed"


def test_closing_a_client_releases_what_it_holds(connect):
    client = connect()
    client.work("job")
    client.close()
    assert status(connect()) == "recoverable"
    with pytest.raises(onward.Error, match="closed"):
        client.submit("more")


def test_threads_that_outlive_the_main_one_can_still_write():
    program = """
import onward, threading
def late():
    threading.main_thread().join()
    with client.work("job", tags=[str(number) for number in range(20)]) as work:
        work.release()
    print(client.call("get_stats")["total_workflows"])
client = onward.connect()
threading.Thread(target=late).start()
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True, timeout=60) == "1\n"


def test_with_nothing_set_it_uses_one_private_file_in_the_home_folder(home):
    with onward.connect() as client, client.work("job") as work:
        work.step("a", lambda: 1)
        assert {path.stat().st_mode & 0o077 for path in home.iterdir()} == {0}
    assert (home / "onward.db").exists()


@pytest.mark.only_on("sqlite")
def test_a_remote_client_imports_nothing_of_the_service(served):
    program = "import onward, sys; onward.connect(sys.argv[1], api_key=sys.argv[2]).close(); print(*sys.modules)"
    command = [sys.executable, "-c", program, served.target, served.options("ada")["api_key"]]
    modules = subprocess.check_output(command, text=True).split()
    assert "onward.client.remote" in modules
    assert not {"onward.rules", "onward.store", "onward.operations", "onward.server"} & set(modules)


@pytest.mark.only_on("sqlite")
def test_an_embedded_client_says_how_to_free_work_that_was_held_through_a_stopped_server(spawn_server, database):
    server = spawn_server(min_lease_seconds=1)
    server.agent("ada").post("/api/v1/work/open", json={"name": "job", "lease_seconds": 2}).raise_for_status()
    server.kill()
    with onward.connect(database) as client:
        with pytest.raises(onward.Busy, match="onward serve"):
            client.work("job", wait=2)
        assert client.work("job", take_over=True).is_held


@pytest.mark.only_on("sqlite")
def test_a_word_that_is_not_one_of_the_choices_is_refused_with_the_choices(client):
    with pytest.raises(onward.Error, match="critical, high, low, normal"):
        client.work("job", priority="urgent")
    with pytest.raises(onward.Error, match="dead_letter"):
        client.call("list_workflows", status="running")
    with pytest.raises(onward.Error, match="timed_out"):
        client.work("job").complete(checks={"tests": "ok"})


@pytest.mark.only_on("sqlite")
def test_a_holder_inside_an_effect_is_heard_from_within_the_settle_time_however_long_its_lease(client):
    with client.work("job", lease_seconds=3600) as work:

        def wait_for_renewals(key):
            eventually(lambda: client.call("get_active_claim", workflow_id=work.id)["renewal_count"] > 1)

        work.effect("charge", wait_for_renewals, settle_seconds=1)
