"""Signing in, and what a signed-in browser may see and do. These need no real browser."""

import pytest

from tests.support.agents import API, ok, refused
from tests.support.dashboard import Visitor, page_of
from tests.support.handoffs import new_scope
from tests.support.sql import run_sql
from tests.support.work import Held


def doubtful(agent, **fields):
    work = Held(agent, "bill", **fields)
    work.do("effects/begin", name="charge")
    work.do("pause", reason="in_doubt")
    return work


@pytest.mark.only_on("sqlite")
def test_a_browser_that_asks_for_the_root_gets_the_dashboard_and_an_agent_the_index(server):
    stranger = server.client()

    assert stranger.get("/", headers={"Accept": "text/html,*/*"}).headers["location"] == "/ui"
    assert ok(stranger.get("/"))["service"] == "onward"


@pytest.mark.only_on("sqlite")
def test_nothing_is_shown_or_done_before_signing_in(server, ada):
    work, stranger = ada.start(title="Secret plans"), Visitor(server)

    for path in ("/ui", "/ui/workflows", "/ui/queue", page_of(work), f"{page_of(work)}/files/{'0' * 64}"):
        response = stranger.get(path)
        assert response.status_code == 401
        assert "Secret plans" not in response.text
    assert stranger.submit(page_of(work), action="cancel").status_code == 401
    assert stranger.sign_in("nrb_wrong").status_code == 401
    assert ada.status(work) == "active"


def test_the_cookie_is_private_holds_no_key_and_is_stored_only_as_a_hash(server, ada, database):
    visitor = Visitor(server)

    header = visitor.sign_in(ada.key).headers["set-cookie"]

    assert "HttpOnly" in header
    assert "SameSite=lax" in header
    assert ada.key not in header
    (cookie,) = visitor.http.cookies.values()
    (stored,) = run_sql(database, "SELECT * FROM sign_ins")
    assert cookie not in str(stored)
    refused(server.client(cookie).get(f"{API}/agents/me"), 401, "UNAUTHENTICATED")


@pytest.mark.only_on("sqlite")
@pytest.mark.settings(public_base_url="https://onward.example/work")
def test_behind_a_proxy_the_cookie_is_secure_and_links_keep_the_prefix(server, ada):
    response = Visitor(server).sign_in(ada.key)

    assert response.headers["location"] == "/work/ui"
    assert "Secure" in response.headers["set-cookie"]
    assert "Path=/work/ui" in response.headers["set-cookie"]


@pytest.mark.parametrize("ending", ["revoked", "rotated", "expired", "signed out"])
def test_a_sign_in_ends(server, ada, ending):
    visitor = Visitor(server, ada.key)
    kept = dict(visitor.http.cookies)
    assert visitor.get("/ui").status_code == 200

    if ending == "revoked":
        server.call("revoke_api_key", agent_id="ada")
    elif ending == "rotated":
        server.call("rotate_api_key", agent_id="ada", overlap_seconds=0)
    elif ending == "expired":
        server.elapse(12 * 3600)
    else:
        visitor.submit("/ui/sign-out")

    visitor.http.cookies = kept
    assert visitor.get("/ui").status_code == 401


@pytest.mark.settings(public_base_url="http://127.0.0.1")
def test_a_link_works_once_and_any_server_honours_it_and_its_cookie(start_server):
    one, other = start_server(), start_server()
    link = ok(one.agent("ada").post("/ui/links"), 201)
    first, second = Visitor(other), Visitor(one)

    assert first.get("/ui/enter", **link).status_code == 303
    assert second.get("/ui/enter", **link).status_code == 401
    second.http.cookies = dict(first.http.cookies)
    assert second.get("/ui").status_code == 200


@pytest.mark.only_on("sqlite")
def test_a_link_needs_a_key_expires_and_is_no_cookie(server, ada):
    refused(server.client().post("/ui/links"), 401, "UNAUTHENTICATED")
    link, visitor = ok(ada.post("/ui/links")), Visitor(server, ada.key)

    visitor.http.cookies = dict.fromkeys(visitor.http.cookies, link["link"])
    assert visitor.get("/ui").status_code == 401
    server.elapse(300)
    assert visitor.get("/ui/enter", **link).status_code == 401


@pytest.mark.only_on("sqlite")
def test_signing_in_never_leads_to_another_site(server, ada):
    for back in ("//other.example", "https://other.example", ".other.example", "/\r\nx: y"):
        assert Visitor(server).submit("/ui/sign-in", key=ada.key, back=back).headers["location"].startswith("/ui")


