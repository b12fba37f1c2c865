"""The default tools. Each is a struct: its docstring and fields are what a model reads, and `run` is what it does."""

from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta, Struct

from onward import fingerprint
from onward.client.handoffs import observe_artifacts
from onward.coding.briefing import (
    brief_of,
    entry,
    fetch_save,
    is_handed_off,
    is_paused,
    unfinished,
    untrusted,
    wake_and_open,
)
from onward.coding.checkout import TAG_PREFIX
from onward.coding.restoring import restore
from onward.errors import Error
from onward.mcp.arguments import mistake
from onward.mcp.holders import Held, Holder
from onward.wire.live_state import Aspect
from onward.wire.offers import OFFER_SECONDS, HandoffView, Inbox
from onward.wire.views import WorkflowView
from onward.wire.work import HeldWork, Intent, StepView

BRIEF_CHARACTERS, MOST_LISTED = 9000, 15
RECONNECT_SECONDS = 1.5  # a server gives a holder whose link broke a second to come back


def text(description: str, longest: int) -> Meta:
    return Meta(description=description, max_length=longest)


Name = Annotated[str, text("The work's name or id", 200)]
Lines = list[Annotated[str, Meta(max_length=2000)]]
Steps = list[Annotated[str, Meta(max_length=500)]]
NextAction = Annotated[str, text("What a successor should do first", 4000)]
EffectName = Annotated[str, text("Names this one action, the same on every attempt, e.g. 'email Ada the report'", 500)]


class Tool(Struct, kw_only=True):
    hints: ClassVar[dict[str, bool]] = {"destructive_hint": False}

    async def run(self, holder: Holder) -> str:
        raise NotImplementedError


class HoldersTool(Tool, kw_only=True):
    """It acts on held work. Each transport lists `reference` under its own name: a handle, or the work's name."""

    reference: str = ""

    async def run(self, holder: Holder) -> str:
        return await self.act(holder, await holder.held(self.reference))

    async def act(self, holder: Holder, held: Held) -> str:
        raise NotImplementedError


async def write(holder: Holder, held: Held, operation: str, returns: Any = Any, /, **arguments: Any) -> Any:
    return await holder.call(operation, returns, **held._asdict(), **arguments)


async def looked_up(holder: Holder, name: str) -> WorkflowView:
    workflow: WorkflowView = await holder.call("find_work", WorkflowView, name=name)
    return workflow


async def opened(holder: Holder, work: HeldWork, greeting: str) -> str:
    advice = await holder.keep(work)
    return f"{greeting} {advice}".strip() + "\n\n" + await brief(holder, work.workflow.id)


async def brief(holder: Holder, workflow_id: str) -> str:
    return await brief_of(holder, workflow_id, BRIEF_CHARACTERS, saved_as=holder.save_name)


class FindWork(Tool, kw_only=True):
    """List unfinished work: yours, what was handed to you, and what waits. Call this first if you may have lost your
    place. With `name`, read that work's brief without taking it."""

    hints: ClassVar[dict[str, bool]] = {"read_only_hint": True}

    name: Name = ""
    search: Annotated[str, text("Words in the name or objective", 200)] = ""

    async def run(self, holder: Holder) -> str:
        if self.name:
            return await brief(holder, (await looked_up(holder, self.name)).id)
        me, search = (await holder.call("who_am_i"))["agent_id"], self.search or None
        tags, own = holder.description().get("tags"), await unfinished(holder, agent_id=me, search=search)
        own.sort(key=lambda workflow: workflow.current_agent_id != me)
        inbox: Inbox = await holder.call("get_inbox", Inbox, limit=MOST_LISTED)
        groups = {
            "In this repository": await unfinished(holder, tag=tags[0], search=search) if tags else [],
            f"Held or started by you, {me}": own,
            "Waiting": await unfinished(holder, ["recoverable"], search=search),
        }
        found, listed = "", set[str]()
        for heading, handoffs in (
            ("Handed off to you", inbox.offers),
            ("Questions about your handoffs", inbox.questions),
        ):
            listed.update(handoff.offer.workflow_id for handoff in handoffs if handoff.offer)
            found += f"{heading}:\n{untrusted(map(_handoff_entry, handoffs))}" if handoffs else ""
        for heading, workflows in groups.items():
            if new := [workflow for workflow in workflows if workflow.id not in listed]:
                listed.update(workflow.id for workflow in new)
                more = "There is more; narrow it with `search`.\n" if new[MOST_LISTED:] else ""
                found += f"{heading}:\n{untrusted(map(entry, new[:MOST_LISTED]))}{more}"
        if not found:
            return "No unfinished work. To start some, call open_work with a name and an objective."
        return found + (
            "To continue one, call open_work with its name, or acknowledge if it is handed off. If it is held under "
            "your name and that was you before you lost your place, add take_over: true."
        )


