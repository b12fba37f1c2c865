"""The served guides, with their examples run by a real shell and real curl."""

import json
import os
import re
import subprocess
from collections import defaultdict

import jsonschema
import pytest
import skills_ref

from onward.operations.table import OPERATIONS
from onward.wire.codes import CODES
from tests.support.agents import ok, progress
from tests.support.pages import blocks
from tests.support.waiting import PATIENCE_SECONDS

one_database = pytest.mark.only_on("sqlite")


def page(server, path):
    response = server.client().get(path)
    assert (response.status_code, response.headers["Content-Type"]) == (200, "text/markdown; charset=utf-8")
    return response.text


@pytest.fixture
def shell(tmp_path):
    """Runs a script. Returns what it printed, and the status of each of its requests."""
    (tmp_path / ".curlrc").write_text('noproxy = "*"\nwrite-out = "%{stderr}%{http_code}\\n"\n')

    def run(script, **variables):
        environment = os.environ | {"CURL_HOME": str(tmp_path)} | variables
        done = subprocess.run(
            ["sh", "-euc", script], env=environment, capture_output=True, text=True, timeout=PATIENCE_SECONDS
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout, [int(status) for status in done.stderr.split()]

    return run


def test_an_agent_with_only_the_skill_and_curl_hands_work_over_and_finishes_it(server, ada, shell):
    output, statuses = shell("".join(blocks(page(server, "/skill.md"))), ONWARD_API_KEY=ada.key)

    assert set(statuses) == {200, 201}, output
    [work] = ada.items("/api/v1/workflows")
    assert (work["status"], work["recovery_count"], work["step_count"]) == ("completed", 1, 1)


@pytest.mark.settings(clock=None, min_heartbeat_timeout_seconds=1, suspect_grace_seconds=0.1)
def test_the_worked_examples_are_refused_exactly_where_they_say(server, ada, bob, admin, shell):
    script = "".join(blocks(page(server, "/references/recovery-examples.md")))
    output, statuses = shell(script, ADA=ada.key, BOB=bob.key, ADMIN=admin.key)

    promised = re.findall(r"# refused: (\w+)", script)
    assert re.findall(r'"error":\{"code":"(\w+)"', output) == promised
    assert [status for status in statuses if status >= 300] == [CODES[code].status for code in promised]
    assert "One workflow" in output
    assert ada.story(ada.items("/api/v1/workflows")[-1]) == [
        *("workflow_created", "checkpoint_created", "failure_suspected", "workflow_made_recoverable"),
        *("claim_acquired", "workflow_resumed", "heartbeat_received", "claim_renewed"),
        *("checkpoint_created", "workflow_completed"),
    ]


@one_database
def test_every_operations_example_is_understood_and_answered_as_the_schema_says(server, admin, shell):
    reference, api = page(server, "/references/api-reference.md"), ok(admin.get("/openapi.json"))
    sections = dict(re.findall(r"^### ([^\n]+)\n(.*?)(?=^##)", reference, re.MULTILINE | re.DOTALL))
    assert set(sections) == {operation.route for operation in OPERATIONS.values()}

    for operation in OPERATIONS.values():
        work = admin.start(initial_checkpoint=progress())
        values = defaultdict(work["id"].lower, version="1", sha256="0" * 64, revision="1")
        values |= {"source_type": "content", "family": "handoff"}
        variables = {name.upper(): values[name] for name in operation.path_fields}
        script = blocks(reference)[0] + blocks(sections[operation.route])[0]
        output, [status] = shell(script, ONWARD_API_KEY=admin.key, **variables)

        assert status not in (405, 422, 500), (script, output)
        responses = api["paths"][operation.path][operation.method.lower()]["responses"]
        if status == operation.status or operation.path.startswith("/api/v1/"):
            assert str(status) in responses, (script, output)
            if described := responses[str(status)]["content"].get("application/json"):
                answer = json.loads(output)
                jsonschema.Draft202012Validator(described["schema"] | {"components": api["components"]}).validate(
                    answer
                )
                assert status == operation.status or answer["error"]["code"] in described["examples"], script


@one_database
def test_the_checkpoint_page_scores_and_digests_as_it_claims(server, ada):
    text, defined = page(server, "/references/checkpoint-schema.md"), {}
    work = ada.start(initial_checkpoint=progress())
    checkpoint = ok(ada.act(work, "checkpoints", **json.loads(blocks(text, "json")[0])))
    exec(blocks(text, "python")[0], defined)

    assert ok(ada.act(work, "evaluate-context"))["score"] == 100
    assert defined["checksum"](checkpoint) == checkpoint["content_checksum"]


@one_database
def test_the_skill_is_a_valid_agent_skill_whose_links_all_work(server, tmp_path):
    skill = page(server, "/skill.md")
    (tmp_path / "onward").mkdir()
    (tmp_path / "onward" / "SKILL.md").write_text(skill)

    assert skills_ref.validate(tmp_path / "onward") == []
    assert page(server, "/api/v1/skill.md") == skill
    references = {link: page(server, link) for link in re.findall(r"\]\((\S+)\)", skill)}
    assert len(references) >= 4
    assert not any("PUBLIC_BASE_URL" in text for text in (skill, *references.values()))
    assert all(f"`{code}`" in references[f"{server.url}/references/error-codes.md"] for code in CODES)


@one_database
def test_the_guide_names_the_public_url_and_a_host_header_cannot_plant_a_command(start_server):
    planted = start_server().client().get("/skill.md", headers={"Host": "x;$(reboot)"})
    assert "reboot" not in planted.text
    assert planted.headers["Cache-Control"] == "public, max-age=60"
    behind_proxy = start_server(public_base_url="https://onward.example/")
    assert "API=https://onward.example/api/v1\n" in page(behind_proxy, "/skill.md")
