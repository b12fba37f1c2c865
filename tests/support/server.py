import asyncio
from contextlib import AsyncExitStack, ExitStack
from types import SimpleNamespace

import uvicorn.server

from onward.server.runner import serving
from onward.settings import Settings
from tests.support.agents import Agent
from tests.support.waiting import BackgroundLoop

NEVER = 10**9

# uvicorn sleeps for a tenth of a second twice on its way out, which would be most of each test's time.
uvicorn.server.asyncio = SimpleNamespace(**vars(asyncio) | {"sleep": lambda seconds: asyncio.sleep(seconds / 20)})


class Server(ExitStack):
    """A real server on a free loopback port, in a thread of this process."""

    def __init__(self, clock=None, **settings):
        super().__init__()
        self.clock = clock
        # To a server, a jump of the clock looks like an outage, which would move every deadline.
        self.settings = Settings(**{"port": 0} | ({"outage_seconds": NEVER} if clock else {}) | settings)

    def __enter__(self):
        with ExitStack() as starting:
            self.loop = BackgroundLoop()
            starting.callback(self.loop.close)
            running = AsyncExitStack()
            server = self.run(running.enter_async_context(serving(self.settings, clock=self.clock)))
            starting.callback(lambda: self.run(running.aclose()))
            self.push(starting.pop_all())
        self.url, self.service = server.url, server.service
        return self

    def stop(self):
        self.close()

    def run(self, coroutine):
        """Await something on the server's own loop."""
        return self.loop.run(coroutine)

    def call(self, operation, **arguments):
        """Run an operation as the local administrator."""
        return self.run(self.service.call(operation, arguments))

    def agent(self, name, **rights):
        """A new agent, with a new key."""
        return self.client(self.call("create_api_key", agent_id=name, **rights).api_key, name)

    def client(self, key=None, name=None):
        """A caller with an existing key, or with none."""
        return self.enter_context(Agent(self.url, key, name))

    def sweep(self):
        return self.run(self.service.sweeper.sweep())

    def elapse(self, seconds):
        """Move the clock, and apply the deadlines that have come due."""
        self.clock.advance(seconds)
        self.sweep()
