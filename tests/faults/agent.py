"""An agent that works until it is killed: it takes waiting jobs, and starts new ones while it is let.

Each job has a ledger file, which is the outside system. Lines are appended in one write each, so their order in the
file is the order in which things really happened.
"""

import json
import os
import random
import secrets
import sys
import time
from pathlib import Path

import onward

plan = json.loads(sys.argv[1])
folder = Path(plan["folder"])


def do(work):
    ledger, fence = folder / "ledger" / work.name, work.workflow.lease_generation

    def tell(what, name="-", value="-"):
        with ledger.open("a") as file:
            file.write(f"{what} {fence} {name} {value} {os.getpid()}\n")

    def perform(what, name):
        value = secrets.token_hex(4)
        time.sleep(random.uniform(0, 0.04))
        tell(what, name, value)
        time.sleep(random.uniform(0, 0.04))
        return value

    def look(name):
        lines = (line.split() for line in ledger.read_text().splitlines())
        return next((line[3] for line in lines if (line[0], line[2]) == ("paid", name)), None)

    tell("held")
    try:
        with work:
            for part in range(plan["parts"]):
                step, effect = f"step-{part}", f"effect-{part}"
                tell("acknowledged", step, work.step(step, lambda step=step: perform("ran", step)))
                pay, check = (lambda _, name=effect: perform("paid", name)), (lambda _, name=effect: look(name))
                tell("acknowledged", effect, work.effect(effect, pay, check=check, settle_seconds=plan["settle"]))
        tell("completed")
    except onward.LeaseLost:
        tell("evicted")


parent = os.getppid()
with onward.connect(**plan["connect"]) as client:
    terms = {"lease_seconds": plan["lease"]}
    while os.getppid() == parent:
        is_open = not (folder / "closed").exists()
        if work := client.take(wait=0 if is_open else 1, **terms):
            do(work)
        elif is_open:
            do(client.work(f"job-{secrets.token_hex(6)}", max_recoveries=50, wait=60, **terms))
