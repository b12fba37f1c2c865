import asyncio
from contextlib import suppress
from urllib.parse import urlsplit

from tests.support.waiting import BackgroundLoop


class Proxy:
    """A TCP link to a loopback URL that a test can break. Connect to `url` in place of the original."""

    def __init__(self, url):
        self._target = urlsplit(url)
        self._transports = set()
        self._is_cut = False
        self._last_direction = None
        self.round_trips = 0
        self.lose_reply_number = None  # set it above `round_trips` to drop that reply, and its connection with it
        self._flowing = {"requests": asyncio.Event(), "replies": asyncio.Event()}

    def __enter__(self):
        self._loop = BackgroundLoop()
        self._listener = self._loop.run(asyncio.start_server(self._relay, "127.0.0.1", 0))
        login, at, _ = self._target.netloc.rpartition("@")
        self.port = self._listener.sockets[0].getsockname()[1]
        self.url = self._target._replace(netloc=f"{login}{at}127.0.0.1:{self.port}").geturl()
        self.restore()
        return self

    def __exit__(self, *_):
        self.cut()
        self._on_loop(self._listener.close)
        self._loop.close()

    def cut(self):
        """Drop every connection, and each new one, as when the other side has died."""
        self._on_loop(self._become, is_cut=True, flowing=())

    def black_hole(self):
        """Deliver nothing and close nothing, as when a cable is pulled."""
        self._on_loop(self._become, is_cut=False, flowing=())

    def hold_replies(self):
        """Deliver requests but not their replies. Follow with `cut` to lose those replies."""
        self._on_loop(self._become, is_cut=False, flowing=("requests",))

    def restore(self):
        """Deliver again, beginning with what was held on connections that are still open."""
        self._on_loop(self._become, is_cut=False, flowing=("requests", "replies"))

    def _on_loop(self, function, **arguments):
        async def call():
            function(**arguments)

        self._loop.run(call())

    def _become(self, is_cut, flowing):
        self._is_cut = is_cut
        for direction, gate in self._flowing.items():
            gate.set() if direction in flowing else gate.clear()
        while is_cut and self._transports:
            self._transports.pop().abort()

    async def _relay(self, from_client, to_client):
        with suppress(OSError, asyncio.CancelledError):
            from_server, to_server = await asyncio.open_connection(self._target.hostname, self._target.port)
            self._transports |= {to_client.transport, to_server.transport}
            if not self._is_cut:
                await asyncio.gather(
                    self._pump(from_client, to_server, "requests"),
                    self._pump(from_server, to_client, "replies"),
                )
            to_server.close()
        to_client.close()

    async def _pump(self, reader, writer, direction):
        gate = self._flowing[direction]
        with suppress(OSError):
            while data := await reader.read(65536):
                await gate.wait()
                if writer.is_closing():
                    break
                self.round_trips += (self._last_direction, direction) == ("requests", "replies")
                self._last_direction = direction
                if self.round_trips == self.lose_reply_number:
                    self.lose_reply_number = None
                    break
                writer.write(data)
                await writer.drain()
        await gate.wait()
        writer.close()
