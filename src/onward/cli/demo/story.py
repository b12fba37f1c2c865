"""What the demo shows. Each line is told after an agent has reported it, or the server or the bank confirms it."""

import asyncio
import time

import click

from onward.cli.demo.agents import BILLING, REPORT, REPORTING, SENT
from onward.cli.demo.bank import INVOICES, Bank
from onward.cli.demo.stage import Agent, Stage

FATAL = 2  # Ada dies inside the charge of the customer at this place.


async def story(stage: Stage) -> None:
    ada, bob = await stage.start("ada", "start_billing"), await stage.start("bob", "stand_by")
    click.secho("Onward keeps an agent's work alive when the agent does not last.", bold=True)
    click.echo(f"All of this is real: a server at {stage.url}, a temporary database,")
    click.echo(f"and two agent processes, ada (pid {ada.process.pid}) and bob (pid {bob.process.pid}).")
    bank = Bank(stage.folder)
    work_id, taking = await _crash(stage, ada, bob)
    await _takeover(stage, bob, bank, work_id, taking)
    await _handoff(stage, await stage.start("ada", "send_report"), bob)
    click.echo("\nTry it on a program of your own:  " + click.style("onward run NAME -- COMMAND", bold=True))


async def _crash(stage: Stage, ada: Agent, bob: Agent) -> tuple[str, "asyncio.Task[float]"]:
    """Returns the work's id, and the seconds from the kill until Bob has the work."""

    async def taken() -> float:
        await bob.next("take")
        return time.monotonic() - killed_at

    await stage.heading("1. An agent dies at the worst moment")
    work_id = (await ada.next("start"))["id"]
    await stage.say("ada", f"starts {BILLING}")
    await bob.next("stand by")
    taking = asyncio.create_task(taken())
    await stage.say("bob", "stands by for billing work")
    customers = (await ada.next("list"))["customers"]
    await stage.say("ada", f"lists {len(customers)} customers", "a step: its result is recorded")
    for customer in customers[:FATAL]:
        await ada.next("charge")
        receipt = (await ada.next("effect"))["receipt"]
        await stage.say("ada", _charges(customer), f"an effect: {receipt} is recorded")
    await stage.say("ada", _charges((await ada.next("charge"))["customer"]), "the bank takes the money, and...")
    killed_at = time.monotonic()
    await ada.kill()
    await stage.alarm(f"kill -9 {ada.process.pid}: ada is dead before she can record it")
    return work_id, taking


async def _takeover(stage: Stage, bob: Agent, bank: Bank, work_id: str, taking: "asyncio.Task[float]") -> None:
    await stage.heading("2. Another finishes, and repeats nothing")
    await stage.say("bob", "takes over", f"{await taking:.1f} s after the kill")
    customers = (await bob.next("list"))["customers"]
    await stage.say("bob", "skips listing the customers", "ada's result is replayed")
    for customer in customers[:FATAL]:
        await stage.say("bob", f"skips charging {customer}", f"{(await bob.next('effect'))['receipt']} is replayed")
    (doubt,) = (await stage.call("get_recovery_package", workflow_id=work_id)).doubts
    await stage.say("onward", f"{doubt.name!r} is in doubt", "it began, and left no result")
    await bob.next("check")
    receipt = (await bob.next("effect"))["receipt"]
    await stage.say("bob", f"asks the bank about key {doubt.key[:8]}", f"it happened: {receipt} is recorded")
    for customer in customers[FATAL + 1 :]:
        await bob.next("charge")
        await stage.say("bob", _charges(customer), f"{(await bob.next('effect'))['receipt']} is recorded")
    await bob.next("complete")
    await stage.say("bob", f"completes {BILLING}")

    charged = [charge["customer"] for charge in bank.requests("charge")]
    status = (await stage.call("get_workflow", workflow_id=work_id)).status
    await stage.check(
        f"The bank charged {len(charged)} customers, none twice, and the work is complete.",
        charged == list(INVOICES) and status == "completed",
    )
    await stage.check("No step ran again.", len(bank.requests("customers")) == 1)


async def _handoff(stage: Stage, ada: Agent, bob: Agent) -> None:
    await stage.heading("3. A planned handoff is checked, not trusted")
    draft = await bob.next("draft")
    await stage.say("bob", f"drafts {REPORT}", repr(draft["text"]))
    await bob.next("hand off")
    await stage.say("bob", "hands the sending to ada", "with a fingerprint of the file")
    (stage.folder / REPORT).write_text(wrong := draft["text"] + "0")
    await stage.alarm(f"someone changes {REPORT} to {wrong!r}")
    (drifted,) = (await ada.next("find drift"))["names"]
    await stage.say("ada", "is back, and tries to accept", f"a new process, pid {ada.process.pid}")
    await stage.say("onward", f"refuses: {drifted} has drifted", "it is not what bob handed off")
    await ada.next("ask")
    await stage.say("ada", "asks bob why it changed")
    await stage.say("bob", "restores it, and answers", f"that is revision {(await bob.next('clarify'))['revision']}")
    revision = (await ada.next("accept"))["revision"]
    await stage.say("ada", f"accepts revision {revision}", "file, tools and rights check out")
    await ada.next("complete")
    await stage.say("ada", f"sends it, completing {REPORTING}")

    handoff = await stage.call("get_handoff", workflow_id=draft["id"])
    was_checked = {verdict.result for verdict in handoff.answer.verdicts} == {"checked"}
    await stage.check(
        f"What was sent is what bob wrote: {draft['text']!r}.", (stage.folder / SENT).read_text() == draft["text"]
    )
    await stage.check(
        "The handoff is closed: accepted by ada, with the outcome 'succeeded'.",
        was_checked and (handoff.answer.agent_id, handoff.outcome_status) == ("ada", "succeeded"),
    )


def _charges(customer: str) -> str:
    return f"charges {customer} ${INVOICES[customer]}"
