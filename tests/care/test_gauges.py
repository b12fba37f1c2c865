import re
from pathlib import Path

import pytest

from tests.support.agents import API, ok
from tests.support.care import write_history
from tests.support.waiting import eventually
from tests.support.work import Held

DOCS = Path(__file__).parents[2] / "docs"


def test_gauges_show_the_queue_the_doubts_and_who_is_needed(server, ada, bob, admin):
    history = write_history(ada, bob)
    server.elapse(5)
    assert ada.metric("onward_queue_depth") == 2  # paused work is not in the queue
    assert ada.metric("onward_queue_oldest_age_seconds", priority="high") == pytest.approx(5, abs=0.1)
    assert ada.metric("onward_queue_oldest_age_seconds", priority="low") == 0
    assert ada.metric("onward_effects_in_doubt") == 0  # an effect that is running is no doubt
    assert (ada.metric("onward_workflows"), ada.metric("onward_workflows", status="active")) == (9, 2)

    history.billing.do("pause", reason="in_doubt")
    bob.claim(history.waiting)
    server.elapse(1)
    assert (ada.metric("onward_queue_depth"), ada.metric("onward_queue_oldest_age_seconds", priority="high")) == (1, 0)
    assert ada.metric("onward_effects_in_doubt") == 1
    for reason in ("in_doubt", "dead_letter"):
        assert ada.metric("onward_workflows_needing_attention", reason=reason) == 1

    ok(admin.act(history.billing, "effects/resolve", name="charge bob", outcome="done"))
    server.elapse(1)
    assert (ada.metric("onward_effects_in_doubt"), ada.metric("onward_doubts_resolved_total")) == (0, 1)
    assert ada.metric("onward_workflows_needing_attention") == 1


@pytest.mark.only_on("sqlite")
def test_a_takeover_is_timed_from_the_last_sign_of_life_and_a_pause_is_none(server, ada, bob):
    Held(ada, "billing", lease_seconds=30).steps("first")
    server.elapse(31)
    server.elapse(9)
    Held(bob, "billing").do("pause", seconds=5)
    server.elapse(5)
    Held(ada, "billing")

    assert ada.metric("onward_takeover_duration_seconds_count") == 1
    assert ada.metric("onward_takeover_duration_seconds_sum") == pytest.approx(40, abs=0.1)


@pytest.mark.only_on("postgresql")
def test_several_workers_report_one_queue_and_add_up_their_commits(spawn_server):
    server = spawn_server("--workers", "2")
    key = server.agent("ada").key
    for number in range(8):  # each client has a connection of its own, to either worker
        ok(server.client(key).post(f"{API}/work/submit", json={"name": f"job {number}"}))

    for scraper in (server.client() for _ in range(8)):
        eventually(lambda scraper=scraper: scraper.metric("onward_queue_depth") == 8)
        assert scraper.metric("onward_commit_batch_commands_sum") >= 8


@pytest.mark.only_on("postgresql")
def test_metrics_are_served_while_the_database_is_away(start_server, database, proxy_to):
    link = proxy_to(database)
    server = start_server(database=link.url)
    scraper = server.client()
    assert scraper.metric("onward_database_up") == 1

    link.cut()
    server.clock.advance(1)
    page = scraper.get("/metrics").text

    assert "onward_database_up 0.0" in page
    assert "onward_queue_depth" not in page  # a zero would be a lie
    assert "nrb_http_requests_total" in page
    link.restore()


@pytest.mark.only_on("sqlite")
def test_the_alert_rules_and_the_manual_name_only_metrics_that_exist(ada):
    served = set(re.findall(r"^(?:# TYPE )?(\w+)", ada.get("/metrics").text, re.MULTILINE))

    for page in ("alerts.yml", "operations.md"):
        named = set(re.findall(r"\b(?:onward|nrb)_\w+", (DOCS / page).read_text()))
        assert named
        assert named <= served
