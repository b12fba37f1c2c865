"""A blocking embedded caller that is alone commits on its own thread, where signals and other writers can meet it."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import onward
from tests.support.care import assert_sound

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
