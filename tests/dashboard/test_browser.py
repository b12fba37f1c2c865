"""The dashboard in a real browser."""

import subprocess
import sys
from base64 import b64encode
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from tests.support.agents import ok, path_of, progress
from tests.support.browser import chromium
from tests.support.dashboard import page_of
from tests.support.handoffs import Desk, claim, contract, new_scope
from tests.support.processes import environment
from tests.support.waiting import PATIENCE_SECONDS, eventually
from tests.support.work import Held

pytestmark = pytest.mark.only_on("sqlite")

HOLDER = """
import onward, sys
with onward.connect() as client, client.work("bill") as work:
    work.step("list customers", list)
    print(work.id, flush=True)
    sys.stdin.read()
"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, server):
    """Fails the test if a script fails, the policy blocks something, or another host is asked."""
    faults = []
    with browser.new_context(base_url=server.url, permissions=["clipboard-read", "clipboard-write"]) as context:
        page = context.new_page()
        page.set_default_timeout(PATIENCE_SECONDS * 1000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
        page.on("request", lambda request: request.url.startswith(server.url) or faults.append(request.url))
        yield page
    assert not faults


def sign_in(page, agent, path="/ui"):
    page.goto(path)
    page.get_by_label("API key").fill(agent.key)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Live")).to_be_visible()


def test_a_newcomer_signs_in_learns_how_to_start_sees_work_arrive_and_is_signed_out_by_revocation(server, page, ada):
    page.goto("/")
    page.get_by_label("API key").fill("nrb_wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("unknown or revoked")

    sign_in(page, ada, "/")
    expect(page.locator("main")).to_contain_text(f"export ONWARD_URL={server.url}")
    assert page.evaluate("document.cookie") == ""

    ada.abandon(title="Grants", failure_policy="dead_letter")
    expect(page.get_by_role("region", name="Needs attention")).to_contain_text("Out of memory")

    server.call("revoke_api_key", agent_id="ada")
    expect(page.get_by_role("alert")).to_contain_text("Your sign-in has ended")


@pytest.mark.settings(clock=None)
def test_a_takeover_arrives_without_disturbing_the_reader(server, page, ada, bob, admin):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    env = environment(url=server.url, api_key=ada.key)
    with subprocess.Popen([sys.executable, "-c", HOLDER], env=env, **pipes) as holder:
        work = {"id": holder.stdout.readline().strip()}
        page.set_viewport_size({"width": 1280, "height": 400})
        sign_in(page, admin, page_of(work))
        expect(page.locator(".lanes p")).to_have_text(["ada"])
        page.locator("#step-1 summary").click()
        page.get_by_text("Cancel…").click()
        page.get_by_label("Reason").press_sequentially("half a sent")
        page.evaluate("scrollTo(0, 30)")
        holder.kill()

    eventually(lambda: bob.status(work) == "recoverable")
    Held(bob, "bill").steps("send invoices")

    expect(page.locator(".lanes p")).to_have_text(["ada", "bob"])
    for said in ("crashed", "gap", "took over"):
        expect(page.locator(".timeline")).to_contain_text(said)
    expect(page.locator("#steps")).to_contain_text("send invoices")
    page.keyboard.type("ence")
    expect(page.get_by_label("Reason")).to_have_value("half a sentence")
    expect(page.locator("#step-1 pre")).to_be_visible()
    assert page.evaluate("scrollY") == 30


def test_a_doubt_is_resolved_by_keyboard_alone(server, page, ada):
    name = "charge\nada\r\n"
    work = Held(ada, "bill", lease_seconds=30)
    key = work.do("effects/begin", name=name)["key"]
    server.elapse(31)
    sign_in(page, ada)

    def tab_to(target):
        for _ in range(30):
            page.keyboard.press("Tab")
            if target.evaluate("node => node === document.activeElement"):
                return
        pytest.fail(f"Tab never reaches {target}")

    expect(page.get_by_role("region", name="Needs attention")).to_contain_text("Effect: charge ada")
    tab_to(page.get_by_role("region", name="Needs attention").get_by_role("link", name="bill"))
    page.keyboard.press("Enter")
    expect(page.locator(".callout")).to_contain_text(key)
    tab_to(page.get_by_label("It happened"))
    page.keyboard.press("Space")
    tab_to(page.get_by_label("Its result"))
    page.keyboard.type('{"charge": "ch_1"}')
    tab_to(page.get_by_role("button", name="Resolve"))
    page.keyboard.press("Enter")

    expect(page.get_by_role("status")).to_have_text("The doubt is resolved.")
    expect(page.locator(".callout")).to_have_count(0)
    step = ada.read(work, "step", name=name)
    assert (step["state"], step["result"]) == ("done", {"charge": "ch_1"})


def test_filters_live_in_the_address_and_a_focused_row_stays_itself_as_the_list_changes(server, page, ada):
    first, second, _ = (ada.start(title=title) for title in ("Bill March", "Bill April", "Grants"))
    sign_in(page, ada, "/ui/workflows")
    page.keyboard.press("/")
    page.keyboard.type("bill")
    page.get_by_label("Status").select_option("active")
    page.get_by_role("button", name="Filter").click()
    expect(page).to_have_url(f"{server.url}/ui/workflows?search=bill&status=active")
    expect(page.locator("a.title")).to_have_text(["Bill April", "Bill March"])

    page.get_by_role("link", name="Bill March").focus()
    ada.fail(second)
    for title in ("Bill May", "Bill June"):
        ada.start(title=title)

    expect(page.locator("a.title")).to_have_text(["Bill June", "Bill May", "Bill March"])
    page.keyboard.press("Enter")
    expect(page).to_have_url(server.url + page_of(first))


def test_the_brief_is_copied_whole_and_a_stored_page_downloads_instead_of_rendering(page, ada):
    work, content = Held(ada, "bill").steps("list"), b"<script>document.title = 'ran'</script>"
    work.do("files", name="report é.html", content=b64encode(content).decode(), content_type="text/html")
    sign_in(page, ada, page_of(work))

    page.get_by_role("link", name="Brief").click()
    page.get_by_role("button", name="Copy").click()
    brief = ada.read(work, "brief")["markdown"]
    eventually(lambda: page.evaluate("navigator.clipboard.readText()") == brief)

    page.get_by_role("link", name="Artifacts").click()
    address = page.get_by_role("link", name="Download").get_attribute("href")
    with page.expect_download() as started:
        page.evaluate("address => { location.href = address }", address)
    assert (started.value.suggested_filename, started.value.path().read_bytes()) == ("report é.html", content)


def test_markup_in_any_field_is_shown_as_text_and_no_page_overflows_a_phone(server, page, admin):
    written = {}

    def marked(field):
        """Breaks out of an attribute, a title, a text area or an SVG, if any of them lets it."""
        return written.setdefault(field, f"\"'></title></textarea></svg><mark id=x>{field}")

    sender, receiver = server.agent(marked("sender")), server.agent(marked("receiver"))
    decision = {"decision": marked("decision"), "reason": marked("why")}
    checkpoint = progress(
        objective=marked("aim"),
        completed_steps=[marked("done")],
        remaining_steps=[marked("left")],
        decisions=[decision],
        next_action=marked("next"),
        context_summary=marked("summary"),
        variables={"v": marked("variable")},
    )
    described = {"title": marked("title"), "objective": marked("objective"), "tags": [marked("tag")]}
    work = Held(sender, marked("name"), **described, metadata={"m": marked("metadata")}, lease_seconds=30)
    work.do("checkpoints", parent_version=0, **checkpoint)
    work.do("steps", name=marked("step"), result=marked("result"))
    work.do("notes", notes=[{"kind": "dead_end", "text": marked("note"), "reason": marked("cause")}])
    about = {"description": marked("description"), "content_type": marked("type")}
    work.do("artifacts", name=marked("artifact"), storage_key=marked("place"), **about)
    work.do("files", name=marked("file"), content="")
    work.do("effects/begin", name=marked("effect"))
    work.do("effects/finish", name=marked("effect"), outcome="unknown", error=marked("error"))
    server.elapse(31)
    sender.act(work, "effects/finish", lease_token=work.token, name=marked("effect"), result=marked("late"))

    paused = Held(sender, "paused")
    paused.do("pause", note=marked("pause"))
    dead = sender.start(failure_policy="dead_letter")
    ok(sender.act(dead, "heartbeats", note=marked("heartbeat")))
    sender.fail(dead, reason=marked("failure"))

    offered, probe = Held(sender, "offered"), {"kind": "file", "name": marked("probe"), "value": marked("digest")}
    terms = {"next_action": marked("onward"), "state": [marked("state")], "omissions": [marked("omission")]}
    offer = offered.do("handoff", to=receiver.name, fingerprint=[probe], **terms)
    question = {"message": marked("question"), "observed": [probe | {"value": marked("drift")}]}
    ok(receiver.act(offered, "handoff/answer", revision=1, status="needs_clarification", **question))

    scope_id = new_scope(admin, title=marked("scope"))
    desk = Desk(receiver, scope_id)
    ok(desk.send("contract", source_id="contract", contract=contract(objective=marked("contract"))))
    ok(desk.capture(marked("source"), marked("evidence")))
    desk.commit(objective=marked("purpose"), state=[claim(marked("claim"), marked("source"))])
    ok(desk.answer(source_id="receipt"))
    check = {"name": marked("check"), "status": "failed", "details": marked("details"), "basis": "declared"}
    ok(desk.report("receipt", summary=marked("outcome"), checks=[check | {"evidence": []}]))
    assert ok(sender.get(path_of(work, "recovery-package")))["doubts"][0]["has_late_result"]

    page.set_viewport_size({"width": 360, "height": 700})
    sign_in(page, sender)
    shown = ""
    for path in [
        *("/ui", "/ui/workflows", "/ui/queue", "/ui/handoffs", f"/ui/handoffs/{offer['scope_id']}"),
        *(f"{page_of(work)}?tab={tab}" for tab in ("steps", "checkpoints", "artifacts", "events", "brief")),
        *(page_of(paused), f"{page_of(dead)}?tab=events", f"{page_of(offered)}?tab=handoffs"),
        f"/ui/handoffs/{scope_id}?{urlencode({'at': 1, 'source': marked('source')})}",
        f"/ui/workflows?{urlencode({'search': marked('title'), 'tag': marked('tag')})}",
    ]:
        response = page.goto(path)
        assert response.ok, path
        assert response.headers["content-security-policy"].startswith("default-src 'none'; script-src 'self';")
        assert page.locator("mark").count() == 0, path
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
        shown += page.locator("body").text_content()
    assert [field for field, text in written.items() if text[1:] not in shown] == []
