import re
import signal

from tests.support.shell import ended, is_running

WRONG_SETTINGS = {"ONWARD_URL": "nowhere", "ONWARD_PORT": "none", "ONWARD_API_KEY": "old", "ONWARD_AGENT": "x" * 200}


def assert_nothing_is_left(shell, home, output):
    pids = re.findall(r"pid (\d+)", output)
    assert len(pids) >= 2 and not any(map(is_running, pids))
    assert [path.name for path in shell.folder.rglob("*")] == ["tmp"] and not list(home.iterdir())


def test_the_demo_tells_its_story_whatever_the_users_settings(shell, home):
    output, errors = shell.onward("demo", **WRONG_SETTINGS)

    told = ["kill -9", "takes over", "is in doubt", "it happened", "none twice", "No step ran again"]
    told += ["hands the sending", "has drifted", "accepts revision 2", "What was sent", "'succeeded'"]
    assert sorted(told, key=output.index) == told and errors == ""
    assert_nothing_is_left(shell, home, output)


def test_an_interrupted_demo_cleans_up(shell, home):
    demo = shell.start("demo")
    opening = next(line for line in demo.stdout if b"pid" in line).decode()
    demo.send_signal(signal.SIGINT)

    assert ended(demo, 1)[1].strip() == "Aborted!"
    assert_nothing_is_left(shell, home, opening)
