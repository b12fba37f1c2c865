"""The official MCP client, usable from plain test functions."""

import os
import re
import signal
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx2
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from tests.support.processes import ONWARD, environment
from tests.support.waiting import PATIENCE_SECONDS


class McpClient(ExitStack):
    """Like a model, it passes on the last handle that it was given, wherever a tool asks for one."""

    def __init__(self):
        super().__init__()
        self._portal, self.handle = self.enter_context(start_blocking_portal()), None

    def over_http(self, url, key, **options):
        http = httpx2.AsyncClient(headers={"Authorization": f"Bearer {key}"}, timeout=PATIENCE_SECONDS, verify=False)
        return self._connect(streamable_http_client(url, http_client=self._enter(http)), **options)

    def over_stdio(self, *arguments, cwd, **settings):
        self._pid_file = Path(self.enter_context(tempfile.TemporaryDirectory()), "pid")
        command = ["-c", 'echo $$ > "$0"; exec "$@"', str(self._pid_file), *ONWARD, "mcp", *arguments]
        return self._connect(StdioServerParameters(command="sh", args=command, env=environment(**settings), cwd=cwd))

    def _enter(self, manager):
        return self.enter_context(self._portal.wrap_async_context_manager(manager))

    def _connect(self, transport, **options):
        self._client = self._enter(Client(transport, read_timeout_seconds=PATIENCE_SECONDS, **options))
        self.tools = {tool.name: tool for tool in self._portal.call(self._client.list_tools).tools}
        return self

    def result(self, tool, /, **arguments):
        if self.handle and tool in self.tools and "handle" in self.tools[tool].input_schema["properties"]:
            arguments.setdefault("handle", self.handle)
        return self._portal.call(self._client.call_tool, tool, arguments)

    def __call__(self, tool, /, **arguments):
        result = self.result(tool, **arguments)
        text = result.content[0].text
        assert not result.is_error, text
        if found := re.search(r"wk_\w+", text):
            self.handle = found[0]
        return text

    def refused(self, tool, /, **arguments):
        result = self.result(tool, **arguments)
        assert result.is_error, result.content[0].text
        return result.content[0].text

    def signal(self, number=signal.SIGKILL):
        with suppress(ProcessLookupError):
            os.kill(int(self._pid_file.read_text()), number)
