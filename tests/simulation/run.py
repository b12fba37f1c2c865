"""Runs one seed: faults for a number of operations, then calm until all work has ended, then the verdict."""

import asyncio
from contextlib import nullcontext, suppress
from typing import NamedTuple

from onward.care.verify import verify
from tests.simulation.actors import Jobs, Outside, Process, person_on_call, plain_agent, sdk_agent
from tests.simulation.checker import Broken, Checker, require
from tests.simulation.world import World

SDK_AGENTS, PLAIN_AGENTS = 16, 3
LONGEST_CALM_SECONDS = 1800


class Summary(NamedTuple):
    operations: int
    workflows: int
    faults: dict
    history: str  # a digest of every answer, in order


def simulate(database, seed, operations):
    try:
        return asyncio.run(_simulate(database, seed, operations))
    except Broken as broken:
        raise Broken(f"{broken}\nReplay: python -m tests.simulation --seed {seed} --each {operations}") from None


async def _simulate(database, seed, operations):
    world = World(database, seed, Checker())
    outside, jobs, everyone = Outside(world), Jobs(world, at_once=2 * SDK_AGENTS), []

    def start(number):
        process = Process(world, f"agent {number % 4}", is_admin=number == 0)
        everyone.append(process)
        if number < SDK_AGENTS:
            world.spawn(process, process.keep_leases())
            world.spawn(process, sdk_agent(process, outside, jobs))
        else:
            world.spawn(process, plain_agent(process))
        return process

    async with world.running():
        try:
            agents = [start(number) for number in range(SDK_AGENTS + PLAIN_AGENTS)]
            everyone.append(person := Process(world, "on call", is_admin=True))
            world.spawn(person, person_on_call(person, outside))
            while world.operations < operations:
                number = world.random.randrange(len(agents))
                if world.fault("crash", 0.05):
                    agents[number].crash()
                    agents[number] = start(number)
                elif world.fault("freeze", 0.01):
                    agents[number].freeze()
                elif number < SDK_AGENTS and world.fault("cut link", 0.02):
                    agents[number].cut_link()
                await world.tick()
            await _calm_down(world)
            workflows = await world.checker.check_the_end(world.service, outside)
        finally:
            _bury(everyone)
    problems = (await verify(world.settings, lambda *_: nullcontext(lambda _: None))).problems
    require(not problems, "the stored data is sound", problems[:3])
    return Summary(world.operations, workflows, world.faults, world.history.hexdigest())


async def _calm_down(world):
    world.faulty, began = False, world.now
    while world.now < began + LONGEST_CALM_SECONDS:
        for _ in range(100):
            await world.tick()
        stats = await world.service.call("get_stats")
        if world.now > began + 80 and stats.status_counts["completed"] == stats.total_workflows:
            return  # by now even a frozen process has woken, and had its say


def _bury(processes):
    """A killed process runs no cleanup. These coroutines try to, and are stopped at each attempt."""
    for process in processes:
        for fiber in process.fibers:
            while fiber.cr_frame:
                with suppress(RuntimeError):
                    fiber.close()
