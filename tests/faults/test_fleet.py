"""Agents pay into an outside ledger while things break around them. `Fleet.audit` holds every promise to account."""

import glob
import os
import random
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from pathlib import Path

import psutil
import pytest

from tests.faults.cluster import LOGIN, Cluster
from tests.faults.fleet import LEASE_SECONDS, LONG, ON_BOTH_IF_LONG
from tests.support.sql import sql_session
from tests.support.waiting import eventually

ROUNDS = range(3 if LONG else 1)
PAST_THE_LEASE = LEASE_SECONDS + 0.5

pytestmark = pytest.mark.timeout(1800 if LONG else 180)


@ON_BOTH_IF_LONG
def test_agents_and_servers_are_killed_at_random(fleet, figures):
    choose = random.Random(9)
    fleet.serve({}, {})
    fleet.hire(remote=3 if LONG else 2, embedded=1)
    while figures["agents killed"] + figures["servers killed"] < (220 if LONG else 4):
        time.sleep(choose.uniform(0, 0.3))
        places = choose.choice([[0], [1], [0, 1]]) if LONG else [0]
        fleet.kill_servers(*places)
        fleet.restart_servers(*places)
        fleet.wait_for_progress()
        for place in range(len(fleet.agents)):
            time.sleep(choose.uniform(0, 0.1))
            fleet.kill_agent(place)
        fleet.wait_for_progress()
    fleet.audit()


def test_postgresql_is_restarted_and_then_fails_over(fleet_on, proxy_to, figures):
    with Cluster() as cluster:
        cluster.start_primary()
        cluster.start_standby()
        cable = proxy_to(cluster.primary.url)
        with fleet_on(f"{LOGIN}127.0.0.1:{cable.port},127.0.0.1:{cluster.standby.port}/postgres") as fleet:
            fleet.serve(*[{}] * (2 if LONG else 1))
            fleet.hire(remote=2, embedded=1)
            for how in [signal.SIGQUIT, signal.SIGINT] * 3 if LONG else [signal.SIGQUIT]:
                cluster.primary.stop(how)
                time.sleep(PAST_THE_LEASE if LONG else 0)
                cluster.primary.start()
                figures["restarts"] += 1
                fleet.wait_for_progress()

            if LONG:
                cable.black_hole()  # the primary's machine vanishes, and refuses nothing
            cluster.primary.stop()
            time.sleep(PAST_THE_LEASE)
            cluster.promote()
            figures["failovers"] += 1
            fleet.wait_for_progress()
            fleet.database = cluster.standby.url
            fleet.audit()


@ON_BOTH_IF_LONG
def test_links_are_cut_and_black_holed(fleet, figures):
    """To a server, an agent that stays cut off is dead, so it may lose its work. Nothing else may go wrong."""
    fleet.serve()
    fleet.hire(remote=3, embedded=1)
    faults = [("cut", 0), ("hold_replies", 0.3), ("black_hole", 0.5)]
    for fault, seconds in (
        [*faults, ("cut", 1.5), ("black_hole", PAST_THE_LEASE), ("black_hole", 10)] * 3 if LONG else faults
    ):
        getattr(fleet.balancer, fault)()
        time.sleep(seconds)
        if fault == "hold_replies":
            fleet.balancer.cut()
        fleet.balancer.restore()
        figures["broken links"] += 1
        fleet.wait_for_progress()
    fleet.audit(may_evict=True)


@pytest.mark.only_on("postgresql")
def test_one_server_loses_the_database_and_its_agents_move_to_the_other(fleet, proxy_to, database):
    cable = proxy_to(database)
    fleet.serve({"database": cable.url}, {})
    fleet.hire(remote=4)
    for _ in ROUNDS:
        cable.cut()
        fleet.wait_for_progress()
        cable.restore()
    fleet.audit()


@pytest.mark.only_on("sqlite")
def test_another_process_keeps_the_sqlite_lock(fleet, database, figures):
    fleet.serve()
    fleet.hire(remote=2, embedded=2)
    for seconds in (1, PAST_THE_LEASE, 7, 15) if LONG else [PAST_THE_LEASE]:
        with sql_session(database) as execute:
            execute("BEGIN IMMEDIATE")
            time.sleep(seconds)
        figures["locks"] += 1
        fleet.wait_for_progress()
    fleet.audit()


@pytest.mark.only_on("sqlite")
def test_a_server_may_not_write_its_files(fleet):
    fleet.serve()
    fleet.hire(remote=2)
    server = psutil.Process(fleet.servers[0].process.pid)
    before = server.rlimit(psutil.RLIMIT_FSIZE)
    server.rlimit(psutil.RLIMIT_FSIZE, (4096, before[1]))
    eventually(lambda: fleet.servers[0].client(fleet.key).post("/api/v1/work/submit", json={"name": "late"}).is_error)
    time.sleep(PAST_THE_LEASE if LONG else 0.5)
    server.rlimit(psutil.RLIMIT_FSIZE, before)
    fleet.wait_for_progress()
    fleet.audit()


@contextmanager
def small_disk(folder):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=128m,mode=777", "onward-test", folder]).returncode:
        pytest.skip("Mounting a small disk needs root")
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def fill(folder: Path):
    with (folder / "filler").open("wb", buffering=0) as file, suppress(OSError):
        while True:
            file.write(bytes(65536))


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_the_disk_fills_up(kind, fleet_on, figures):
    with Cluster() as cluster:
        cluster.enter_context(small_disk(cluster.folder))
        if kind == "postgresql":
            cluster.start_primary()
        with fleet_on(cluster.primary.url if kind == "postgresql" else str(cluster.folder / "onward.db")) as fleet:
            fleet.serve()
            fleet.hire(remote=3, embedded=1)
            probe = fleet.servers[0].client(fleet.key)
            for _ in ROUNDS:
                fill(cluster.folder)
                eventually(lambda: probe.post("/api/v1/work/submit", json={"name": os.urandom(8).hex()}).is_error)
                time.sleep(2 * PAST_THE_LEASE)
                (cluster.folder / "filler").unlink()
                if kind == "postgresql" and cluster.primary.process.poll() is not None:
                    cluster.primary.start()  # it stops when it cannot write its log
                figures["full disks"] += 1
                fleet.wait_for_progress()
            fleet.audit()


test_the_disk_fills_up.__test__ = LONG


@pytest.mark.only_on("postgresql")
def test_the_clocks_of_servers_differ_by_ten_minutes(fleet):
    libraries = glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")
    if not libraries:
        pytest.skip("libfaketime is not installed")
    shifted = {"LD_PRELOAD": libraries[0], "FAKETIME_DONT_FAKE_MONOTONIC": "1"}
    fleet.serve(*({"variables": shifted | {"FAKETIME": offset}} for offset in ("+5m", "-5m")))
    ahead, behind = (parsedate_to_datetime(each.client().get("/health").headers["Date"]) for each in fleet.servers)
    assert 590 < (ahead - behind).total_seconds() < 610

    fleet.hire(remote=2, embedded=1)
    for round_number in range(6 if LONG else 1):
        fleet.kill_agent(round_number % 3)
        fleet.wait_for_progress()
        fleet.kill_servers(round_number % 2)
        fleet.wait_for_progress()
        if LONG:
            time.sleep(PAST_THE_LEASE)
            fleet.restart_servers(round_number % 2)
    fleet.audit()
