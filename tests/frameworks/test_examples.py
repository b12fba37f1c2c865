import subprocess
import sys
from pathlib import Path

from tests.support.waiting import PATIENCE_SECONDS

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(name):
    assert len((EXAMPLES / name).read_text().splitlines()) < 30
    return subprocess.check_output([sys.executable, EXAMPLES / name], text=True, timeout=PATIENCE_SECONDS)


def test_the_langgraph_example_adds_a_turn_to_its_thread_each_time():
    assert "Message 3 " in run("langgraph_thread.py")
    assert "Message 6 " in run("langgraph_thread.py")


def test_the_pydantic_ai_example_refunds_once():
    refunding, answer = run("pydantic_ai_agent.py").splitlines()

    assert (refunding, "Refunded." in answer) == ("Refunding order 1017", True)
    assert run("pydantic_ai_agent.py").splitlines() == [answer]
