"""Those who live in the world: agents on the real SDK's logic, agents with plain requests, and a person on call."""

import itertools
from collections import Counter
from contextlib import suppress
from datetime import timedelta

import onward
from onward.client.waiting import Awaiting
from tests.simulation.world import Message, Suspend

LEASE_SECONDS = 30
LONGEST_FLIGHT_SECONDS = 15  # of a request to the outside system; the settle time must cover it
KINDS = ("step", "step", "checked", "idempotent", "bare")


class Declined(Exception):
    pass


class Process(Awaiting):
    """To the SDK this is both its channel and its way of waiting, so all of its timing is the world's."""

    timeout = None

    def __init__(self, world, agent_id, *, is_admin=False):
        self.world, self.agent_id, self.is_admin = world, agent_id, is_admin
        self.name = f"{agent_id}-{world.random.getrandbits(48):x}"
        self.epoch, self.leases, self._keys = 0, set(), itertools.count()
        self.link = f"{self.name}-0"
        self.is_dead, self.frozen_until, self.fibers = False, 0, []
        self.troubled_at = -1000  # when something last happened that may rightly cost it a lease
        self.client = onward.AsyncClient(self, self)

    def new_key(self):
        return f"{self.name}-{next(self._keys)}"

    def soon(self, callback):
        """`keep_leases` stands in for the SDK's timers."""

    def abandon(self, request):
        """Only a dead process gives up on a request, and the network may still deliver it."""

    async def answer(self, channel, request):
        await Suspend(lambda resume: self.world.send(Message(self, request, resume)))

    async def sleep(self, seconds):
        await self.world.sleep(seconds)

    async def off_loop(self, function):
        return function()

    async def keep_leases(self):
        for beat in itertools.count():
            await self.sleep(0.5)
            self.leases = {lease for lease in self.leases if not lease.ended or lease.effects_running}
            for lease in sorted(self.leases, key=lambda lease: lease.token):
                if not lease.is_certain or beat % 20 == 0:
                    with suppress(onward.Error):
                        await lease._renew(self)

    def crash(self):
        self.is_dead = True
        if self.world.random.random() < 0.7:  # otherwise its machine went too, and nothing closes the link
            self.world.close_link(self.link)

    def freeze(self):
        self.troubled_at = self.frozen_until = self.world.now + self.world.random.choice((2, 20, 29, 70))

    def cut_link(self):
        """The server hears of it at once, and the process a while later."""
        delay = self.world.random.choice((0.1, 3, 9))
        self.troubled_at = self.world.now + delay
        self.world.close_link(self.link)

        def notice():
            self.epoch += 1
            self.link = f"{self.name}-{self.epoch}"

        self.world.later(delay, notice)


class Outside:
    """The system that effects act on. A request that has left arrives, whatever becomes of its sender."""

    def __init__(self, world):
        self.world, self.done = world, Counter()

    async def act(self, key, *, once):
        world = self.world
        if world.fault("declined", 0.02):
            raise Declined

        def land():
            self.done[key] = 1 if once else self.done[key] + 1

        flight = world.random.uniform(0, LONGEST_FLIGHT_SECONDS) if world.fault("slow effect", 0.05) else 0.1
        if not world.fault("effect lost", 0.01):
            world.later(flight, land)
            if not world.fault("effect timed out", 0.02):
                await world.sleep(flight + 0.01)
                return key
        raise TimeoutError

    def find(self, key):
        return key if self.done[key] else None


def plan_of(name):
    return [f"{KINDS[number % len(KINDS)]} {number}" for number in range(6 + hash_of(name) % 10)]


def hash_of(name):
    return sum(name.encode())


async def sdk_agent(process, outside, jobs):
    world, client = process.world, process.client
    while True:
        await process.sleep(world.random.uniform(0, 1 if world.faulty else 10))
        name, takes_over = jobs.pick(), world.fault("takeover", 0.03)
        if takes_over and name:
            world.checker.contested.add(name)
        work = None
        with suppress(onward.Error):
            work = await _answer_an_offer(world, client) if world.random.random() < 0.2 else None
            work = work or await client.take(lease_seconds=LEASE_SECONDS, tags=["job"])
            if work is None and name and jobs.is_new(name):
                await client.submit(name, tags=["job"])
            elif work is None and name:
                work = await client.work(name, lease_seconds=LEASE_SECONDS, tags=["job"], take_over=takes_over)
        if work:
            await _hold(process, work, outside, jobs)


async def _answer_an_offer(world, client):
    for offer in (await client.inbox())[:1]:
        if offer.question:
            await offer.clarify("As the plan says")
        elif world.fault("offer declined", 0.2):
            await offer.decline("Too busy")
        elif world.fault("offer questioned", 0.2):
            await offer.ask("In what order?")
        elif world.fault("offer accepted and left", 0.1):
            await offer.accept(attest=True)
        else:
            return await offer.take(attest=True, lease_seconds=LEASE_SECONDS)
    return None


