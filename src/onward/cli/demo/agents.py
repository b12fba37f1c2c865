"""The demo's agents, each a process that uses the SDK as any program would."""

import json
import os
import sys
from functools import partial
from pathlib import Path
from typing import Any

import onward
from onward.cli.demo.bank import Bank

BILLING = "invoices-2027-01"


def report(did: str, **facts: Any) -> None:
    print(json.dumps({"did": did, **facts}), flush=True)
    await_cue()


def await_cue() -> None:
    if not sys.stdin.readline():
        os._exit(1)  # the demo is gone


def bill(work: onward.Work, bank: Bank) -> None:
    def charge(customer: str, key: str) -> str:
        receipt = bank.charge(customer, key)
        report("charge", customer=customer)  # The money has moved, and Onward does not know yet.
        return receipt

    def check(key: str) -> str | None:
        receipt = bank.find(key)
        report("check", receipt=receipt)
        return receipt

    customers = work.step("list customers", bank.customers)
    report("list", customers=customers)
    for customer in customers:
        report("effect", receipt=work.effect(f"charge {customer}", partial(charge, customer), check=check))


def start_billing(client: onward.Client, folder: Path) -> None:
    with client.work(BILLING, objective="Bill January", tags=["billing"]) as work:
        report("start", id=work.id)
        bill(work, Bank(folder))


def stand_by(client: onward.Client, folder: Path) -> None:
    report("stand by")
    if work := client.take(tags=["billing"], wait=60):
        with work:
            report("take")
            bill(work, Bank(folder))
        report("complete")


if __name__ == "__main__":
    with onward.connect(timeout=10) as connection:
        await_cue()
        globals()[sys.argv[1]](connection, Path(sys.argv[2]))