def _handoff_entry(handoff: HandoffView) -> str:
    assert handoff.offer is not None
    said = f"{handoff.answer.agent_id} says: {handoff.answer.message}" if handoff.answer else handoff.content.objective
    return f"{handoff.offer.name} (revision {handoff.revision}, from {handoff.sender}): {said}"


class OpenWork(Tool, kw_only=True):
    """Start work, or continue it, and get its brief: what is done, decided, in doubt and next. Do this before any task
    of several steps. You then hold the work, and nobody else can write to it."""

    name: Annotated[str, text("Short and unique, e.g. 'fix-login-timeout'. An existing name continues", 200)] = ""
    objective: Annotated[str, text("For new work: what to achieve, for a reader with no other context", 10_000)] = ""
    take_over: Annotated[bool, Meta(description="Shut out the current holder. Only if that was you, or is gone")] = (
        False
    )

    async def run(self, holder: Holder) -> str:
        workflow = await self._existing(holder)
        means_existing = workflow or not (self.name or self.objective)
        if means_existing and (workflow_id := await holder.holds(workflow.id if workflow else None)):
            return "You hold this work already.\n\n" + await brief(holder, workflow_id)
        if not self.name:
            raise Error("Nothing was opened: give a `name`. " + await FindWork().run(holder), "BAD_ARGUMENTS")
        if workflow is None:
            if not self.objective:
                message = f"No work is named {self.name!r}. To start it, add an `objective`. To look, call find_work."
                raise Error(message, "BAD_ARGUMENTS")
            new = {"name": self.name, "objective": self.objective} | holder.description()
            work = await holder.call("open_work", HeldWork, **new, **holder.terms())
            return f"Started. {await holder.keep(work)}".strip() + " Call record_progress after each step."
        if is_handed_off(workflow):
            await self._require_accepted(holder, workflow)
        wait = 0 if self.take_over or workflow.hold else RECONNECT_SECONDS
        work = await wake_and_open(holder, workflow, take_over=self.take_over, wait_seconds=wait, **holder.terms())
        if work.lease_token is None:
            return "This work is complete. New work needs a new name.\n\n" + await brief(holder, workflow.id)
        return await opened(holder, work, f"You hold this work{', which was paused' * is_paused(workflow)}.")

    async def _require_accepted(self, holder: Holder, workflow: WorkflowView) -> None:
        """Opening would let a named receiver skip the checks. A sender may take its own offer back."""
        handoff: HandoffView = await holder.call("get_handoff", HandoffView, workflow_id=workflow.id)
        me = (await holder.call("who_am_i"))["agent_id"]
        if self.take_over and me == handoff.sender:
            await holder.call("wake_work", workflow_id=workflow.id)
        elif me != handoff.accepted_by:
            raise Error(
                f"Not opened: it is handed off. Its receiver calls acknowledge with revision {handoff.revision}; "
                "its sender may take it back with take_over.\n\n" + await brief(holder, workflow.id),
                "BAD_ARGUMENTS",
            )

    async def _existing(self, holder: Holder) -> WorkflowView | None:
        try:
            workflow = await looked_up(holder, self.name) if self.name else None
        except Error as error:
            if error.code != "WORKFLOW_NOT_FOUND":
                raise
            return None
        if workflow is None or not self.objective:
            return workflow
        if self.name not in (workflow.name, workflow.id):
            return None  # a new name that happens to be the start of an id
        theirs, ours = {tag for tag in workflow.tags if tag.startswith(TAG_PREFIX)}, holder.description().get("tags")
        if theirs and ours and theirs.isdisjoint(ours):
            message = "Nothing was opened: work in another repository has this name. Choose another name, or leave "
            raise Error(message + "out `objective` to continue that work.", "BAD_ARGUMENTS")
        return workflow


