import json
import signal
import sys
from pathlib import Path

import pytest

from tests.support.shell import ended

EXAMPLES = Path(__file__).parents[2] / "examples"


def example(shell, name, *arguments, **variables):
    return shell.spawn(sys.executable, "-B", EXAMPLES / name, *arguments, **variables)


def charged(shell):
    return [json.loads(line)["customer"] for line in shell.lines("payments.jsonl")]


def test_billing_resumes_after_a_kill_and_charges_nobody_twice(shell):
    ended(example(shell, "billing.py", CRASH_AFTER="Birch"), -signal.SIGKILL)
    assert ended(example(shell, "billing.py"))[0] == "Charged Cobalt\nJanuary is billed\n"
    assert charged(shell) == ["Acme", "Birch", "Cobalt"]


@pytest.mark.only_on("sqlite")
def test_the_standby_finishes_the_billing(anywhere):
    standby = example(anywhere, "standby.py")
    ended(example(anywhere, "billing.py", CRASH_AFTER="Acme"), -signal.SIGKILL)
    assert ended(standby)[0].endswith("Charged Birch\nCharged Cobalt\nFinished invoices-2027-01\n")
    assert charged(anywhere) == ["Acme", "Birch", "Cobalt"]


def test_summaries_are_kept_when_another_one_fails(shell):
    (shell.folder / "a.md").write_text("# Alpha\none two")
    ended(example(shell, "summaries.py", "a.md", "b.md"), 1)
    (shell.folder / "b.md").write_text("# Beta")

    output = ended(example(shell, "summaries.py", "a.md", "b.md"))[0]
    assert output == "Summarising b.md\na.md: Alpha (4 words)\nb.md: Beta (2 words)\n"


def test_the_release_script_announces_once(shell):
    command = ("run", "release-1", "--", "sh", EXAMPLES / "release.sh")
    version = shell.onward(*command, CRASH="1", status=137)[0].split()[1]
    assert shell.onward(*command)[0] == f"Built {version}\nReleased {version}\n"
    assert len(shell.lines("announcements.txt")) == 1
