"""A blocking embedded caller that is alone commits on its own thread, where signals and other writers can meet it."""

import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import onward
from tests.support.care import assert_sound
from tests.support.sql import run_sql, sql_session
from tests.support.waiting import eventually

pytestmark = pytest.mark.only_on("sqlite")

INTERRUPTED = """
import signal, sys, onward

class Alarm(Exception):
    pass

def handler(*_):
    global alarms
    alarms += 1
    if sys.argv[2] == "raises":
        raise Alarm
    other.step(f"alarm {alarms}", lambda: alarms)

alarms, returned = 0, []
signal.signal(signal.SIGALRM, handler)
with onward.connect(sys.argv[1]) as client, client.work("job") as work, client.work("other") as other:
    for number in range(300):
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.00002 * (number % 40 + 1))
            work.step(f"step {number}", lambda: number)
            returned.append(number)
            while alarms <= number:
                pass
        except Alarm:
            pass
print(*returned)
"""


@pytest.mark.parametrize("handler", ["raises", "writes"])
def test_a_signal_handler_may_raise_or_write_in_the_middle_of_a_step(database, handler):
    command = [sys.executable, "-Wignore:coroutine", "-c", INTERRUPTED, database, handler]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)

    assert (result.returncode, result.stderr) == (0, "")
    returned = list(map(int, result.stdout.split()))
    with onward.connect(database) as client, client.work("job") as work, client.work("other") as other:
        assert [work.step(f"step {number}", pytest.fail) for number in returned] == returned
        assert len(returned) == len(other.unused_steps) == 300 if handler == "writes" else len(returned) < 300
    assert_sound(database)


def test_clients_that_write_to_one_workflow_at_once_lose_no_update(database):
    def record(helper, work):
        with onward.connect(database) as client:
            joined = client.join(work.id, work.lease_token)
            for number in range(100):
                joined.step(f"{helper} {number}", lambda: None)

    with onward.connect(database) as client, client.work("job") as work, ThreadPoolExecutor(3) as threads:
        list(threads.map(record, "abc", [work] * 3))
        steps = client.call("list_steps", workflow_id=work.id, limit=1000)["items"]

    assert [step["number"] for step in steps] == list(range(1, 301))
    assert_sound(database)


def test_a_write_that_was_interrupted_in_the_queue_is_not_overtaken(database):
    def interrupt(*_):
        raise KeyboardInterrupt

    def pay(key):
        execute("BEGIN IMMEDIATE")
        threading.Timer(0.3, signal.pthread_kill, (threading.get_ident(), signal.SIGUSR1)).start()
        return "paid"

    before = signal.signal(signal.SIGUSR1, interrupt)
    with onward.connect(database) as client, sql_session(database) as execute:
        with pytest.raises(KeyboardInterrupt), client.work("job") as work:
            try:
                work.effect("pay", pay)
            finally:
                signal.signal(signal.SIGUSR1, before)
                eventually(lambda: not client.aio._channel._unanswered)
                execute("ROLLBACK")

        with client.work("job") as work:
            assert work.effect("pay", pytest.fail) == "paid"


@pytest.mark.parametrize("harm", ["UPDATE workflows SET body = '['", "DELETE FROM descriptions"])
def test_damage_is_reported_as_an_onward_error(database, harm):
    with onward.connect(database) as client:
        waiting = client.submit("job")
        run_sql(database, harm)

        with pytest.raises(onward.Error, match="bug"):
            client.call("cancel_workflow", workflow_id=waiting.id)
