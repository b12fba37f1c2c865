import openapi_spec_validator
import pytest
from playwright.sync_api import expect

from tests.support.agents import ok
from tests.support.browser import chromium
from tests.support.waiting import PATIENCE_SECONDS

pytestmark = pytest.mark.only_on("sqlite")


@pytest.mark.settings(max_lease_seconds=77)
def test_the_schema_is_valid_openapi_and_states_this_servers_limits(server):
    api = ok(server.client().get("/openapi.json"))
    openapi_spec_validator.validate(api)

    claim = api["paths"]["/api/v1/workflows/{workflow_id}/claims"]["post"]
    fields = claim["requestBody"]["content"]["application/json"]["schema"]["properties"]
    assert fields["lease_seconds"] == {"type": "integer", "default": 77, "minimum": 10, "maximum": 77}
    assert "workflow_id" not in fields
    assert "CLAIM_ALREADY_HELD" in claim["responses"]["409"]["description"]


def test_both_viewers_work_in_a_browser_with_nothing_but_this_server(server, ada):
    elsewhere = []
    with chromium() as browser:
        page = browser.new_page()
        page.set_default_timeout(PATIENCE_SECONDS * 1000)
        page.route(lambda url: not url.startswith(server.url), lambda route: (elsewhere.append(route), route.abort()))

        page.goto(f"{server.url}/docs#/Recovery/create_workflow")
        page.get_by_role("button", name="Authorize", exact=True).click()
        page.get_by_label("auth-bearer-value").fill(ada.key)
        page.get_by_label("Apply credentials").first.click()
        page.locator(".close-modal").click()
        page.get_by_role("button", name="Try it out").click()
        page.get_by_role("button", name="Execute").click()
        expect(page.locator(".live-responses-table")).to_contain_text('"creator_agent_id": "ada"')

        page.goto(f"{server.url}/redoc")
        page.get_by_role("link", name="Recovery").first.click()
        expect(page.get_by_text("Create workflow").first).to_be_visible()

    assert elsewhere == []
