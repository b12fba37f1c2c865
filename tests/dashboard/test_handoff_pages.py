"""How handoffs appear in the dashboard."""

from tests.support.agents import ok
from tests.support.dashboard import Visitor, page_of
from tests.support.handoffs import Desk, claim, new_scope
from tests.support.work import Held

ATTESTED = ["live_state", "capability", "authorization"]


def test_a_handoff_is_followed_from_its_offer_to_its_outcome(server, ada, bob):
    visitor, work = Visitor(server, ada.key), Held(ada, "bill").steps("list customers")
    address = f"/ui/handoffs/{work.do('handoff', to='bob')['scope_id']}"
    assert "Handoff waiting" in visitor.get("/ui").text
    assert address in visitor.get(page_of(work)).text

    ok(bob.act(work, "handoff/answer", revision=1, status="needs_clarification", message="Which month?"))
    assert "Which month?" in visitor.get(page_of(work)).text
    token = ok(bob.act(work, "handoff/take", revision=1, attested=ATTESTED))["lease_token"]
    ok(bob.act(work, "finish", lease_token=token, checks=[{"name": "totals", "status": "skipped"}]))

    assert "Nothing needs attention" in visitor.get("/ui").text
    for path, expected in {
        page_of(work): ("and handed off.", "receiver asked", "<bdi>bob</bdi> accepted"),
        "/ui/handoffs": (address, "Accepted", "Succeeded"),
        address: ("list customers", "Attested", "Outcome: succeeded", "Skipped"),
    }.items():
        text = visitor.get(path).text
        assert [said for said in expected if said not in text] == []


def test_a_scopes_unanswered_handoff_is_shown_only_to_keys_that_see_the_scope(server, ada, admin):
    desk = Desk(ada, new_scope(admin, title="Parser rewrite"))
    ok(desk.capture("log", "41 passed"))
    desk.commit(state=[claim("Tests pass", "log")])
    insider = Visitor(server, ada.key)
    outsider = Visitor(server, server.agent("tenant", scope_ids=[new_scope(admin)]).key)

    evidence = f"/ui/handoffs/{desk.scope_id}?at=1&source=log"
    for path, secret in (("/ui", "Parser rewrite"), ("/ui/handoffs", "Parser rewrite"), (evidence, "41 passed")):
        assert secret in insider.get(path).text
        assert secret not in outsider.get(path).text
