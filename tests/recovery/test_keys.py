import re

import pytest

from onward.errors import Error
from onward.settings import Settings
from tests.support.agents import API, WORKFLOWS, has, invalid, ok, refused

ME, KEYS = f"{API}/agents/me", f"{API}/admin/api-keys"


def test_a_key_is_sent_as_a_bearer_or_in_its_own_header(server, ada, bob):
    stranger = server.client()
    for headers in (
        {"Authorization": f"bEARER {ada.key}"},
        {"X-API-Key": ada.key},
        {"Authorization": f"Bearer {ada.key}", "X-API-Key": bob.key, "X-Agent-Id": "bob"},
        {"Authorization": "Basic Ym9i", "X-API-Key": ada.key},
    ):
        has(ok(stranger.get(ME, headers=headers)), agent_id="ada", authenticated=True, is_admin=False, demo_mode=False)
    for headers in ({}, {"X-Agent-Id": "ada"}, {"X-API-Key": ada.key[:-1]}, {"Authorization": b"Bearer \xff"}):
        assert refused(stranger.get(ME, headers=headers), 401, "UNAUTHENTICATED") == {}


def test_an_admin_mints_one_live_key_for_each_agent(server, ada, admin):
    refused(ada.post(KEYS, params={"agent_id": "eve"}), 403, "ADMIN_REQUIRED")
    for name, query, is_admin in [("cy", {"label": "Laptop"}, False), ("é" * 128, {"is_admin": "1"}, True)]:
        minted = ok(admin.post(KEYS, params={"agent_id": name} | query), 201)
        has(minted, agent_id=name, is_admin=is_admin)
        assert re.fullmatch(r"nrb_[\w-]{43}", minted["api_key"])
        assert minted["warning"]
        has(ok(server.client(minted["api_key"]).get(ME)), agent_id=name, is_admin=is_admin)

    has(refused(admin.post(KEYS, params={"agent_id": "cy"}), 409, "API_KEY_ALREADY_EXISTS"), agent_id="cy")
    for query in ({}, {"agent_id": ""}, {"agent_id": "x" * 129}):
        assert invalid(admin.post(KEYS, params=query, json={"agent_id": "from the body"})) == ["query", "agent_id"]
    assert invalid(admin.post(KEYS, params={"agent_id": "x", "label": "x" * 256})) == ["query", "label"]


@pytest.mark.settings(demo_mode=True)
def test_in_demo_mode_a_keyless_caller_is_the_ordinary_agent_that_it_names(server, admin):
    visitor = server.client()
    for name, known_as in [("a.b_c:d@e-1", "a.b_c:d@e-1"), ("two words", "demo-agent"), ("x" * 129, "demo-agent")]:
        me = ok(visitor.get(ME, headers={"X-Agent-Id": name}))
        has(me, agent_id=known_as, authenticated=False, is_admin=False, demo_mode=True)
    has(ok(admin.get(ME)), agent_id="operator", authenticated=True, is_admin=True, demo_mode=True)
    refused(visitor.get(ME, headers={"X-API-Key": "nrb_wrong"}), 401, "UNAUTHENTICATED")
    refused(visitor.post(f"{API}/admin/reap", headers={"X-Agent-Id": "operator"}), 403, "ADMIN_REQUIRED")

    work = visitor.abandon()
    has(work, creator_agent_id="demo-agent")
    first, again = (ok(visitor.act(work, "claims", idempotency_key="k")) for _ in range(2))
    assert again == first


@pytest.mark.only_on("sqlite")
@pytest.mark.settings(demo_mode=True)
def test_demo_mode_serves_this_machine_only(server):
    with pytest.raises(Error, match="Demo mode"):
        Settings(demo_mode=True, host="0.0.0.0")

    visitor, port = server.client(), server.url.rpartition(":")[2]
    for headers in ({"Host": f"localhost:{port}"}, {"Host": f"[::1]:{port}"}, {"Origin": server.url}):
        ok(visitor.get(WORKFLOWS, headers=headers))
    for headers in (
        {"Host": "elsewhere.example"},
        {"Host": "localhost.elsewhere.example"},
        {"Host": "["},
        {"Origin": "https://elsewhere.example"},
        {"Origin": "null"},
    ):
        assert visitor.post(WORKFLOWS, headers=headers, json={"title": "t", "objective": "o"}).is_client_error
    assert visitor.items(WORKFLOWS) == []