@pytest.mark.only_on("sqlite")
@pytest.mark.parametrize(
    ("headers", "fields"),
    [
        ({"Sec-Fetch-Site": "cross-site"}, {}),
        ({"Sec-Fetch-Site": "same-site"}, {}),
        ({"Origin": "http://other.example"}, {}),
        ({"Origin": "null"}, {}),
        ({}, {"token": ""}),
        ({}, {"token": "é"}),
    ],
)
def test_a_form_from_elsewhere_does_nothing(server, ada, headers, fields):
    work, visitor = ada.start(), Visitor(server, ada.key)

    for path in (page_of(work), "/ui/sign-out", "/ui/sign-in"):
        assert visitor.submit(path, headers, action="cancel", key=ada.key, **fields).status_code == 403

    assert ada.status(work) == "active"
    assert visitor.get("/ui").status_code == 200


@pytest.mark.only_on("sqlite")
@pytest.mark.settings(rate_limit_unauthenticated_requests=3)
def test_guessing_keys_is_rate_limited(server):
    visitor = Visitor(server)

    assert [visitor.sign_in("nrb_guess").status_code for _ in range(4)] == [401, 401, 401, 429]


def test_actions_are_offered_only_to_those_who_may_and_looking_changes_nothing(server, ada, bob, admin):
    reader = server.agent("reader", is_admin=True, read_only=True)
    paused = Held(ada, "rest")
    paused.do("pause")
    works = [doubtful(ada), ada.abandon(failure_policy="dead_letter"), paused]
    before = [ada.story(work) for work in works]

    def offered(agent):
        visitor = Visitor(server, agent.key)
        return [visitor.actions(work) for work in works]

    assert offered(admin) == [{"cancel", "resolve"}, {"cancel", "reopen"}, {"cancel", "wake"}]
    assert offered(ada) == [{"cancel", "resolve"}, {"cancel"}, {"cancel", "wake"}]
    assert offered(bob) == [set(), set(), {"wake"}]
    assert offered(reader) == [set(), set(), set()]
    assert [ada.story(work) for work in works] == before
    assert Visitor(server, reader.key).submit(page_of(paused), action="wake").status_code == 403


def test_work_can_be_reopened_woken_and_cancelled_in_the_operators_name(server, ada, admin):
    visitor, dead, paused = Visitor(server, admin.key), ada.abandon(failure_policy="dead_letter"), Held(ada, "rest")
    paused.do("pause")

    visitor.submit(page_of(dead), action="reopen")
    visitor.submit(page_of(paused), action="wake")
    assert (ada.status(dead), ada.read(paused)["hold"]) == ("recoverable", None)

    visitor.submit(page_of(dead), action="cancel", reason="No longer needed")
    event = ada.event(dead, "workflow_cancelled")
    assert (event["actor_agent_id"], event["metadata"]["reason"]) == ("operator", "No longer needed")


@pytest.mark.only_on("sqlite")
def test_a_result_that_is_not_json_is_refused_and_kept_in_the_form(server, ada):
    work, visitor = doubtful(ada), Visitor(server, ada.key)

    response = visitor.submit(page_of(work), action="resolve", name='"charge"', outcome="done", result="ch_1")

    assert response.status_code == 400
    assert "must be JSON" in response.text
    assert ">ch_1</textarea>" in response.text
    assert ada.read(work, "step", name="charge")["state"] == "in_doubt"


def test_a_key_limited_to_a_scope_sees_nothing_outside_it(server, admin):
    scope_id = new_scope(admin)
    inside = admin.abandon(title="Ours", scope_id=scope_id)
    outside = [admin.abandon(title="Theirs"), admin.abandon(title="Theirs", failure_policy="dead_letter")]
    visitor = Visitor(server, server.agent("tenant", scope_ids=[scope_id]).key)

    for path in ("/ui", "/ui/workflows", "/ui/queue", page_of(inside)):
        text = visitor.get(path).text
        assert "Ours" in text
        assert "Theirs" not in text
    assert "1 started, 0 completed, 1 lost" in visitor.get("/ui").text
    assert "Theirs" not in visitor.get("/ui/workflows", search=outside[0]["id"]).text
    assert visitor.get(page_of(outside[0])).status_code == 404
    assert visitor.submit(page_of(outside[0]), action="wake").status_code == 404


@pytest.mark.only_on("sqlite")
def test_bad_addresses_get_a_page_that_says_what_is_wrong(server, ada):
    visitor = Visitor(server, ada.key)

    for path, status, said in [
        ("/ui/workflows?status=lost", 422, "status"),
        ("/ui/workflows?cursor=x", 400, "cursor"),
        ("/ui/workflows?search=%00", 422, "NUL"),
        ("/ui/workflows/nothing", 422, "workflow_id"),
        ("/ui?period_minutes=7", 422, "multiple of 5"),
    ]:
        response = visitor.http.get(path)
        assert (response.status_code, response.headers["content-type"]) == (status, "text/html; charset=utf-8")
        assert said in response.text


@pytest.mark.only_on("sqlite")
@pytest.mark.settings(demo_mode=True)
def test_demo_mode_needs_no_sign_in(server):
    assert "No work yet" in Visitor(server).get("/ui").text
