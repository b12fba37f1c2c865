import os
import signal
import subprocess
import sys

import psutil
import pytest

from tests.support.shell import ended, is_running
from tests.support.waiting import eventually

# A command with a child. Both ignore polite requests, and write down their process ids.
STUBBORN = "trap '' TERM INT; sleep 100 & echo $! >> pids; echo $$ >> pids; wait"
LOG_IN = """
import fcntl, os, termios
fcntl.ioctl(0, termios.TIOCSCTTY)
os.dup2(0, 1), os.dup2(0, 2)
os.execvp("sh", ["sh", "-i"])
"""


def work(shell, name="job"):
    return shell.client().call("find_work", name=name)


def assert_released(shell, name="job"):
    events = shell.client().call("list_workflow_events", workflow_id=work(shell, name)["id"])["items"]
    assert events[0]["metadata"] == {"trigger": "claim_released"}


@pytest.mark.only_on("sqlite")
def test_the_exit_status_fails_or_completes_the_work_and_finished_work_runs_nothing(anywhere):
    anywhere.script("job", "echo tried >> log; exit 3", status=3)
    shown = anywhere.json("show", "job")
    assert shown["workflow"]["status"] == "recoverable"
    assert "failed (sh exited with status 3)" in [entry["text"] for entry in shown["timeline"]]

    assert anywhere.script("job", "echo done >> log; echo out")[0] == "out\n"
    assert "complete already" in anywhere.script("job", "echo again >> log")[1]
    assert anywhere.lines("log") == ["tried", "done"]


def test_a_command_gets_its_identity_and_a_brief_too_long_for_one_variable(shell):
    with shell.client().work("job", objective="Bill $(January)") as first:
        for number in range(20):
            first.note(f"{number} " + "\U0001f600" * 3000)
        first.release()

    script = 'printf %s "$ONWARD_BRIEF" > short; cp "$ONWARD_BRIEF_FILE" long; '
    script += 'echo "$ONWARD_WORK_ID/$ONWARD_WORK_NAME/$ONWARD_OBJECTIVE"'
    assert shell.script("job", script, "--brief-characters", "100000")[0] == f"{first.id}/job/Bill $(January)\n"

    short, long = ((shell.folder / name).read_text() for name in ("short", "long"))
    assert "left out to fit" in short and "left out" not in long
    assert len(short.encode()) < 128 * 1024 < len(long.encode())
    assert not list((shell.folder / "tmp").iterdir())


def test_steps_reach_the_database_that_run_was_given_from_any_folder(shell):
    unused = "http://127.0.0.1:1"
    shell.script("job", "cd tmp; onward step one -- true", "--database", "other.db", ONWARD_URL=unused)
    assert shell.json("show", "job", "--database", "other.db")["workflow"]["step_count"] == 1


def test_a_command_finds_onward_when_it_is_not_on_the_path(shell):
    output = shell.onward("run", "job", "--", "onward", "step", "a", "--", "/bin/echo", "hi", PATH=str(shell.folder))[0]
    assert output == "hi\n"


def test_input_and_the_usual_signal_handling_reach_the_command(shell):
    running = shell.start("run", "job", "--", "sh", "-c", "cat; yes | head -1", stdin=subprocess.PIPE)
    running.stdin.write(b"typed\n")
    assert ended(running) == ("typed\ny\n", "onward: 'job' is complete.\n")


def test_a_mistyped_command_touches_no_work(shell):
    assert "Cannot run no-such-program" in shell.onward("run", "job", "--", "no-such-program", status=1)[1]
    assert shell.json("list") == []


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, -signal.SIGINT), (signal.SIGTERM, 143)])
def test_an_interrupt_releases_the_work_even_if_the_command_exits_with_zero(shell, number, status):
    program = (
        "import signal, sys, time\n"
        f"signal.signal({number:d}, lambda *_: sys.exit(print('tidied')))\n"
        "print('ready', flush=True); time.sleep(100)"
    )
    running = shell.start("run", "job", "--", sys.executable, "-c", program)
    running.stdout.readline()
    running.send_signal(number)

    assert ended(running, status)[0] == "tidied\n"
    assert_released(shell)


def test_a_second_interrupt_kills_a_command_that_ignores_the_first(shell):
    running = shell.start("run", "job", "--", "sh", "-c", STUBBORN)
    pids = shell.awaits("pids", 2)
    eventually(lambda: running.terminate() or running.poll() is not None)
    eventually(lambda: not any(map(is_running, pids)))


@pytest.mark.only_on("sqlite")
def test_killing_the_wrapper_ends_the_whole_process_group_and_frees_the_work(anywhere):
    running = anywhere.start("run", "job", "--", "sh", "-c", STUBBORN)
    pids = anywhere.awaits("pids", 2)
    running.kill()

    eventually(lambda: not any(map(is_running, pids)) and not list((anywhere.folder / "tmp").iterdir()))
    anywhere.script("job", "true", "--wait", "20")