class RecordProgress(HoldersTool, kw_only=True):
    """Save what a successor with no memory would need. Call it after each step and decision. It only adds: send what
    is new."""

    done: Annotated[Steps, Meta(description="Steps just finished", max_length=40)] = []
    decisions: Annotated[Lines, Meta(description="Each with its reason", max_length=40)] = []
    dead_ends: Annotated[Lines, Meta(description="What was tried and failed, and why", max_length=40)] = []
    plan: Annotated[Steps, Meta(description="All the steps that remain; the latest plan counts", max_length=200)] = []
    next_action: NextAction = ""
    note: Annotated[str, text("Anything else worth knowing", 4000)] = ""

    async def act(self, holder: Holder, held: Held) -> str:
        said = {
            "decision": self.decisions,
            "dead_end": self.dead_ends,
            "next_action": [self.next_action],
            "remark": [self.note],
        }
        notes: list[dict[str, Any]] = [
            {"kind": kind, "text": line} for kind, lines in said.items() for line in lines if line.strip()
        ]
        notes += [{"kind": "plan", "steps": [step for step in self.plan if step.strip()]}] if self.plan else []
        if notes:
            await write(holder, held, "add_notes", notes=notes)
        steps, in_doubt = [step for step in self.done if step.strip()], []
        for step in steps:
            try:
                await write(holder, held, "record_step", name=step)
            except Error as error:
                if error.code not in ("STEP_ALREADY_RECORDED", "EFFECT_IN_DOUBT"):
                    raise
                in_doubt += [step] * (error.code == "EFFECT_IN_DOUBT")
        await holder.save()
        if in_doubt:
            message = f"All was saved but {in_doubt}: an effect has that name. Call finish_effect with its outcome."
            raise Error(message, "BAD_ARGUMENTS")
        return "Saved." if notes or steps else "You still hold the work. This call had nothing to record."


class BeginEffect(HoldersTool, kw_only=True):
    """Call this before an action that must not happen twice, such as sending, paying, deploying or publishing. Act
    only if the reply says to go ahead, then call finish_effect."""

    name: EffectName

    async def act(self, holder: Holder, held: Held) -> str:
        intent: Intent = await write(holder, held, "begin_effect", Intent, name=self.name)
        if intent.state == "granted":
            return f"Go ahead, once. If it takes an idempotency key, use {intent.key}. Then call finish_effect."
        if intent.state == "in_doubt":
            return (
                f"Do not do it: an earlier attempt, with key {intent.key}, may have happened. Look at the outside "
                "system, then call finish_effect with what you found. If you cannot tell, ask the user."
            )
        step = await holder.call("get_step", StepView, workflow_id=held.workflow_id, name=self.name)
        return "Do not do it: it is done already. Its result:\n" + untrusted(
            [bytes(step.result)[:8000].decode(errors="replace")], 2000
        )


class FinishEffect(HoldersTool, kw_only=True):
    """Record how an effect ended, or what you found out about one in doubt. Say not_done only if you are sure."""

    name: EffectName
    outcome: Literal["done", "not_done", "unknown"]
    result: Annotated[str, text("The evidence, such as an id or an error", 2000)] = ""

    async def act(self, holder: Holder, held: Held) -> str:
        evidence = {"result" if self.outcome == "done" else "error": self.result or None}
        await write(holder, held, "finish_effect", name=self.name, outcome=self.outcome, **evidence)
        return {
            "done": "Recorded as done.",
            "not_done": "Recorded as not done. To try again, call begin_effect first.",
            "unknown": "Recorded as in doubt. The work cannot complete until someone finds out.",
        }[self.outcome]


class PauseWork(HoldersTool, kw_only=True):
    """Set unfinished work aside, for example to wait for a person or a quota. open_work continues it."""

    reason: Annotated[str, Meta(max_length=500)] = ""
    next_action: NextAction = ""
    minutes: Annotated[float, Meta(description="After this, any waiting agent may take it", ge=0, le=5_000_000)] = 0

    async def act(self, holder: Holder, held: Held) -> str:
        await RecordProgress(next_action=self.next_action).act(holder, held)
        await write(holder, held, "pause_work", note=self.reason or None, seconds=self.minutes * 60 or None)
        holder.drop(held)
        return "Paused. You no longer hold the work."


class HandOff(HoldersTool, kw_only=True):
    """Pass the work to another agent, with its record as evidence. Record your progress first. You stop holding it."""

    to: Annotated[str, text("The receiver's agent name; by default whoever accepts first", 128)] = ""
    next_action: NextAction
    omissions: Annotated[Lines, Meta(description="What you did not do or did not check", max_length=16)] = []

    async def act(self, holder: Holder, held: Held) -> str:
        omissions = [line for line in self.omissions if line.strip()]
        said = {"to": self.to or None, "next_action": self.next_action, "omissions": omissions}
        probes = await holder.live_state()
        handoff: HandoffView = await write(holder, held, "hand_off_work", HandoffView, fingerprint=probes, **said)
        holder.drop(held)
        return (
            f"Handed off as revision {handoff.revision}, and reserved for {OFFER_SECONDS // 60} minutes. Do no more on "
            "it. find_work with its name shows the answer."
        )


