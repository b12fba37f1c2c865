import json
import re
import subprocess
import sys

import pytest

from tests.support.agents import ok, refused
from tests.support.processes import environment, run_onward
from tests.support.waiting import eventually

ME = "/api/v1/agents/me"
pytestmark = pytest.mark.settings(clock=None, rate_limit_requests=0)


@pytest.fixture
def keys(database):
    def run(*arguments):
        result = run_onward("keys", *arguments, "--database", database)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


def test_a_key_is_created_rotated_with_an_overlap_and_revoked(server, keys):
    printed = keys("create", "ada", "--admin", "--read-only")
    assert re.fullmatch(r"nrb_[\w-]{43}\n", printed)
    old, new = server.client(printed.strip()), server.client(keys("rotate", "ada").strip())

    assert old.key != new.key
    assert ok(old.get(ME)) == ok(new.get(ME))
    assert {"agent_id": "ada", "is_admin": True, "read_only": True}.items() <= ok(new.get(ME)).items()
    listed = keys("list", "--json")
    assert [(key["live"], bool(key["ends_at"])) for key in json.loads(listed)] == [(True, True), (True, False)]
    assert "nrb_" not in listed

    assert keys("revoke", "ada") == ""
    eventually(lambda: new.get(ME).status_code == 401)
    refused(old.get(ME), 401, "UNAUTHENTICATED")


@pytest.mark.only_on("sqlite")
def test_rotating_with_no_overlap_ends_the_old_key_at_once(server, ada, keys):
    ok(server.client(keys("rotate", "ada", "--overlap", "0").strip()).get(ME))
    refused(ada.get(ME), 401, "UNAUTHENTICATED")


@pytest.mark.only_on("sqlite")
def test_a_name_cannot_steer_the_terminal(server, keys):
    server.agent("eve\x1b]0;owned\x07\nroot")
    assert keys("list").splitlines()[1].startswith(r"eve\x1b]0;owned\x07\nroot  read, write")


@pytest.mark.only_on("sqlite")
@pytest.mark.parametrize("arguments", ["create ada", "revoke nobody", "create bob --scope nowhere", "create \udcff"])
def test_a_refusal_is_one_line_and_prints_no_key(database, ada, arguments):
    result = run_onward("keys", *arguments.split(), database=database)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1), result.stderr


def test_a_terminal_that_lacks_a_character_gets_it_spelled_out():
    run_onward("keys", "create", "日本")
    latin = environment() | {"PYTHONIOENCODING": "latin-1"}
    assert rb"\u65e5" in subprocess.check_output([sys.executable, "-m", "onward", "keys", "list"], env=latin)
