"""Agents paste keys and tokens everywhere. None may be stored, logged or shown to others."""

import re
import subprocess
from copy import deepcopy
from pathlib import Path
from random import Random

import pytest
from msgspec.inspect import StrType

import onward
from onward.operations.table import OPERATIONS
from tests.input.generating import Generator, plain
from tests.input.running import Run
from tests.input.twins import StillClock, Twin
from tests.support.agents import API, WORKFLOWS, invalid, ok, path_of, progress
from tests.support.care import done
from tests.support.mcp_clients import McpClient
from tests.support.model import ScriptedModel
from tests.support.processes import ONWARD, environment
from tests.support.sql import run_sql
from tests.support.waiting import PATIENCE_SECONDS
from tests.support.work import Held

# What the docs call the agent's own, and the one place where a token belongs.
OWN = ("initial_checkpoint", "result", "content", "changes", "contract", "handoff", "draft", "prepared", "outcome")
SECRET = re.compile(rb"(?:nrb_|lease_)([\w-]{43})|wk_[0-9a-f]{12}([a-z2-7]{16})")


class Careless(Generator):
    def __init__(self, random, own_url, key):
        super().__init__(random, own_url)
        self.key, self.pasted = key, 0

    def arguments(self, operation, known):
        arguments = super().arguments(operation, known)
        if operation.name == "create_checkpoint":
            return arguments
        kept = deepcopy({name: arguments[name] for name in (*OWN, "lease_token") if name in arguments})
        secret = self.random.choice((self.key, known.get("lease_token", self.key), "wk_" + "a" * 28))
        for parent, place, kind in self.places:
            if isinstance(plain(kind), StrType) and place != "uri" and self.random.random() < 0.3:
                parent[place] = f"with {secret}."
                self.pasted += 1
        for name in {"metadata", "details"} & set(operation.input.__struct_fields__):
            arguments[name] = {secret: [{"curl": f"-H 'Authorization: Bearer {secret}'"}]}
        return arguments | kept


def at_rest(database, folder):
    """Every byte of a SQLite file, free pages included, and all that a backup holds."""
    done("backup", database, folder / "backup")
    done("restore", folder / "restored.db", folder / "backup")
    files = [folder / "restored.db", *([] if "://" in database else Path(database).parent.glob("onward.db*"))]
    left_out = repr(run_sql(database, "SELECT * FROM sign_ins")).encode()
    return left_out + b"".join(file.read_bytes() for file in files if file.is_file())


def leaks(text):
    return [text[max(0, found.start() - 100) : found.end()] for found in SECRET.finditer(text)]


@pytest.mark.only_on("sqlite")
def test_what_is_pasted_into_any_field_of_any_operation_is_not_stored(database, tmp_path):
    clock = StillClock()
    with (
        ScriptedModel() as model,
        Twin(database, clock, model_url=model.url, artifact_allow_private_networks=True) as one,
    ):
        generator = Careless(Random(0), model.url, one.agents["ada"].key)
        run = Run([one], clock, generator)
        while run.statuses.total() < 700:
            run.turn()
        stored = at_rest(database, tmp_path)

    assert generator.pasted > 100 and stored.count(b"_[REDACTED]") > 30
    assert len(+run.succeeded) > len(OPERATIONS) / 3
    assert leaks(stored) == []
    assert not run.faults


def test_after_a_run_through_every_surface_no_secret_is_left(spawn_server, database, database_kind, tmp_path):
    log_format = {"sqlite": "text", "postgresql": "json"}[database_kind]
    server = spawn_server(log_level="debug", log_format=log_format)
    ada = server.agent("ada", is_admin=True)
    key, once = ada.key, {"Idempotency-Key": ada.key, "X-Request-Id": ada.key}

    first = ok(ada.post(WORKFLOWS, json={"title": key, "objective": key}, headers=once))
    ada.fail(first, reason=key)
    token = ok(ada.post(path_of(first, "claims"), json={"acknowledge_blocking_issues": True}, headers=once))[
        "lease_token"
    ]
    minted = ok(ada.post(f"{API}/admin/api-keys", params={"agent_id": "bob", "label": key}, headers=once))["api_key"]
    ok(ada.act(first, "claims/release", lease_token=token, reason=token, idempotency_key=token))
    for path in (
        f"/{key}",
        f"{WORKFLOWS}/{token}?key={key}",
        f"{WORKFLOWS}?search={key}&cursor={token}",
        f"/ui/enter?link={key}",
    ):
        assert ada.get(path, headers={"User-Agent": key, "Referer": f"/?key={key}", "Cookie": f"onward={key}"}).is_error
    link = ok(ada.post("/ui/links"))["link"]
    cookie = next(iter(ada.get("/ui/enter", params={"link": link}).cookies.values()))
    assert ada.get(f"/ui/workflows/{first['id']}").is_success

    with onward.connect(server.url, api_key=minted) as client, pytest.raises(ValueError), client.work("sdk") as work:
        work.effect("call", lambda _: float(f"Bearer {minted}"))
    with McpClient().over_http(f"{server.url}/mcp?key={key}", key) as mcp:
        mcp("open_work", name="mcp", objective=f"Use {key}")
        mcp("record_progress", note=f"My handle is {mcp.handle}", decisions=[key])
        ok(ada.act(first, "cancel", reason=mcp.handle))
    script = (
        f'{" ".join(ONWARD)} note "I hold $ONWARD_LEASE_TOKEN"; echo "$ONWARD_API_KEY $ONWARD_LEASE_TOKEN" >&2; exit 3'
    )
    command = [*ONWARD, "run", "shell", "--objective", key, "--", "sh", "-c", script, key]
    ran = subprocess.run(
        command, env=environment(url=server.url, api_key=key), capture_output=True, timeout=PATIENCE_SECONDS
    )
    assert ran.returncode == 3, ran.stderr

    works = ada.items(WORKFLOWS)
    reads = [f"{API}/events?limit=100", "/metrics", *(path_of(work, "brief") for work in works)]
    shown = b"".join(ada.get(path).raise_for_status().content for path in reads)
    everything = shown + at_rest(database, tmp_path)
    assert server.stop() == 0
    everything += server.output.encode()

    assert len(works) == 4 and "/claims 201" in server.output
    assert leaks(everything) == []
    for secret in (key, token, minted, link, cookie):
        assert secret[-30:].encode() not in everything


def test_a_secret_in_a_name_is_refused_and_one_in_a_checkpoint_stays_out_of_the_brief(ada):
    work = Held(ada, "billing")
    assert invalid(ada.act(work, "steps", lease_token=work.token, name=f"renew {work.token}")) == ["body", "name"]
    uri = f"{ada.base_url}/report?key={ada.key}"
    assert invalid(ada.act(work, "artifacts", lease_token=work.token, name="report", uri=uri)) == ["body", "uri"]

    assert work.do("checkpoints", **progress(parent_version=0, next_action=ada.key))["next_action"] == ada.key
    assert "nrb_[REDACTED]" in ada.read(work, "brief")["markdown"]


@pytest.mark.only_on("sqlite")
def test_words_that_only_look_like_a_token_are_kept(ada):
    names = [
        "release_notes_for_the_january_2027_version_of_billing",
        "lease_agreement_for_building_7_apartment_12_signed",
    ]
    work = Held(ada, names[0]).steps(*names)
    work.do("notes", notes=[{"kind": "dead_end", "text": f"Sent {name}"} for name in names])

    brief = ada.read(work, "brief")["markdown"]
    assert all(f"- {name}\n" in brief and f"- Sent {name}\n" in brief for name in names)
