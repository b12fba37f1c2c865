"""A coding agent's conversation, as its hooks see it."""

import json
import subprocess
from itertools import count

from tests.support.processes import ONWARD, environment
from tests.support.waiting import PATIENCE_SECONDS

_numbers = count()


class Conversation:
    def __init__(self, host, checkout, *options, **settings):
        self.host, self.checkout, self.options, self.settings = host, checkout, options, settings
        self.session_id, self.seconds = f"session-{next(_numbers)}", PATIENCE_SECONDS
        self.transcript = checkout.root.parent / f"{self.session_id}.jsonl"

    def output(self, event, **fields):
        """Run the hook, which must never fail, and return what it printed."""
        known = {"session_id": self.session_id, "cwd": str(self.checkout.root), "transcript_path": str(self.transcript)}
        ran = subprocess.run(
            [*ONWARD, "hook", "--host", self.host, "--seconds", str(self.seconds), *self.options],
            input=json.dumps(known | {"hook_event_name": event} | fields),
            env=environment(**self.settings),
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
        )
        assert (ran.returncode, ran.stderr) == (0, "")
        return json.loads(ran.stdout or "{}")

    def __call__(self, event, **fields):
        """What the model is told."""
        output = self.output(event, **fields)
        assert "systemMessage" not in output
        return output.get("hookSpecificOutput", {}).get("additionalContext", "")

    def edits(self, files, prompt=None):
        if prompt:
            self("UserPromptSubmit", prompt=prompt)
        self.checkout.write(files)
        return self("PostToolUse", tool_name="Write", tool_input={})

    def with_mcp(self, client):
        return client.over_stdio("--host", self.host, *self.options, cwd=self.checkout.root, **self.settings)
