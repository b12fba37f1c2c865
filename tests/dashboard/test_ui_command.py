"""`onward ui`, as a real process."""

import subprocess

import pytest

import onward
from tests.support.agents import API, Agent
from tests.support.processes import ONWARD, environment, run_onward
from tests.support.waiting import PATIENCE_SECONDS


@pytest.mark.only_on("sqlite")
def test_with_a_url_and_a_key_it_opens_that_servers_dashboard_once(server, ada, tmp_path, monkeypatch):
    opened = tmp_path / "opened"
    monkeypatch.setenv("BROWSER", f"""sh -c 'echo "$0" > {opened}' %s""")

    link = run_onward("ui", url=server.url, api_key=ada.key).stdout.strip()

    assert opened.read_text().strip() == link
    assert ada.key not in link
    assert "<bdi>ada</bdi>" in server.client().get(link, follow_redirects=True).text
    assert server.client().get(link).status_code == 401


@pytest.mark.only_on("sqlite")
def test_a_wrong_key_gets_a_message_and_no_link(server):
    result = run_onward("ui", "--no-browser", url=server.url, api_key="nrb_wrong")

    assert (result.returncode, result.stdout) == (1, "")
    assert "unknown or revoked" in result.stderr


def test_with_nothing_set_it_serves_the_local_work_to_its_owner_alone():
    with onward.connect() as client:
        client.submit("january-invoices")
    command = [*ONWARD, "ui", "--no-browser"]
    with subprocess.Popen(command, env=environment(), stdout=subprocess.PIPE, text=True) as process:
        try:
            link = process.stdout.readline().strip()
            with Agent(link.partition("/ui")[0]) as browser:
                assert link.startswith("http://127.0.0.1:")
                assert browser.get("/ui").status_code == 401
                assert "january-invoices" in browser.get(link, follow_redirects=True).text
                assert browser.get(f"{API}/workflows").status_code == 404
        finally:
            process.terminate()
        assert process.wait(PATIENCE_SECONDS) == 0
