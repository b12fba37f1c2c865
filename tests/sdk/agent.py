"""An agent for tests to kill, freeze and cut off: one step, then two effects."""

import json
import os
import sys
import time
from pathlib import Path

import onward

plan = json.loads(sys.argv[1])
outside = Path(plan["outside"])


def arrive(place):
    if place == plan.get("stop_at"):
        print(place, flush=True)
        sys.stdin.readline()


def do(what):
    arrive(f"before {what}")
    with outside.open("a") as file:
        print(what, file=file)
    arrive(f"after {what}")
    return what


def look(what):
    return what if what in outside.read_text().split() else None


try:
    with onward.connect(**plan["connect"]) as client, client.work("job", **plan.get("work", {})) as work:
        if plan.get("fork") and os.fork() == 0:
            time.sleep(1)
            sys.stdin.read()
            os._exit(0)
        work.step("list", lambda: do("list"))
        arrive("between steps")
        for what in ("charge", "mail"):
            check = (lambda key, what=what: look(what)) if plan.get("check", True) else None
            work.effect(what, lambda key, what=what: do(what), check=check, settle_seconds=plan.get("settle", 30))
    print("completed")
except (onward.Error, KeyboardInterrupt) as error:
    print(type(error).__name__)
