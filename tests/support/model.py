"""A stand-in for the OpenAI-compatible endpoint that drafts handoffs."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class RawReply(NamedTuple):
    body: bytes
    status: int = 200
    headers: dict = {}


def draft(**fields):
    return {
        "state": [{"text": "The tests pass", "evidence": [1]}],
        "disposition": "continuable",
        "next_action": {"text": "Port refunds", "evidence": [1]},
        "omissions": ["No load test was run"],
    } | fields


class ScriptedModel(ThreadingHTTPServer):
    """An OpenAI-compatible endpoint on loopback.

    Each of `script` answers one request: a draft, any text, a status, a RawReply, or a function that returns one.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.script, self.requests = [], []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A caller that has timed out is gone."""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request | {"path": self.path, "key": self.headers["Authorization"]})
        answer = self.server.script.pop(0) if self.server.script else draft()
        answer = answer() if callable(answer) else answer
        if not isinstance(answer, RawReply):
            content = answer if isinstance(answer, str) else json.dumps(answer)
            body = json.dumps({"choices": [{"message": {"role": "assistant", "content": content}}]}).encode()
            answer = RawReply(body, answer if isinstance(answer, int) else 200)
        self.send_response(answer.status)
        for name, value in {"Content-Length": len(answer.body), **answer.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer.body)

    def log_message(self, *_):
        pass
