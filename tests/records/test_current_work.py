"""What adapters ask of the SDK: which work they run in, and what earlier runs left in it."""

import asyncio

import onward


def test_code_finds_the_innermost_work_that_it_runs_in():
    with onward.connect() as client, client.work("outer") as outer:
        with client.work("inner") as inner:
            assert onward.current_work().id == inner.id
        assert onward.current_work().id == outer.id
        assert onward.current_work() is onward.current_work()
    assert onward.current_work() is None


def test_tasks_that_share_a_loop_each_find_their_own_work():
    async def run(client, name, together):
        async with client.work(name):
            await together.wait()
            return onward.current_work().name

    async def both():
        together = asyncio.Barrier(2)
        async with onward.connect_async() as client:
            return await asyncio.gather(run(client, "a", together), run(client, "b", together))

    assert asyncio.run(both()) == ["a", "b"]


def test_a_run_sees_which_earlier_steps_it_has_not_come_to():
    with onward.connect() as client:
        with client.work("job") as work:
            work.step("a", int), work.step("b", int)
            work.release()
        with client.work("job") as work:
            work.step("a", int)
            assert work.unused_steps == ["b"]
