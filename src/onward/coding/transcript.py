"""Sees a usage limit in a host's transcript. Codex runs no hook at a limit, and `claude -p` may exit before its own."""

import os
import re

from msgspec import Struct

LAST_BYTES = 65_536
# Quoted in a message, these would have their quotes escaped.
LIMIT = re.compile(
    rb'"codex_error_info":("usage_limit_exceeded"|\{[^}]*"http_status_code":429)'
    rb'|"error":"(rate_limit|billing_error)".*"isApiErrorMessage":true'
)


class Transcript(Struct, frozen=True):
    path: str = ""
    start: int = 0  # what comes before this is past

    @classmethod
    def from_now_on(cls, path: str) -> "Transcript":
        return cls(path, os.path.getsize(path) if os.path.isfile(path) else 0)

    def shows_limit(self) -> bool:
        if not os.path.isfile(self.path):
            return False
        with open(self.path, "rb") as file:
            file.seek(max(self.start, os.path.getsize(self.path) - LAST_BYTES))
            return bool(LIMIT.search(file.read()))
