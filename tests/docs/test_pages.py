"""The README and the docs: their examples run, and their links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.pages import PAGES, ROOT, examples
from tests.support.waiting import PATIENCE_SECONDS


def run(folder, *command):
    variables = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_readme_example_bills_each_customer_once(tmp_path):
    (tmp_path / "payments.py").write_text((ROOT / "examples/payments.py").read_text())
    (example,) = examples("README.md", "python")
    program = "import payments\nlist_customers = lambda: ['Acme', 'Birch']\n" + example.replace("wait=60", "wait=0")
    assert [run(tmp_path, sys.executable, "-c", program) for _ in range(2)] == ["Charged Acme\nCharged Birch\n", ""]


def test_the_tutorial_greets_each_guest_once(tmp_path):
    (tmp_path / "greet.py").write_text(examples("docs/tutorial.md", "python")[0])
    crashed, refused, settled, shown = (run(tmp_path, "sh", "-ec", each) for each in examples("docs/tutorial.md", "sh"))
    assert "it crashed" in crashed and "onward resolve" in crashed
    assert refused == "it refused\n"
    assert settled.endswith("ada\nbob\ncy\n")
    assert "greet cy" in shown


def test_the_sdk_example_completes(tmp_path):
    run(tmp_path, sys.executable, "-c", examples("docs/sdk.md", "python")[0])
    assert "Two stories only" in run(tmp_path, "onward", "brief", "digest")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