@pytest.mark.only_on("sqlite")
def test_a_live_holder_keeps_its_work_until_it_is_replaced_and_then_its_process_group_is_ended(anywhere):
    script = "(trap '' TERM; exec sleep 100) & echo $! >> pids; echo $$ >> pids; wait"
    running = anywhere.start("run", "job", "--lease", "6", "--", "sh", "-c", script)
    pids = anywhere.awaits("pids", 2)
    anywhere.script("job", "echo ran > log", status=1)
    assert not anywhere.lines("log")

    anywhere.script("job", "true", "--take-over")

    assert "no longer held" in ended(running, 1)[1]
    eventually(lambda: not any(map(is_running, pids)))


def test_what_a_command_leaves_running_may_finish_quickly_but_not_stay(shell):
    shell.script("job", "sleep 100 & echo $! > pids; (echo late > log) &")
    assert shell.lines("log") == ["late"]
    eventually(lambda: not is_running(shell.lines("pids")[0]))


def test_a_command_may_complete_the_work_itself(shell):
    program = (
        "import onward, os\n"
        "with onward.connect(link=False) as client:\n"
        "    client.join(os.environ['ONWARD_WORK_ID'], os.environ['ONWARD_LEASE_TOKEN']).complete()"
    )
    assert "is complete" in shell.onward("run", "job", "--", sys.executable, "-c", program)[1]


class TestOnATerminal:
    @pytest.fixture
    def type_in(self, shell):
        """Types at an interactive shell, on a terminal of its own."""
        keyboard, terminal = os.openpty()
        shell.spawn(sys.executable, "-c", LOG_IN, stdin=terminal)
        yield lambda keys: os.write(keyboard, keys.encode())
        os.close(keyboard)
        os.close(terminal)

    def test_a_program_reads_the_keyboard_and_is_suspended_and_continued_with_its_wrapper(self, shell, type_in):
        type_in("onward run job -- sh -c 'echo $PPID > wrapper; read line; echo $line > log'\n")
        wrapper = psutil.Process(int(shell.awaits("wrapper")[0]))
        type_in("\x1a")
        eventually(lambda: wrapper.status() == psutil.STATUS_STOPPED)
        type_in("echo back > prompt; fg; echo $? > status\n")
        shell.awaits("prompt")
        type_in("hello\n")

        assert shell.awaits("status") == ["0"]
        assert shell.lines("log") == ["hello"]

    def test_ctrl_c_releases_the_work_even_if_the_program_exits_with_zero(self, shell, type_in):
        type_in("""onward run job -- sh -c 'trap "exit 0" INT; echo $PPID > wrapper; while :; do sleep 0.1; done'\n""")
        (wrapper,) = shell.awaits("wrapper")
        type_in("\x03")

        eventually(lambda: not is_running(wrapper))
        assert_released(shell)

    def test_a_program_in_a_pipeline_gets_the_terminal_when_it_asks(self, shell, type_in):
        type_in("onward run job -- sh -c 'echo > ready; read line; echo $line' | cat > log\n")
        shell.awaits("ready")
        type_in("hello\n")
        assert shell.awaits("log") == ["hello"]


class TestWorker:
    @pytest.mark.only_on("sqlite")
    def test_it_runs_so_many_commands_at_a_time_and_only_for_its_tag(self, anywhere):
        client = anywhere.client()
        for name in ("a", "b", "c"):
            client.submit(name, tags=["mine"])
        client.submit("other", tags=["theirs"])
        script = "echo $ONWARD_WORK_NAME >> begun; until [ -e go ]; do sleep 0.05; done"
        worker = anywhere.start("worker", "--tag", "mine", "-n", "2", "--drain", "--", "sh", "-c", script)

        assert sorted(anywhere.awaits("begun", 2)) == ["a", "b"]
        assert work(anywhere, "c")["status"] == "recoverable"
        (anywhere.folder / "go").touch()

        ended(worker)
        statuses = {each["name"]: each["status"] for each in anywhere.json("list")}
        assert statuses == {"a": "completed", "b": "completed", "c": "completed", "other": "recoverable"}

    def test_it_outlives_failures_and_releases_what_it_holds_when_told_to_stop(self, shell):
        script = '[ "$ONWARD_OBJECTIVE" = fail ] && exit 9; trap "exit 0" TERM; echo $$ >> pids; sleep 100 & wait'
        worker = shell.start("worker", "--tag", "t", "--", "sh", "-c", script)
        shell.onward("submit", "bad", "--tag", "t", "--objective", "fail", "--max-recoveries", "0")
        shell.onward("submit", "slow", "--tag", "t")
        shell.awaits("pids")
        worker.terminate()

        assert "onward reopen" in ended(worker, 143)[1]
        assert work(shell, "bad")["status"] == "dead_letter"
        assert_released(shell, "slow")

    def test_status_75_with_nothing_in_doubt_is_a_failure_and_not_a_reason_to_spin(self, shell):
        shell.onward("submit", "job", "--tag", "t", "--max-recoveries", "0")
        shell.onward("worker", "--tag", "t", "--drain", "--", "sh", "-c", "exit 75", status=1)
        assert work(shell)["status"] == "dead_letter"
