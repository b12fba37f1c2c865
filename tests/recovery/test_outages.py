"""Time in which no server could write is given back to the agents."""

import pytest

from tests.support.agents import ok, seconds_between

pytestmark = pytest.mark.settings(outage_seconds=20)


def stay_up(server, seconds):
    """Pass time in steps too short to look like an outage."""
    for _ in range(seconds // 5):
        server.elapse(5)


@pytest.fixture
def outage(start_server, clock):
    def restart_after(server, seconds):
        server.sweep()
        server.stop()
        clock.advance(seconds)
        return start_server()

    return restart_after


def test_holders_get_back_the_time_that_an_outage_took(server, outage, ada, bob):
    beating, leased = ada.start(heartbeat_timeout_seconds=60), ada.abandon()
    bob.claim(leased, lease_seconds=60)
    stay_up(server, 20)

    server = outage(server, 3600)
    ada = server.client(ada.key)
    stay_up(server, 35)
    assert (ada.status(beating), ada.status(leased)) == ("active", "claimed")
    stay_up(server, 10)
    assert (ada.status(beating), ada.status(leased)) == ("suspected_failed", "recoverable")


def test_a_holder_close_to_its_deadline_gets_ten_seconds_to_reconnect(server, outage, ada, bob, clock):
    suspected, leased = ada.start(heartbeat_timeout_seconds=5), ada.abandon()
    token = bob.claim(leased, lease_seconds=36)
    stay_up(server, 30)
    server.elapse(4)
    assert ada.status(suspected) == "suspected_failed"

    server = outage(server, 3600)
    ada, bob = server.client(ada.key), server.client(bob.key)
    assert seconds_between(clock.now.isoformat(), bob.read(leased, "claims/active")["expires_at"]) >= 10
    server.elapse(9.5)
    ok(bob.act(leased, "claims/renew", lease_token=token))
    ok(ada.act(suspected, "heartbeats"))


def test_the_first_request_after_a_stall_finds_its_lease_intact(ada, bob, clock):
    work = ada.abandon()
    token = bob.claim(work, lease_seconds=10)
    clock.advance(3600)

    ok(bob.act(work, "claims/renew", lease_token=token))
    assert "claim_expired" not in bob.story(work)


def test_restarts_do_not_keep_dead_work_alive(server, outage, ada, bob):
    work = ada.abandon()
    bob.claim(work, lease_seconds=10)
    for _ in range(3):
        server = outage(server, 4)
    server.sweep()

    assert server.client(ada.key).status(work) == "recoverable"


def test_one_server_being_down_is_no_outage_while_another_is_up(server, start_server, ada, bob):
    work = ada.abandon()
    bob.claim(work, lease_seconds=60)
    other = start_server()
    server.stop()
    stay_up(other, 55)

    returned = start_server()
    returned.elapse(6)
    assert returned.client(ada.key).status(work) == "recoverable"
