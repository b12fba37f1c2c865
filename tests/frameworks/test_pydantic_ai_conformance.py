"""Pydantic AI's own suite for durable engines."""

import itertools

import pytest
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun

from onward.pydantic_ai import OnwardDurability


class Engine:
    name = "Onward"
    durability = OnwardDurability

    def __init__(self, client):
        self.client, self.asked, self.numbers = client, {}, itertools.count()

    async def run(self, agent, prompt):
        name = f"run {next(self.numbers)}"
        self.asked[name] = (agent, prompt)
        return await self.hold(name)

    async def recover(self, run, *, after=None):
        if after is None:
            return await self.hold(run.id)
        # Steps cannot be deleted, so the first of them are copied into new work.
        name = f"run {next(self.numbers)}"
        self.asked[name] = self.asked[run.id]
        original = await self.client.call("find_work", name=run.id)
        async with self.client.work(name) as work:
            for unit in run.units[:after]:
                step = await self.client.call("get_step", workflow_id=original["id"], name=unit)
                await work.step(unit, lambda step=step: step["result"])
            await work.release()
        return await self.hold(name)

    async def hold(self, name):
        agent, prompt = self.asked[name]
        async with self.client.work(name) as work:
            try:
                output = (await agent.run(prompt)).output
            except Exception as error:
                output = error
            await work.release()
        steps = (await self.client.call("list_steps", workflow_id=work.id, limit=1000))["items"]
        done, failed = ([step["name"] for step in steps if step["state"] == state] for state in ("done", "in_doubt"))
        return EngineRun(name, output, units=done, failed=failed)


@pytest.mark.only_on("sqlite")  # it uses nothing but steps, which have tests of their own on both databases
class TestOnward(DurableEngineSuite):
    @pytest.fixture
    def anyio_backend(self):
        return "asyncio"

    @pytest.fixture
    def engine(self, client):
        return Engine(client.aio)
