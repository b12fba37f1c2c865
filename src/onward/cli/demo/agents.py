"""The demo's agents, each a process that uses the SDK as any program would."""

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

import onward
from onward.cli.demo.bank import INVOICES, Bank

BILLING, REPORTING = "invoices-2027-01", "report-2027-01"
REPORT, SENT = "report.txt", "sent.txt"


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
        draft_report(client, folder)


def draft_report(client: onward.Client, folder: Path) -> None:
    def draft() -> str:
        total = sum(INVOICES[charge["customer"]] for charge in Bank(folder).requests("charge"))
        (folder / REPORT).write_text(text := f"January: ${total}")
        return text

    with client.work(REPORTING, objective="Send January's total to the accountant") as work:
        report("draft", id=work.id, text=(text := work.step("draft the report", draft)))
        sent = work.hand_off(
            to="ada", next_action="Send the report", folder=folder, files=REPORT, commands="cp", permissions="write:."
        )
    report("hand off")
    sent.wait(60)
    (folder / REPORT).write_text(text)
    report("clarify", revision=sent.clarify("I have restored the draft").revision)


def send_report(client: onward.Client, folder: Path) -> None:
    (offer,) = client.inbox(wait=60)
    try:
        offer.take(folder=folder)
    except onward.Unconfirmed:
        findings = [finding for verdict in offer.check(folder) for finding in verdict.findings]
        report("find drift", names=[finding.name for finding in findings if finding.has_drifted])
        offer.ask("Why has the report changed?", folder=folder)
        report("ask")
    (offer,) = client.inbox(wait=60)
    with offer.take(folder=folder) as work:
        report("accept", revision=offer.revision)
        work.effect("send the report", lambda _: subprocess.check_call(["cp", REPORT, SENT], cwd=folder))
        work.complete("Sent", checks={"the report was sent": "passed" if (folder / SENT).exists() else "failed"})
    report("complete")


if __name__ == "__main__":
    with onward.connect(timeout=10) as connection:
        await_cue()
        globals()[sys.argv[1]](connection, Path(sys.argv[2]))
