"""Every stored format opens whole: the API gives today the answers that it gave then."""

import gzip
import json

import pytest

from onward.store.base import FORMAT_VERSION
from tests.formats.make import HERE, KEY
from tests.support.agents import WORKFLOWS, ok
from tests.support.care import assert_sound, done, read_everything
from tests.support.work import Held

# What Onward says about the data, which it is free to say better.
ADVICE = ("attention", "message", "context_evaluation", "resume_instructions", "context_score_distribution")
SUMMARIES = ("/timeline",)  # a selection from the events and steps, which are compared in full


@pytest.fixture(params=sorted(HERE.glob("[0-9]*")), ids=lambda folder: folder.name)
def stored(request):
    return request.param


def assert_kept(then, now, place):
    """A later version may add fields."""
    if isinstance(then, dict):
        for name in then.keys() - ADVICE:
            assert name in now, f"{place} has lost {name}"
            assert_kept(then[name], now[name], f"{place} {name}")
    elif isinstance(then, list):
        assert len(now) == len(then), place
        for index, pair in enumerate(zip(then, now, strict=True)):
            assert_kept(*pair, f"{place} {index}")
    else:
        assert now == then, place


def assert_opens_whole(stored, database, start_server):
    then = json.loads(gzip.decompress((stored / "answers.json.gz").read_bytes()))
    admin = start_server(database=database, clock=lambda _: then["now"]).client(KEY)

    data = {request: answer for request, answer in then["answers"].items() if not request.endswith(SUMMARIES)}
    assert_kept(data, read_everything(admin), "")
    fresh = Held(admin, "fresh").steps("carry on")
    assert fresh["id"] in {work["id"] for work in then["answers"][WORKFLOWS]}
    fresh.do("finish")
    assert_sound(database)


def test_the_current_format_is_stored():
    assert (HERE / f"{FORMAT_VERSION:04}").is_dir(), "After adding a migration, run: python -m tests.formats.make"


def test_a_stored_database_opens_whole(stored, database, database_kind, start_server, tmp_path):
    file = tmp_path / "onward.db"
    file.write_bytes(gzip.decompress((stored / "onward.db.gz").read_bytes()))
    if database_kind == "postgresql":
        done("backup", file, tmp_path / "backup")
        done("restore", database, tmp_path / "backup", "--no-hold")

    assert_opens_whole(stored, database if database_kind == "postgresql" else str(file), start_server)


def test_a_stored_backup_opens_whole(stored, database, start_server):
    done("restore", database, stored / "onward.backup", "--no-hold")

    assert_opens_whole(stored, database, start_server)


def test_a_stored_backup_comes_back_on_hold(stored, database, start_server):
    on_hold = done("restore", database, stored / "onward.backup")["on_hold"]

    waiting = ok(start_server().client(KEY).get(WORKFLOWS, params={"status": "recoverable"}))["items"]
    assert [work["hold"]["reason"] for work in waiting] == ["review"] * on_hold != []
    assert_sound(database)