class Acknowledge(Tool, kw_only=True):
    """Answer a handoff, after reading it with find_work. `accept` makes you the holder, `decline` returns the work to
    the queue, `ask` sends the sender a question, and `answer` is the sender's reply to one."""

    name: Name
    revision: Annotated[int, Meta(description="From the Handoff section of the brief, if it has one", ge=0)] = 0
    decision: Literal["accept", "decline", "ask", "answer"]
    message: Annotated[str, text("The reason, question or reply; optional for accept", 4000)] = ""
    attest: Annotated[
        list[Aspect],
        Meta(
            description="To accept, vouch for each that is true: capability (you can do it), authorization (you may), "
            "live_state (things are as it says; leave this out in a git checkout, which is compared for you)"
        ),
    ] = []

    async def run(self, holder: Holder) -> str:
        workflow = await looked_up(holder, self.name)
        if not self.revision:
            if is_handed_off(workflow) or self.decision != "accept":
                raise mistake("give the `revision` that you answer. The brief has it, if the work is handed off.")
            return await self._accept_with_no_offer(holder, workflow)
        offer: dict[str, Any] = {"workflow_id": workflow.id, "revision": self.revision}
        if self.decision != "accept" and not self.message.strip():
            raise mistake(f"`{self.decision}` needs a `message`.")
        if self.decision == "answer":
            handoff = await holder.call("clarify_handoff", HandoffView, **offer, answer=self.message)
            return f"Answered. The handoff is now revision {handoff.revision}."
        expected = (await holder.call("get_handoff", HandoffView, **offer)).fingerprint
        observed = []
        if holder.root:
            observed = fingerprint.observe(holder.root, expected)
            observed += await observe_artifacts(holder.call, workflow.id, expected)
        offer |= {"message": self.message.strip() or None, "observed": observed, "attested": set(self.attest)}
        if self.decision == "accept":
            work = await holder.call("take_handoff", HeldWork, **offer, **holder.terms())
            return await opened(holder, work, "Accepted. You hold this work.")
        if self.decision == "decline":
            await holder.call("answer_handoff", **offer, status="declined")
            return "Declined. The work is back in the queue."
        await holder.call("answer_handoff", **offer, status="needs_clarification")
        return "Asked. The answer will come as a new revision: look with find_work and this name."

    async def _accept_with_no_offer(self, holder: Holder, workflow: WorkflowView) -> str:
        """An agent that was killed or reached a limit made no offer, so there is no receipt to give: only a note."""
        if workflow.status == "completed" or await holder.holds(workflow.id):
            return await OpenWork(name=workflow.id).run(holder)
        work: HeldWork = await wake_and_open(holder, workflow, wait_seconds=RECONNECT_SECONDS, **holder.terms())
        note = {"kind": "remark", "text": f"{work.workflow.current_agent_id} accepted this work. {self.message}"[:4000]}
        await write(holder, Held(workflow.id, work.lease_token or ""), "add_notes", notes=[note])
        return await opened(holder, work, "Accepted, with no handoff to check against. You hold this work.")


class RestoreChanges(HoldersTool, kw_only=True):
    """Bring the unpushed commits and uncommitted changes that an earlier agent saved into this checkout. It never
    overwrites local changes."""

    hints: ClassVar[dict[str, bool]] = {"destructive_hint": False, "idempotent_hint": True}

    save: Annotated[str, text("An earlier save's name; by default the latest", 255)] = ""

    async def run(self, holder: Holder) -> str:
        assert holder.root is not None
        workflow_id = (
            (await looked_up(holder, self.reference)).id if self.reference else (await holder.held("")).workflow_id
        )
        content, others = await fetch_save(holder, workflow_id, self.save or None)
        said = restore(holder.root, content) + others
        holder.restored()
        return untrusted([said], 4000)


class FinishWork(HoldersTool, kw_only=True):
    """End the work. `completed` is final, so use it only when the objective is met. `failed` frees the work for
    another attempt."""

    summary: Annotated[str, text("What was achieved and how it was checked, or why it failed", 2000)]
    outcome: Literal["completed", "failed"] = "completed"

    async def act(self, holder: Holder, held: Held) -> str:
        await holder.save()
        if self.outcome == "completed":
            await write(holder, held, "complete_work", summary=self.summary)
        else:
            await write(holder, held, "fail_workflow", reason=self.summary.strip() or "No reason was given")
        holder.drop(held)
        return f"Recorded as {self.outcome}. You no longer hold the work."
