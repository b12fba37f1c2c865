"""SQLite keeps new steps apart and files them in bulk. Nothing that reads or changes a step may notice."""

import asyncio

import pytest

import onward
from tests.support.care import assert_sound, contents, done
from tests.support.sql import DatabaseError, run_sql

NAMES = [f"step {number}" for number in range(400)]
WORKS = ("first", "second", "third")


def result_of(work, name):
    return f"{work} {name}" * (500 if name.endswith("77") else 1)


@pytest.fixture
def database(database):
    """Three workflows whose steps mingle, each with an effect in doubt from before them and one from after."""

    async def leave_in_doubt(work, name):
        with pytest.raises(ZeroDivisionError):
            await work.effect(name, lambda key: 1 / 0)

    async def run(client, name):
        work = await client.work(name)
        await leave_in_doubt(work, "early")
        for step in NAMES:
            await work.step(step, lambda step=step: result_of(name, step))
        await leave_in_doubt(work, "late")

    async def run_all():
        async with onward.connect_async(database) as client:
            await asyncio.gather(*(run(client, name) for name in WORKS))

    asyncio.run(run_all())
    return database


def finish(client, name):
    with client.work(name) as work:
        assert work.unused_steps == ["early", *NAMES, "late"]
        assert [work.step(step, pytest.fail) for step in NAMES] == [result_of(name, step) for step in NAMES]
        assert NAMES[-1] in work.brief()
        work.effect("early", pytest.fail, check=lambda key: "small")
        work.effect("late", lambda key: "large" * 2000, idempotent=True)
    with client.work(name) as work:
        assert work.effect("early", pytest.fail) == "small"
        assert work.effect("late", pytest.fail) == "large" * 2000


def test_they_replay_in_order_and_are_backed_up_and_pruned_whole(database, new_database, tmp_path):
    assert_sound(database)
    done("backup", database, tmp_path / "backup")
    done("restore", restored := new_database(), tmp_path / "backup", "--no-hold")
    assert contents(restored)["steps"] == contents(database)["steps"]

    with onward.connect(database) as client:
        finish(client, "first")
        finish(client, "third")
    assert done("prune", database, "--older-than", "0s", "--yes")["workflows"] == 2

    assert run_sql(database, "SELECT count(*), count(DISTINCT workflow_id) FROM steps") == [(len(NAMES) + 2, 1)]
    assert_sound(database)


@pytest.mark.only_on("sqlite")
def test_the_database_itself_refuses_a_name_twice(database):
    for table in ("steps", "new_steps"):
        for source in ("filed_steps", "new_steps"):
            with pytest.raises(DatabaseError, match=r"twice|UNIQUE"):
                run_sql(database, f"INSERT INTO {table} SELECT * FROM {source} LIMIT 1")