async def _hold(process, work, outside, jobs):
    world, began = process.world, process.world.now
    try:
        async with work:
            for item in world.random.sample(plan := plan_of(work.name), len(plan)):
                await _do(process, work, item, outside)
                if not work.finished and await _leaves_on_purpose(world, work):
                    return
        jobs.finish(work.name)
    except onward.LeaseLost:
        world.checker.see_lease_lost(process, work, began)
    except (onward.InDoubt, Declined, TimeoutError):
        return


async def _leaves_on_purpose(world, work):
    if world.fault("pause", 0.01):
        await work.pause(world.random.choice((None, timedelta(seconds=5))))
    elif world.fault("handoff", 0.02):
        receiver = world.random.choice((None, "agent 1", "agent 2", "nobody"))
        await work.hand_off(to=receiver, next_action="Carry on", expires_seconds=20)
    return not work.is_held


async def _do(process, work, item, outside):
    checker, kind = process.world.checker, item.split()[0]
    if kind == "step":

        def compute():
            checker.see_step_run(work, item)
            return {"generation": work.workflow.lease_generation}

        result = await work.step(item, compute)
    else:

        def act(key):
            checker.see_step_run(work, item)
            return outside.act(key, once=kind == "idempotent")

        check = outside.find if kind == "checked" else None
        result = await work.effect(item, act, check=check, idempotent=kind == "idempotent", not_done=Declined)
    checker.see_acknowledged(work, item, result)


async def plain_agent(process):
    """Speaks the recovery protocol with checkpoints and claims, and keeps no link."""
    world, call, process.link = process.world, process.client.call, None
    while True:
        await process.sleep(world.random.uniform(0, 4 if world.faulty else 10))
        with suppress(onward.Error):  # it lost a race or its lease; the checker sees every answer
            await _plain_turn(process, call)


async def _plain_turn(process, call):
    world, token = process.world, None
    if waiting := (await call("list_recoverable", tag="plain", limit=1))["items"]:
        on = {"workflow_id": waiting[0]["workflow"]["id"]}
        token = (await call("create_claim", **on, lease_seconds=LEASE_SECONDS, acknowledge_blocking_issues=True))[
            "lease_token"
        ]
        version = (await call("resume_workflow", **on, lease_token=token))["current_checkpoint_version"]
    elif world.faulty:
        title = process.new_key()
        created = await call(
            "create_workflow", title=title, objective="Count", tags=["plain"], heartbeat_timeout_seconds=20
        )
        on, version = {"workflow_id": created["id"]}, 0
    else:
        return
    for remaining in (["two", "one"], ["one"], []):
        progress = {
            "objective": "Count",
            "completed_steps": ["some"],
            "remaining_steps": remaining,
            "next_action": "Count",
        }
        checkpoint = await call("create_checkpoint", **on, **progress, parent_version=version, lease_token=token)
        world.checker.checkpoints[on["workflow_id"], checkpoint["version"]] = checkpoint["id"]
        version += 1
    await call("complete_workflow", **on, final_checkpoint_version=version, lease_token=token)


async def person_on_call(process, outside):
    """Does only what the list of work needing attention says, after looking at the outside system."""
    call = process.client.call
    while True:
        await process.sleep(5)
        for workflow in (await call("list_workflows", needs_attention=True, limit=100))["items"]:
            on, reason = {"workflow_id": workflow["id"]}, workflow["attention"]["reason"]
            with suppress(onward.Error):
                if reason == "reserved" and process.world.random.random() < 0.8:
                    continue  # offers expire by themselves
                if reason != "in_doubt":
                    await call("reopen_workflow" if reason == "dead_letter" else "wake_work", **on)
                    continue
                for doubt in (await call("get_recovery_package", **on))["doubts"]:
                    if found := outside.find(doubt["key"]):
                        await call("resolve_effect", **on, name=doubt["name"], outcome="done", result=found)
                    elif not doubt["settles_in_seconds"]:
                        await call(
                            "resolve_effect",
                            **on,
                            name=doubt["name"],
                            outcome="not_done",
                            started_at=doubt["started_at"],
                        )


class Jobs:
    """A few names are open at a time, so that agents meet."""

    def __init__(self, world, at_once):
        self.world, self._at_once, self._numbers = world, at_once, itertools.count()
        self.open, self._begun = [], set()

    def pick(self):
        while self.world.faulty and len(self.open) < self._at_once:
            self.open.append(f"job {next(self._numbers)}")
        return self.world.random.choice(self.open) if self.open else None

    def is_new(self, name):
        is_new = name not in self._begun and hash_of(name) % 2
        self._begun.add(name)
        return is_new

    def finish(self, name):
        if name in self.open:
            self.open.remove(name)
