import pytest

from tests.support.agents import WORKFLOWS, has, ok, refused

pytestmark = pytest.mark.only_on("sqlite")


@pytest.mark.settings(rate_limit_requests=3)
def test_each_key_has_its_own_allowance(ada, bob):
    for remaining in "210":
        has(ada.get(WORKFLOWS).headers, **{"X-RateLimit-Limit": "3", "X-RateLimit-Remaining": remaining})

    for limited in (ada.get(WORKFLOWS), ada.get("/api/v1/nowhere"), ada.post(WORKFLOWS, content=b" " * 2**21)):
        assert refused(limited, 429, "RATE_LIMITED") == {}
        has(limited.json(), request_id=limited.headers["X-Request-Id"])
        has(limited.json()["error"], retryable=True, retry_after_seconds=int(limited.headers["Retry-After"]))
        assert 1 <= int(limited.headers["Retry-After"]) <= 60
        assert limited.headers["X-RateLimit-Remaining"] == "0"
    assert bob.post(WORKFLOWS).headers["X-RateLimit-Remaining"] == "2"


@pytest.mark.settings(rate_limit_requests=3)
def test_a_limit_never_costs_an_agent_its_work(ada):
    work = ada.abandon()
    token = ada.claim(work)
    refused(ada.get(WORKFLOWS), 429, "RATE_LIMITED")

    ok(ada.act(work, "heartbeats", lease_token=token))
    ok(ada.act(work, "claims/renew", lease_token=token))
    ok(ada.get("/ready"))
    assert ada.metric("nrb_rate_limited_total") == 1


@pytest.mark.settings(rate_limit_requests=1)
def test_the_allowance_returns_when_the_refusal_says(ada, clock):
    ok(ada.get(WORKFLOWS))
    clock.advance(20.5)
    assert ada.get(WORKFLOWS).headers["Retry-After"] == "40"
    clock.advance(40)
    ok(ada.get(WORKFLOWS))


def test_wrong_keys_are_limited_by_address_without_locking_out_right_ones(server, ada):
    stranger = server.client()
    statuses = [stranger.get(WORKFLOWS, headers={"X-API-Key": f"nrb_{n}"}).status_code for n in range(122)]

    assert statuses == [401] * 120 + [429] * 2
    assert ada.get(WORKFLOWS).headers["X-RateLimit-Limit"] == "60000"
    ok(ada.get(WORKFLOWS))


@pytest.mark.settings(rate_limit_requests=0)
def test_zero_turns_the_limit_off(ada):
    response = ada.get(WORKFLOWS)
    ok(response)
    assert "X-RateLimit-Limit" not in response.headers
