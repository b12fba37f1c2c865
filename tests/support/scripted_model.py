"""A stand-in for a model's API on loopback. It speaks enough of Anthropic's and OpenAI's to drive their CLIs."""

import json
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

RATE_LIMIT, SILENCE = object(), object()
USAGE = {"input_tokens": 10, "output_tokens": 10, "total_tokens": 20}


class Use(NamedTuple):
    tool: str
    arguments: dict
    namespace: str | None = None


class ScriptedModel(ExitStack):
    """Each turn of the script is a text, a `Use`, RATE_LIMIT or SILENCE. The last one repeats."""

    def __init__(self, *script):
        super().__init__()
        self.script, self.requests = script, []
        self.fell_silent, closing = threading.Event(), threading.Event()
        model = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                request = json.loads(self.rfile.read(int(self.headers["content-length"])))
                turn = model.next_turn(request)
                if turn is SILENCE:
                    model.fell_silent.set()
                    closing.wait()
                elif turn is RATE_LIMIT:
                    kind = "rate_limit_error" if "/messages" in self.path else "usage_limit_reached"
                    error = {"type": "error", "error": {"type": kind, "message": "The usage limit was reached"}}
                    self.answer(429, "application/json", json.dumps(error))
                else:
                    events = (anthropic if "/messages" in self.path else openai)(turn, f"call_{len(model.requests)}")
                    stream = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
                    self.answer(200, "text/event-stream", stream)

            def answer(self, status, content_type, body):
                self.send_response(status)
                self.send_header("content-type", content_type)
                self.send_header("content-length", str(len(body)))
                self.end_headers()
                self.wfile.write(body.encode())

            def log_message(self, *_):
                pass

        server = self.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.callback(server.shutdown)
        self.callback(closing.set)
        self.url = f"http://127.0.0.1:{server.server_port}"

    def next_turn(self, request):
        if not request.get("tools"):
            return "Nothing to add."  # a side request, such as for a title
        self.requests.append(request)
        return self.script[min(len(self.requests), len(self.script)) - 1]

    def heard(self, turn):
        """All that the host sent for that turn, as text."""
        return json.dumps(self.requests[turn])


def anthropic(turn, call_id):
    if isinstance(turn, Use):
        block = {"type": "tool_use", "id": call_id, "name": turn.tool, "input": {}}
        delta, stop = {"type": "input_json_delta", "partial_json": json.dumps(turn.arguments)}, "tool_use"
    else:
        block, delta, stop = {"type": "text", "text": ""}, {"type": "text_delta", "text": turn}, "end_turn"
    message = {"id": f"msg_{call_id}", "type": "message", "role": "assistant", "model": "scripted", "content": []}
    return [
        {"type": "message_start", "message": message | {"usage": USAGE}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": USAGE},
        {"type": "message_stop"},
    ]


def openai(turn, call_id):
    if isinstance(turn, Use):
        item = {"type": "function_call", "call_id": call_id, "name": turn.tool, "arguments": json.dumps(turn.arguments)}
        item |= {"namespace": turn.namespace} if turn.namespace else {}
    else:
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": turn}]}
    return [
        {"type": "response.created", "response": {"id": f"resp_{call_id}"}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": f"resp_{call_id}", "usage": USAGE}},
    ]
